"""Tells from the rows' order which instant is meant by a local time that the clocks showed twice.

A series passes through the repeated hour twice: its times rise, turn back once, and rise again. In
01:30, 02:00, 02:30, 02:00, 02:30, 03:00, the times from the second 02:00 on are the later ones.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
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


@dataclass
class _Steps:
    """How often the time falls, and how often it rises, from one row to the next."""

    falls: int = 0
    rises: int = 0

    def add(self, falls: Mask, rises: Mask) -> None:
        self.falls += int(np.count_nonzero(falls))
        self.rises += int(np.count_nonzero(rises))


class RepeatedHourResolver:
    """Chooses the earlier or the later instant for each local time that the clocks showed twice.

    It sets the rows with such a time aside until the whole file has been read.
    """

    def __init__(
        self, scratch: Path, calendar: Calendar, tags: Sequence[str], choice: str | None, noun: str
    ) -> None:
        """`choice` is `earlier` or `later`, for the times that the rows' order does not decide.

        If it is None, such a time is an error. `noun` is what a message calls a place in the file:
        `Line` or `Row`.
        """
        self._calendar, self._tags, self._choice, self._noun = calendar, tags, choice, noun
        self._held = SpillFile(scratch)
        self._within_series, self._across_series = _Steps(), _Steps()
        self.placed_by_order = self.placed_by_choice = 0

    def hold(self, rows: pa.Table, series: Hashes, repeated: Mapping[str, Mask]) -> Mask:
        """Keeps the rows of a block that have a repeated time, and returns which rows they are.

        `series` has a hash of each row's tags. `repeated` marks the repeated times of each
        TIMESTAMP column, and the rows have those at their earlier instant.
        """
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
        """Yields the rows that `hold` kept, with each repeated time at the instant chosen for it.

        Raises `DataError` for a time that neither the rows' order nor `choice` decides.
        """
        for rows in grouping.partitions(self._held, self._tags):
            marks = [name for name in rows.column_names if name.startswith(_IS_REPEATED)]
            for mark in marks:
                rows = self._place(rows, mark.removeprefix(_IS_REPEATED), rows[mark].to_numpy())
            for start in range(0, len(rows), _BLOCK_ROWS):
                yield rows.drop_columns(marks).slice(start, _BLOCK_ROWS)

    def _count_steps(self, times: Ticks, series: Hashes, repeated: Mask) -> None:
        """Counts the falls and rises of time, but for those that lie inside a repeated hour."""
        counts = ~(repeated[1:] & repeated[:-1])
        falls, rises = counts & (times[1:] < times[:-1]), counts & (times[1:] > times[:-1])
        same_series = series[1:] == series[:-1]
        self._within_series.add(falls & same_series, rises & same_series)
        self._across_series.add(falls & ~same_series, rises & ~same_series)

    @property
    def _direction(self) -> int:
        """The file's order: 1 from old to new, -1 from new to old, and 0 if it is shuffled."""
        steps = self._within_series
        if not (steps.falls or steps.rises):
            steps = self._across_series
        if steps.rises >= 2 * steps.falls:
            return 1
        if steps.falls >= 2 * steps.rises:
            return -1
        return 0

    def _place(self, rows: pa.Table, name: str, repeated: Mask) -> pa.Table:
        """Returns the rows with each `repeated` time of the column `name` at its chosen instant."""
        if not repeated.any():
            return rows
        own, column = rows.filter(repeated), rows[name].combine_chunks()
        earlier, lines = own[name].to_numpy(), own[LINE].to_numpy()
        key = [pa.chunked_array([self._transitions(earlier)]), *(own[tag] for tag in self._tags)]
        order, same_series = grouping.sort_by_key(key, lines * self._direction)
        is_second, is_settled = np.empty((2, len(own)), np.bool_)
        is_second[order], is_settled[order] = _passes(earlier[order], same_series)
        is_settled &= self._direction != 0
        if not (self._choice or is_settled.all()):
            row = np.flatnonzero(~is_settled)[lines[~is_settled].argmin()]
            raise self._ambiguity_error(int(lines[row]), int(earlier[row]))
        self.placed_by_order += int(is_settled.sum())
        self.placed_by_choice += int((~is_settled).sum())
        later = self._calendar.resolve(self._calendar.to_local(earlier), later=True)
        is_later = np.where(is_settled, is_second, self._choice == "later")
        ticks = numbers_of(column).copy()
        ticks[repeated] = np.where(is_later, later, earlier)
        placed = pa.array(ticks, mask=mask_of(column.is_null()))
        return rows.set_column(rows.column_names.index(name), name, placed)

    def _transitions(self, instants: Ticks) -> Ticks:
        """Numbers the instants, so that those of one change of the clocks share a number."""
        days = instants // (SECONDS_PER_DAY * self._calendar.precision.ticks_per_second)
        distinct, positions = np.unique(days, return_inverse=True)
        return np.cumsum(np.diff(distinct, prepend=distinct[0]) > 1, dtype=np.int64)[positions]

    def _ambiguity_error(self, line: int, earlier: int) -> DataError:
        local = self._calendar.format(earlier)[: -len("+01:00")]
        return DataError(
            f"{self._noun} {line} has the local time {local}, which "
            f"is ambiguous: the clocks of {self._calendar.zone.name} went back and showed it "
            "twice, and its series does not pass through that hour twice, in order. Choose with "
            "--ambiguous earlier or --ambiguous later. If a number names the series, give it in "
            "--tags; if the file ignores daylight saving, give its offset, as in --tz +01:00."
        )


def _passes(times: Ticks, same_series: Mask) -> tuple[Mask, Mask]:
    """Returns two masks of the times: those after their series turns back, and those that are sure.

    A time is sure if its series turns back exactly once, as 02:00, 02:30, 02:00, 02:30 does. Each
    series' times are adjacent, and `same_series` is false at the first of them.
    """
    series = np.cumsum(~same_series) - 1
    steps = np.diff(times, prepend=times[0])
    falls, stalls = same_series & (steps < 0), same_series & (steps == 0)
    # Where times fall, one that comes twice running is a repeated row and no turn.
    turns = np.where(np.bincount(series, falls)[series] > 0, falls, stalls)
    turned = np.cumsum(turns)
    return turned > turned[~same_series][series], np.bincount(series, turns)[series] == 1
