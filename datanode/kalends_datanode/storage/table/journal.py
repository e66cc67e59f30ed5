"""The change journal: which series and times each log record touched, in one table of one region.

It is derived from the log alone, and kept in the manifest, so a change is as durable as the write
that made it. It does not track its readers, so none of them can keep the log from being trimmed. To
bound its size, the boxes that lose least by it are merged. A reader that is `n` offsets behind may
thus also be told of up to about `n / 16` that it has seen, and of more series and times than
changed. It never misses a change.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kalends.v1 import storage_pb2
from kalends.v1.storage_pb2 import Manifest
from kalends_common.calendar import MIN_TICKS, Precision
from kalends_common.columnar.arrays import Mask
from kalends_common.derived.journals import EXACT_CHANGES, CountedRanges
from kalends_common.limits import KIB
from kalends_datanode.storage.rows import series_sets
from kalends_datanode.storage.rows.runs import decode_series_ids, encode_series_ids, group_bounds
from kalends_datanode.storage.rows.series_sets import ANY_SERIES, SeriesSet
from kalends_datanode.storage.table.boxes import Box, Boxes, ticks_per_minute

MAX_BOXES = 2_048
MAX_SERIES_BYTES = 512 * KIB
"""The most bytes of distinct sets of series. Past that, some boxes stand for every series."""

# A journal that passes a limit is brought well under it, so that this is seldom done.
_KEPT_BOXES = MAX_BOXES * 3 // 4
_KEPT_SERIES_BYTES = MAX_SERIES_BYTES * 3 // 4

_MAX_PARTS = 64
_AGE_SHARE = 16
"""Boxes are merged only if their offsets differ by less than one part in this of their age."""

_QUARTER_HOUR_MINUTES = 15
_COMPARED_RECORDS = 7
"""A box is late if it ends over a minute before most of this many records did, up to its own."""

# The limits of an entry in the first release.
_ENTRY_RANGES, _MERGED_ENTRY_RANGES = 256, 32
_ENTRY_SERIES = 1_024
_EXACT_ENTRIES = 32


@dataclass(frozen=True, eq=False, slots=True)
class TableJournal:
    """The change journal of one table in one region, as an immutable value."""

    precision: Precision = Precision.NS
    parts: tuple[Boxes, ...] = ()
    """The boxes in order of offset. No part is empty."""
    box_count: int = 0
    series_bytes: int = 0
    """At least the size of the distinct sets of series."""

    @property
    def changed_offset(self) -> int:
        """The log offset of the table's last change, or 0 if there has been none."""
        return int(self.parts[-1].offsets[-1]) if self.parts else 0

    def boxes(self) -> Boxes:
        """Returns all the boxes, oldest first."""
        return Boxes.concatenate(self.parts)

    def end_before(self, stop: int) -> int:
        """Returns where the changed times before `stop` end, which is at most `stop`.

        The journal has no change from that time up to `stop`. Returns MIN_TICKS if no time before
        `stop` has changed.
        """
        boxes = self.boxes()
        lasts = boxes.lasts[boxes.firsts < stop]
        return min(int(lasts.max()) + 1, stop) if len(lasts) else MIN_TICKS

    def after(self, boxes: Boxes) -> "TableJournal":
        """Returns the journal with some boxes added, whose offsets are no less than its own."""
        if not len(boxes):
            return self
        parts, count = (*self.parts, boxes), self.box_count + len(boxes)
        series_bytes = self.series_bytes + boxes.series_bytes
        if count <= MAX_BOXES and series_bytes <= MAX_SERIES_BYTES and len(parts) <= _MAX_PARTS:
            return TableJournal(self.precision, parts, count, series_bytes)
        whole, minute = Boxes.concatenate(parts), ticks_per_minute(self.precision)
        if count > MAX_BOXES:
            whole = _with_fewer_boxes(whole, minute)
        if count > MAX_BOXES or series_bytes > MAX_SERIES_BYTES:
            whole = _with_fewer_series(whole, minute)
            series_bytes = whole.series_bytes
        return TableJournal(self.precision, (whole,), len(whole), series_bytes)

    def to_entry(self) -> storage_pb2.JournalEntry | None:
        """Returns all the changes as one entry for a commit's record, or None if there are none."""
        if not self.parts:
            return None
        boxes = self.boxes()
        entry = _summary(boxes, _ENTRY_RANGES)
        entry.boxes.CopyFrom(boxes.to_proto())
        return entry

    def save(self, table: Manifest.TableEntry) -> None:
        """Writes the journal into a manifest, with a coarser copy that the first release reads."""
        if not self.parts:
            return
        boxes = self.boxes()
        table.journal_boxes.CopyFrom(boxes.to_proto())
        records = group_bounds(boxes.offsets)
        # Each of the latest records has an entry. Before those, each has half as many again.
        ages = [0]
        while ages[-1] < len(records) - 1:
            step = 1 if ages[-1] < _EXACT_ENTRIES else ages[-1] // 2
            ages.append(min(ages[-1] + step, len(records) - 1))
        for start, stop in pairwise(records[-1 - age] for age in reversed(ages)):
            table.journal.append(_summary(boxes.take(slice(start, stop)), _MERGED_ENTRY_RANGES))

    def restored(self, table: Manifest.TableEntry) -> "TableJournal":
        """Returns this empty journal filled from a manifest, which any release may have written."""
        if table.HasField("journal_boxes"):
            return self.after(Boxes.from_proto(table.journal_boxes))
        return self.after(Boxes.concatenate([boxes_of(entry) for entry in table.journal]))


