"""Keeps track of the rows that cannot be stored."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from kalends.errors import DataError
from kalends_cli.importing.cells import Lines, LineSet
from kalends_cli.importing.reading.input_file import TextBlock

_MAX_CAUSES = 10


class BadRows:
    """The bad rows of one file. Unless `skip` is set, adding the first one raises `DataError`."""

    def __init__(self, *, skip: bool) -> None:
        self._skip = skip
        self.lines = LineSet()
        """The lines on which a bad row begins."""
        self.continued = LineSet()
        """The second and later lines of each row that spans several, be it good or bad."""
        self.headings = LineSet()
        """The lines of an InfluxDB export that name a retention policy.

        They are copied out with the bad rows, since they apply to the rows below them.
        """
        self.causes: list[tuple[int, str]] = []
        """The line and the message of each of the first few bad rows."""

    def add(self, lines: Lines, causes: Iterable[tuple[int, str]]) -> None:
        """Records the rows that begin on `lines`, or raises `DataError` if none may be skipped.

        `causes` yields `(line, message)` for those rows in order. Only the first few are read.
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
