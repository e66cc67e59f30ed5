"""Each limit, from just below and from far above, on a node that is killed past a cap on memory.

Limits that are costly to reach are lowered. `LIMITS_AT_DEFAULTS=1` lowers none, and prints the
time and the node's peak memory for each case.
"""

import gzip
import http.client
import os
import selectors
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from kalends import errors
from kalends_common.limits import GIB, KIB, MIB, Limits
from tests.cluster.capped_node import CappedNode, Grpc, Http
from tests.cluster.harness import TIMEOUT_S, wait_for

AT_DEFAULTS = os.environ.get("LIMITS_AT_DEFAULTS") == "1"
LOWERED = Limits(
    max_sql_bytes=64 * KIB,
    max_write_bytes=4 * MIB,
    max_write_cells=1_000_000,
    max_write_tables=20,
    max_series=20_000,
    max_buckets=50_000,
    max_json_rows=20_000,
    max_queries=16,
    memory_bytes=256 * MIB,
)
LIMITS, CAP_BYTES = (Limits(), 3 * GIB) if AT_DEFAULTS else (LOWERED, GIB)

pytestmark = [pytest.mark.timeout(900)] if AT_DEFAULTS else []


# Memory that one test frees may stay resident, and would count in the figures of the next.
@pytest.fixture(scope="function" if AT_DEFAULTS else "module")
def started_node(tmp_path_factory):
    with CappedNode(tmp_path_factory.mktemp("limits"), LIMITS, CAP_BYTES) as node:
        yield node


@pytest.fixture
def node(started_node, request, capsys):
    if started_node.process.poll() is not None:
        started_node.start()
    yield started_node
    if AT_DEFAULTS:
        with capsys.disabled():
            print("", request.node.name, *started_node.measurements, sep="\n    ")
    started_node.measurements.clear()


@pytest.fixture
def database(node):
    name = f"test_{uuid.uuid4().hex[:12]}"
    node.database().sql(f"CREATE DATABASE {name}")
    yield node.database(name)
    if node.process.poll() is None:
        node.database().sql(f"DROP DATABASE {name}")


@pytest.fixture
def by_http(node, database):
    return Http(node, database.name)


@pytest.fixture
def by_grpc(node, database):
    with closing(Grpc(node, database.name)) as way:
        yield way


@pytest.fixture(params=["http", "grpc"])
def way(request):
    return request.getfixturevalue(f"by_{request.param}")


def rows_of(count, first=0, **columns):
    """A row for each nanosecond. By default it has one column, `v`, which counts them."""
    numbers = np.arange(first, first + count)
    return pa.table({"time": pa.array(numbers, pa.timestamp("ns")), **(columns or {"v": numbers})})


def value(way, sql):
    return way.query(sql)[0][0].as_py()


def count(way, table="m"):
    return value(way, f"SELECT count(*) FROM {table}")


def test_the_cap_ends_a_node_that_passes_it(tmp_path):
    def run_under(cap_bytes):
        with node.serving("any"):
            node.cap_bytes = cap_bytes
            node.process.wait(TIMEOUT_S)

    with CappedNode(tmp_path, LIMITS, CAP_BYTES) as node:
        with pytest.raises(AssertionError, match="Killed at"):
            run_under(MIB)
        assert node.process.returncode == -signal.SIGKILL


def test_sql_text_is_limited(node, way):
    def listing(size):
        items = (size - 100) // 8
        numbers = ",".join(map(str, range(10**6, 10**6 + items)))
        return f"SELECT count(*) FROM m WHERE v IN ({numbers})".ljust(size)

    way.write(way.write_request("m", rows_of(10, first=10**6 - 3)))
    sql = listing(LIMITS.max_sql_bytes)
    with node.serving("a list of numbers at the limit"):
        assert value(way, sql) == 7
    for case, text in [("a byte more", sql + " "), ("50 times", sql * 50)]:
        with node.refusing("max_sql_bytes", case):
            way.query(text)


NESTINGS = {
    "brackets": lambda n: "SELECT " + "(" * n + "1" + ")" * n,
    "calls": lambda n: "SELECT " + "abs(" * n + "v" + ")" * n + " FROM (SELECT 1 AS v)",
    "signs": lambda n: "SELECT " + "- " * n + "1",
    "differences": lambda n: "SELECT v" + " - 0" * n + " FROM (SELECT 1 AS v)",
    "subqueries": lambda n: "SELECT v * 1 AS v FROM (" * n + "SELECT 1 AS v" + ")" * n,
}


