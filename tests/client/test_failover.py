"""The client against scripted frontends, over real gRPC."""

import socket
from contextlib import ExitStack

import pyarrow as pa
import pytest

import kalends
from kalends import ipc
from kalends.v1 import database_pb2, database_pb2_grpc
from kalends_common import rpc

LOSE_THE_ANSWER = object()
ROWS = pa.table({"v": [1]})


class Frontend(database_pb2_grpc.DatabaseServiceServicer):
    """Does what `script` says to each request in turn, and answers the rest."""

    def __init__(self, stack, *script):
        self.script, self.request_ids = list(script), []
        server = rpc.Server("127.0.0.1:0")
        server.add("DatabaseService", database_pb2_grpc.add_DatabaseServiceServicer_to_server, self)
        server.start()
        stack.callback(server.stop, 0)
        self.address = server.address

    def Query(self, request, context):
        yield database_pb2.QueryResponse(arrow_ipc=ipc.encode(ROWS))
        self._act(request, context)

    def Write(self, requests, context):
        for request in requests:
            self._act(request, context)
            yield database_pb2.WriteResponse(rows=1)

    def _act(self, request, context):
        self.request_ids.append(request.settings["request_id"])
        step = self.script.pop(0) if self.script else None
        if step is LOSE_THE_ANSWER:
            context.cancel()
        elif step is not None:
            raise step


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def closed_address(stack):
    closed = stack.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{closed.getsockname()[1]}"


def test_a_request_moves_to_the_next_frontend_under_the_same_id(stack, closed_address):
    failing, working = Frontend(stack, LOSE_THE_ANSWER), Frontend(stack)
    with kalends.connect(f"{closed_address}, {failing.address}, {working.address}") as db:
        assert db.write("m", ROWS) == 1
        assert db.query("SELECT") == ROWS
    assert len(failing.request_ids) == 1
    assert failing.request_ids[0] == working.request_ids[0] != working.request_ids[1]


def test_a_query_that_is_repeated_returns_its_rows_once(stack):
    frontend = Frontend(stack, kalends.BusyError("Busy."), kalends.UnavailableError("Starting."))
    with kalends.connect(frontend.address, retry_s=90) as db:
        assert db.query("SELECT") == ROWS
    assert frontend.request_ids == frontend.request_ids[:1] * 3


def test_a_refusal_is_not_repeated(stack):
    frontends = [Frontend(stack, kalends.LimitError("Too large.")), Frontend(stack)]
    with kalends.connect([f.address for f in frontends]) as db, pytest.raises(kalends.LimitError):
        db.write("m", ROWS)
    assert not frontends[1].request_ids


def test_a_lost_answer_is_never_reported_as_nothing_done(stack, closed_address):
    frontend = Frontend(stack, LOSE_THE_ANSWER)
    db = stack.enter_context(kalends.connect([frontend.address, closed_address], retry_s=0))
    with pytest.raises(kalends.OutcomeUnknownError) as failure:
        db.write("m", ROWS)
    assert frontend.request_ids[0] in failure.value.message


def test_an_address_that_never_answered_is_unavailable_without_waiting(closed_address):
    with (
        kalends.connect(closed_address, retry_s=3_600) as db,
        pytest.raises(kalends.UnavailableError, match=closed_address),
    ):
        db.query("SELECT 1")


def test_one_request_id_cannot_name_every_request(closed_address):
    with pytest.raises(kalends.SemanticError, match="one request"):
        kalends.connect(closed_address, request_id="all")
