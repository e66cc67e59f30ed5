"""What the command shows a person. Text from a file or a table is never markup or an escape."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

MEASURED_ROWS = 10_000

# Control characters, and those that reorder or break the text around them.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str, style: str = "") -> None:
    console().print(printable_lines(message), style=style)


def warn(message: str) -> None:
    _label("Warning", "bold yellow", message)


def complain(label: str, message: str) -> None:
    _label(label, "bold red", message)


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    right: Collection[int] = (),
    measured_rows: int = MEASURED_ROWS,
) -> None:
    """Aligned columns, those in `right` to the right. No cell is cut or wrapped to fit.

    The first rows set the widths, so that any number of rows can follow in constant memory.
    """
    from rich.cells import cell_len

    rest = ([printable(cell) for cell in row] for row in chain([header], rows))
    lines = list(islice(rest, 1 + measured_rows))
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def aligned(cells: list[str]) -> str:
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True)]
        pairs = enumerate(zip(cells, pads, strict=True))
        return "  ".join(pad + c if n in right else c + pad for n, (c, pad) in pairs).rstrip()

    say(aligned(lines[0]), "bold")
    say("  ".join(("─" if console().encoding == "utf-8" else "-") * w for w in widths), "dim")
    for cells in chain(lines[1:], rest):
        print(aligned(cells))


@contextmanager
def waiting(activity: str) -> Iterator[None]:
    """A spinner, if there is a terminal to show it on."""
    from rich.text import Text

    with console(stderr=True).status(Text(activity)):
        yield


@contextmanager
def progress(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar, if there is a terminal to show it on. Call the result with the amount done so far."""
    from rich.progress import Progress

    screen = console(stderr=True)
    with Progress(console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(activity, total=total)
        yield lambda done: bar.update(task, completed=done)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _label(label: str, style: str, message: str) -> None:
    from rich.text import Text

    console(stderr=True).print(Text.assemble((f"{label}: ", style), printable_lines(message)))
