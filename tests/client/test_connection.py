from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import kalends
from kalends import pieces


@pytest.fixture
def db(standalone, database):
    with kalends.connect(standalone.grpc, database=database.name, time_zone="Europe/Berlin") as db:
        yield db


def readings(count):
    return pa.table({"time": pa.array(range(count), pa.timestamp("s", "UTC")), "v": range(count)})


def test_what_is_written_is_returned_with_its_types(db):
    rows = {
        "time": pa.array(["2024-03-01 00:00:00"]).cast(pa.timestamp("s")),
        "site": ["a"],
        "kwh": [Decimal("1.250")],
    }
    assert db.write("meter", rows, tags=["site"]) == 1
    table = db.query("SELECT * FROM meter WHERE site = $1", ["a"])
    assert table.schema.types == [
        pa.timestamp("ns", "Europe/Berlin"),
        pa.string(),
        pa.decimal128(4, 3),
    ]
    assert table["time"].cast(pa.timestamp("s", "UTC")).cast(pa.int64())[0].as_py() == 1_709_247_600
    empty = db.query("SELECT * FROM meter WHERE site = $1", ["b"])
    assert (empty.schema, empty.num_rows) == (table.schema, 0)


def test_python_values_are_parameters(db):
    values = [None, True, 7, 2**64 - 1, 0.5, Decimal("1.50"), "it's", np.int32(3)]
    table = db.query("SELECT $1, $2, $3, $4, $5, $6, $7, $8", values)
    assert [column[0].as_py() for column in table.columns] == values
    midnight = [date(2024, 3, 1), datetime(2024, 2, 29, 23, tzinfo=UTC)]
    assert db.query("SELECT $1 = $2 AS same", midnight).to_pylist() == [{"same": True}]
    with pytest.raises(kalends.DataError, match="bytes"):
        db.query("SELECT $1", [b"x"])


def test_a_refusal_is_an_error_of_its_code_and_a_warning_is_a_warning(db):
    with pytest.raises(kalends.NotFoundError) as refusal:
        db.query("SELECT * FROM nothing")
    assert refusal.value.code == "NOT_FOUND"
    assert db.query("CREATE TABLE m (v DECIMAL(3,1))").num_rows == 0
    with pytest.warns(kalends.KalendsWarning, match="rounded") as caught:
        db.write("m", [{"v": 0.25}])
    assert caught[0].filename == __file__
    with pytest.warns(kalends.KalendsWarning):
        db.query("INSERT INTO m VALUES (0.25)")


def test_a_large_write_goes_in_pieces_that_are_each_stored_once(db, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_CELLS", 500)
    for _ in range(2):
        assert db.write("m", {"v": range(2_000)}, request_id="once") == 2_000
    assert db.query("SELECT count(*) AS n FROM m").to_pylist() == [{"n": 2_000}]


def test_a_write_that_fails_midway_says_how_much_was_stored(db, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_CELLS", 2)
    db.query("CREATE TABLE m (v BIGINT)")
    with pytest.raises(kalends.DataError, match=r"first 2 rows were stored.* row 2"):
        db.write("m", {"v": ["1", "2", "3", "four"]})


def test_a_large_result_streams_in_batches(db):
    db.write("m", readings(300_000))
    batches = list(db.stream("SELECT v FROM m ORDER BY time"))
    assert len(batches) > 1
    assert np.array_equal(pa.Table.from_batches(batches)["v"], np.arange(300_000))


def test_a_numpy_boolean_is_a_parameter_and_an_array_of_them_is_not(standalone):
    with kalends.connect(standalone.grpc) as db:
        answer = db.query("SELECT $1 AS yes, $2 AS no", [np.True_, np.False_])
        assert answer.to_pylist() == [{"yes": True, "no": False}]
        with pytest.raises(kalends.DataError, match="ndarray"):
            db.query("SELECT $1", [np.array([True])])
