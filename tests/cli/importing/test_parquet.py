import gzip
import io
from datetime import date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from kalends.errors import DataError
from kalends_common.catalog import types


def parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file)
    return file.getvalue()


def test_columns_keep_their_types_and_text_is_not_guessed_at(load, database):
    content = parquet(
        at=pa.array([0, 1_500], pa.timestamp("ms", "Asia/Tokyo")),
        site=pa.array([" 42", ""]).dictionary_encode(),
        kwh=[Decimal("12345678901234567.891"), None],
        n=pa.array([1, 2], pa.int8()),
        big=pa.array([2**64 - 1, 0], pa.uint64()),
        v=[1.0, 0.1],
        ok=[True, None],
        nothing=pa.nulls(2),
    )
    load(gzip.compress(content))
    assert database.sql("SELECT * FROM t ORDER BY time") == [
        ["1970-01-01T00:00:00Z", " 42", "12345678901234567.891", 1, 2**64 - 1, 1.0, True],
        ["1970-01-01T00:00:01.5Z", "", None, 2, 0, 0.1, None],
    ]
    assert database.sql("DESCRIBE t")[1] == ["site", "STRING", "tag"]


def test_times_are_read_as_they_are_in_csv(read):
    twice = [datetime.fromisoformat("2024-10-27 02:30")] * 2
    expected = [
        {"time": "2024-10-27T02:30:00+02:00", "v": 1},
        {"time": "2024-10-27T02:30:00+01:00", "v": 2},
    ]
    for columns in (
        {"at": twice},
        {"at": ["27.10.2024 02:30"] * 2},
        {"at": [1_729_989_000, 1_729_992_600]},
        {"day": [date(2024, 10, 27)] * 2, "clock": [time(2, 30)] * 2},
    ):
        assert read(parquet(**columns, v=[1, 2]), "Europe/Berlin") == expected


def test_a_bad_row_is_named_by_its_number_or_set_aside(read, tmp_path):
    content = parquet(time=[date(2024, 1, 1), None, date(2024, 1, 3)], v=[1.0, 2.0, 3.5])
    with pytest.raises(DataError, match=r"Row 2.*missing"):
        read(content)
    rows = read(content, types={"v": types.BIGINT}, skip_bad_rows=True)
    assert rows == [{"time": "2024-01-01T00:00:00Z", "v": 1}]
    assert pyarrow.parquet.read_table(tmp_path / "input.bad.parquet")["v"].to_pylist() == [2, 3.5]


def test_what_no_table_can_hold_is_refused(read):
    day = [date(2024, 1, 1)]
    for content, complaint in (
        (parquet(time=day, v=[[1]]), '"v" is of the type list'),
        (parquet(time=day * 2, v=[1, 2]), "Row 1 and row 2"),
        (parquet(time=day)[:-20], "cut short"),
    ):
        with pytest.raises(DataError, match=complaint):
            read(content)
