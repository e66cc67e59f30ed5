"""Scans that start from the latest rows, or from the earliest, and stop as soon as they may.

These serve `ORDER BY time LIMIT n`, which a fragment calls its head, and `first` and `last`. They
read one range of time after another, here called a *window*. A window is read as any other range
is, so a poor choice of one makes the scan slower but never wrong.

To treat both directions alike, times are turned into *ranks*: a greater rank is *nearer* the end
that the scan starts from, and a lesser one is *farther*.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Ticks
from kalends_common.calendar.ranges import ALL_TIME, TimeRange, clip, hull
from kalends_common.catalog.schema import TIME
from kalends_common.columnar.arrays import Mask
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    FixedSlices,
    Head,
    HeadOrder,
    PartialAggregate,
)
from kalends_datanode.scan import pipeline
from kalends_datanode.scan.aggregation.aggregator import PartialStates
from kalends_datanode.scan.pipeline import RegionScan
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.storage.rows.runs import SeriesIds, SortedRun, is_among, validity

_GROWTH = 8
"""Each range of time that is read aims at this many times the rows or slices of the one before."""
_ORDERS = {
    AggregateFunction.LAST: HeadOrder.LATEST,
    AggregateFunction.MAX: HeadOrder.LATEST,
    AggregateFunction.FIRST: HeadOrder.EARLIEST,
    AggregateFunction.MIN: HeadOrder.EARLIEST,
}

_Times = TypeVar("_Times", int, Ticks)


def head_rows(regions: Sequence[RegionScan], head: Head) -> Iterator[tuple[RegionScan, SortedRun]]:
    """Yields the rows that a pushed-down LIMIT needs, each run with the region that it is from.

    It also yields all rows that tie with one of them in time, and perhaps others.
    """
    left, expected, near = head.rows, head.rows, MAX_TICKS
    min_rows = min(head.rows, pipeline.SMALL_RUN_ROWS)
    while left > 0 and near >= MIN_TICKS:
        far = (
            MIN_TICKS
            if head.order is HeadOrder.ANY
            else _reach(regions, head.order, near, expected)
        )
        for region in regions:
            for run in region.runs(
                region.selection_groups(_window(head.order, far, near)), min_rows
            ):
                if head.order is HeadOrder.ANY and len(run) >= left:
                    yield region, run.slice(0, left)
                    return
                left -= len(run)
                yield region, _best(run, head)
        near, expected = far - 1, expected * _GROWTH


def head_states(
    regions: Sequence[RegionScan], aggregation: Aggregation, slices: FixedSlices, head: Head
) -> Iterator[tuple[RegionScan, PartialStates]]:
    """Yields the partial states of the `head.rows` earliest or latest slices that have rows.

    It may yield those of further slices too. Each comes with the region that it is from.
    """
    order, width = head.order, slices.width
    # In ranks, a slice begins at its far end.
    origin, _ = _ranks(order, slices.origin, slices.origin - 1)
    starts: set[int] = set()
    expected, near = head.rows, MAX_TICKS
    while len(starts) < head.rows and near >= MIN_TICKS:
        rest = _window(order, MIN_TICKS, near)
        held = [times for region in regions for _, times in region.pruner.outer_times(rest)]
        if not held:
            return
        _, near = _ranks(order, *hull(held))
        far = max(near - (near - origin) % width - (expected - 1) * width, MIN_TICKS)
        for region in regions:
            for states in region.states(
                aggregation, region.selection_groups(_window(order, far, near))
            ):
                if states.starts is not None and len(starts) < head.rows:
                    starts.update(np.unique(states.starts)[: head.rows].tolist())
                yield region, states
        near, expected = far - 1, expected * _GROWTH


def order_of(aggregation: Aggregation) -> HeadOrder:
    """Returns LATEST if every aggregate is `last` or `max(time)`, and there are no slices.

    Likewise it returns EARLIEST for `first` and `min(time)`. Anything else gives ANY, and must read
    every row.
    """
    if aggregation.slices is not None:
        return HeadOrder.ANY
    orders = {_deciding_end(aggregate) for aggregate in aggregation.aggregates}
    return orders.pop() if len(orders) == 1 else HeadOrder.ANY


def end_states(
    region: RegionScan, aggregation: Aggregation, order: HeadOrder
) -> Iterator[PartialStates]:
    """Yields partial states for aggregates such as `last`, reading as little as it can.

    It starts from the latest rows or the earliest, as `order` says. It stops reading a series once
    every aggregate has a value from it that no unread row could replace.
    """
    pruner = region.pruner
    unsettled = pruner.kept_series
    if unsettled is None:
        unsettled = np.arange(pruner.snapshot.series.count, dtype=np.int32)
    at_start = len(unsettled)
    for window in _growing_windows([times for _, times in pruner.outer_times()], order):
        for group in region.selection_groups(window, descending=order is HeadOrder.LATEST):
            for selections in _nearest_first(_only(group, unsettled), unsettled, order):
                if not len(unsettled):
                    return
                wanted = _only(selections, unsettled)
                is_open = np.ones(len(unsettled), np.bool_)
                for states in region.states(aggregation, [wanted] if wanted else []):
                    whole = np.ones(len(states.series), np.bool_)
                    for column in states.columns:
                        if column.null_count:
                            whole &= validity(column)
                    is_open[unsettled.searchsorted(states.series[whole])] = False
                    yield states
                unsettled = unsettled[is_open]
            # With no tags there is one group, which any series settles.
            if not len(unsettled) or (not aggregation.group_tags and len(unsettled) < at_start):
                return


def _deciding_end(aggregate: PartialAggregate) -> HeadOrder:
    """Returns LATEST for `last` and `max(time)`, EARLIEST for `first` and `min(time)`, else ANY."""
    is_of_time = isinstance(aggregate.argument, Ref) and aggregate.argument.name == TIME
    if is_of_time or aggregate.function in (AggregateFunction.FIRST, AggregateFunction.LAST):
        return _ORDERS.get(aggregate.function, HeadOrder.ANY)
    return HeadOrder.ANY


def _ranks(order: HeadOrder, first: _Times, last: _Times) -> tuple[_Times, _Times]:
    """Returns a range of times as ranks, least first. A scan starts from the greatest rank.

    A time's rank is itself, or `~time` if the order is EARLIEST. Unlike a minus, `~` cannot
    overflow. It is its own inverse, so this also turns ranks into times.
    """
    return (~last, ~first) if order is HeadOrder.EARLIEST else (first, last)


def _window(order: HeadOrder, far: int, near: int) -> TimeRange:
    return TimeRange(*_ranks(order, far, near))


def _reach(regions: Sequence[RegionScan], order: HeadOrder, near: int, rows: int) -> int:
    """Returns how far from `near` a scan must read to find `rows` rows, by the segment indexes.

    `near` and the result are ranks (see `_ranks`), and MIN_TICKS means all the way. It opens as few
    files as it can.
    """
    rest = _window(order, MIN_TICKS, near)
    sources = [
        (_ranks(order, *times), region.pruner, source)
        for region in regions
        for source, times in region.pruner.outer_times(rest)
    ]
    reach, held, farthest = MIN_TICKS, 0, near
    for (far, nearest), pruner, source in sorted(sources, key=lambda each: -each[0][1]):
        if nearest <= reach:
            break
        if selection := pruner.select(source, clip(pruner.ranges, rest)):
            held, farthest = held + int(selection.lengths.sum()), min(farthest, far)
            reach = max(reach, _reach_in(selection, order, nearest, rows))
            if held >= rows:
                reach = max(reach, farthest)
    return reach


def _reach_in(selection: Selection, order: HeadOrder, near: int, rows: int) -> int:
    """Returns the greatest rank from which a selection surely has `rows` rows up to `near`.

    See `_ranks` for ranks. Returns MIN_TICKS if the selection may have too few rows.
    """
    fars, nears = _ranks(order, selection.first, selection.last)
    inside, reach = nears <= near, MIN_TICKS
    # A segment has a row at each of its ends, and all its rows between them.
    if rows <= len(selection):
        reach = int(np.partition(np.where(inside, nears, fars), -rows)[-rows])
    ranked = fars.argsort()[::-1]
    totals = np.where(inside, selection.lengths, 1)[ranked].cumsum()
    if rows <= int(totals[-1]):
        reach = max(reach, int(fars[ranked[totals.searchsorted(rows)]]))
    return reach


def _best(run: SortedRun, head: Head) -> SortedRun:
    """Returns a run's `head.rows` latest or earliest rows, and all that tie with them in time.

    If the order is ANY, it returns the whole run.
    """
    if head.order is HeadOrder.ANY or len(run) <= head.rows:
        return run
    ranks, _ = _ranks(head.order, run.time, run.time)
    return run.take(np.flatnonzero(ranks >= np.partition(ranks, -head.rows)[-head.rows]))


def _growing_windows(times: Sequence[TimeRange], order: HeadOrder) -> Iterator[TimeRange]:
    """Yields consecutive ranges that span all time, from the end at which `order` starts.

    The first reaches far enough to take in one of `times`. With the next they take in 2, then 4,
    and so on.
    """
    fars = sorted({_ranks(order, *each)[0] for each in times}, reverse=True)
    near, count = ALL_TIME[0].last, 1
    while count < len(fars):
        yield _window(order, fars[count - 1], near)
        near, count = fars[count - 1] - 1, 2 * count
    yield _window(order, MIN_TICKS, near)


def _only(selections: Sequence[Selection], series: SeriesIds) -> list[Selection]:
    return [kept for each in selections if (kept := each.where(is_among(each.series, series)))]


def _nearest_first(
    selections: Sequence[Selection], series: SeriesIds, order: HeadOrder
) -> list[list[Selection]]:
    """Splits selections into two lists: the segments to read first, and the rest.

    The first has each series' latest segments, or earliest if `order` says so. If those overlap
    another segment of the series in time, it has all the series' segments.
    """
    if not selections:
        return []
    at = series.searchsorted(np.concatenate([each.series for each in selections]))
    fars, nears = _ranks(
        order,
        np.concatenate([each.first for each in selections]),
        np.concatenate([each.last for each in selections]),
    )
    nearest, reach = np.full(len(series), MIN_TICKS), np.full(len(series), MAX_TICKS)
    np.maximum.at(nearest, at, nears)
    is_nearest: Mask = nears == nearest[at]
    np.minimum.at(reach, at[is_nearest], fars[is_nearest])
    has_overlap = np.zeros(len(series), np.bool_)
    has_overlap[at[~is_nearest & (nears >= reach[at])]] = True
    masks = np.split(
        is_nearest | has_overlap[at], np.cumsum([len(each) for each in selections])[:-1]
    )
    pairs = list(zip(selections, masks, strict=True))
    return [[each.where(mask) for each, mask in pairs], [each.where(~mask) for each, mask in pairs]]
