"""Clients that stop sending or reading, and other faults that pass, against real servers."""

import http.client
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pytest

import kalends
from kalends_common.limits import MIB
from tests.cluster.harness import TIMEOUT_S, Standalone, wait_for
from tests.frontend.api.postgres import clients

PLACES = 3
# Far more than sockets buffer.
EXPORT = "SELECT a.v, repeat('x', 200) || b.v AS text FROM m AS a, m AS b WHERE b.v < {}".format
# A median cannot spill, and this one takes over half of the engine's memory.
MEDIAN = "SELECT median(a.v + b.v + c.v) AS v, '' AS text FROM m a, m b, m c WHERE c.v < 2"


@contextmanager
def serving(folder, *flags):
    altered = [
        sys.executable,
        "-P",
        Path(__file__).parents[2] / "faults" / "altered_node.py",
        folder,
    ]
    with Standalone(folder, *flags, kalends=altered) as node:
        with kalends.connect(node.grpc) as db:
            db.write(
                "m", {"time": pa.array(range(1_000), pa.timestamp("s")), "v": np.arange(1_000)}
            )
        yield node


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    flags = (f"--max-queries={PLACES}", f"--memory-bytes={256 * MIB}")
    with serving(tmp_path_factory.mktemp("small"), *flags) as node:
        yield node


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("impatient"), "--max-stall-ms=100") as node:
        yield node


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def connect(stack, node):
    return stack.enter_context(closing(http.client.HTTPConnection(node.http, timeout=TIMEOUT_S)))


def upload(stack, node, route, start=b"m v=1i 1\n"):
    """Sends all but the last byte of a body."""
    connection = connect(stack, node)
    connection.request("POST", route, start, {"Content-Length": len(start) + 1})
    return connection


def export(stack, node, sql, format_="csv"):
    """Reads an answer's head, and no more."""
    connection = connect(stack, node)
    connection.request("POST", f"/sql?format={format_}", sql)
    answer = connection.getresponse()
    assert answer.status == 200, answer.read()
    return answer


def cut_offs(send, node):
    text = send(node.http, "/metrics", method="GET").body.decode()
    (line,) = (
        each for each in text.splitlines() if each.startswith("kalends_cut_off_clients_total")
    )
    return float(line.split()[-1])


@contextmanager
def until_cut_off(send, node):
    before = cut_offs(send, node)
    yield
    wait_for(lambda: cut_offs(send, node) > before, "the client to be cut off")


def wait_until_idle(node):
    def is_idle():
        with suppress(kalends.LimitError):
            return len(node.database().sql("SHOW QUERIES")) == 1

    wait_for(is_idle, "the statements to end")


def test_stalled_uploads_take_no_place_from_other_requests(small, stack, send):
    stalled = [upload(stack, small, "/write", b"up v=1 1") for _ in range(2 * PLACES)]
    assert send(small.http, "/write", "other v=1").status == 204
    assert small.database().sql("SELECT 1") == [[1]]
    for connection in stalled:
        connection.send(b"\n")
        assert connection.getresponse().status == 204


def test_a_stalled_upload_gives_up_its_memory_to_one_that_needs_it(small, stack, send):
    comments = b"#" * (40 * MIB)
    stalled = upload(stack, small, "/write", comments)
    wait_for(lambda: send(small.http, "/write", comments).status == 204, "room for the body")
    answer = stalled.getresponse()
    assert (answer.status, answer.headers["Retry-After"]) == (503, "1")


def test_open_cursors_make_way_and_say_so_at_their_next_fetch(small, send):
    with psycopg.connect(clients.conninfo(small.pg, "public")) as db:
        for number in range(PLACES):
            db.execute(f"DECLARE c{number} CURSOR FOR SELECT v FROM m ORDER BY v")
        wait_for(lambda: send(small.http, "/write", "other v=1").status == 204, "a place")
        assert db.execute("FETCH 2 FROM c1").fetchall() == [(0,), (1,)]
        with pytest.raises(psycopg.errors.QueryCanceled, match="stalled"):
            db.execute("FETCH 2 FROM c0")


