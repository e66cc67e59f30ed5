from contextlib import closing

import pytest

from common import rpc
from kalends.v1.config_pb2 import ListNodesRequest
from kalends.v1.config_pb2_grpc import ConfigServiceStub


def test_a_call_made_as_its_node_stops_is_unanswered_and_no_bug():
    server = rpc.Server("127.0.0.1:0")
    server.start()
    with closing(rpc.Channels()) as channels:
        stub = channels.stub(ConfigServiceStub, server.address)
    with pytest.raises(rpc.NoAnswerError, match="The peer"), rpc.calling("The peer"):
        stub.ListNodes(ListNodesRequest())
    server.stop(0)


def test_any_other_value_error_is_still_a_bug():
    with pytest.raises(ValueError, match="invalid literal"), rpc.calling("The peer"):
        int("one")
