"""An import goes by its table's key, constraints and ttl."""

import time

import pytest

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.storing import writer

CSV = "time,site,kwh\n2024-03-01,a,1\n2024-03-01,b,2\n2024-03-01,b,2\n2024-03-03,a,3\n"
LINES = 't site="a",kwh=1i 1709251200\nt site="b",kwh=2i 1709251200\n'


def test_a_new_table_has_a_key_even_without_tags(load, database):
    for content in ("time,a,b\n2024-03-01,1,2\n", "time,a,b\n2024-03-01,3,4\n"):
        load(content)
    load("m a=1,b=2 1709251200\nm a=3 1709251200\n", table=None)
    assert database.sql("SELECT t.a, t.b, m.a, m.b FROM t, m") == [[3, 4, 3.0, 2.0]]


@pytest.mark.parametrize(("content", "count"), [(CSV, 4), (LINES, 2)], ids=["csv", "lines"])
def test_stored_times_of_a_table_that_keeps_every_row_need_append(load, database, content, count):
    database.sql("CREATE TABLE t (time TIMESTAMP, site STRING, kwh BIGINT)")
    database.sql("INSERT INTO t VALUES ('2024-03-02', 'between', 0)")
    load(content)
    with pytest.raises(DataError, match=r"(?s)2024-03-0[13].*--append.*Nothing was stored"):
        load(content)
    assert database.sql("SELECT count(*) FROM t") == [[1 + count]]
    load(content, append=True)
    assert database.sql("SELECT count(*) FROM t") == [[1 + 2 * count]]


def test_a_key_column_tells_rows_apart(load, database):
    database.sql(
        "CREATE TABLE t (time TIMESTAMP, site STRING TAG, id BIGINT, n BIGINT, "
        "PRIMARY KEY (site, time, id))"
    )
    events = "time,site,id,n\n2024-03-01,a,1,5\n2024-03-01,a,2,7\n"
    load(events)
    load("t,site=a,id=2 n=7i 1709251200\nt,site=a id=3i,n=1i 1709251200\n")
    with pytest.raises(DataError, match=r"same key \(site, time, id\)"):
        load(events + "2024-03-01,a,1,6\n")
    with pytest.raises(SemanticError, match="primary key"):
        load("time,site,id,host\n2024-03-01,a,1,x\n", tags=["host"])
    assert database.sql("SELECT count(*), sum(n) FROM t") == [[3, 13]]


def test_lines_give_a_default_to_new_rows_only(load, database):
    database.sql("CREATE TABLE t (time TIMESTAMP PRIMARY KEY, a INT, b INT NOT NULL DEFAULT 7)")
    database.sql("INSERT INTO t VALUES ('2024-03-01', 1, 1)")
    load("t a=2i 1709251200\nt a=3i 1709251201\nt b=4i 1709251202\n")
    assert database.sql("SELECT a, b FROM t ORDER BY time") == [[2, 1], [3, 7], [None, 4]]


def test_constraints_are_checked_before_anything_is_stored(load, database):
    database.sql("CREATE TABLE t (time TIMESTAMP, kwh DECIMAL NOT NULL, note STRING DEFAULT 'ok')")
    with pytest.raises(DataError, match='leaves out "kwh"'):
        load("time,note\n2024-03-01,x\n")
    said = load("time,kwh\n2024-03-01,1\n2024-03-02,\n2024-03-03,0.1234567\n", skip_bad_rows=True)
    assert "NOT NULL" in said
    assert "rounds nothing" in said
    assert database.sql("SELECT kwh, note FROM t") == [["1.000000", "ok"]]


@pytest.mark.parametrize(
    ("header", "row"), [("time,kwh\n", "{},1\n"), ("", "t kwh=1i {}\n")], ids=["csv", "lines"]
)
def test_a_row_older_than_the_ttl_is_a_bad_row(load, database, small_blocks, header, row):
    database.sql("CREATE TABLE t (time TIMESTAMP, kwh BIGINT) WITH (ttl = 1d)")
    now = int(time.time())
    content = header + "".join(row.format(now - age) for age in [*range(20), 2 * 86_400])
    with pytest.raises(DataError, match=r"(?s)Line 2[12]: the time .* ttl .*Nothing was stored"):
        load(content)
    assert database.sql("SELECT count(*) FROM t") == [[0]]
    assert "stored 20" in load(content, skip_bad_rows=True)
    assert database.sql("SELECT count(*) FROM t") == [[20]]


def test_a_row_that_expires_after_the_check_stops_no_other(load, database, monkeypatch):
    def shorten_and_store(*arguments):
        database.sql("ALTER TABLE t SET (ttl = 1h)")
        store(*arguments)

    database.sql("CREATE TABLE t (time TIMESTAMP, kwh BIGINT) WITH (ttl = 1d)")
    store, now = writer.store, int(time.time())
    monkeypatch.setattr(writer, "store", shorten_and_store)
    said = load(f"time,kwh\n{now - 7_200},1\n{now},2\n")
    assert "stored 1;" in said
    assert "1 reached the ttl" in said
    assert database.sql("SELECT kwh FROM t") == [[2]]