def test_a_query_gets_the_memory_of_an_export_that_is_not_read(small, stack):
    wait_until_idle(small)
    stalled = export(stack, small, f"{MEDIAN} UNION ALL {EXPORT(1_000)}")
    assert small.database().sql(MEDIAN) == [[999.5, ""]]
    with pytest.raises(http.client.IncompleteRead):
        stalled.read()


def test_a_write_whose_memory_others_hold_gets_the_limit_that_passes(small, stack, send):
    wait_until_idle(small)
    export(stack, small, f"{MEDIAN} UNION ALL {EXPORT(1_000)}")
    sql = f"SELECT v INTO medians FROM ({MEDIAN})"
    reply = send(small.http, "/sql", sql)
    assert (reply.refusal, reply.headers["Retry-After"]) == ((429, "LIMIT"), "1")
    stack.close()
    wait_until_idle(small)
    assert send(small.http, "/sql", sql).status == 200


def test_a_query_that_is_too_large_by_itself_is_not_told_to_try_again(small, send):
    wait_until_idle(small)
    reply = send(small.http, "/sql", MEDIAN.replace("< 2", "< 9"))
    assert reply.refusal == (413, "LIMIT")
    assert "its share" in reply.message


def test_a_subscriber_that_is_cut_off_for_its_memory_resumes_with_every_row_once(small, send):
    wait_until_idle(small)
    small.database().sql(
        "CREATE DYNAMIC TABLE wide FRESHNESS 1m AS SELECT v, repeat('x', 20000) AS text FROM m"
    )
    with ExitStack() as stack:
        with until_cut_off(send, small):
            # A quarter of the memory is for four stalled streams. A client's own buffers may grow
            # to take a whole answer, so there are some to spare.
            connections = [stack.enter_context(kalends.connect(small.grpc)) for _ in range(8)]
            streams = [db.subscribe("wide") for db in connections]
            seen = [next(stream)["v"].to_pylist() for stream in streams]
        for stream, values in zip(streams, seen, strict=True):
            while len(values) < 1_000:
                values += next(stream)["v"].to_pylist()
            assert sorted(values) == list(range(1_000))


@pytest.mark.parametrize("route", ["/write", "/api/v2/write", "/api/v3/write_lp"])
def test_a_full_disk_is_a_503_that_a_collector_repeats(small, send, route):
    assert send(small.http, route, "kept v=1 1").status == 204
    (full := small.folder.parent / "full").touch()
    try:
        reply = send(small.http, route, "kept v=2 1")
    finally:
        full.unlink()
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert "full" in reply.message


def test_an_upload_that_stalls_is_refused_and_stores_nothing(impatient, stack):
    lines = upload(stack, impatient, "/write", b"lost v=1 1\n")
    sql = upload(stack, impatient, "/sql", b"SELECT 1")
    assert (lines.getresponse().status, sql.getresponse().status) == (503, 408)
    assert impatient.database().sql("SHOW TABLES") == [["m"]]


@pytest.mark.parametrize("format_", ["csv", "json"])
def test_an_unread_http_answer_is_cut_short(impatient, stack, send, format_):
    with until_cut_off(send, impatient):
        answer = export(stack, impatient, EXPORT(100), format_)
    wait_until_idle(impatient)
    with pytest.raises(http.client.IncompleteRead):
        answer.read()


def test_an_unread_grpc_stream_ends_in_an_error(impatient, send):
    with kalends.connect(impatient.grpc) as db:
        with until_cut_off(send, impatient):
            reader = db.stream(EXPORT(1_000))
        wait_until_idle(impatient)
        with pytest.raises(kalends.Error, match="max_stall_ms"):
            reader.read_all()


def test_an_unread_postgresql_answer_never_completes(impatient, send):
    with clients.Wire(impatient.pg) as wire:
        wire.ask(clients.startup(user="analyst", database="public"))
        with until_cut_off(send, impatient):
            wire.socket.sendall(clients.message(b"Q", EXPORT(100)))
        wait_until_idle(impatient)
        assert set(wire.kinds()) == {"T", "D"}
