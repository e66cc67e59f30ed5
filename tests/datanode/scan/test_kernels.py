"""The kernels that cut, gather and sum runs, against their plain twins."""

import random
from bisect import bisect_right
from decimal import Decimal
from itertools import accumulate, compress, pairwise

import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.kernels import runs as kernels
from kalends_common.plan.fragments import FixedSlices, ListedSlices
from kalends_datanode.scan.aggregation import slices
from kalends_datanode.scan.aggregation.reductions import exact_sums
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.runs import WriteBatch
from tests.datanode.rig import METER

WIDE = pa.decimal128(38, 0)
LARGEST = 10**38 - 1


def sums(numbers, type_, bounds):
    padded = [0, *numbers]
    values = pa.array(map(Decimal, padded) if type_ == WIDE else padded, type_)[1:]
    return [int(each) for each in exact_sums(values, np.array(bounds), WIDE).to_pylist()]


@pytest.mark.parametrize(
    ("type_", "least", "greatest"),
    [
        (pa.int8(), -128, 127),
        (pa.int16(), -(2**15), 2**15 - 1),
        (pa.int32(), 2**30, 2**31 - 1),
        (pa.int64(), -100, 100),
        (pa.int64(), 2**57, 2**58),
        (pa.int64(), -(2**63), 2**63 - 1),
        (pa.int64(), -(2**63), -(2**63)),
        (pa.uint64(), 0, 2**64 - 1),
        (WIDE, -(2**63), 2**63),
        (WIDE, -(10**36), 10**36),
    ],
)
def test_sums_equal_those_of_python_integers(type_, least, greatest):
    pick = random.Random(0)
    for _ in range(40):
        numbers = [pick.randint(least, greatest) for _ in range(pick.randint(1, 90))]
        bounds = sorted({0, len(numbers), *pick.choices(range(len(numbers)), k=2)})
        assert sums(numbers, type_, bounds) == [sum(numbers[a:b]) for a, b in pairwise(bounds)]


@pytest.mark.parametrize("count", [2**16, 2**16 + 1])
def test_narrow_integers_are_summed_in_a_type_that_is_wide_enough(count):
    assert sums([-(2**15)] * count, pa.int16(), [0, count]) == [-(2**15) * count]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_sum_overflows_at_39_digits_and_not_on_the_way(sign):
    largest = sign * LARGEST
    assert sums([largest] * 3 + [-largest] * 2, WIDE, [0, 5]) == [largest]
    for numbers in ([largest, sign], [largest] * 4):
        with pytest.raises(OutOfRangeError):
            sums(numbers, WIDE, [0, len(numbers)])


BASES = [MIN_TICKS + 10**5, -5_000, MAX_TICKS - 10**4]


def random_slices(pick, base):
    if pick.random() < 0.6:
        width = pick.choice([1, 2, 7, 700, 10**4])
        return FixedSlices(pick.randint(MIN_TICKS, MAX_TICKS), width)
    starts = {base - 1, *(base + pick.randrange(10**4) for _ in range(pick.choice([0, 9, 300])))}
    return ListedSlices(np.array(sorted(starts)), MAX_TICKS)


def start_of(each, time):
    """The plain twin of `Slicer`."""
    if isinstance(each, FixedSlices):
        return time - (time - each.origin) % each.width
    return int(each.starts[bisect_right(each.starts, time) - 1])


def parts_of(keys):
    """Returns the bounds of the runs of equal keys, and each run's key."""
    firsts = [row for row, key in enumerate(keys) if not row or key != keys[row - 1]]
    return [*firsts, len(keys)], [keys[row] for row in firsts]


