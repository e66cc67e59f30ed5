"""What a DELETE or a Replace removes: the rows of some series at some times."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar, cast

import numpy as np

from common.calendar import Ticks
from common.fragments import TimeRange
from common.ranges import Mask, Ranges, contain, enclose, hull, touch
from datanode.storage.runs import Piece, SeriesIds, among, from_steps, to_steps
from kalends.v1 import storage_pb2

_Piece = TypeVar("_Piece", bound=Piece)


@dataclass(frozen=True, eq=False)
class Deletion:
    ranges: Ranges
    """At least one."""
    series: SeriesIds | None = None
    """Ascending, and at least one; or None for every series."""
    offset: int = 0
    """Of its log record. It hides nothing that was logged later."""

    @cached_property
    def times(self) -> TimeRange:
        return hull(self.ranges)

    def touches(self, series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
        """For each stretch of one series, whether any instant of it is deleted."""
        return self._of(series, touch(self.ranges, first, last))

    def covers(self, series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
        return self._of(series, enclose(self.ranges, first, last))

    def hides(self, piece: Piece) -> Mask:
        return self._of(piece.row_series, contain(self.ranges, piece.time))

    def to_proto(self) -> storage_pb2.DeletedRows:
        return storage_pb2.DeletedRows(
            times=[each.to_proto() for each in self.ranges],
            series_steps=to_steps(self.series),
            offset=self.offset,
        )

    @classmethod
    def from_proto(cls, message: storage_pb2.DeletedRows, offset: int) -> Self:
        ranges = [TimeRange.from_proto(each) for each in message.times]
        return cls(ranges, from_steps(message.series_steps), offset)

    def _of(self, series: SeriesIds, in_time: Mask) -> Mask:
        if self.series is not None:
            in_time[in_time] = among(series[in_time], self.series)
        return in_time


def without(piece: _Piece, deletions: Sequence[Deletion]) -> _Piece:
    if not deletions or not len(piece):
        return piece
    hidden = np.logical_or.reduce([each.hides(piece) for each in deletions])
    return cast(_Piece, piece.take(np.flatnonzero(~hidden))) if hidden.any() else piece
