"""What a DELETE, or a commit to a derived table, removes: rows of some series, times and keys."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self, TypeVar, cast

import numpy as np
import pyarrow as pa

from kalends.v1 import storage_pb2
from kalends_common import engine
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import Ranges, TimeRange, contain, enclose, hull, touch
from kalends_common.columnar.arrays import Mask
from kalends_common.plan import expressions
from kalends_common.plan.expressions import Expression, columns_of
from kalends_datanode.storage.rows.runs import (
    Piece,
    SeriesIds,
    decode_series_ids,
    encode_series_ids,
    from_stored,
    is_among,
)

_Piece = TypeVar("_Piece", bound=Piece)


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

    def to_proto(self) -> storage_pb2.DeletedRows:
        return storage_pb2.DeletedRows(
            times=[each.to_proto() for each in self.ranges],
            series_steps=encode_series_ids(self.series),
            key_condition=expressions.to_proto(self.key_condition),
            offset=self.offset,
        )

    @classmethod
    def from_proto(cls, message: storage_pb2.DeletedRows, offset: int) -> Self:
        ranges = [TimeRange.from_proto(each) for each in message.times]
        key_condition = expressions.from_proto(message.key_condition)
        return cls(ranges, decode_series_ids(message.series_steps), key_condition, offset)

    def _of(self, series: SeriesIds, in_time: Mask) -> Mask:
        if self.series is not None:
            in_time[in_time] = is_among(series[in_time], self.series)
        return in_time


def without(piece: _Piece, deletions: Sequence[Deletion]) -> _Piece:
    """Returns a piece less the rows that any of the deletions hides."""
    if not deletions or not len(piece):
        return piece
    hidden = np.logical_or.reduce([each.hides(piece) for each in deletions])
    return cast(_Piece, piece.take(np.flatnonzero(~hidden))) if hidden.any() else piece
