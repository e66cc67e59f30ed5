"""Prints messages, tables and progress for a person.

Text from a file or a table is never taken for markup, nor passed on as an escape sequence. Rich is
imported on first use, since many commands never need it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

MEASURED_ROWS = 10_000
"""How many of a table's first rows set the widths of its columns."""

# Control characters, and those that reorder or break the text around them.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Returns the text on one line, with anything that a terminal would act on spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def printable_lines(text: str) -> str:
    """Returns the text as `printable` does, but with its line feeds kept."""
    return "\n".join(map(printable, text.split("\n")))


@cache
def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str, style: str = "") -> None:
    """Prints a message on standard output, in a style of Rich's such as `bold`."""
    console().print(printable_lines(message), style=style)


def warn(message: str) -> None:
    """Prints a warning on standard error."""
    _label("Warning", "bold yellow", message)


def complain(label: str, message: str) -> None:
    """Prints an error on standard error, after a label such as its code."""
    _label(label, "bold red", message)


def table(
    header: Sequence[str],
    rows: Iterable[Sequence[str]],
    right: Collection[int] = (),
    measured_rows: int = MEASURED_ROWS,
) -> None:
    """Prints rows in aligned columns. The columns whose numbers are in `right` align to the right.

    The first rows set the widths, so that any number of rows can follow in constant memory. No cell
    is cut or wrapped to fit.
    """
    from rich.cells import cell_len

    rest = ([printable(cell) for cell in row] for row in chain([header], rows))
    lines = list(islice(rest, 1 + measured_rows))
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def aligned(cells: list[str]) -> str:
        padded = []
        for column, (cell, width) in enumerate(zip(cells, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if column in right else cell + padding)
        return "  ".join(padded).rstrip()

    rule = "─" if console().encoding == "utf-8" else "-"
    say(aligned(lines[0]), "bold")
    say("  ".join(rule * width for width in widths), "dim")
    for cells in chain(lines[1:], rest):
        print(aligned(cells))


@contextmanager
def waiting(activity: str) -> Iterator[None]:
    """Shows a spinner while the block runs, if there is a terminal to show it on."""
    from rich.text import Text

    with console(stderr=True).status(Text(activity)):
        yield


@contextmanager
def progress(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """Shows a bar, if there is a terminal, and gives a function to call with the amount done."""
    from rich.progress import Progress

    screen = console(stderr=True)
    with Progress(console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(activity, total=total)
        yield lambda done: bar.update(task, completed=done)


def counted(number: int, noun: str) -> str:
    """Returns a number with its noun, as in `1 row` and `1,200 rows`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _label(label: str, style: str, message: str) -> None:
    from rich.text import Text

    console(stderr=True).print(Text.assemble((f"{label}: ", style), printable_lines(message)))
