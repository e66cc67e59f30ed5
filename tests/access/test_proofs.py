"""What someone who records the calls between nodes can do with them."""

import hmac
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import pytest

from kalends.v1 import access_pb2, access_pb2_grpc, config_pb2, derived_pb2, derived_pb2_grpc
from kalends.v1.access_pb2 import SyncUsersRequest
from kalends.v1.access_pb2_grpc import AccessServiceStub
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends.v1.datanode_pb2 import PinRequest, PinResponse
from kalends.v1.datanode_pb2_grpc import (
    DatanodeServiceServicer,
    DatanodeServiceStub,
    add_DatanodeServiceServicer_to_server,
)
from kalends_cli.node import security
from kalends_common import rpc
from kalends_common.access.secret import PROOF_KEY, ClusterSecret
from kalends_common.access.security import Security
from kalends_common.catalog.catalog import Catalog, Role
from kalends_common.cluster.member import Member
from tests.cluster.harness import TIMEOUT_S, security_of

SECRET = "0123456789abcdef" * 2
SYNC = "/kalends.v1.AccessService/SyncUsers"
NO_PROXY = [("grpc.enable_http_proxy", 0)]


def dated_proof(secret, method):
    """The header that the first release sends."""
    stamp = int(time.time())
    signature = hmac.digest(secret.encode(), f"{method} {stamp}".encode(), "sha256")
    return PROOF_KEY, f"{stamp}:{signature.hex()}"


def send(address, method, headers, messages):
    with grpc.insecure_channel(address, NO_PROXY) as channel:
        call = channel.stream_stream(method)(iter(messages), TIMEOUT_S, headers)
        try:
            list(call)
        except grpc.RpcError as failure:
            return failure.code().name
    return "OK"


class Node(derived_pb2_grpc.DerivedServiceServicer, DatanodeServiceServicer):
    """A guarded server that has not joined a cluster, and lists the requests that reach it."""

    def __init__(self, address="127.0.0.1:0", folder=None):
        self.served, self._server = [], rpc.Server(address)
        self.address = self._server.address
        security = Security(ClusterSecret(SECRET))
        self._server.set_authorizer(
            Member("a", Role.DATANODE, "", [""], folder, security=security).authorizer
        )
        self._server.add("AccessService", access_pb2_grpc.add_AccessServiceServicer_to_server, self)
        self._server.add(
            "DerivedService", derived_pb2_grpc.add_DerivedServiceServicer_to_server, self
        )
        self._server.add("DatanodeService", add_DatanodeServiceServicer_to_server, self)
        self._server.start()

    def SyncUsers(self, request, context):
        self.served.append(request.catalog_version)
        return access_pb2.SyncUsersResponse()

    def Pin(self, request, context):
        self.served.append("pin")
        yield PinResponse()

    def Commit(self, requests, context):
        self.served.append(len(list(requests)))
        return derived_pb2.CommitResponse()

    def close(self):
        self._server.stop(0)


class Tap(grpc.GenericRpcHandler):
    """Passes calls on to `target`, and keeps them. `alter` may change a call on its way."""

    def __init__(self, target):
        self.target, self.calls = target, []
        self.alter = lambda method, headers, messages: (method, headers, messages)
        self._server = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        def forward(requests, context):
            self.calls.append((details.method, details.invocation_metadata, list(requests)))
            method, headers, messages = self.alter(*self.calls[-1])
            with grpc.insecure_channel(self.target, NO_PROXY) as channel:
                try:
                    yield from channel.stream_stream(method)(iter(messages), TIMEOUT_S, headers)
                except grpc.RpcError as error:
                    context.set_trailing_metadata(error.trailing_metadata())
                    context.abort(error.code(), error.details())

        return grpc.stream_stream_rpc_method_handler(forward)

    def close(self):
        self._server.stop(0).wait()


@pytest.fixture
def keep():
    with ExitStack() as stack:
        yield lambda thing: stack.enter_context(closing(thing))


@pytest.fixture
def channels(keep):
    return keep(rpc.Channels(Security(ClusterSecret(SECRET))))


def commit(channels, address):
    requests = [derived_pb2.CommitRequest()] * 3
    channels.stub(derived_pb2_grpc.DerivedServiceStub, address).Commit(iter(requests))


def test_a_recorded_proof_does_not_fetch_the_catalog_and_nor_does_a_dated_one(standalone, keep):
    tap, channels = keep(Tap(standalone.grpc)), keep(rpc.Channels(security_of(standalone.folder)))
    stub = channels.stub(ConfigServiceStub, tap.address)
    assert stub.GetCatalog(config_pb2.GetCatalogRequest()).cluster_id
    assert {send(standalone.grpc, *call) for call in tap.calls} == {"UNAUTHENTICATED"}
    # A node that has yet to read the catalog refuses a dated proof too, if it has run before.
    secret, method = security.own_secret(standalone.folder), tap.calls[0][0]
    assert send(standalone.grpc, method, [dated_proof(secret, method)], [b""]) == "UNAUTHENTICATED"
    restarted, new = keep(Node(folder=standalone.folder)), keep(Node())
    answers = [send(n.address, SYNC, [dated_proof(SECRET, SYNC)], [b""]) for n in (restarted, new)]
    assert answers == ["UNAUTHENTICATED", "OK"]