def boxes_of(entry: storage_pb2.JournalEntry) -> Boxes:
    """Returns the boxes of an entry. One that the first release wrote has a box for each range."""
    if entry.HasField("boxes"):
        return Boxes.from_proto(entry.boxes)
    series = series_sets.encode(decode_series_ids(entry.series_steps))
    times = CountedRanges.from_proto(entry.times)
    expired_before = entry.expired_before if entry.HasField("expired_before") else MIN_TICKS
    return Boxes.of(
        [
            Box(series, first, last, rows, entry.offset, expired_before)
            for (first, last), rows in zip(times.ranges, times.rows.tolist(), strict=True)
        ]
    )


def series_if_few(sets: Iterable[SeriesSet], at_most: int) -> NDArray[np.int32] | None:
    """Returns the ids in one or more sets, or None if there may be more than `at_most`."""
    distinct = set(sets)
    if any(each == ANY_SERIES or series_sets.count(each) > at_most for each in distinct):
        return None
    ids = series_sets.decode(series_sets.union(distinct))
    return ids if len(ids) <= at_most else None


def _summary(boxes: Boxes, max_ranges: int) -> storage_pb2.JournalEntry:
    """Covers some boxes with one entry of the first release."""
    times = CountedRanges(boxes.firsts, boxes.lasts, boxes.rows)
    if len(times) > 1:
        times = CountedRanges.union([times]).at_most(max_ranges)
    expired_before = int(boxes.expired_before.min())
    return storage_pb2.JournalEntry(
        offset=int(boxes.offsets[-1]),
        times=times.to_proto(),
        series_steps=encode_series_ids(series_if_few(boxes.series.tolist(), _ENTRY_SERIES)),
        expired_before=expired_before if expired_before > MIN_TICKS else None,
    )


