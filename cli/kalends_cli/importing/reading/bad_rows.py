"""Keeps track of the rows that cannot be stored."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from kalends.errors import DataError
from kalends_cli.importing.cells import Lines, LineSet
from kalends_cli.importing.reading.input_file import TextBlock

_MAX_CAUSES = 10


class BadRows:
    """The bad rows of one file. Unless they are to be skipped, the first one refuses the file."""

    def __init__(self, *, skip: bool) -> None:
        self._skip = skip
        self.lines = LineSet()
        """The lines on which a bad row begins."""
        self.continued = LineSet()
        """The lines that go on with the row of the line before, whether that is good or bad."""
        self.headings = LineSet()
        """The lines that say how the rows below them are read, and so are copied with bad rows."""
        self.causes: list[tuple[int, str]] = []
        """The line and the message of each of the first few bad rows."""

    def add(self, lines: Lines, causes: Iterable[tuple[int, str]]) -> None:
        """Records the rows that begin on `lines`, or raises `DataError` if none may be skipped.

        `causes` come in the order of their lines, and are read only as far as they are needed.
        """
        self.causes = sorted([*self.causes, *islice(causes, _MAX_CAUSES)])[:_MAX_CAUSES]
        if self.causes and not self._skip:
            raise DataError(
                f"{self.causes[0][1]}\nTo store the other rows all the same, pass --skip-bad-rows."
            )
        self.lines.add(lines)

    def text_in(self, blocks: Iterable[TextBlock]) -> Iterator[str]:
        """Yields the lines of the bad rows, and the headings, as the file's blocks have them."""
        is_bad = False
        for block in blocks:
            texts = block.text.split("\n")[:-1]
            lines = block.first_line + np.arange(len(texts))
            begins = self.lines.holds(lines) | self.headings.holds(lines)
            continues = self.continued.holds(lines)
            for text, begins_bad, is_continued in zip(
                texts, begins.tolist(), continues.tolist(), strict=True
            ):
                is_bad = begins_bad or (is_bad and is_continued)
                if is_bad:
                    yield text + "\n"
