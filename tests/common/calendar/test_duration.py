import pytest

from kalends.errors import OutOfRangeError, SemanticError, SqlSyntaxError
from kalends_common.calendar import Duration, Precision, parse_duration, parse_interval

MS, NS = Precision.MS, Precision.NS
HOUR = 3_600_000


def duration(text):
    return parse_duration(text, NS)


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        ("1Y", "12mo"),
        ("1MO3d", "1mo3d"),
        ("90s", "1m30s"),
        ("0mo", "0s"),
        ("1ns1h", "1h1ns"),
        ("2cw", "14cd"),
        ("4w2d", "30d"),
        ("-1mo3d", "-1mo3d"),
    ],
)
def test_a_duration_is_shown_normalised(text, normal):
    assert duration(text).format(NS) == normal


@pytest.mark.parametrize("precision", Precision)
def test_whatever_is_shown_reads_back(precision, rng):
    for parts in (rng.integers(-2, 3, (100, 3)) * rng.integers(1, 2**61, (100, 3))).tolist():
        assert parse_duration(Duration(*parts).format(precision), precision) == Duration(*parts)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("1month", SqlSyntaxError, "Use mo"),
        ("2YEARS", SqlSyntaxError, "Use y"),
        ("3x", SqlSyntaxError, "Unknown unit"),
        ("1h 30m", SqlSyntaxError, "without spaces"),
        ("1.5h", SqlSyntaxError, "whole numbers"),
        ("", SqlSyntaxError, "not a duration"),
        ("1500us", SemanticError, "precision"),
        (f"{2**63}ms", OutOfRangeError, "64 bits"),
        pytest.param("9" * 5_000 + "y", OutOfRangeError, "64 bits", id="thousands of digits"),
    ],
)
def test_a_bad_literal_says_what_is_wrong(text, error, words):
    with pytest.raises(error, match=words):
        parse_duration(text, MS)


@pytest.mark.parametrize("text", ["13M", "1h13M", "-13M30s"])
@pytest.mark.parametrize("parse", [parse_duration, parse_interval])
def test_a_lone_capital_m_is_refused_with_both_of_its_readings(parse, text):
    with pytest.raises(SemanticError, match="m for minutes or mo for months, as in 13m or 13mo"):
        parse(text, MS)


def test_other_units_match_in_any_letter_case():
    assert duration("1MO2H3MS") == duration("1mo2h3ms")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 month", Duration(1)),
        ("3 DAY", Duration(0, 3)),
        ("2 weeks", Duration(0, 14)),
        (" 1 year 2 months ", Duration(14)),
        ("1.5 years", Duration(18)),
        ("-1.5 days", Duration(0, -1, -12 * HOUR)),
        ("-1.5 hours", Duration(0, 0, -3 * HOUR // 2)),
        ("-1 day 02:30:00.5", Duration(0, -1, 5 * HOUR // 2 + 500)),
        ("15m", Duration(0, 0, HOUR // 4)),
        ("-1h30m", Duration(0, 0, -3 * HOUR // 2)),
    ],
)
def test_an_interval_counts_calendar_days(text, expected):
    assert parse_interval(text, MS) == expected


@pytest.mark.parametrize("text", ["", "5", "day", "1 fortnight", "1 day x", "02:61"])
def test_an_unreadable_interval_is_a_syntax_error(text):
    with pytest.raises(SqlSyntaxError):
        parse_interval(text, MS)


def test_a_month_is_never_turned_into_days():
    with pytest.raises(SemanticError, match="fraction of a month"):
        parse_interval("1.5 months", MS)


def test_durations_are_only_partly_ordered():
    assert duration("1mo3d") > duration("1mo")
    assert duration("12mo") >= duration("1y")
    assert not duration("12mo") > duration("1y")
    for a, b in (("1mo", "30d"), ("2mo", "1mo40d"), ("1cd", "24h")):
        assert not duration(a).comparable_with(duration(b))


def test_the_least_length_allows_for_short_months_and_clock_changes():
    least = [parse_duration(text, MS).least_ticks(MS) for text in ("2h", "1cd1h", "1mo1cd")]
    assert least == [2 * HOUR, 13 * HOUR, (29 * 24 - 36) * HOUR]
