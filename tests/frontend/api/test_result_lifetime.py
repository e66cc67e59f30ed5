"""Both listeners, over real sockets, with results that stall or fail when a test says so."""

import http.client
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pyarrow as pa
import pytest

import kalends
from kalends.v1 import database_pb2_grpc
from kalends_common import rpc
from kalends_common.access.authenticator import Authenticator
from kalends_common.access.security import UNGUARDED
from kalends_common.calendar import UTC, Calendar, Precision
from kalends_common.catalog import types
from kalends_common.catalog.catalog import Catalog
from kalends_common.http.event_loop import SharedLoop
from kalends_common.http.routes import Route
from kalends_common.http.server import HttpServer
from kalends_common.limits import Limits
from kalends_common.rpc.authorization import Authorizer
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.grpc.database_service import DatabaseService
from kalends_frontend.api.http.sql import SqlRoute
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.execution.stalls import StallMonitor
from tests.cluster.harness import TIMEOUT_S, wait_for


class Frontend:
    """A statement is a script: each word yields a batch, stalls until closed, or raises."""

    def __init__(self, stack):
        self.stalled, self.closed = threading.Event(), threading.Event()
        self.threads = []
        limits = Limits(max_queries=1)
        self.admission = Admission(limits, StallMonitor(limits, lambda: 0))
        self.admission.is_open = True
        threads = stack.enter_context(ThreadPoolExecutor(2, "pool"))
        stack.callback(self.closed.set)
        loop = SharedLoop("http")
        route = Route(
            "/sql", SqlRoute(self, self.admission, loop, threads, limits).answer, ["POST"]
        )
        no_users = Authenticator(lambda: Catalog(version=1))
        listener = HttpServer("127.0.0.1:0", [route], no_users, UNGUARDED, str, loop=loop)
        listener.start()
        stack.callback(listener.stop)
        server = rpc.Server("127.0.0.1:0")
        register = database_pb2_grpc.add_DatabaseServiceServicer_to_server
        service = DatabaseService(self, None, self.admission, Authorizer(no_users, None), None)
        server.add("DatabaseService", register, service)
        server.start()
        stack.callback(server.stop, 0)
        self.http = listener.address
        self.client = stack.enter_context(kalends.connect(server.address, retry_s=0))

    def execute(self, sql, parameters, settings, end):
        end.on_cancel(self.closed.set)
        self.threads.append(threading.current_thread().name)
        if sql == "write":
            return Result(Calendar(UTC, Precision.NS), rows_written=1)
        columns = (ResultColumn("v", types.BIGINT),)
        return Result(Calendar(UTC, Precision.NS), columns, self._run(sql))

    def _run(self, script):
        for word in script.split():
            if word == "stall":
                self.stalled.set()
                assert self.closed.wait(TIMEOUT_S)
            elif word == "fail":
                raise kalends.OutOfRangeError("Too large.")
            elif word == "crash":
                raise ZeroDivisionError("a secret")
            else:
                yield pa.record_batch({"v": [1]})


@pytest.fixture
def frontend():
    with ExitStack() as stack:
        yield Frontend(stack)


@pytest.mark.parametrize("format_", ["json", "csv", "arrow"])
def test_a_client_that_disconnects_gets_its_result_closed_and_its_place_freed(
    frontend, send, format_
):
    with closing(http.client.HTTPConnection(frontend.http)) as connection:
        connection.request("POST", f"/sql?format={format_}", "rows stall")
        assert frontend.stalled.wait(TIMEOUT_S)
        busy = send(frontend.http, "/sql", "rows")
        assert (busy.refusal, busy.headers["Retry-After"]) == ((429, "LIMIT"), "1")
        with pytest.raises(kalends.BusyError, match="max_queries"):
            frontend.client.query("rows")
        assert not frontend.closed.is_set()
    assert frontend.closed.wait(TIMEOUT_S)
    wait_for(lambda: send(frontend.http, "/sql", "rows").status == 200, "a free place")


@pytest.mark.parametrize("format_", ["csv", "arrow"])
def test_a_stream_that_fails_midway_is_aborted(frontend, send, format_):
    with pytest.raises(http.client.IncompleteRead):
        send(frontend.http, "/sql", "rows fail", format=format_)
    assert frontend.closed.wait(TIMEOUT_S)


@pytest.mark.parametrize(("script", "format_"), [("fail", "csv"), ("rows fail", "json")])
def test_a_failure_before_any_output_is_an_ordinary_error(frontend, send, script, format_):
    assert send(frontend.http, "/sql", script, format=format_).refusal == (400, "OVERFLOW")
    assert frontend.closed.wait(TIMEOUT_S)


@pytest.mark.parametrize(("quick_s", "after_query"), [(3_600, "http"), (0, "pool")])
def test_a_statement_stays_on_the_loop_only_after_its_connections_quick_query(
    frontend, monkeypatch, quick_s, after_query
):
    monkeypatch.setattr("kalends_frontend.api.http.sql.QUICK_S", quick_s)
    for scripts in (["rows", "write", "rows", "fail", "rows"], ["rows"]):
        with closing(http.client.HTTPConnection(frontend.http)) as connection:
            for script in scripts:
                wait_for(lambda: not frontend.admission._requests, "a free place")
                connection.request("POST", "/sql", script)
                connection.getresponse().read()
    expected = ["pool", after_query, "pool", after_query, "pool", "pool"]
    assert [name[:4] for name in frontend.threads] == expected


def test_a_bug_shows_an_id_and_nothing_of_itself(frontend, send):
    reply = send(frontend.http, "/sql", "crash")
    assert reply.refusal == (500, "INTERNAL")
    assert "under the id" in reply.message
    assert "secret" not in reply.message


def test_dropping_a_grpc_stream_closes_its_result(frontend):
    reader = frontend.client.stream("rows stall")
    assert reader.read_next_batch().num_rows == 1
    assert frontend.stalled.wait(TIMEOUT_S)
    del reader
    assert frontend.closed.wait(TIMEOUT_S)


def test_a_grpc_stream_that_fails_midway_raises_its_error(frontend):
    reader = frontend.client.stream("rows fail")
    assert reader.read_next_batch().num_rows == 1
    with pytest.raises(kalends.OutOfRangeError):
        reader.read_next_batch()


def test_a_frontend_that_has_not_started_is_unavailable(frontend, send):
    frontend.admission.is_open = False
    assert send(frontend.http, "/sql", "rows").refusal == (503, "UNAVAILABLE")
    with pytest.raises(kalends.UnavailableError):
        frontend.client.query("rows")


def test_bodies_share_a_budget_that_one_alone_may_pass():
    admission = Admission(Limits(memory_bytes=400), StallMonitor(Limits()))
    admission.is_open = True
    with admission.claim() as claim:
        claim.hold(150)
        with admission.claim() as other, pytest.raises(kalends.BusyError, match="memory_bytes"):
            other.hold(1)
    with admission.claim() as claim, admission.claim() as other:
        claim.hold(50)
        other.hold(50)


def test_writes_that_do_not_fit_together_take_turns():
    admission = Admission(Limits(memory_bytes=32 * 100), StallMonitor(Limits()))
    under_way, seen = [], []

    def write(size):
        with admission.working_on(size):
            under_way.append(size)
            seen.append(list(under_way))
            time.sleep(0)  # Lets other threads in.
            under_way.remove(size)

    with admission.working_on(50), admission.working_on(50):
        pass
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, [30, 60, 150] * 200))
    assert len(seen) == 600
    assert all(sum(sizes) <= 100 or sizes == [150] for sizes in seen)