def test_depth_is_limited(node, way):
    for case, nest in NESTINGS.items():
        with node.serving(f"{case}, just below"):
            assert value(way, nest(LIMITS.max_depth - 2)) == 1
        deepest = nest((LIMITS.max_sql_bytes - 100) // (len(nest(2)) - len(nest(1))))
        with node.refusing("max_depth", f"{case}, as deep as the text allows"):
            way.query(deepest)


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_a_request_of_lines_is_limited(node, by_http, pack):
    rows = LIMITS.max_write_bytes // len("m,site=0 v=10000000i 10000000\n")
    numbers = np.arange(10**7, 10**7 + rows)
    table = rows_of(rows, first=10**7, site=numbers % 10, v=numbers)
    lines = by_http.write_request("m", table, ["site"]).ljust(LIMITS.max_write_bytes, b"#")
    body = pack(lines)
    with node.serving(f"{rows:,} lines, at the limit"):
        by_http.write(body)
    for case, more in [("a byte more", body + pack(b"#")), ("16 times", body * 16)]:
        with node.refusing("max_write_bytes", case):
            by_http.write(more)
    with node.refusing("max_write_bytes", "16 times, of no stated length"):
        by_http.write(iter([body] * 16))
    assert count(by_http) == rows


@pytest.mark.parametrize("compression", [None, "zstd"], ids=["plain", "zstd"])
def test_a_request_of_arrow_is_limited(node, by_grpc, compression):
    rows = (LIMITS.max_write_bytes - KIB) // 16
    request = by_grpc.write_request("m", rows_of(rows), (), compression)
    with node.serving(f"{rows:,} rows, just below"):
        by_grpc.write(request)
    for times in (2, 7, 15):
        table = pa.concat_tables([rows_of(rows, first=rows)] * times)
        request = by_grpc.write_request("m", table, (), compression)
        with node.refusing("max_write_bytes", f"{times} times"):
            by_grpc.write(request)
    assert count(by_grpc) == rows


def test_the_shortest_lines_fit_in_memory(node, by_http):
    with node.serving("as many points as there may be cells"):
        by_http.write(b"m v=1\n" * (LIMITS.max_write_cells // 2))
    with node.refusing("max_write_cells", "a full request of points"):
        by_http.write(b"m v=1\n" * (LIMITS.max_write_bytes // 6))
    for case, line in [("comments", b"#\n"), ("blank lines", b"\n")]:
        with node.serving(f"a full request of {case}"):
            by_http.write(line * (LIMITS.max_write_bytes // len(line)))
    assert count(by_http) == 1


def test_malformed_lines_are_limited(node, by_http):
    most = LIMITS.max_malformed_lines
    refused = pytest.raises(errors.DataError, match=f"1 line stored, {most:,} refused")
    with node.serving("at the limit"), refused:
        by_http.write(b"x\n" * most + b"m v=1 1\n")
    with node.refusing("max_malformed_lines", "a full request of them"):
        by_http.write(b"m v=1 2\n" + b"x\n" * (LIMITS.max_write_bytes // 2 - 4))
    assert count(by_http) == 1


def test_the_tables_of_a_write_are_limited(node, database, by_http):
    def lines(tables):
        return "".join(f"t{n} v=1\n" for n in range(tables)).encode()

    body = lines(LIMITS.max_write_bytes // 13)
    with node.refusing("max_write_tables", "a full request of them"):
        by_http.write(body)
    assert database.sql("SHOW TABLES") == []
    # Each new table costs more than the last, and the default's worth takes several minutes.
    tables = min(LIMITS.max_write_tables, 2_000)
    with node.serving(f"{tables:,} new ones"):
        by_http.write(lines(tables))
    assert len(database.sql("SHOW TABLES")) == tables


def test_the_cells_of_a_write_are_limited(node, by_http):
    def sparse(rows):
        return "".join(f"m c{n % 499}=1 {n}\n" for n in range(rows)).encode()

    rows = LIMITS.max_write_cells // 500
    with node.serving("at the limit"):
        by_http.write(sparse(rows))
    body = sparse(100 * rows)
    with node.refusing("max_write_cells", "100 times"):
        by_http.write(body)
    assert count(by_http) == rows


def test_a_string_is_limited(node, way):
    most = LIMITS.max_string_bytes
    with node.serving("at the limit"):
        way.write(way.write_request("m", rows_of(1, note=["x" * most])))
        way.query(f"INSERT INTO m (time, note) VALUES (now(), repeat('x', {most}))")
    for size in (most + 1, LIMITS.max_write_bytes - KIB):
        request = way.write_request("m", rows_of(1, note=["x" * size]))
        with node.refusing("max_string_bytes", f"{size:,} bytes written", way.row_refusal):
            way.write(request)
    for size in (most + 1, 10**10):
        with node.refusing("max_string_bytes", f"{size:,} bytes computed"):
            way.query(f"INSERT INTO m (time, note) VALUES (now(), repeat('x', {size}))")
    assert value(way, "SELECT sum(length(note)) FROM m") == 2 * most


def test_a_name_is_limited(node, database, way):
    name = "n" * LIMITS.max_name_bytes
    with node.serving("at the limit"):
        way.write(way.write_request(name, rows_of(1, **{name: [7]})))
        assert value(way, f"SELECT {name} FROM {name}") == 7
    for long in (name + "n", "n" * (LIMITS.max_write_bytes - KIB)):
        for case, table, column in [("table", long, "v"), ("column", "m", long)]:
            request = way.write_request(table, rows_of(1, **{column: [7]}))
            with node.refusing(
                "max_name_bytes", f"a {case} of {len(long):,} bytes", way.row_refusal
            ):
                way.write(request)
        with node.refusing("max_name_bytes", "CREATE TABLE"):
            way.query(f"CREATE TABLE {long[: LIMITS.max_sql_bytes - 100]} (v STRING)")
    assert len(database.sql("SHOW TABLES")) == 1


def test_the_columns_of_a_table_are_limited(node, way):
    def writing(fields, first=0):
        columns = {f"c{n}": [n] for n in range(first, first + fields)}
        return way.write_request("m", rows_of(1, **columns))

    def creating(columns):
        return f"CREATE TABLE t ({','.join(f'c{n} STRING' for n in range(columns))})"

    most = LIMITS.max_columns
    with node.serving("at the limit"):
        way.write(writing(most - 1))
        way.query(creating(most))
        way.query("DROP TABLE t")
    for case, request in [("one more", writing(1, most)), ("20 times", writing(20 * most))]:
        with node.refusing("max_columns", case, way.row_refusal):
            way.write(request)
    for columns in (most + 1, LIMITS.max_sql_bytes // 16):
        with node.refusing("max_columns", f"CREATE TABLE with {columns:,}"):
            way.query(creating(columns))
    assert way.query("SELECT * FROM m").shape == (1, most)


def test_the_series_of_a_table_are_limited(node, by_http, by_grpc):
    def writing(way, first, series):
        sites = pa.array(np.arange(first, first + series)).cast(pa.string())
        return way.write_request("m", rows_of(series, site=sites, v=np.ones(series, int)), ["site"])

    most = LIMITS.max_series
    part = most // 40
    with node.serving("up to the limit, in 40 writes"):
        for first in range(0, most, part):
            way = by_grpc if first else by_http
            way.write(writing(way, first, part))
    for way in (by_http, by_grpc):
        for more in (1, most // 10):
            request = writing(way, most, more)
            with node.refusing("max_series", f"{more:,} more by {type(way).__name__}"):
                way.write(request)
    with node.serving("writing to a series that exists, and counting all"):
        by_http.write(b"m,site=7 v=1i 123456789\n")
        assert count(by_grpc) == most + 1


BUCKETS = {
    "FILL": "SELECT count(*) FROM (SELECT sum(v) FROM m GROUP BY([{start}, {end}), 1ns) FILL(0))",
    "a step": "SELECT count(*) FROM (SELECT sum(v) FROM m GROUP BY([{start}, {end}), 1d, 1ns))",
    "cq_schedule": "SELECT count(*) FROM cq_schedule('{name}', 1, {buckets})",
}


@pytest.mark.parametrize("maker", BUCKETS)
def test_buckets_are_limited(node, database, way, maker):
    def making(buckets):
        start = "to_timestamp(0)"
        end = f"{start} + {buckets}ns"
        return BUCKETS[maker].format(start=start, end=end, name=database.name, buckets=buckets)

    most = LIMITS.max_buckets
    database.write(f"m v=1i {most - 1}")
    body = "SELECT sum(v) AS v INTO sums FROM m"
    database.sql(f"CREATE CQ {database.name} RESAMPLE EVERY 1m BEGIN {body} END")
    with node.serving("at the limit"):
        assert value(way, making(most)) == most
    for case, buckets in [("one more", most + 1), ("100,000 times", 100_000 * most)]:
        with node.refusing("max_buckets", case):
            way.query(making(buckets))


def test_rows_are_limited_in_json_and_stream_in_other_formats(node, database, by_http, by_grpc):
    most = LIMITS.max_json_rows
    by_grpc.write(by_grpc.write_request("m", rows_of(most + 1)))
    by_grpc.write(by_grpc.write_request("thousand", rows_of(1_000)))
    with node.serving("at the limit"):
        assert len(database.sql("SELECT * FROM m WHERE v > 0")) == most
    with node.refusing("max_json_rows", "one more"):
        database.sql("SELECT * FROM m")
    with node.refusing("max_json_rows", "1,000 times"):
        database.sql("SELECT m.v, t.v FROM m CROSS JOIN thousand AS t")
    for way in (by_http, by_grpc):
        with node.serving(f"10 times, as Arrow by {type(way).__name__}"):
            result = way.query("SELECT m.v FROM m CROSS JOIN thousand AS t WHERE t.v < 10")
        assert pc.sum(result["v"]).as_py() == 10 * sum(range(most + 1))


def test_a_query_past_its_share_of_memory_spills_or_is_refused(node, way):
    def over_pairs(aggregate, share):
        """The sums of the pairs are distinct, and take this much of a query's memory."""
        rows = int(share * LIMITS.memory_bytes / 4 / 8 / 100_000)
        pairs = f"SELECT a.v + 100000 * b.v AS v FROM m AS a CROSS JOIN m AS b WHERE b.v < {rows}"
        return value(way, f"SELECT {aggregate} FROM ({pairs})"), 100_000 * rows

    way.write(way.write_request("m", rows_of(100_000)))
    with node.serving("a median of a quarter of the share"):
        median, pairs = over_pairs("median(v)", 0.25)
    assert median == (pairs - 1) / 2
    with node.serving("distinct values that fill the share, and spill"):
        distinct, pairs = over_pairs("count(DISTINCT v)", 1)
    assert distinct == pairs
    with node.refusing("memory_bytes", "a median of 100 times the share"):
        over_pairs("median(v)", 100)


def test_writers_that_outrun_flushing_lose_no_row(node, way):
    rows = LIMITS.max_write_bytes // len("m v=10000000i 10000000\n")
    writes = LIMITS.memory_bytes // 3 // (16 * rows)

    def is_stored(request):
        try:
            way.write(request)
        except errors.LimitError as refusal:
            if "memory_bytes" not in refusal.message:
                raise
            return False
        return True

    def store(number):
        request = way.write_request("m", rows_of(rows, first=number * rows))
        wait_for(lambda: is_stored(request), "room for the rows")

    with node.serving("more than the share, by eight writers"), ThreadPoolExecutor(8) as writers:
        list(writers.map(store, range(writes)))
    assert count(way) == writes * rows


def test_requests_at_once_are_limited(node, database, by_http, by_grpc):
    most = LIMITS.max_queries
    by_grpc.write(by_grpc.write_request("m", rows_of(1_000)))
    endless = b"SELECT sum(a.v + b.v + c.v + d.v) FROM m a, m b, m c, m d"
    with ExitStack() as stack, selectors.DefaultSelector() as answers:
        for _ in range(3 * most):
            connection = http.client.HTTPConnection(node.http, timeout=TIMEOUT_S)
            stack.callback(connection.close)
            connection.request("POST", f"/sql?db={database.name}", endless)
            answers.register(connection.sock, selectors.EVENT_READ, connection)
        with node.serving("three times: two thirds refused"):
            wait_for(lambda: len(answers.select(0)) >= 2 * most, "the refusals")
            refused = answers.select(0)
            assert len(refused) == 2 * most
            for key, _ in refused:
                assert b"max_queries" in key.data.getresponse().read()
            with pytest.raises(errors.BusyError, match="max_queries"):
                by_grpc.query("SELECT 1")

    def is_served():
        with suppress(errors.LimitError):
            return count(by_http) == 1_000

    wait_for(is_served, "the places of the clients that have left")
