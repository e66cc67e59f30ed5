"""Kalends' advantage over each peer, as an SVG dot plot on a logarithmic scale.

It has no background, and only colours of middle brightness, to read on a light page or a dark one.
"""

import math
from collections.abc import Iterator, Mapping
from html import escape

from benchmarks.figures import PEERS

Panel = Mapping[str, Mapping[str, float]]
"""A panel maps each measure to Kalends' advantage over each peer."""

_WIDTH, _LEFT, _RIGHT, _TOP, _ROW = 820, 190, 790, 76, 18
_INK = "#7d8590"
_COLOURS = ("#3b8eea", "#e8702a", "#c9a400", "#2aa876")
_SHAPES = (
    "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "m-4-4h8v8h-8z",
    "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z",
    "m0-5l5.5 9.5h-11z",
)


def svg(panels: Mapping[str, Panel]) -> str:
    height = _TOP + _ROW * sum(2 + len(panel) for panel in panels.values())
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
            f'width="{_WIDTH}" font-family="sans-serif" font-size="12" fill="{_INK}">',
            *_elements(panels, height),
            "</svg>\n",
        ]
    )


def _elements(panels: Mapping[str, Panel], height: int) -> Iterator[str]:
    powers = [math.log10(r) for p in panels.values() for row in p.values() for r in row.values()]
    least, most = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))

    def x_of(power: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (power - least) / (most - least), 1)

    for number, peer in enumerate(PEERS):
        x = _LEFT + (_RIGHT - _LEFT) * number / len(PEERS)
        yield _mark(peer, x, 12)
        yield _text(peer, x + 12, 12, "start")
    yield _text("\N{LEFTWARDS ARROW} peer better", x_of(0) - 10, 40, "end")
    yield _text("Kalends better \N{RIGHTWARDS ARROW}", x_of(0) + 10, 40, "start")
    for power in range(least, most + 1):
        x, label = x_of(power), f"{10 ** abs(power):,}\N{MULTIPLICATION SIGN}" if power else "equal"
        yield _line(f"M{x} {_TOP - 6}V{height - _ROW}", 0.3 if power else 1)
        yield _text(label, x, _TOP - 16, "middle")
        yield _text(label, x, height - 8, "middle")
    y = _TOP + 4
    for title, panel in panels.items():
        yield f'<g font-weight="bold">{_text(title, _LEFT - 12, y, "end")}</g>'
        for measure, ratios in panel.items():
            y += _ROW
            yield _text(measure, _LEFT - 12, y, "end")
            yield _line(f"M{_LEFT} {y}H{_RIGHT}", 0.15)
            yield from (_mark(peer, x_of(math.log10(r)), y) for peer, r in ratios.items())
        y += 2 * _ROW


def _mark(peer: str, x: float, y: float) -> str:
    number = PEERS.index(peer)
    return f'<path class="{peer}" d="M{x} {y}{_SHAPES[number]}" fill="{_COLOURS[number]}"/>'


def _line(path: str, opacity: float) -> str:
    return f'<path d="{path}" stroke="{_INK}" stroke-opacity="{opacity}"/>'


def _text(text: str, x: float, y: float, anchor: str) -> str:
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{escape(text)}</text>'
