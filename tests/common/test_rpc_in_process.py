import threading
from types import SimpleNamespace

import pytest

from kalends import errors
from kalends_common import rpc
from kalends_common.rpc import in_process


class Service:
    def __init__(self):
        self.is_holding, self.is_waiting = False, threading.Event()

    def Refuse(self, error, context):
        raise error

    def Count(self, request, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        self.is_holding = True
        try:
            yield from (1, 2)
            if request == "wait":
                self.is_waiting.set()
                ended.wait()
                raise errors.CancelledError("Stopped.")
        finally:
            self.is_holding = False


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def stub(service):
    remote = SimpleNamespace(Refuse=SimpleNamespace(future=None), Other="remote")
    return in_process.InProcessStub(service, ["Refuse"], ["Count"], remote)


@pytest.mark.parametrize("kind", [rpc.StaleCatalogError, errors.BusyError, errors.DataError])
def test_a_refusal_arrives_as_it_would_over_grpc(stub, kind):
    with pytest.raises(errors.Error, match="No") as raised, rpc.calling("It"):
        stub.Refuse(kind("No."))
    assert type(raised.value) is kind


def test_a_stream_is_read_to_its_end_and_other_calls_stay_remote(stub, service):
    assert (list(stub.Count("")), service.is_holding, stub.Other) == ([1, 2], False, "remote")


def test_cancelling_between_steps_frees_what_a_stream_holds_and_is_no_end(stub, service):
    stream = stub.Count("")
    next(stream)
    stream.cancel()
    assert not service.is_holding
    with pytest.raises(rpc.NoAnswerError), rpc.calling("It"):
        next(stream)


def test_cancelling_from_another_thread_stops_the_step_under_way(stub, service):
    stream = stub.Count("wait")
    threading.Thread(target=lambda: service.is_waiting.wait() and stream.cancel()).start()
    with pytest.raises(rpc.NoAnswerError), rpc.calling("It"):
        list(stream)
    assert not service.is_holding
