"""Finds rows that share a key, exactly and in bounded memory.

Most files have none, and the hashes of the keys alone prove that. Only the rows whose hash comes
twice are compared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_cli.importing.buffers import SpillFile
from kalends_cli.importing.cells import LineSet
from kalends_cli.importing.keys import grouping
from kalends_cli.importing.keys.grouping import LINE, Hashes
from kalends_common.columnar.arrays import Mask, mask_of

IN_GAP = "\0in gap"
"""The name of the column that says whether a row's local time is one that the clocks skipped."""

_HASH_BYTES = 8
_SLOTS = np.uint64(1 << 24)
"""The length of the array in which `hash % _SLOTS` is marked for each hash that comes twice."""


@dataclass(frozen=True)
class KeyConflict:
    """Two rows that have one key, and of which neither may replace the other."""

    earlier_line: int
    later_line: int
    is_by_gap: bool
    """Whether one row's local time was skipped by the clocks, and so was moved onto the other's."""


class DuplicateFinder:
    """Finds the rows of a file that share a key. Call `add` for every block, and then `find`."""

    def __init__(
        self, scratch: Path, key: Sequence[str], expected_rows: int, *, last_wins: bool
    ) -> None:
        """Prepares to compare about `expected_rows` rows by their `key` columns.

        With `last_wins`, rows of one key that have different values are no conflict, unless they
        share the key only because the clocks skipped the local time of one.
        """
        self._key, self._last_wins = key, last_wins
        count = 1 + _HASH_BYTES * expected_rows // grouping.PARTITION_BYTES
        # Each file takes one range of hashes, and is small enough to be sorted in memory.
        self._paths = [scratch / f"hashes-{number}" for number in range(count)]
        self._bounds = np.array([(n << 64) // count for n in range(1, count)], np.uint64)
        self.replaced = LineSet()
        """The lines of the rows that a later row with the same key replaces."""

    def add(self, hashes: Hashes) -> None:
        """Stores the hashes of the keys of one block of rows."""
        hashes = np.sort(hashes)
        shares = np.split(hashes, hashes.searchsorted(self._bounds))
        for path, share in zip(self._paths, shares, strict=True):
            with path.open("ab") as file:
                file.write(share.data)

    def find(self, spilled: SpillFile) -> KeyConflict | None:
        """Returns a conflict between two rows of `spilled`, or None if there is none.

        `spilled` must hold the rows whose hashes were added. After None, `replaced` is complete.
        """
        suspect = self._suspect_slots()
        if not suspect.any():
            return None
        # Each block is first compared within itself, so that no one key can fill a partition.
        kept = SpillFile(spilled.scratch)
        for rows in spilled:
            rows = rows.filter(suspect[grouping.hashes(rows, self._key) % _SLOTS])
            if conflict := self._compare(rows):
                return conflict
            kept.add(self.without_replaced(rows))
        conflicts = filter(None, map(self._compare, grouping.partitions(kept, self._key)))
        return min(conflicts, key=lambda conflict: conflict.later_line, default=None)

    def without_replaced(self, rows: pa.Table) -> pa.Table:
        replaced = self.replaced.holds(rows[LINE].to_numpy())
        return rows.filter(~replaced) if replaced.any() else rows

    def _suspect_slots(self) -> Mask:
        suspect = np.zeros(_SLOTS, np.bool_)
        for hashes in self._sorted_hashes():
            suspect[hashes[1:][hashes[1:] == hashes[:-1]] % _SLOTS] = True
        return suspect

    def _sorted_hashes(self) -> Iterator[Hashes]:
        for path in filter(Path.exists, self._paths):
            hashes = np.fromfile(path, np.uint64)
            path.unlink()
            hashes.sort()
            yield hashes

    def _compare(self, rows: pa.Table) -> KeyConflict | None:
        """Returns the first conflict among the rows, or None.

        It also adds to `replaced` the line of each row whose key a later one of them has.
        """
        order, same_key = grouping.sort_by_key(
            [rows[name] for name in self._key], rows[LINE].to_numpy()
        )
        earlier, later = rows.take(order[np.flatnonzero(same_key) - 1]), rows.take(order[same_key])
        first, second = earlier[LINE].to_numpy(), later[LINE].to_numpy()
        self.replaced.add(first)
        conflicts = by_gap = _differ(earlier[IN_GAP], later[IN_GAP])
        if not self._last_wins:
            for name in set(rows.column_names) - {LINE}:
                conflicts = conflicts | _differ(earlier[name], later[name])
        if not conflicts.any():
            return None
        pair = np.flatnonzero(conflicts)[second[conflicts].argmin()]
        return KeyConflict(int(first[pair]), int(second[pair]), bool(by_gap[pair]))


def _differ(left: pa.ChunkedArray, right: pa.ChunkedArray) -> Mask:
    """Returns where two columns differ. Here NULL equals NULL, and NaN equals NaN."""
    same = pc.or_kleene(pc.equal(left, right), pc.and_(left.is_null(), right.is_null()))
    if pa.types.is_floating(left.type):
        same = pc.or_kleene(same, pc.and_(pc.is_nan(left), pc.is_nan(right)))
    return ~mask_of(same.combine_chunks())
