"""Repairs that need the clock or a failure. `tests/sql/cases/repair.test` has others."""

import time

import grpc
import pytest

from kalends.v1.config_pb2_grpc import ConfigServiceStub
from tests.cluster.harness import wait_for
from tests.confignode.commands import definition

DAY_S = 86_400

# It fails while the divisor is 0, and a change to that lookup table dirties nothing.
BODY = "SELECT sum(v // divisor) AS v INTO t FROM m JOIN d ON m.site = d.site GROUP BY({})"


def furnish(database):
    database.sql("CREATE TABLE m (time TIMESTAMP, site STRING TAG, v BIGINT)")
    database.sql("CREATE TABLE d (site STRING TAG, divisor BIGINT)")
    set_divisor(database, 1)


def set_divisor(database, divisor, site="a"):
    database.sql(f"INSERT INTO d VALUES ('{site}', {divisor})")


def write(database, *readings, site="a"):
    lines = (f"m,site={site} v={v}i {at_s}" for at_s, v in readings)
    database.write("\n".join(lines), precision="s")


def status(database, columns):
    return database.sql(f"SELECT {columns} FROM system.continuous_queries")[0]


def values(database):
    return [v for (v,) in database.sql("SELECT v FROM t ORDER BY time")]


def expire_everything(database):
    database.sql("ALTER TABLE m SET (ttl = 1ms)")
    wait_for(lambda: database.sql("SELECT count(*) FROM m") == [[0]], "the rows to expire")
    database.sql("COMPACT")


def test_a_dirty_window_keeps_its_expired_rows_until_it_is_repaired(database):
    furnish(database)
    day_s = (int(time.time()) // DAY_S - 10) * DAY_S
    database.sql(f"CREATE CQ q BEGIN {BODY.format('1d')} END")
    write(database, (day_s, 1), (day_s + 2 * DAY_S, 2))
    wait_for(lambda: values(database) == [1, 2], "the first repair")

    set_divisor(database, 0, site="new")
    write(database, (day_s + 1, 10), (day_s + 2 * DAY_S + 1, 20), site="new")
    wait_for(lambda: status(database, "last_error")[0], "the repair to fail")
    assert status(database, "dirty_windows, expired_late_rows") == [2, 0]
    expire_everything(database)

    set_divisor(database, 1, site="new")
    database.sql("REFRESH CQ q")
    assert values(database) == [11, 22]
    assert status(database, "dirty_windows, expired_late_rows") == [0, 0]

    def is_freed():
        database.sql("COMPACT")
        return not database.sql("SELECT path FROM system.files WHERE \"table\" = 'm'")

    wait_for(is_freed, "the held rows to go")
    assert values(database) == [11, 22]


@pytest.mark.slow
def test_a_scheduled_window_keeps_its_expired_rows_until_it_has_run(database):
    furnish(database)
    set_divisor(database, 0)
    database.sql(f"CREATE CQ q BEGIN {BODY.format('1s')} END")
    soon_s = int(time.time()) + 1
    write(database, (soon_s, 1), (soon_s + 1, 2))
    expire_everything(database)
    set_divisor(database, 1)
    wait_for(lambda: values(database) == [1, 2], "both windows")


@pytest.mark.slow
def test_rows_that_race_the_schedule_all_end_up_in_their_windows(database):
    furnish(database)
    for name, clauses in {
        "plain": "",
        "overlapping": "RESAMPLE RANGE 3s",
        "discarding": "TIMEOUT POLICY DISCARD",
    }.items():
        body = f"SELECT count(*) AS n INTO {name} FROM m GROUP BY(1s)"
        database.sql(f"CREATE CQ {name} {clauses} BEGIN {body} END")
    database.sql("CREATE CQ above BEGIN SELECT sum(n) AS n INTO above FROM plain GROUP BY(2s) END")
    end_ns, count = time.time_ns() + 25 * 10**8, 0
    while (now_ns := time.time_ns()) < end_ns:
        count += 1
        database.write(f"m,site=a v=1i {now_ns - count % 3 * 4 * 10**8}")

    def equals_its_query(name, width):
        batch = database.sql(f"SELECT time, count(*) FROM m GROUP BY({width}) ORDER BY time")
        return database.sql(f"SELECT * FROM {name} ORDER BY time") == batch

    for name, width in {
        "plain": "1s",
        "overlapping": "1s",
        "discarding": "1s",
        "above": "2s",
    }.items():
        wait_for(lambda name=name, width=width: equals_its_query(name, width), name)


def test_a_repair_of_overlapping_windows_gives_what_running_them_in_order_would(database):
    """The windows' buckets do not line up, so it matters which window has the last word."""
    furnish(database)
    today_s = int(time.time()) // DAY_S * DAY_S
    write(database, *((today_s - n * DAY_S, n) for n in range(1, 80)))
    for name, late in {"t": "", "again": "LATE DATA IGNORE"}.items():
        body = f"SELECT sum(v) AS v INTO {name} FROM m GROUP BY(7d)"
        database.sql(f"CREATE CQ {name} RESAMPLE EVERY 10d RANGE 25d {late} BEGIN {body} END")
    everything = "FROM '2020-01-01' TO '2200-01-01'"
    database.sql(f"REFRESH CQ t {everything}")
    before = values(database)
    write(database, *((today_s - n * DAY_S + 1, 1_000) for n in (11, 24, 50)))
    database.sql("REFRESH CQ t")
    database.sql(f"REFRESH CQ again {everything}")
    rows = "SELECT * FROM {} ORDER BY time"
    assert database.sql(rows.format("t")) == database.sql(rows.format("again"))
    assert values(database) != before


def test_a_repair_recomputes_only_the_dirty_windows(database):
    furnish(database)
    for site in ("a", "new"):
        write(database, *((n * 3_600, 1) for n in range(24 * 100)), site=site)
    database.sql("FLUSH")
    database.sql(f"CREATE CQ q BEGIN {BODY.format('1d')} END")
    database.sql("REFRESH CQ q FROM '1970-01-01' TO '1971-01-01'")
    # Any window that is computed again takes the new site's row, and so counts its readings.
    set_divisor(database, -1, site="new")
    write(database, (50 * DAY_S + 1, 1), (52 * DAY_S + 1, 2))
    database.sql("REFRESH CQ q")
    assert values(database) == [24] * 50 + [1, 24, 2] + [24] * 47


def test_the_leader_finishes_moving_a_target_that_no_statement_waits_for(standalone, database):
    furnish(database)
    database.write("t,site=a v=1i 0\nt,site=b v=2i 1\nt,site=c v=3i 2")
    made = definition("q", "1d", database=database.name, body=BODY.format("1d"))
    with grpc.insecure_channel(standalone.grpc) as channel:
        ConfigServiceStub(channel).CreateContinuousQuery(made.to_proto())
    write(database, (DAY_S, 4))
    wait_for(lambda: values(database) == [1, 2, 3, 4], "the repair")
    assert database.sql("SELECT sum(v) FROM changes('t')") == [[10]]


def test_a_query_that_has_caught_up_stops_no_write_under_a_longer_ttl(database):
    furnish(database)
    day_s = (int(time.time()) // DAY_S - 10) * DAY_S
    database.sql(f"CREATE CQ q BEGIN {BODY.format('1d')} END")
    write(database, (day_s, 1))
    wait_for(lambda: values(database) == [1], "the repair")
    database.sql("ALTER TABLE m SET (ttl = 3d)")
    database.sql("ALTER TABLE m SET (ttl = NULL)")
    write(database, (day_s + DAY_S, 2))
    wait_for(lambda: values(database) == [1, 2], "the second repair")
