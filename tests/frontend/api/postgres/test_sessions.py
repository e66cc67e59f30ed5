"""Settings, transactions, cursors, errors and cancellation, as a driver meets them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import psycopg
import pytest
from psycopg import errors
from psycopg.pq import TransactionStatus

from tests.cluster.harness import wait_for
from tests.frontend.api.postgres.clients import Wire, message, startup

INSERT = "INSERT INTO t VALUES (now(), 'a', 1)"
_TEN = "(VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9))"
ENDLESS = f"WITH ten(n) AS {_TEN} SELECT sum(random()) FROM " + ", ".join(
    f"ten t{n}" for n in range(12)
)


def one(db, text):
    return db.execute(text).fetchone()[0]


def running(database):
    return database.sql(
        f"SELECT count(*) FROM system.queries WHERE database = '{database.name}' "
        "AND query LIKE 'WITH%'"
    )[0][0]


def test_a_setting_lasts_until_it_is_reset_to_what_the_session_began_with(db):
    with psycopg.connect(db.info.dsn, options="-c time_zone=Asia/Tokyo", autocommit=True) as other:
        other.execute("SET timezone TO 'GMT-05:30'; SET enable_pruning = off")
        assert one(other, "SELECT to_timestamp(0)::text") == "1970-01-01T05:30:00+05:30"
        assert other.info.parameter_status("TimeZone") == "<+05:30>-05:30"
        assert one(other, "SHOW enable_pruning") == "off"
        other.execute("DISCARD ALL")
        assert (one(other, "SHOW TIME ZONE"), one(other, "SHOW enable_pruning")) == (
            "Asia/Tokyo",
            "on",
        )
    db.execute("SET TIME ZONE 'Asia/Tokyo'")
    db.execute("SELECT pg_advisory_unlock_all(); CLOSE ALL; UNLISTEN *; RESET ALL;")  # A pool's.
    assert one(db, "SHOW timezone") == "UTC"


def test_a_month_is_closed_by_a_parameter_and_a_prepared_live_query_stays_current(db):
    body = "BEGIN SELECT sum(n) * {} AS n INTO monthly FROM t GROUP BY(1mo), site END"
    db.execute(f"CREATE CQ bill {body.format(1)}; INSERT INTO t VALUES ('2024-01-10', 'a', 5)")
    db.execute("CLOSE CQ bill UNTIL %s", [datetime(2024, 2, 1, tzinfo=UTC)])

    def total():
        query = "SELECT sum(n) FROM live('monthly') WHERE site = %s"
        return db.execute(query, ["a"], prepare=True).fetchone()[0]

    assert total() == 5
    db.execute(INSERT)
    assert total() == 6
    db.execute(f"ALTER CQ bill FROM '2024-01-01' {body.format(10)}; SELECT 1")
    assert total() == 15
    assert one(db, "SELECT n FROM adjustments('monthly')") == 45


@pytest.mark.parametrize(
    ("text", "state"),
    [
        ("SELEC 1", "42601"),
        ("SELECT * FROM missing", "42P01"),
        ("SELECT missing FROM t", "42703"),
        ("SELECT missing()", "42883"),
        ("SELECT 'x'::int", "22000"),
        ("SELECT 9223372036854775807 + 1", "22003"),
        ("CREATE TABLE t (n INT)", "42710"),
        ("SET TIME ZONE 'Mars/Olympus'", "42000"),
        ("SET client_encoding = 'LATIN1'", "22023"),
        ("SET search_path = elsewhere", "22023"),
        ("SAVEPOINT outside", "25P01"),
        ("FETCH 1 FROM missing", "34000"),
        ("COPY t FROM STDIN", "42000"),
    ],
)
def test_an_error_has_its_sqlstate_and_leaves_the_session_usable(db, text, state):
    with pytest.raises(psycopg.Error) as refusal:
        db.execute(text)
    assert refusal.value.sqlstate == state
    assert one(db, "SELECT 1") == 1


def test_a_warning_is_a_notice(db):
    notices = []
    db.add_notice_handler(lambda notice: notices.append(notice.message_primary))
    db.execute("SET TIME ZONE 'Europe/Berlin'")
    db.execute("SELECT date_bin(1d, now()); BEGIN ISOLATION LEVEL SERIALIZABLE; COMMIT")
    assert ["24 hours" in notices[0], "own snapshot" in notices[1]] == [True, True]


def test_a_rollback_fails_if_it_would_have_to_undo_a_write(db):
    db.autocommit = False
    assert db.execute(INSERT).rowcount == 1
    with db.transaction(force_rollback=True):
        assert one(db, "SELECT count(*) FROM t") == 1
    db.execute("SAVEPOINT before; DELETE FROM t WHERE site = 'b'")
    with pytest.raises(errors.FeatureNotSupported, match="1 write since the savepoint"):
        db.execute("ROLLBACK TO before")
    with pytest.raises(errors.FeatureNotSupported, match="Nothing was rolled back: 2 writes"):
        db.rollback()
    assert db.info.transaction_status == TransactionStatus.IDLE
    assert one(db, "SELECT count(*) FROM t") == 1


def test_a_failed_transaction_skips_the_rest_and_cannot_pass_for_undone(db):
    db.execute(f"BEGIN; {INSERT}")
    with pytest.raises(errors.UndefinedTable):
        db.execute("SELECT * FROM missing")
    with pytest.raises(errors.InFailedSqlTransaction):
        db.execute(INSERT)
    with pytest.raises(errors.FeatureNotSupported, match="1 write"):
        db.execute("COMMIT")
    with pytest.raises(errors.UndefinedTable, match="Not rolled back: 1 write"):
        db.execute(f"{INSERT}; SELECT * FROM missing; {INSERT}")
    assert one(db, "SELECT count(*) FROM t") == 2


def test_a_transaction_scopes_settings_and_can_be_read_only(db):
    db.execute("BEGIN; SET TIME ZONE 'Asia/Tokyo'; ROLLBACK")
    db.execute("BEGIN; SET query_timeout = 7s; SET LOCAL TIME ZONE 'Asia/Tokyo'; COMMIT")
    assert (one(db, "SHOW timezone"), one(db, "SHOW statement_timeout")) == ("UTC", "7000ms")
    db.read_only = True
    with pytest.raises(errors.ReadOnlySqlTransaction), db.transaction():
        db.execute("SELECT * INTO copy FROM t")


def test_a_request_id_is_for_the_next_write_alone(db):
    write = "INSERT INTO t VALUES ('2024-01-01', 'a', {})".format
    db.execute(f"SET request_id = 'r'; {write(1)}; {write(2)}; SET request_id = 'r'; {write(1)}")
    assert one(db, "SELECT n FROM t") == 2
    db.execute(write(3))
    assert one(db, "SELECT n FROM t") == 3


def test_a_continuous_querys_body_is_not_split_at_its_semicolon(db):
    db.execute("CREATE CQ c BEGIN SELECT sum(n) AS n INTO s FROM t GROUP BY(1h); END; ; SELECT ';'")
    assert one(db, "SHOW CQS") == "c"


def test_a_named_cursor_and_a_pipeline_work(db):
    db.cursor().executemany(
        "INSERT INTO t VALUES (to_timestamp(%s), 'a', %s)", [(n, n) for n in range(9)]
    )
    with db.transaction(), db.cursor("walk") as cursor:
        cursor.execute("SELECT n FROM t WHERE n >= %s ORDER BY n", [2])
        assert cursor.fetchmany(3) == [(2,), (3,), (4,)]
        assert one(db, "SELECT count(*) FROM t") == 9
        assert cursor.fetchall() == [(5,), (6,), (7,), (8,)]


def test_rows_arrive_long_before_the_last_is_computed(db):
    rows = db.cursor().stream(ENDLESS.replace("sum(random())", "t0.n >= 0"))
    assert next(rows) == (True,)
    rows.close()
    assert one(db, "SELECT 1") == 1


def test_a_cancel_request_and_a_timeout_stop_a_query(standalone, database, db):
    with ThreadPoolExecutor() as threads:
        asked = threads.submit(db.execute, ENDLESS)
        wait_for(lambda: running(database), "the query")
        with Wire(standalone.pg) as stranger:
            wrong = db.info.backend_pid.to_bytes(4) + b"\0" * 4
            assert stranger.ask(message(b"", (80_877_102).to_bytes(4), wrong)) == []
        assert running(database)
        db.cancel_safe()
        with pytest.raises(errors.QueryCanceled, match="by its client"):
            asked.result()
    db.execute("SET statement_timeout = 50")
    with pytest.raises(errors.QueryCanceled, match="query_timeout"):
        db.execute(ENDLESS)


def test_a_query_stops_when_its_client_goes(standalone, database):
    with Wire(standalone.pg) as wire:
        wire.ask(startup(user="analyst", database=database.name))
        wire.socket.sendall(message(b"Q", ENDLESS))
        wait_for(lambda: running(database), "the query")
    wait_for(lambda: not running(database), "the query to stop")