def _with_fewer_boxes(boxes: Boxes, minute: int) -> Boxes:
    """Merges the neighbours in time that lose least by it for their age, down to `_KEPT_BOXES`.

    Only boxes of about one age are merged, and never a late one with one that was on time.
    """
    cohorts, is_late = _cohorts(boxes), _is_late(boxes, minute)
    order = np.lexsort((boxes.firsts, is_late, cohorts))
    ages = _ages(boxes)[order]
    boxes, cohorts, is_late = boxes.take(order), cohorts[order], is_late[order]

    # The loss is the time that the merged box would claim for a series, and neither box does.
    firsts, lasts = boxes.firsts.astype(np.float64), boxes.lasts.astype(np.float64)
    lengths = lasts - firsts
    losses = np.where(
        boxes.series[1:] == boxes.series[:-1],
        np.maximum(firsts[1:] - lasts[:-1], 0),
        np.maximum(lasts[1:], lasts[:-1]) - firsts[:-1] - np.minimum(lengths[1:], lengths[:-1]),
    )
    # Windows mostly start on a minute, and days on a quarter of an hour in any zone. A box across
    # such an edge would make a reader compute a finished window again.
    quarter_hour = _QUARTER_HOUR_MINUTES * minute
    for step in (minute, quarter_hour):
        steps = boxes.firsts // step
        losses += (steps[1:] != steps[:-1]) * float(step)
    # Readers count late rows, and would count these again.
    losses += (is_late[1:] & (boxes.offsets[1:] != boxes.offsets[:-1])) * float(quarter_hour)
    costs = (losses + 1) / ages[1:]
    costs[(cohorts[1:] != cohorts[:-1]) | (is_late[1:] != is_late[:-1])] = np.inf

    is_start = np.ones(len(boxes), np.bool_)
    is_start[1 + costs.argsort(kind="stable")[: len(boxes) - _KEPT_BOXES]] = False
    merged = boxes.merged(is_start.nonzero()[0])
    return merged.take(merged.offsets.argsort(kind="stable"))


def _with_fewer_series(boxes: Boxes, minute: int) -> Boxes:
    """Makes equal sets of series one object, and forgets some if they pass `_KEPT_SERIES_BYTES`.

    Those of rows that were on time go first, and among them the largest for their age.
    """
    sets = boxes.series.tolist()
    kept = dict(zip(sets, sets, strict=True))
    excess = sum(map(len, kept)) - _KEPT_SERIES_BYTES
    if excess > 0:
        ages = dict(zip(sets, _ages(boxes).tolist(), strict=True))  # A set's newest box counts.
        late = set(boxes.series[_is_late(boxes, minute)].tolist())

        def worth(series: SeriesSet) -> tuple[bool, float]:
            is_worth_keeping = series in late or len(series) <= _KEPT_SERIES_BYTES // MAX_BOXES // 2
            return is_worth_keeping and len(series) <= _KEPT_SERIES_BYTES, -len(series) * ages[
                series
            ]

        for series in sorted(kept, key=worth):
            kept[series] = ANY_SERIES
            if (excess := excess - len(series)) <= 0:
                break
    return Boxes(np.array([kept[each] for each in sets], object), boxes.numbers)


def _ages(boxes: Boxes) -> NDArray[np.int64]:
    """Returns how many offsets each box is behind the last, and at least `_AGE_SHARE`."""
    ages: NDArray[np.int64] = np.maximum(boxes.offsets[-1] - boxes.offsets, _AGE_SHARE)
    return ages


def _cohorts(boxes: Boxes) -> NDArray[np.int64]:
    """Returns a number for each box, which is the same for those of about one age.

    It is the box's offset, rounded down to a multiple of a power of two. So a box that was merged
    before lies inside one cohort. Each of the last `EXACT_CHANGES` records is a cohort by itself.
    """
    bits = np.frexp(_ages(boxes) // _AGE_SHARE)[1] - 1
    bits[group_bounds(boxes.offsets)[-1 - EXACT_CHANGES :][0] :] = 0
    cohorts: NDArray[np.int64] = boxes.offsets >> bits << bits
    return cohorts


def _is_late(boxes: Boxes, minute: int) -> Mask:
    """Says for each box if it is well behind the times that were being written around it."""
    records = group_bounds(boxes.offsets)
    ends = np.maximum.reduceat(boxes.lasts, records[:-1])
    padded = np.append(np.full(_COMPARED_RECORDS - 1, ends[0]), ends)
    medians = np.sort(sliding_window_view(padded, _COMPARED_RECORDS))[:, _COMPARED_RECORDS // 2]
    is_late: Mask = medians.repeat(np.diff(records)).astype(np.float64) - boxes.lasts > minute
    return is_late
