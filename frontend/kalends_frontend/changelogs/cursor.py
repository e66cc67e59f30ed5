"""A place in a changelog, and its spelling. To users it is an opaque string."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import SemanticError

_NUMBER = r"(\d{1,19})"
_SPELLING = re.compile(rf"c{_NUMBER}-{_NUMBER}-{_NUMBER}(?:-{_NUMBER}-{_NUMBER})?", re.ASCII)


@dataclass(frozen=True)
class Cursor:
    """Just after the row at `position`, or partway through the table as it was at that row."""

    log_id: int
    position: int
    committed_ns: int
    """Of that row; 0 if it had been trimmed."""
    snapshot_ns: int = 0
    """When the snapshot was begun; 0 if this is not in one."""
    snapshot_rows: int = 0
    """How many of its rows have been read."""

    @property
    def age_from_ns(self) -> int:
        return self.snapshot_ns or self.committed_ns

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _SPELLING.fullmatch(text)
        numbers = [int(group) for group in found.groups() if group] if found else []
        if not numbers or max(numbers) >> 63:
            raise SemanticError(
                f"{text[:80]!r} is not a cursor. Give a value from the changelog's column cursor."
            )
        return cls(*numbers)

    def in_snapshot(self, count: int) -> pa.Array:
        """The cursors of the snapshot's next rows."""
        prefix = f"c{self.log_id}-{self.position}-{self.committed_ns}-{self.snapshot_ns}"
        return _joined(prefix, pa.array(np.arange(1, count + 1) + self.snapshot_rows))


def of_rows(log_id: int, positions: pa.Array, committed_ns: pa.Array) -> pa.Array:
    return _joined(f"c{log_id}", positions, committed_ns)


def _joined(prefix: str, *numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, *(each.cast(pa.string()) for each in numbers), "-")
