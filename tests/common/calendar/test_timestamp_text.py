from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import DataError, Error, OutOfRangeError
from kalends_common.calendar import MAX_TICKS, UTC, Calendar, Precision, Zone, has_offset

BERLIN = Calendar(Zone.named("Europe/Berlin"), Precision.US)


def test_whatever_is_written_reads_back_on_both_paths(calendar, modern, anywhere):
    whole_seconds = modern - modern % calendar.precision.ticks_per_second
    for instants in (anywhere, whole_seconds, np.abs(modern)):
        texts = calendar.format_column(instants)
        assert texts.to_pylist() == [calendar.format(instant) for instant in instants]
        assert [calendar.parse(text) for text in texts.to_pylist()] == instants.tolist()
        assert calendar.parse_column(texts).to_pylist() == instants.tolist()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("2024-02-29", "2024-02-29T00:00:00+01:00"),
        (" 2024-07-01 12:30\t", "2024-07-01T12:30:00+02:00"),
        ("2024-03-31 02:30:00", "2024-03-31T03:30:00+02:00"),
        ("2024-10-27T02:30:00", "2024-10-27T02:30:00+02:00"),
        ("2024-01-01T00:00:10.250000000Z", "2024-01-01T01:00:10.25+01:00"),
        ("2024-01-01 00:00 UTC", "2024-01-01T01:00:00+01:00"),
        ("2024-01-01 00:00-01", "2024-01-01T02:00:00+01:00"),
        ("2024-01-01 00:00:00 +0530", "2023-12-31T19:30:00+01:00"),
        ("1890-01-01T00:00:00+00:53:28", "1890-01-01T00:00:00+00:53:28"),
        ("12024-07-01", "+12024-07-01T00:00:00+02:00"),
        ("-0044-03-15", "-0044-03-15T00:00:00+00:53:28"),
    ],
)
def test_each_form_of_literal_is_read(text, shown):
    assert BERLIN.format(BERLIN.parse(text)) == shown
    assert BERLIN.parse_column(pa.array([None, text])).to_pylist() == [None, BERLIN.parse(text)]


@pytest.mark.slow
def test_a_column_accepts_exactly_the_texts_that_a_scalar_does(calendar, rng):
    for seed in ("2024-02-29T23:50:50.125+01:30", "2199-10-30 20:00:00", "1700-01-01T00:00Z"):
        texts, expected = [], []
        for at in rng.integers(0, len(seed), 40):
            text = seed[:at] + rng.choice([*"0123469 -:.Zé", ""]) + seed[at + 1 :]
            texts.append(text)
            try:
                expected.append(calendar.parse(text))
            except Error:
                expected.append(None)
            alone = calendar.parse_column(pa.array([text]), lenient=True)
            assert alone.to_pylist() == expected[-1:], text
        assert calendar.parse_column(pa.array(texts), lenient=True).to_pylist() == expected


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("2024-02-30", DataError),
        ("2024-13-01", DataError),
        ("2024-01-01 24:00:00", DataError),
        ("2024-01-01 23:59:60", DataError),
        ("2024-01-01 10", DataError),
        ("yesterday", DataError),
        ("2024-01-01 00:00:00.0000001", DataError),
        ("300000-01-01", OutOfRangeError),
    ],
)
def test_a_bad_value_is_named_or_becomes_null(text, error):
    texts = pa.array(["1970-01-01 01:00", None, text])
    with pytest.raises(error, match=text):
        BERLIN.parse(text)
    with pytest.raises(error, match=text):
        BERLIN.parse_column(texts)
    assert BERLIN.parse_column(texts, lenient=True).to_pylist() == [0, None, None]


def test_sliced_chunked_and_all_null_columns_are_read():
    texts = pa.array(["x", "1970-01-01 01:00", None, "1970-01-01T00:00Z"]).slice(1)
    assert BERLIN.parse_column(pa.chunked_array([texts, texts])).to_pylist() == [0, None, 0] * 2
    assert BERLIN.parse_column(pa.nulls(2)).to_pylist() == [None, None]


def test_a_literal_is_exact_however_fine_or_distant():
    assert BERLIN.parse_exact("1969-12-31T23:59:59.9999995Z") == Fraction(-1, 2)
    assert BERLIN.parse_exact("300000-01-01") > MAX_TICKS


def test_z_is_for_utc_and_not_for_london_in_winter():
    assert Calendar(UTC, Precision.MS).format(0) == "1970-01-01T00:00:00Z"
    london = Calendar(Zone.named("Europe/London"), Precision.MS)
    assert london.format(london.parse("2024-01-01")) == "2024-01-01T00:00:00+00:00"


def test_a_dates_dashes_are_not_an_offset():
    texts = ["2024-01-01", "2024-01-01 10:00", "2024-01-01 10:00-01", "2024-01-01T10:00Z", "x"]
    assert [has_offset(text) for text in texts] == [False, False, True, True, False]
