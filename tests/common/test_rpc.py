import threading
from contextlib import ExitStack, closing

import grpc
import pytest

from kalends.errors import InternalError, OutcomeUnknownError
from kalends.v1 import config_pb2_grpc
from kalends.v1.config_pb2 import GetCatalogRequest, ListNodesRequest
from kalends.v1.derived_pb2 import CommitRequest, CommitResponse
from kalends.v1.derived_pb2_grpc import (
    DerivedServiceServicer,
    DerivedServiceStub,
    add_DerivedServiceServicer_to_server,
)
from kalends_common import rpc
from tests.cluster.harness import TIMEOUT_S
from tests.cluster.relay import Relays


class Stopping(config_pb2_grpc.ConfigServiceServicer):
    """Still serves, though its node has closed its channels."""

    def __init__(self, address):
        with closing(rpc.Channels()) as channels:
            self._peer = channels.stub(config_pb2_grpc.ConfigServiceStub, address)

    def ListNodes(self, request, context):
        return self._peer.ListNodes.future(request).result()

    def GetCatalog(self, request, context):
        return int("one")


def test_a_call_that_outlives_its_nodes_channels_may_be_sent_again_and_is_no_bug():
    server = rpc.Server("127.0.0.1:0")
    register = config_pb2_grpc.add_ConfigServiceServicer_to_server
    server.add("ConfigService", register, Stopping(server.address))
    server.start()
    with closing(rpc.Channels()) as channels:
        stub = channels.stub(config_pb2_grpc.ConfigServiceStub, server.address)
        with pytest.raises(OutcomeUnknownError, match="stopped"), rpc.calling("It"):
            stub.ListNodes(ListNodesRequest())
        with pytest.raises(InternalError), rpc.calling("It"):
            stub.GetCatalog(GetCatalogRequest())
    server.stop(0)


@pytest.mark.slow
def test_a_stream_from_a_caller_that_is_cut_off_ends():
    began, ended = threading.Event(), threading.Event()

    class Service(DerivedServiceServicer):
        def Commit(self, requests, context):
            context.add_callback(ended.set)
            for _ in requests:
                began.set()
            return CommitResponse()

    def requests():
        yield CommitRequest()
        ended.wait()

    with ExitStack() as stack:
        server = rpc.Server("127.0.0.1:0", ping_ms=1_000)
        server.add("DerivedService", add_DerivedServiceServicer_to_server, Service())
        server.start()
        stack.callback(server.stop, 0)
        relays = stack.enter_context(closing(Relays(lambda _: "frontend")))
        address = relays.add("datanode", server.address)
        # It sends no pings of its own, as a frontend that is paused would not.
        channel = stack.enter_context(
            grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
        )
        call = DerivedServiceStub(channel).Commit.future(requests())
        assert began.wait(TIMEOUT_S)
        relays.cut("frontend", ["datanode"])
        assert ended.wait(TIMEOUT_S)
        call.cancel()
