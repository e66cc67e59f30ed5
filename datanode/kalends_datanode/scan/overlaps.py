"""Finds the segments that may share a key with another source's. Only those need merging."""

from collections.abc import Sequence

import numpy as np

from kalends_common.calendar import Ticks
from kalends_common.plan.fragments import TimeRange
from kalends_common.plan.ranges import Mask, Ranges, hull, touch
from kalends_datanode.scan.selections import Selection
from kalends_datanode.storage.runs import SeriesIds


def split(selections: Sequence[Selection]) -> tuple[list[Selection], list[Selection]]:
    """The segments that stand alone, and those that overlap. Both keep their order."""
    shared = _shared([hull(each.ranges) for each in selections])
    if not shared:
        return list(selections), []
    masks = [touch(shared, each.first, each.last) for each in selections]
    near = [each.where(mask) for each, mask in zip(selections, masks, strict=True)]
    overlapping = _overlapping(
        np.concatenate([each.series for each in near]),
        np.concatenate([each.first for each in near]),
        np.concatenate([each.last for each in near]),
    )
    if not overlapping.any():
        return list(selections), []
    parts = np.split(overlapping, np.cumsum([len(each) for each in near])[:-1])
    alone, merged = [], []
    for selection, mask, part in zip(selections, masks, parts, strict=True):
        mask[mask.copy()] = part
        alone.append(selection.where(~mask))
        merged.append(selection.where(mask))
    return list(filter(None, alone)), list(filter(None, merged))


def _shared(times: Sequence[TimeRange]) -> Ranges:
    """The instants that two or more of these ranges hold."""
    shared: list[TimeRange] = []
    (_, reached), *rest = sorted(times)
    for first, last in rest:
        if first <= reached:
            both = TimeRange(first, min(last, reached))
            if shared and first <= shared[-1].last:
                both = hull([shared.pop(), both])
            shared.append(both)
        reached = max(reached, last)
    return shared


def _overlapping(series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
    # With starts and ends sorted apart, two segments are open wherever a start precedes the end
    # that is one place before it.
    order, ends = np.lexsort((first, series)), last[np.lexsort((last, series))]
    series, first = series[order], first[order]
    joins = (series[1:] == series[:-1]) & (first[1:] <= ends[:-1])
    overlapping = np.zeros(len(order), np.bool_)
    overlapping[order[1:][joins]] = overlapping[order[:-1][joins]] = True
    return overlapping