@pytest.mark.parametrize("base", BASES)
def test_a_run_is_cut_wherever_a_rows_series_or_slice_changes(base):
    pick = random.Random(base)
    for _ in range(40):
        count, each = pick.choice([1, 30, 1_000]), random_slices(pick, base)
        series = np.array(pick.choices(range(4), k=count), np.int32)
        time = np.array([base + pick.choice([10**4, pick.randrange(10**4)]) for _ in series])
        run = sorting.merge([WriteBatch(series, time, {})], METER)
        starts = [start_of(each, time) for time in run.time.tolist()]
        bounds, keys = parts_of(list(zip(run.row_series.tolist(), starts, strict=True)))
        found, found_starts = slices.cut(run, each)
        assert found.bounds.tolist() == bounds
        assert list(zip(found.series.tolist(), found_starts.tolist(), strict=True)) == keys

        last = np.array([min(time + pick.randrange(9), MAX_TICKS) for time in run.time.tolist()])
        found_starts, is_inside = kernels.slice_starts(run.time, last, slices.slicer_of(each))
        assert found_starts.tolist() == starts
        assert is_inside.tolist() == [
            start_of(each, time) == start for time, start in zip(last.tolist(), starts, strict=True)
        ]


@pytest.mark.parametrize("base", BASES)
def test_even_segments_are_cut_as_their_rows_would_be(base):
    pick = random.Random(base)
    for _ in range(100):
        rows, bounds, steps, series, time = [], [0], [], 0, base
        for _ in range(pick.randint(1, 12)):
            if pick.random() < 0.3:
                series, time = series + 1, base
            steps.append(pick.choice([1, 3, 40]))
            rows += [(series, time := time + steps[-1]) for _ in range(pick.choice([1, 10, 20]))]
            bounds.append(len(rows))
        kept = sorted(pick.sample(range(len(steps)), pick.randint(1, len(steps))))
        earliest = pick.choice([MIN_TICKS, base + pick.randrange(300)])
        latest = pick.choice([MAX_TICKS, base + pick.randrange(300, 2_000)])
        each, of_segments = random_slices(pick, base), [rows[row] for row in bounds[:-1]]
        (found_bounds, parts, found_starts), starts, stops = kernels.cut_evenly(
            np.array([series for series, _ in of_segments], np.int32),
            np.array(bounds),
            np.array([time for _, time in of_segments]),
            np.array([rows[row - 1][1] for row in bounds[1:]]),
            np.array(kept),
            bounds[len(bounds) // 2],
            (earliest, latest),
            slices.slicer_of(each),
        )
        in_kept = (row for at in kept for row in range(bounds[at], bounds[at + 1]))
        wanted = [row for row in in_kept if earliest <= rows[row][1] <= latest]
        numbers = np.arange(len(rows), dtype=np.int16).view(np.uint8)
        assert kernels.gather(numbers, 2, starts, stops).view(np.int16).tolist() == wanted
        assert not any((starts < bounds[len(bounds) // 2]) & (stops > bounds[len(bounds) // 2]))
        found_keys = [
            (of_segments[at][0], each) for at, each in zip(parts, found_starts, strict=True)
        ]
        keys = [(rows[row][0], start_of(each, rows[row][1])) for row in wanted]
        assert (found_bounds.tolist(), found_keys) == parts_of(keys)


def test_rows_are_evenly_spaced_only_where_each_is_as_far_from_the_last():
    pick = random.Random(0)
    groups = [
        list(accumulate(pick.choices(pick.choice([[0], [5], [5, 5, 5, 6]]), k=pick.randint(1, 9))))
        for _ in range(300)
    ]
    steps = [{later - time for time, later in pairwise(each)} or {1} for each in groups]
    expected = [len(each) == 1 and min(each) > 0 for each in steps]
    groups += [-1, MAX_TICKS - 1], [-1, MAX_TICKS]
    found = kernels.are_evenly_spaced(np.concatenate(groups), np.cumsum([0, *map(len, groups)]))
    assert found.tolist() == [*expected, True, False]


@pytest.mark.parametrize("base", [MIN_TICKS, -50, MAX_TICKS - 99])
def test_the_rows_within_some_ranges_are_those_whose_times_are(base):
    pick = random.Random(base)
    for _ in range(200):
        rows = sorted((pick.randrange(3), base + pick.randrange(100)) for _ in range(80))
        bounds, _ = parts_of([(series, row // 9) for row, (series, _) in enumerate(rows)])
        kept = sorted(pick.sample(range(len(bounds) - 1), pick.randint(1, 8)))
        edges = sorted(pick.sample(range(100), pick.choice([2, 4, 60])))
        edges = [base + edge for edge in pick.choice([edges, edges, [0, 99]])]
        ranges, first = list(zip(edges[::2], edges[1::2], strict=True)), bounds[kept[0]]
        series = np.array([rows[row][0] for row in bounds[:-1]], np.int32)
        starts, stops, found_bounds, examples = kernels.rows_within(
            series,
            np.array(bounds),
            np.array(kept),
            np.array([time for _, time in rows[first:]]),
            np.array(edges[::2]),
            np.array(edges[1::2]),
        )
        in_kept = (row for at in kept for row in range(bounds[at], bounds[at + 1]))
        wanted = [row for row in in_kept if any(a <= rows[row][1] <= b for a, b in ranges)]
        found = [first + row for pair in zip(starts, stops, strict=True) for row in range(*pair)]
        assert found == wanted
        chunks = found_bounds.tolist(), series[examples].tolist()
        assert chunks == parts_of([rows[row][0] for row in wanted])


def test_the_rows_that_a_mask_leaves_keep_their_places_and_their_groups():
    pick = random.Random(0)
    for _ in range(300):
        edges = sorted(pick.choices(range(200), k=2 * pick.randint(1, 9)))
        rows = [row for pair in zip(edges[::2], edges[1::2], strict=True) for row in range(*pair)]
        groups = sorted(pick.choices(range(pick.choice([1, 5, 90])), k=len(rows)))
        share = pick.choice([0, 0.1, 0.9, 1])
        mask = [pick.random() < share for _ in rows]
        bounds, keys = parts_of(groups)
        starts, stops, found_bounds, found_groups = kernels.rows_where(
            bytes(mask), np.array(edges[::2]), np.array(edges[1::2]), np.array(bounds)
        )
        found = [row for pair in zip(starts, stops, strict=True) for row in range(*pair)]
        assert found == list(compress(rows, mask))
        chunks = found_bounds.tolist(), [keys[group] for group in found_groups]
        assert chunks == parts_of(list(compress(groups, mask)))


def test_segments_and_series_are_counted_only_as_they_are_first_marked():
    pick = random.Random(0)
    series = np.array(sorted(pick.choices(range(7, 30), k=60)), np.int32)
    lengths = pick.choices(range(1, 9), k=60)
    bounds, marks = np.cumsum([0, *lengths]), (bytearray(60), bytearray(23))
    used = set()
    for _ in range(40):
        kept = sorted(pick.sample(range(60), pick.randint(1, 6)))
        new = set(kept) - used
        new_series = {series[at] for at in new} - {series[at] for at in used}
        expected = len(new_series), len(new), sum(lengths[at] for at in new)
        assert kernels.mark_used(series, bounds, np.array(kept), *marks, 7) == expected
        used |= new


def test_a_chunk_may_reach_from_the_first_instant_to_the_last():
    time = np.array([MIN_TICKS, 0, MAX_TICKS])
    run = sorting.merge([WriteBatch(np.zeros(3, np.int32), time, {})], METER)
    assert slices.cut(run, FixedSlices(MAX_TICKS, 1))[1].tolist() == time.tolist()
    assert slices.cut(run, FixedSlices(-1, MAX_TICKS))[1].tolist() == [MIN_TICKS, -1, MAX_TICKS - 1]
    with pytest.raises(OutOfRangeError, match="earliest timestamp"):
        slices.cut(run, FixedSlices(0, 3))


def test_no_kernel_reads_past_its_buffers():
    time, beyond = np.arange(3), np.array([0, 4])
    for call in (
        lambda: kernels.cut(time, beyond, slices.slicer_of(None)),
        lambda: kernels.are_evenly_spaced(time, beyond),
        lambda: kernels.exact_sums(time.view(np.uint8), 8, True, beyond),
        lambda: kernels.gather(time.view(np.uint8), 8, beyond[:1], beyond[1:]),
    ):
        with pytest.raises(IndexError):
            call()
