"""The kernel that orders rows, against Python's own stable sort."""

import random

import numpy as np
import pytest

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.kernels.sorting import stable_order, time_order


@pytest.mark.parametrize("count", [0, 1, 50, 3_000])
@pytest.mark.parametrize(("least", "greatest"), [(5, 7), (0, 2**17), (-(2**31), 2**31 - 1)])
def test_the_radix_order_is_the_stable_order(count, least, greatest):
    pick = random.Random(count)
    pool = [least, greatest, *(pick.randint(least, greatest) for _ in range(count // 2))]
    numbers = pick.choices(pool, k=count)
    found = stable_order(np.array(numbers, np.int32))
    assert found.tolist() == sorted(range(count), key=numbers.__getitem__)


def test_rows_are_ordered_stably_by_series_and_time_and_repeats_are_marked():
    pick = random.Random(0)
    for _ in range(300):
        times = [MIN_TICKS, MAX_TICKS, *range(pick.choice([3, 1_000]))]
        series, rows = pick.choice([[4], range(3), range(0, 10**6, 10**4)]), []
        for _ in range(pick.randrange(6)):
            piece = [(pick.choice(series), pick.choice(times)) for _ in range(pick.choice([1, 60]))]
            rows += pick.choice([list, sorted, sorted])(piece)
        order, repeats = time_order(
            np.array([each for each, _ in rows], np.int32),
            np.array([time for _, time in rows], np.int64),
        )
        assert order.tolist() == sorted(range(len(rows)), key=rows.__getitem__)
        ordered = sorted(rows)
        assert repeats.tolist() == [
            at > 0 and row == ordered[at - 1] for at, row in enumerate(ordered)
        ]
