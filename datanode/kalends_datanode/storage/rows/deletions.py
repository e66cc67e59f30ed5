"""What a DELETE, or a commit to a derived table, removes: rows of some series, times and keys."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends.v1 import storage_pb2
from kalends_common import engine
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import Ranges, TimeRange, contain, enclose, hull, touch
from kalends_common.columnar.arrays import Mask
from kalends_common.plan import expressions
from kalends_common.plan.expressions import Expression, columns_of
from kalends_datanode.storage.rows.instants import Instants, last_of_each
from kalends_datanode.storage.rows.runs import (
    Piece,
    SeriesIds,
    decode_series_ids,
    encode_series_ids,
    from_stored,
    is_among,
)
from kalends_datanode.storage.rows.segments import decode_matrix, encode_matrix

_Piece = TypeVar("_Piece", bound=Piece)

_FEW_INSTANTS = 512
"""An `InstantDeletion` of up to this many pairs is joined with the next one, however small."""
_MATRIX_ROWS = 3


class DeleteTarget(NamedTuple):
    """A deletion as it was requested, before a region has found the series that it names."""

    ranges: Ranges
    series_condition: Expression | None
    key_condition: Expression | None


@dataclass(frozen=True, eq=False)
class Deletion:
    """The rows of some series at some times, perhaps narrowed by a condition on key columns."""

    ranges: Ranges
    """The deleted times. There is at least one range."""
    series: SeriesIds | None = None
    """The ids of one or more series, in ascending order, or None for every series."""
    key_condition: Expression | None = None
    """If set, only rows that meet this condition are deleted.

    It reads key columns, and cannot raise.
    """
    offset: int = 0
    """The log offset of the deletion's record. Rows that were logged later are not deleted."""

    @cached_property
    def times(self) -> TimeRange:
        return hull(self.ranges)

    def touches(self, series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
        """Says for each segment, given by its series and times, if any row may be deleted."""
        return self._of(series, touch(self.ranges, first, last))

    def covers(self, series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
        """Says for each segment, given by its series and times, whether every row is deleted.

        With a `key_condition` that cannot be known, and the answer is False.
        """
        if self.key_condition is not None:
            return np.zeros(len(series), np.bool_)
        return self._of(series, enclose(self.ranges, first, last))

    def hides(self, piece: Piece) -> Mask:
        """Says for each row whether it is deleted.

        The piece must have the key condition's columns.
        """
        hidden = self._of(piece.row_series, contain(self.ranges, piece.time))
        if self.key_condition is not None and len(rows := np.flatnonzero(hidden)):
            keys = {
                name: from_stored(piece.fields[name].take(pa.array(rows)), type_.arrow)
                for name, type_ in columns_of(self.key_condition).items()
            }
            hidden[rows] = engine.mask(self.key_condition, keys, len(rows))
        return hidden

    def since(self, offset: int) -> "Deletion | None":
        """Returns the part of the deletion that was logged after an offset, or None if none was."""
        return self if self.offset > offset else None

    def through(self, offset: int) -> "Deletion | None":
        """Returns the part of the deletion that was logged by an offset, or None if none was."""
        return self if self.offset <= offset else None

    def to_proto(self) -> storage_pb2.DeletedRows:
        return storage_pb2.DeletedRows(
            times=[each.to_proto() for each in self.ranges],
            series_steps=encode_series_ids(self.series),
            key_condition=expressions.to_proto(self.key_condition),
            offset=self.offset,
        )

    @staticmethod
    def from_proto(message: storage_pb2.DeletedRows, offset: int) -> "Deletion":
        if message.instant_count:
            series, time, ages = decode_matrix(
                message.instants, _MATRIX_ROWS, message.instant_count
            )
            instants = Instants(series.cumsum(dtype=np.int32), time.cumsum())
            return InstantDeletion.of(instants, offset - ages)
        ranges = [TimeRange.from_proto(each) for each in message.times]
        key_condition = expressions.from_proto(message.key_condition)
        return Deletion(ranges, decode_series_ids(message.series_steps), key_condition, offset)

    def _of(self, series: SeriesIds, in_time: Mask) -> Mask:
        if self.series is not None:
            in_time[in_time] = is_among(series[in_time], self.series)
        return in_time


@dataclass(frozen=True, eq=False)
class InstantDeletion(Deletion):
    """The rows at some exact pairs of a series and a time, which its `ranges` and `series` cover.

    Each pair has a log offset of its own, so the deletions of many records can be joined into one.
    A scan then costs about the same after thousands of them as after one. `offset` is the latest.
    """

    instants: Instants = field(kw_only=True)
    offsets: NDArray[np.int64] = field(kw_only=True)
    """For each pair, the log offset of the last record that deleted it."""
    since_offset: int = field(kw_only=True, default=-1)
    """Pairs that were logged at this offset or earlier hide nothing."""

    @staticmethod
    def of(instants: Instants, offsets: NDArray[np.int64] | None = None) -> "InstantDeletion":
        """Makes the deletion of one or more pairs. Until it is logged, they have no `offsets`."""
        if offsets is None:
            offsets = np.zeros(len(instants), np.int64)
        return InstantDeletion(
            [instants.times],
            instants.distinct_series,
            offset=int(offsets.max()),
            instants=instants,
            offsets=offsets,
        )

    def where(self, mask: Mask) -> "InstantDeletion | None":
        """Returns the deletion of the pairs for which a mask is true, or None if there are none."""
        if mask.all():
            return self
        if not mask.any():
            return None
        return InstantDeletion.of(self.instants.where(mask), self.offsets[mask])

    def within(self, series: range, times: TimeRange, offset: int) -> Mask:
        """Says for each pair if it may hide a row of a file with these series, times and offset."""
        pairs = self.instants
        in_series = (pairs.series >= series.start) & (pairs.series < series.stop)
        return in_series & contain([times], pairs.time) & (self.offsets > offset)

    def touches(self, series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
        return self.instants.touches(series, first, last)

    def covers(self, series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
        return np.zeros(len(series), np.bool_)

    def hides(self, piece: Piece) -> Mask:
        found = self.instants.find(piece)
        return (found >= 0) & (self.offsets[found] > self.since_offset)

    def since(self, offset: int) -> "InstantDeletion | None":
        return replace(self, since_offset=offset) if self.offset > offset else None

    def through(self, offset: int) -> "InstantDeletion | None":
        return self if self.offset <= offset else self.where(self.offsets <= offset)

    def to_proto(self) -> storage_pb2.DeletedRows:
        # A difference may wrap, and wraps back when it is summed.
        steps = np.diff(np.stack([self.instants.series, self.instants.time]), prepend=0)
        return storage_pb2.DeletedRows(
            offset=self.offset,
            instant_count=len(self.instants),
            instants=encode_matrix(np.vstack([steps, self.offset - self.offsets])),
        )


def followed_by(deletions: Sequence[Deletion], newest: Deletion) -> tuple[Deletion, ...]:
    """Returns the deletions with one more, which was logged after them.

    An `InstantDeletion` absorbs each earlier one that has at most twice its pairs. So there are few
    of them, and each pair is copied only a few times.
    """
    kept = list(deletions)
    if isinstance(newest, InstantDeletion):
        for older in reversed(deletions):
            if not isinstance(older, InstantDeletion):
                continue
            if len(older.instants) > max(2 * len(newest.instants), _FEW_INSTANTS):
                break
            kept.remove(older)
            newest = _joined(older, newest)
    return (*kept, newest)


def _joined(older: InstantDeletion, newer: InstantDeletion) -> InstantDeletion:
    series = np.concatenate([older.instants.series, newer.instants.series])
    time = np.concatenate([older.instants.time, newer.instants.time])
    kept = last_of_each(series, time)
    offsets = np.concatenate([older.offsets, newer.offsets])[kept]
    return InstantDeletion.of(Instants(series[kept], time[kept]), offsets)


def without(piece: _Piece, deletions: Sequence[Deletion]) -> _Piece:
    """Returns a piece less the rows that any of the deletions hides."""
    if not deletions or not len(piece):
        return piece
    hidden = np.logical_or.reduce([each.hides(piece) for each in deletions])
    return cast(_Piece, piece.take(np.flatnonzero(~hidden))) if hidden.any() else piece
