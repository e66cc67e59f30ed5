"""Places local times that the clocks showed twice, by their order in the file.

A series passes through the repeated hour twice: its times rise, turn back once, and rise again.
Rows with such times wait here, at their earlier instant, until the whole file has been read.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from kalends.errors import DataError
from kalends_cli.importing.buffers import SpillFile
from kalends_cli.importing.keys import grouping
from kalends_cli.importing.keys.grouping import LINE, Hashes
from kalends_common.calendar import Calendar, Ticks
from kalends_common.calendar.gregorian import SECONDS_PER_DAY
from kalends_common.catalog.schema import TIME
from kalends_common.columnar.arrays import Mask, mask_of, numbers_of

_IS_REPEATED = "\0repeated "
_BLOCK_ROWS = 1 << 17


class RepeatedHourResolver:
    def __init__(
        self, scratch: Path, calendar: Calendar, tags: Sequence[str], choice: str | None, noun: str
    ) -> None:
        """`choice` is `earlier` or `later`, for the times that their order does not settle."""
        self._calendar, self._tags, self._choice, self._noun = calendar, tags, choice, noun
        self._held = SpillFile(scratch)
        # How often time falls and rises from one row to the next: within a series, and across.
        self._within, self._across = np.zeros(2, np.int64), np.zeros(2, np.int64)
        self.by_order = self.by_choice = 0

    def hold(self, rows: pa.Table, series: Hashes, repeated: Mapping[str, Mask]) -> Mask:
        """`repeated` has a mask for each column of times. Returns which rows were held."""
        held = np.zeros(len(rows), np.bool_)
        for name, mask in repeated.items():
            held |= mask
            rows = rows.append_column(_IS_REPEATED + name, pa.array(mask))
        if TIME in repeated:
            self._count_steps(rows[TIME].to_numpy(), series, repeated[TIME])
        if held.any():
            self._held.add(rows.filter(held))
        return held

    def release(self) -> Iterator[pa.Table]:
        for rows in grouping.parts(self._held, self._tags):
            marks = [name for name in rows.column_names if name.startswith(_IS_REPEATED)]
            for mark in marks:
                rows = self._place(rows, mark.removeprefix(_IS_REPEATED), rows[mark].to_numpy())
            for start in range(0, len(rows), _BLOCK_ROWS):
                yield rows.drop_columns(marks).slice(start, _BLOCK_ROWS)

    def _count_steps(self, times: Ticks, series: Hashes, repeated: Mask) -> None:
        tells = ~(repeated[1:] & repeated[:-1])
        steps = (tells & (times[1:] < times[:-1]), tells & (times[1:] > times[:-1]))
        stays = series[1:] == series[:-1]
        self._within += [np.count_nonzero(step & stays) for step in steps]
        self._across += [np.count_nonzero(step & ~stays) for step in steps]

    @property
    def _direction(self) -> int:
        """1 if the file runs from old to new, -1 if from new to old, and 0 if it is shuffled."""
        falls, rises = self._within if self._within.any() else self._across
        return 1 if rises >= 2 * falls else -1 if falls >= 2 * rises else 0

    def _place(self, rows: pa.Table, name: str, repeated: Mask) -> pa.Table:
        if not repeated.any():
            return rows
        own, column = rows.filter(repeated), rows[name].combine_chunks()
        earlier, lines = own[name].to_numpy(), own[LINE].to_numpy()
        key = [pa.chunked_array([self._autumns(earlier)]), *(own[tag] for tag in self._tags)]
        order, follows = grouping.in_order(key, lines * self._direction)
        is_second, is_settled = np.empty((2, len(own)), np.bool_)
        is_second[order], is_settled[order] = _passes(earlier[order], follows)
        is_settled &= self._direction != 0
        if not (self._choice or is_settled.all()):
            row = np.flatnonzero(~is_settled)[lines[~is_settled].argmin()]
            raise self._refusal(int(lines[row]), int(earlier[row]))
        self.by_order += int(is_settled.sum())
        self.by_choice += int((~is_settled).sum())
        later = self._calendar.resolve(self._calendar.to_local(earlier), later=True)
        is_later = np.where(is_settled, is_second, self._choice == "later")
        ticks = numbers_of(column).copy()
        ticks[repeated] = np.where(is_later, later, earlier)
        placed = pa.array(ticks, mask=mask_of(column.is_null()))
        return rows.set_column(rows.column_names.index(name), name, placed)

    def _autumns(self, instants: Ticks) -> Ticks:
        """The same number for the instants of one change of the clocks."""
        days = instants // (SECONDS_PER_DAY * self._calendar.precision.ticks_per_second)
        distinct, positions = np.unique(days, return_inverse=True)
        return np.cumsum(np.diff(distinct, prepend=distinct[0]) > 1, dtype=np.int64)[positions]

    def _refusal(self, line: int, earlier: int) -> DataError:
        return DataError(
            f"{self._noun} {line} has the local time {self._calendar.format(earlier)[:-6]}, which "
            f"is ambiguous: the clocks of {self._calendar.zone.name} went back and showed it "
            "twice, and its series does not pass through that hour twice, in order. Choose with "
            "--ambiguous earlier or --ambiguous later. If a number names the series, give it in "
            "--tags; if the file ignores daylight saving, give its offset, as in --tz +01:00."
        )


def _passes(times: Ticks, follows: Mask) -> tuple[Mask, Mask]:
    """Which times are in their series' second pass, and which series have just two passes."""
    series = np.cumsum(~follows) - 1
    steps = np.diff(times, prepend=times[0])
    falls, stalls = follows & (steps < 0), follows & (steps == 0)
    # Where times fall, one that comes twice running is a repeated row and no turn.
    turns = np.where(np.bincount(series, falls)[series] > 0, falls, stalls)
    turned = np.cumsum(turns)
    return turned > turned[~follows][series], np.bincount(series, turns)[series] == 1
