import numpy as np
import pytest

from benchmarks import BenchmarkError
from benchmarks.answers import MEAN_TOLERANCE, Order, check, from_grid, from_rows

RIGHT = from_grid([0, 60], ["a", "b"], np.array([[[1, 2], [3, 900000000000125]]]) / 1_000)
ROWS = [[0, "a", "0.001"], [0, "b", "0.002"], [60, "a", "0.003"], [60, "b", "900000000000.125"]]
LAST = ROWS[-1][-1]


def test_order_and_the_spelling_of_times_do_not_matter():
    spelled = {0: "1970-01-01T00:00:00Z", 60: "1970-01-01T01:01:00+01:00"}
    found = from_rows([[spelled[time], *rest] for time, *rest in ROWS[::-1]], is_grouped=True)
    assert found.times_s.tolist() == [60, 60, 0, 0]
    check(found, RIGHT, "an engine")


@pytest.mark.parametrize(
    "rows",
    [
        [],
        ROWS[:3],
        [*ROWS, ROWS[0]],
        [*ROWS[:3], ROWS[0]],
        [*ROWS[:3], [61, "b", LAST]],
        [*ROWS[:3], [60, "c", LAST]],
        [*ROWS[:3], [60, None, LAST]],
        [*ROWS[:3], [60, "b", "900000000000.126"]],
        [*ROWS[:3], [60, "b", "NaN"]],
        [*ROWS[:3], [60, "b", None]],
        [[0, "a", "0.002"], [0, "b", "0.001"], *ROWS[2:]],
        [[*row, "0"] for row in ROWS],
    ],
)
def test_any_other_difference_fails(rows):
    with pytest.raises(BenchmarkError, match=r"WRONG ANSWER from an engine: .* should be"):
        check(from_rows(rows, is_grouped=True), RIGHT, "an engine")


@pytest.mark.parametrize(
    ("order", "kept", "broken"),
    [
        (Order.NEWEST_FIRST, [3, 2, 0, 1], [3, 0, 2, 1]),
        (Order.BY_TIME_AND_GROUP, [0, 1, 2, 3], [0, 1, 3, 2]),
        (Order.BY_TIME_AND_GROUP, [0, 1, 2, 3], [0, 2, 1, 3]),
    ],
)
def test_the_right_rows_fail_if_they_are_not_in_the_order_that_was_asked_for(order, kept, broken):
    check(from_rows([ROWS[n] for n in kept], is_grouped=True), RIGHT, "an engine", order)
    with pytest.raises(BenchmarkError, match=r"WRONG ANSWER from an engine: .* should be before"):
        check(from_rows([ROWS[n] for n in broken], is_grouped=True), RIGHT, "an engine", order)


def test_only_the_last_digits_of_a_mean_may_differ():
    right = from_grid([0], [""], np.array([[[1 / 3]]]), MEAN_TOLERANCE)
    check(from_rows([[0, 1 / 3 + 1e-15]], is_grouped=False), right, "an engine")
    with pytest.raises(BenchmarkError, match=r"\(0, '', 0.333334\) should be"):
        check(from_rows([[0, 0.333334]], is_grouped=False), right, "an engine")
