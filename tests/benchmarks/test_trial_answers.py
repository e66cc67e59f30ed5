from decimal import Decimal

import pytest

from benchmarks import BenchmarkError
from benchmarks.trials.answers import Row, check

MEAN = Row(0, "a", (1 / 3, 7))
MONEY = Row(60, "a", (Decimal("9000000000000.125"),))


def test_order_and_the_last_digits_of_a_float_do_not_matter():
    check([MONEY, Row(0, "a", (1 / 3 + 1e-15, 7))], [MEAN, MONEY], "an engine")


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([], "missing"),
        ([MEAN], "missing"),
        ([MEAN, MONEY, MONEY], "repeated"),
        ([MEAN, MONEY._replace(bucket_s=3_660)], "unexpected"),
        ([MEAN, MONEY._replace(group="b")], "unexpected"),
        ([MONEY, Row(0, "a", (0.333334, 7))], "should have"),
        ([MONEY, Row(0, "a", (float("nan"), 7))], "should have"),
        ([MONEY, Row(0, "a", (None, 7))], "should have"),
        ([MONEY, Row(0, "a", (1 / 3, 8))], "should have"),
        ([MONEY, Row(0, "a", (1 / 3,))], "should have"),
        ([MEAN, Row(60, "a", (Decimal("9000000000000.126"),))], "should have"),
        ([MEAN, Row(60, "a", (9000000000000.125,))], "should have"),
    ],
)
def test_any_other_difference_fails_and_is_named(rows, complaint):
    with pytest.raises(BenchmarkError, match=f"(?s)WRONG ANSWER from an engine.*{complaint}"):
        check(rows, [MEAN, MONEY], "an engine")
