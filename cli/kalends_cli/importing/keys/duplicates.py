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
"""The column that says whether a row's local time is one that the clocks skipped."""

_SLOTS = np.uint64(1 << 24)


@dataclass(frozen=True)
class KeyConflict:
    earlier_line: int
    later_line: int
    is_by_gap: bool
    """Whether they have one key only because a skipped time was moved."""


class DuplicateFinder:
    def __init__(
        self, scratch: Path, key: Sequence[str], expected_rows: int, *, last_wins: bool
    ) -> None:
        self._key, self._last_wins = key, last_wins
        count = 1 + 8 * expected_rows // grouping.PART_BYTES
        self._paths = [scratch / f"hashes-{number}" for number in range(count)]
        self._bounds = np.array([(n << 64) // count for n in range(1, count)], np.uint64)
        self.replaced = LineSet()
        """The rows that have the key of a later one."""

    def add(self, hashes: Hashes) -> None:
        hashes = np.sort(hashes)
        shares = np.split(hashes, hashes.searchsorted(self._bounds))
        for path, share in zip(self._paths, shares, strict=True):
            with path.open("ab") as file:
                file.write(share.data)

    def find(self, stash: SpillFile) -> KeyConflict | None:
        """`stash` has the rows that were added. Without a conflict, `replaced` is then whole."""
        suspect = self._suspect_slots()
        if not suspect.any():
            return None
        # Each block is first compared within itself, so that no key brings many rows to its part.
        kept = SpillFile(stash.scratch)
        for rows in stash:
            rows = rows.filter(suspect[grouping.hashes(rows, self._key) % _SLOTS])
            if conflict := self._compare(rows):
                return conflict
            kept.add(self.without_replaced(rows))
        conflicts = filter(None, map(self._compare, grouping.parts(kept, self._key)))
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
        order, follows = grouping.in_order(
            [rows[name] for name in self._key], rows[LINE].to_numpy()
        )
        earlier, later = rows.take(order[np.flatnonzero(follows) - 1]), rows.take(order[follows])
        first, second = earlier[LINE].to_numpy(), later[LINE].to_numpy()
        self.replaced.add(first)
        conflicts = by_gap = _differ(earlier[IN_GAP], later[IN_GAP])
        for name in () if self._last_wins else set(rows.column_names) - {LINE}:
            conflicts = conflicts | _differ(earlier[name], later[name])
        if not conflicts.any():
            return None
        pair = np.flatnonzero(conflicts)[second[conflicts].argmin()]
        return KeyConflict(int(first[pair]), int(second[pair]), bool(by_gap[pair]))


def _differ(left: pa.ChunkedArray, right: pa.ChunkedArray) -> Mask:
    same = pc.or_kleene(pc.equal(left, right), pc.and_(left.is_null(), right.is_null()))
    if pa.types.is_floating(left.type):
        same = pc.or_kleene(same, pc.and_(pc.is_nan(left), pc.is_nan(right)))
    return ~mask_of(same.combine_chunks())
