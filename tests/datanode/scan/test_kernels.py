"""The fast paths of aggregation, against their plain twins."""

import random
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.plan.fragments import FixedSlices, ListedSlices
from kalends_datanode.scan.aggregation import slices
from kalends_datanode.scan.aggregation.reductions import exact_sums
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.runs import WriteBatch
from tests.datanode.rig import METER

WIDE = pa.decimal128(38, 0)
LARGEST = 10**38 - 1


def sums(numbers, type_, bounds):
    values = pa.array(map(Decimal, numbers) if type_ == WIDE else numbers, type_)
    return [int(each) for each in exact_sums(values, np.array(bounds), WIDE).to_pylist()]


@pytest.mark.parametrize(
    ("type_", "least", "greatest"),
    [
        (pa.int8(), -128, 127),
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


@pytest.mark.parametrize("base", [MIN_TICKS + 10**5, -5_000, MAX_TICKS - 10**4])
def test_searching_for_edges_finds_those_that_numbering_every_row_does(base):
    pick = np.random.default_rng(0)
    for _ in range(30):
        series = pick.integers(0, 5, 4_000, dtype=np.int32)
        offsets = pick.integers(0, 10**4, 4_000, endpoint=True)
        offsets[(offsets > 3_000) & (offsets < 6_000)] = 0
        run = sorting.merge([WriteBatch(series, base + offsets, {})], METER)
        starts = np.unique(np.append(base + pick.integers(0, 10**4, 9), MIN_TICKS))
        fixed = FixedSlices(
            int(pick.integers(MIN_TICKS, MAX_TICKS)), int(pick.integers(700, 10**4))
        )
        for each in (fixed, ListedSlices(starts, MAX_TICKS)):
            assert (
                slices.cut_by_search(run, each).tolist() == slices.cut_by_rows(run, each).tolist()
            )


def test_a_chunk_may_reach_from_the_first_instant_to_the_last():
    time = np.array([MIN_TICKS, 0, MAX_TICKS])
    run = sorting.merge([WriteBatch(np.zeros(3, np.int32), time, {})], METER)
    assert slices.cut_by_search(run, FixedSlices(0, 1)) is None
    assert slices.cut(run, FixedSlices(MAX_TICKS, 1))[1].tolist() == time.tolist()
