from contextlib import closing

import pytest

from common import rpc
from kalends.errors import InternalError, OutcomeUnknownError
from kalends.v1 import config_pb2_grpc
from kalends.v1.config_pb2 import GetCatalogRequest, ListNodesRequest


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
