"""The rows that cannot be stored. The first refuses the file, unless they are to be skipped."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from kalends.errors import DataError
from kalends_cli.importing.cells import Lines, LineSet
from kalends_cli.importing.reading.input_file import TextBlock

_MAX_CAUSES = 10


class BadRows:
    def __init__(self, *, skip: bool) -> None:
        self._skip = skip
        self.lines = LineSet()
        """Those on which a bad row begins."""
        self.continued = LineSet()
        """Those that go on with the row of the line before, whether that is good or bad."""
        self.headings = LineSet()
        """Those that say how the rows below them are read, and so go with the bad ones."""
        self.causes: list[tuple[int, str]] = []
        """Of the first few."""

    def add(self, lines: Lines, causes: Iterable[tuple[int, str]]) -> None:
        """`causes` come in the order of their lines, and are read only as far as needed."""
        self.causes = sorted([*self.causes, *islice(causes, _MAX_CAUSES)])[:_MAX_CAUSES]
        if self.causes and not self._skip:
            raise DataError(
                f"{self.causes[0][1]}\nTo store the other rows all the same, pass --skip-bad-rows."
            )
        self.lines.add(lines)

    def text_in(self, blocks: Iterable[TextBlock]) -> Iterator[str]:
        """Their lines, as the file has them."""
        is_bad = False
        for block in blocks:
            texts = block.text.split("\n")[:-1]
            lines = block.first_line + np.arange(len(texts))
            begins = self.lines.holds(lines) | self.headings.holds(lines)
            marks = (begins.tolist(), self.continued.holds(lines).tolist())
            for text, begins_bad, continues in zip(texts, *marks, strict=True):
                if is_bad := begins_bad or (is_bad and continues):
                    yield text + "\n"
