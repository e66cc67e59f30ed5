"""`date_diff` in calendar units, and `to_timestamp` with PostgreSQL's patterns."""

from datetime import UTC, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from dateutil.relativedelta import relativedelta

from kalends.errors import DataError, SemanticError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Calendar, Precision, Zone, parse_pattern
from kalends_common.engine.udfs import UDFS

BERLIN = Calendar(Zone.named("Europe/Berlin"), Precision.NS)
STEPS = {
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
    "quarter": relativedelta(months=3),
    "year": relativedelta(years=1),
}


def date_diff(unit, starts, ends, zone, precision):
    constants = (pa.array([each]) for each in (unit, zone, precision))
    return UDFS["date_diff"]([pa.array(starts), pa.array(ends), *constants]).to_pylist()


def counted_one_by_one(step, start, end, zone):
    sign, count = -1 if end < start else 1, 0
    while True:
        reached = (start.astimezone(zone) + step * (count + sign)).replace(fold=0)
        if sign * (reached.timestamp() - end.timestamp()) > 0:
            return count
        count += sign


# Samoa skipped 30 December 2011.
@pytest.mark.parametrize(
    ("zone", "around"),
    [
        ("Europe/Berlin", "2024-03-31"),
        ("Europe/Berlin", "2024-10-27"),
        ("Pacific/Apia", "2011-12-30"),
    ],
)
@pytest.mark.parametrize("unit", STEPS)
def test_date_diff_is_the_most_units_that_do_not_pass_the_end(unit, zone, around):
    random, middle = Random(0), datetime.fromisoformat(around).replace(tzinfo=UTC)

    def instant():
        near = middle + STEPS[unit] * random.randint(-2, 2)
        return near + timedelta(minutes=30 * random.randint(-6, 6), days=random.randint(-1, 1))

    pairs = [(instant(), instant()) for _ in range(200)]
    starts, ends = (
        [int(each.timestamp()) * 1_000 for each in side] for side in zip(*pairs, strict=True)
    )
    expected = [counted_one_by_one(STEPS[unit], *pair, ZoneInfo(zone)) for pair in pairs]
    assert date_diff(unit, starts, ends, zone, "ms") == expected


def test_date_diff_reaches_over_the_whole_range():
    ends = [MIN_TICKS, MAX_TICKS]
    assert date_diff("year", ends, ends[::-1], "UTC", "ns") == [584, -584]


# The instants are those that PostgreSQL 18 gives.
@pytest.mark.parametrize(
    ("pattern", "text", "literal"),
    [
        ("yyyy-mm-dd hh24", "2024-03-15 13", "2024-03-15 13:00"),
        ("yyyy-mm-dd hh", "2024-03-15 11", "2024-03-15 11:00"),
        ("YYYYMMDDHH24MISS", "20240315130509", "2024-03-15 13:05:09"),
        ("YYYY-MM-DD HH24:MI:SS", "2024/3/5 1:5", "2024-03-05 01:05"),
        ("YYYY-MM-DD", "2024-03-15 13:05", "2024-03-15"),
        ("dd month yy", "5 December 69", "2069-12-05"),
        ("DD.MM.YY", "5.1.70", "1970-01-05"),
        ("Day, DDth FMMonth YYYY", "Friday, 15th March 2024", "2024-03-15"),
        ("YYYY-MM-DD HH12:MI AM", "2024-03-15 01:05 pm", "2024-03-15 13:05"),
        ("YYYY-MM-DD HH24:MI:SS.MS", "2024-03-15 13:05:09.3", "2024-03-15 13:05:09.3"),
        ("YYYY-MM-DD HH24:MI TZH", "2024-03-15 13:05 -05", "2024-03-15 18:05Z"),
        ('YYYY-MM-DD"T"HH24:MITZH:TZM', "2024-03-15T13:05-05:30", "2024-03-15 18:35Z"),
    ],
)
def test_a_postgresql_pattern_reads_as_it_does_there(pattern, text, literal):
    instants = parse_pattern(BERLIN, pa.array([text, None]), pattern)
    assert instants.to_pylist() == [BERLIN.parse(literal), None]


@pytest.mark.parametrize(
    ("pattern", "text", "error", "words"),
    [
        ("YYYY-MM-DD", "2024-03-155", DataError, "2024-03-155"),
        ("YYYY-MM-DD HH:MI", "2024-03-15 13:05", DataError, "13:05"),
        ("YYYY-MM-DD HH:mm", "", SemanticError, "month twice"),
        ("YYYY DDD", "", SemanticError, "unknown field DDD"),
        ("mm:ss", "05:30", SemanticError, "no year"),
    ],
)
def test_what_a_postgresql_pattern_cannot_read_is_refused(pattern, text, error, words):
    with pytest.raises(error, match=words):
        parse_pattern(BERLIN, pa.array([text]), pattern)


def test_month_is_one_keyword_and_not_mon_with_an_ordinal():
    found = parse_pattern(BERLIN, pa.array(["21st March 2024"]), "DDth Month YYYY")
    assert found.to_pylist() == [BERLIN.parse("2024-03-21")]
