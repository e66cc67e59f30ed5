"""No row that the Python client writes is lost to a key that nobody declared."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import pandas as pd
import pyarrow as pa
import pytest

import kalends
from kalends import pieces

NOON = datetime(2024, 3, 1, 12, tzinfo=UTC)
TWICE = [datetime.fromisoformat("2024-10-27 02:30").replace(fold=fold) for fold in (0, 1)]
"""In Berlin, these are 00:30 and 01:30 UTC."""


@pytest.fixture
def db(standalone, database):
    with kalends.connect(standalone.grpc, database=database.name, time_zone="Europe/Berlin") as db:
        yield db


def test_a_frame_without_tags_makes_a_table_that_keeps_every_row(db, database):
    hours = pd.date_range("2024-03-01", periods=10, freq="h", tz="UTC")
    frame = pd.DataFrame({"time": hours.repeat(3), "site": [*"abc"] * 10, "kwh": range(30)})
    with pytest.warns(kalends.KalendsWarning, match="keeps every row"):
        db.write("meter", frame)
    assert database.sql("SELECT count(*), sum(kwh) FROM meter") == [[30, 435]]
    with pytest.raises(kalends.SemanticError, match="keeps every row"):
        db.write("meter", frame.assign(region="north"), tags=["region"])


def test_one_column_beside_time_is_keyed_by_time_unless_others_are_to_come(db, database):
    for kwh in (1, 2):
        db.write("single", [{"time": NOON, "kwh": kwh}])
    with pytest.warns(kalends.KalendsWarning, match="keeps every row"):
        db.write("sparse", [{"time": NOON, "site": None, "kwh": 1}])
    db.write("sparse", [{"time": NOON, "site": "b", "kwh": 2}])
    assert database.sql("SELECT kwh FROM single") == [[2]]
    assert database.sql("SELECT kwh FROM sparse ORDER BY kwh") == [[1], [2]]


def test_tags_with_a_clock_of_another_name_are_refused(db, database):
    with pytest.raises(kalends.DataError, match="only the last row"):
        db.write("meter", [{"ts": NOON, "site": "a", "kwh": 1}], tags=["site"])
    assert database.sql("SHOW TABLES") == []


def test_rows_that_disagree_under_one_key_are_refused_unless_they_are_to_merge(db, database):
    rows = {"time": [NOON] * 3, "site": [*"aba"], "v": [float("nan")] * 3, "kwh": [1, 2, 3]}
    with pytest.raises(kalends.DataError, match=r"Rows 1 and 3 .* site 'a'.* \"kwh\" .* 1 and 3"):
        db.write("meter", rows, tags=["site"])
    assert database.sql("SHOW TABLES") == []
    db.write("meter", rows, tags=["site"], merge=True)
    assert database.sql("SELECT kwh FROM meter ORDER BY site") == [[3], [2]]


def test_rows_in_different_requests_of_one_write_must_agree_too(db, database, monkeypatch):
    monkeypatch.setattr(pieces, "MAX_CELLS", 8)
    database.sql("CREATE TABLE u (time TIMESTAMP, id STRING, n BIGINT, PRIMARY KEY (id, time))")

    def events(ids, counts):
        return pa.table({"time": [NOON] * len(ids), "ID": [*ids], "n": counts})

    with pytest.raises(kalends.DataError, match=r'ID a\), and give "n" the values 1 and 9'):
        db.write("u", events("abcdefga", [1, 2, 3, 4, 5, 6, 7, 9]))
    assert database.sql("SELECT count(*) FROM u") == [[0]]
    with pytest.raises(kalends.DataError, match=r"first 2 rows were stored.* 2 and 9"):
        db.write("u", events("abbd", [1, 2, 9, 4]).to_reader())
    db.write("u", events("abcdefab", [1, 2, 3, 4, 5, 6, 1, None]))
    assert database.sql("SELECT count(*), sum(n) FROM u") == [[6, 21]]


def test_an_arrow_write_gets_defaults_and_meets_constraints(db, database):
    database.sql(
        "CREATE TABLE t (time TIMESTAMP DEFAULT now(), site STRING TAG NOT NULL, "
        "price DECIMAL DEFAULT 1.5)"
    )
    for rows, cause in (
        ({"price": [1]}, 'leave out "site"'),
        ({"site": ["a", None]}, 'Row 2 gives NULL for "site"'),
        ({"site": ["a"], "price": [0.1 + 0.2]}, "rounds nothing"),
    ):
        with pytest.raises(kalends.DataError, match=cause):
            db.write("t", rows)
    db.write("t", {"site": ["a"]})
    assert db.query("SELECT price FROM t").to_pylist() == [{"price": Decimal("1.5")}]


def test_a_datetime_keeps_its_fold(db, database):
    db.write("t", [{"time": time, "v": time.fold} for time in TWICE])
    expected = [["2024-10-27T00:30:00Z", 0], ["2024-10-27T01:30:00Z", 1]]
    assert database.sql("SELECT * FROM t ORDER BY time") == expected
    for time in TWICE:
        assert db.query("SELECT v FROM t WHERE time = $1", [time])["v"].to_pylist() == [time.fold]
    in_utc = db.query("SELECT v FROM t WHERE time = $1 - 1h", [TWICE[1]], time_zone="+00:00")
    assert in_utc["v"].to_pylist() == [1]


def test_a_local_datetime_stays_local_beside_one_with_a_zone(db, database):
    db.write("t", {"time": [NOON, datetime.fromisoformat("2024-03-02 12:00")], "v": [1, 2]})
    assert database.sql("SELECT time FROM t ORDER BY v") == [
        ["2024-03-01T12:00:00Z"],
        ["2024-03-02T11:00:00Z"],
    ]


def test_local_times_of_another_zone_are_no_retry(db):
    db.query("CREATE TABLE m (time TIMESTAMP, kwh BIGINT)")
    insert = partial(db.query, "INSERT INTO m VALUES ('2024-03-01', 1)", request_id="sql")
    write = partial(db.write, "m", {"time": ["2024-03-02"], "kwh": [1]}, request_id="arrow")
    for send in (insert, write):
        send()
        send()
        with pytest.raises(kalends.DataError, match="other rows"):
            send(time_zone="Asia/Tokyo")