def test_a_recorded_call_is_refused_again_elsewhere_and_after_a_restart(channels, keep):
    node, other = keep(Node()), keep(Node())
    tap = keep(Tap(node.address))
    channels.stub(AccessServiceStub, tap.address).SyncUsers(SyncUsersRequest(catalog_version=7))
    commit(channels, tap.address)
    answers = {send(each.address, *call) for each in (node, other) for call in tap.calls}
    node.close()
    restarted = keep(Node(node.address))
    answers |= {send(restarted.address, *call) for call in tap.calls}
    assert answers == {"UNAUTHENTICATED"}
    assert (node.served, other.served, restarted.served) == ([7, 3], [], [])


@pytest.mark.parametrize(
    "alter",
    [
        lambda method, headers, _: (method, headers, [b"\x08\x08"]),
        lambda method, headers, sent: (method, (*headers, (rpc.REQUEST_ID_KEY, "x")), sent),
        lambda _, headers, sent: ("/kalends.v1.DatanodeService/Pin", headers, sent),
    ],
    ids=["request", "header", "method"],
)
def test_a_proof_that_is_caught_on_its_way_serves_no_other_request(alter, channels, keep):
    node = keep(Node())
    tap = keep(Tap(node.address))
    stub = channels.stub(AccessServiceStub, tap.address)
    stub.SyncUsers(SyncUsersRequest(catalog_version=7))
    tap.alter = alter
    failure = stub.SyncUsers.future(SyncUsersRequest(catalog_version=7)).exception()
    assert (failure and failure.code().name, node.served) == ("UNAUTHENTICATED", [7])


@pytest.mark.parametrize("places", [(0, 1, 2), (0, 1, -1), (1, 0, 2, -1), (0, 0, 1, 2, -1)])
def test_a_stream_cannot_be_cut_short_reordered_or_padded(places, channels, keep):
    node = keep(Node())
    tap = keep(Tap(node.address))
    tap.alter = lambda method, headers, sent: (
        (method, headers, sent if method == SYNC else [sent[place] for place in places])
    )
    with pytest.raises(grpc.RpcError, match="not the one that its proof"):
        commit(channels, tap.address)
    assert node.served == []


def test_calls_of_every_shape_are_served_once_across_restarts_and_challenges(
    channels, keep, monkeypatch
):
    monkeypatch.setattr("kalends_common.access.secret.PROOFS_PER_CHALLENGE", 2)
    tap, request = keep(Tap("")), SyncUsersRequest(catalog_version=7)
    sync = channels.stub(AccessServiceStub, tap.address).SyncUsers
    pin = channels.stub(DatanodeServiceStub, tap.address).Pin
    for call, served in (
        (lambda: sync(request), 7),
        (lambda: sync.future(request).result(), 7),
        (lambda: list(pin(PinRequest())), "pin"),
        (lambda: commit(channels, tap.address), 3),
    ):
        node, tap.calls = keep(Node()), []
        tap.target = node.address
        for _ in range(9):
            call()
        assert {send(node.address, *each) for each in tap.calls} == {"UNAUTHENTICATED"}
        assert node.served == [served] * 9


class FirstRelease(grpc.GenericRpcHandler):
    """Checks a proof as the first release does, and lists the requests that it lets in."""

    def __init__(self):
        self.served = []
        self._server = grpc.server(ThreadPoolExecutor(4), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        def answer(requests, context):
            stamp, _, signature = dict(details.invocation_metadata)[PROOF_KEY].partition(":")
            signed = f"{details.method} {stamp}".encode()
            if signature != hmac.digest(SECRET.encode(), signed, "sha256").hex():
                context.abort(
                    grpc.StatusCode.UNAUTHENTICATED,
                    "The calling node has another cluster secret. Give every node the same one.",
                )
            self.served.append(list(requests))
            return b""

        return grpc.stream_unary_rpc_method_handler(answer)

    def close(self):
        self._server.stop(0).wait()


def test_a_node_of_the_first_release_is_sent_its_own_proof_until_the_version_rises(keep):
    old, secret = keep(FirstRelease()), ClusterSecret(SECRET)
    channels = keep(rpc.Channels(Security(secret)))
    sync = channels.stub(AccessServiceStub, old.address).SyncUsers
    secret.follower(None)(Catalog(version=1, cluster_version=1))
    sync(SyncUsersRequest())
    commit(channels, old.address)
    assert old.served == [[b""], [b""] * 3]
    secret.follower(None)(Catalog(version=2, cluster_version=2))
    assert sync.future(SyncUsersRequest()).exception()
    assert len(old.served) == 2
