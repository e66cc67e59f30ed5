"""`kalends serve` on a machine whose clock jumps, and whose disk fills or fails."""

import sys
import threading
import time
import urllib.error
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pytest
from influxdb_client import InfluxDBClient
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException
from urllib3 import Retry

from kalends import connect, errors
from kalends_cli.client.health import is_serving
from tests.cluster.harness import TIMEOUT_S, Standalone, wait_for

DAY_S = 86_400
METER = "CREATE TABLE m (time TIMESTAMP, site STRING TAG, v BIGINT)"
TWENTY = ", ".join(f"('2024-01-01', 's{n}', 1)" for n in range(20))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    launcher = [sys.executable, "-P", Path(__file__).with_name("faulty_node.py"), folder]
    with Standalone(folder, kalends=launcher) as started:
        yield started


@pytest.fixture
def node(shared):
    yield shared
    for name in ("ahead_s", "full", "unsyncable"):
        control(shared, name, "")


@pytest.fixture
def name(node):
    name = f"d{uuid.uuid4().hex}"
    node.database().sql(f"CREATE DATABASE {name} WITH (regions = 4)")
    node.database(name).sql(METER)
    return name


def control(node, name, value):
    (node.folder.parent / "next").write_text(str(value))
    (node.folder.parent / "next").replace(node.folder.parent / name)


def restart(node, name):
    node.kill()
    node.start()
    return node.database(name)


def total(database, table="m"):
    return database.sql(f"SELECT sum(v) FROM {table}")[0][0]


def last_region(database):
    return database.sql(f"SELECT max(id) FROM system.regions WHERE database = '{database.name}'")[
        0
    ][0]


def test_a_clock_that_is_a_year_ahead_destroys_no_row_and_blocks_no_later_write(node, name):
    database, now = node.database(name), time.time_ns()
    database.sql("ALTER TABLE m SET (ttl = 30d)")
    database.write(f"m,site=a v=1i {now}")
    database.sql("CREATE DYNAMIC TABLE whole AS SELECT site, sum(v) AS v FROM m GROUP BY site")
    database.sql("CREATE DYNAMIC TABLE days AS SELECT sum(v) AS v FROM m GROUP BY(1d)")

    control(node, "ahead_s", 365 * DAY_S)
    database.sql("ALTER TABLE m SET (ttl = 31d)")
    database.write(f"m,site=b v=2i {now}", request_id="once")
    assert total(database) == 3

    database = restart(node, name)
    assert total(database) is None
    database.sql("ALTER TABLE m SET (ttl = 32d)")
    database.sql("COMPACT")
    database.sql("REFRESH DYNAMIC TABLE whole")
    assert total(database, "whole") is None
    with pytest.raises(errors.DataError, match="once"):
        database.write("m,site=c v=100i", request_id="once")

    control(node, "ahead_s", 0)
    assert total(database) == 3
    database.write(f"m,site=a v=4i {now + 1}")
    for table in ("whole", "days"):
        database.sql(f"REFRESH DYNAMIC TABLE {table}")
    assert [total(database, table) for table in ("m", "whole", "days")] == [7, 7, 7]


def test_an_expired_row_is_refused_until_the_ttl_is_longer_and_revives_no_other(node, name):
    database, old = node.database(name), time.time_ns() - 40 * DAY_S * 10**9
    database.write(f"m,site=a v=100i {old}")
    database.sql("ALTER TABLE m SET (ttl = 30d)")
    rows = pa.table({"time": pa.array([old + 1], pa.timestamp("ns", "UTC")), "v": [2]})
    lines = f"m,site=a v=1i\nm,site=a v=4i {old + 2}"
    with connect(node.grpc, database=name) as client:
        with pytest.raises(errors.DataError, match="ttl"):
            client.write("m", rows)
        with pytest.raises(errors.DataError, match="ttl"):
            database.write(lines, request_id="both")
        assert total(database) == 1

        database.sql("ALTER TABLE m SET (ttl = 60d)")
        client.write("m", rows)
    with pytest.raises(errors.DataError, match="other rows"):
        database.write(lines, request_id="both")
    database.write(lines.split("\n")[1])
    assert total(database) == 7


