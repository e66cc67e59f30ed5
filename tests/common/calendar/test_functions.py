import duckdb
import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import DataError, OutOfRangeError, SemanticError
from kalends_common.calendar import (
    MAX_TICKS,
    MIN_TICKS,
    UTC,
    Calendar,
    Duration,
    Precision,
    Zone,
    elapsed_units,
    extract,
    parse_pattern,
    strftime,
    to_date,
    truncate,
    truncation_width,
)

MICROS = Calendar(UTC, Precision.US)
BERLIN = Calendar(Zone.named("Europe/Berlin"), Precision.NS)


def column(calendar, *texts):
    return np.array([calendar.parse(text) for text in texts])


@pytest.fixture(scope="module")
def oracle():
    """Instants from 250 BC to AD 11000, with many New Years, and what DuckDB makes of them."""
    rng = np.random.default_rng(1)
    new_years = column(MICROS, *(f"{year}-01-01" for year in range(1990, 2020)))
    around = (new_years[:, None] + np.arange(-4, 8) * 86_400 * 10**6).ravel()
    instants = np.concatenate([rng.integers(-7 * 10**16, 29 * 10**16, 1_000), around])
    with duckdb.connect() as connection:
        table = connection.from_arrow(pa.table({"t": pa.array(instants, pa.timestamp("us"))}))
        yield instants, lambda sql: [value for (value,) in table.project(sql).fetchall()]


def test_extract_means_what_duckdb_means(oracle):
    instants, expected = oracle
    fields = "year month day hour minute second quarter week dow dayofweek isodow doy dayofyear"
    for field in f"{fields} isoyear decade century millisecond microsecond YEARS".split():
        assert extract(MICROS, field, instants).tolist() == expected(f"date_part('{field}', t)")
    assert extract(MICROS, "epoch", instants).tolist() == pytest.approx(expected("epoch(t)"), 1e-15)


def test_date_trunc_means_what_duckdb_means(oracle):
    instants, expected = oracle
    units = ["year", "Quarter", "months", "week", "day", "hour", "minute", "second", "millisecond"]
    for unit in units:
        sql = f"epoch_us(date_trunc('{unit}', t))"
        assert truncate(MICROS, unit, instants).tolist() == expected(sql), unit


def test_strftime_means_what_duckdb_means(oracle):
    instants, expected = oracle
    numbers = " ".join(f"%{letter} %-{letter}" for letter in "ymdjHIMS")
    pattern = f"{numbers} %Y %g %f %n %w %u %U %W %V %B %b %h %A %a %p %X %T %z 100%% é"
    assert strftime(MICROS, instants, pattern).to_pylist() == expected(f"strftime(t, '{pattern}')")


def test_fields_are_those_of_the_zones_wall_clock():
    instants = column(BERLIN, "2024-06-30T22:30:00.000000007Z")
    assert to_date(BERLIN, instants).to_pylist() == ["2024-07-01"]
    assert [extract(BERLIN, field, instants)[0] for field in ("hour", "timezone")] == [0, 7_200]
    shown = strftime(BERLIN, instants, "%c.%n%z %Z %G")
    assert shown.to_pylist() == ["2024-07-01 00:30:00.000000007+02 Europe/Berlin 2024"]
    assert strftime(BERLIN, np.arange(2), "").to_pylist() == ["", ""]


def test_truncating_below_a_day_keeps_the_instants_own_offset():
    twice = column(BERLIN, "2024-10-27 02:30+02", "2024-10-27 02:30+01")
    assert (truncate(BERLIN, "hour", twice) == twice - 1_800 * 10**9).all()
    nepal = Calendar(Zone.named("Asia/Kathmandu"), Precision.MS)
    assert truncate(nepal, "hour", column(nepal, "2024-01-01 10:10")) == column(
        nepal, "2024-01-01 10:00"
    )
    assert truncate(nepal, "microsecond", np.array([7])).tolist() == [7]
    assert [truncation_width(unit) for unit in ("WEEKS", "hour")] == [Duration(days=7), None]
    with pytest.raises(OutOfRangeError):
        truncate(BERLIN, "second", np.array([MIN_TICKS]))


def test_an_unknown_word_is_a_semantic_error():
    instants = np.arange(1)
    for refused in (
        lambda: truncate(BERLIN, "fortnight", instants),
        lambda: extract(BERLIN, "fortnight", instants),
        lambda: strftime(BERLIN, instants, "%Q"),
        lambda: strftime(BERLIN, instants, "100%"),
        lambda: elapsed_units(Precision.NS, "fortnight", instants, instants),
    ):
        with pytest.raises(SemanticError, match="Use one of"):
            refused()


def test_elapsed_units_round_toward_zero_and_never_wrap():
    ends = np.array([1_999, -1_999])
    assert elapsed_units(Precision.MS, "second", 0, ends).tolist() == [1, -1]
    assert elapsed_units(Precision.MS, "microseconds", 0, ends).tolist() == (ends * 1_000).tolist()
    assert elapsed_units(Precision.NS, "second", MAX_TICKS, MIN_TICKS).tolist() == [-18_446_744_073]
    assert elapsed_units(Precision.NS, "nanosecond", 0, MIN_TICKS).tolist() == [MIN_TICKS]
    with pytest.raises(OutOfRangeError):
        elapsed_units(Precision.MS, "millisecond", MIN_TICKS, 0)


@pytest.mark.parametrize(
    ("pattern", "text", "literal"),
    [
        ("yyyy-MM-dd HH:mm:ss", "2024-03-31 02:30:00", "2024-03-31 03:30"),
        ("yyyyMMdd", "20240229", "2024-02-29"),
        ("d MMM yy h:mm a", "5 SEP 24 12:05 am", "2024-09-05 00:05"),
        ("MMMM d, yyyy hh a", "March 15, 2024 12 PM", "2024-03-15 12:00"),
        ("yyyy-M-d'T'H:mm:ss.SSSXXX", "2024-1-2T3:04:05.06-05:30", "2024-01-02 03:04:05.06-05:30"),
        ("yyyy (X)", "2024 (Z)", "2024-01-01 00:00Z"),
        ("H 'o''clock' Z", "7 o'clock +0300", "1970-01-01 07:00+03"),
        ("MMM ''yy", "Feb '24", "2024-02-01"),
    ],
)
def test_a_java_pattern_reads_its_fields(pattern, text, literal):
    instants = parse_pattern(BERLIN, pa.array([text, None]), pattern)
    assert instants.to_pylist() == [BERLIN.parse(literal), None]


@pytest.mark.parametrize(
    ("pattern", "text", "error", "words"),
    [
        ("yyyy.MM", "2024-01", DataError, "2024-01"),
        ("yyyy-MM-dd", "2023-02-29", DataError, "2023-02-29"),
        ("yyyy", "9999", OutOfRangeError, "9999"),
        ("yyyy-mm-dd HH:mm", "", SemanticError, "minute twice"),
        ("yyyyTHH", "", SemanticError, "unknown field T"),
        ("yyyy 'at", "", SemanticError, "open quote"),
        ("--", "--", SemanticError, "no field"),
    ],
)
def test_a_mismatch_names_the_value_or_the_pattern(pattern, text, error, words):
    with pytest.raises(error, match=words):
        parse_pattern(BERLIN, pa.array([text]), pattern)
