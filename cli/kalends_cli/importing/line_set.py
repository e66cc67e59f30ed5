"""A set of line numbers, at one bit a line."""

import numpy as np

from kalends_cli.importing.cells import Lines
from kalends_common.columnar.arrays import Mask


class LineSet:
    def __init__(self) -> None:
        self._bytes = np.zeros(0, np.uint8)

    def __len__(self) -> int:
        return int(np.bitwise_count(self._bytes).sum())

    def add(self, lines: Lines) -> None:
        self._reach(lines)
        np.bitwise_or.at(self._bytes, lines >> 3, (1 << (lines & 7)).astype(np.uint8))

    def holds(self, lines: Lines) -> Mask:
        self._reach(lines)
        return np.asarray(self._bytes[lines >> 3] >> (lines & 7) & 1, np.bool_)

    def _reach(self, lines: Lines) -> None:
        if (size := int(lines.max(initial=0)) // 8 + 1) > len(self._bytes):
            self._bytes = np.pad(self._bytes, (0, size + size // 4 - len(self._bytes)))