def test_a_request_id_absorbs_a_retry_and_refuses_other_rows_wherever_they_go(node, name):
    database = node.database(name)
    for _ in range(2):
        database.sql("INSERT INTO m VALUES (now(), 'a', 1)", request_id="sql")
        database.write("m,site=a v=2i", request_id="lines")
        query = "SELECT now(), CAST(sum(v) AS STRING), sum(v) FROM m"
        database.sql(f"INSERT INTO m {query}", request_id="query")
    for other in (*(f"m,site=s{n} v=9i" for n in range(8)), "another v=9i"):
        with pytest.raises(errors.DataError, match="other rows"):
            database.write(other, request_id="sql")
    database.sql("DELETE FROM m WHERE site = 'b'", request_id="delete")
    with pytest.raises(errors.DataError, match="other rows"):
        database.sql("DELETE FROM m WHERE site = 'a'", request_id="delete")
    assert total(database) == 6


@pytest.mark.parametrize(
    ("statement", "after"),
    [(f"INSERT INTO m VALUES {TWENTY}", 20), ("DELETE FROM m", None)],
    ids=["write", "delete"],
)
def test_a_full_disk_that_stops_only_some_regions_is_an_unknown_outcome(
    node, name, statement, after
):
    database = node.database(name)
    database.sql(f"INSERT INTO m VALUES {TWENTY.replace(', 1)', ', 0)')}")
    control(node, "full", "/regions/")
    with pytest.raises(errors.LimitError, match="is full"):
        database.sql(statement)
    control(node, "full", f"/regions/{last_region(database)}/")
    with pytest.raises(errors.OutcomeUnknownError, match=r"is full.*request_id = mine"):
        database.sql(statement, request_id="mine")
    control(node, "full", "")
    database.sql(statement, request_id="mine")
    assert total(database) == after


@pytest.mark.parametrize("full", ["/regions/", "/raft/"])
def test_an_influxdb_client_is_told_to_keep_a_batch_that_met_a_full_disk(node, name, full):
    lines = [f"m,site=s{n} v=1i,new=1 1" for n in range(20)]
    with InfluxDBClient(f"http://{node.http}", token="any", org="any") as client:
        control(node, "full", full)
        with pytest.raises(ApiException, match="is full") as refusal:
            client.write_api(SYNCHRONOUS).write(name, record=lines)
        assert (refusal.value.status, refusal.value.retry_after) == (503, "1")
        assert total(node.database(name)) is None
        control(node, "full", "")
        retries = Retry(TIMEOUT_S, allowed_methods=None)
        with InfluxDBClient(client.url, token="any", org="any", retries=retries) as patient:
            patient.write_api(SYNCHRONOUS).write(name, record=lines)
    assert total(node.database(name)) == 20


def test_a_full_disk_under_the_catalog_stops_only_changes_to_it(node, name):
    database = node.database(name)
    control(node, "full", "/raft/")
    with pytest.raises((errors.OutcomeUnknownError, errors.LimitError), match="is full"):
        database.sql("CREATE TABLE first (v BIGINT)")
    database.write("m v=1i")
    assert total(database) == 1
    control(node, "full", "")

    def is_created():
        with suppress(errors.LimitError):
            return database.reply("CREATE TABLE second (v BIGINT)")

    wait_for(is_created, "room")


def test_a_region_whose_sync_failed_is_neither_ready_nor_healthy(node, name):
    database = node.database(name)
    database.sql(f"INSERT INTO m VALUES {TWENTY}")
    region = last_region(database)
    control(node, "unsyncable", f"/regions/{region}/")

    def write():  # The frontend holds it for as long as a failover could take.
        with suppress(errors.Error, OSError):
            database.sql(f"INSERT INTO m VALUES {TWENTY}")

    threading.Thread(target=write, daemon=True).start()
    unready = "SELECT id, state FROM system.regions WHERE state <> 'ready'"
    assert wait_for(lambda: database.sql(unready), "the failure", 30) == [[region, "unavailable"]]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="503") as refusal:
        opener.open(f"http://{node.http}/health")
    refusal.value.close()
    assert is_serving(node.grpc) is False
