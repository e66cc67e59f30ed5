"""Raft over gRPC. Each request is sent once, and has one outcome: its own reply, or a failure."""

from collections.abc import Callable
from typing import Any

import grpc

from kalends.errors import Error
from kalends.v1 import raft_pb2 as pb
from kalends.v1 import raft_pb2_grpc as pb_grpc
from kalends_common import rpc
from kalends_common.limits import MIB
from kalends_common.logs import log
from kalends_confignode.raft import wire
from kalends_confignode.raft.messages import Members, RaftReply, RaftRequest

_TIMEOUT_S = 2.0
_SLOWEST_BYTES_PER_S = MIB


class RaftService(pb_grpc.RaftServiceServicer):
    """The gRPC service at which a member receives the others' requests."""

    def __init__(self, server: rpc.Server, receive: Callable[[RaftRequest], RaftReply]) -> None:
        self._receive = receive
        server.add("RaftService", pb_grpc.add_RaftServiceServicer_to_server, self)

    def Exchange(self, request: pb.RaftRequest, context: grpc.ServicerContext) -> pb.RaftReply:
        return wire.encode_reply(self._receive(wire.decode_request(request)))


class RaftSender:
    """Sends requests to other members, and passes each outcome to `on_outcome`."""

    def __init__(
        self, channels: rpc.Channels, on_outcome: Callable[[RaftRequest, RaftReply | None], None]
    ) -> None:
        self._channels = channels
        self._on_outcome = on_outcome
        self._calls: set[Any] = set()
        self.failures: dict[str, str] = {}
        """Each peer whose last request failed maps to the reason."""

    def send(self, request: RaftRequest, address: str) -> None:
        """Starts to send a request, and returns without waiting for its reply."""
        message = wire.encode_request(request)
        call = self._channels.stub(pb_grpc.RaftServiceStub, address).Exchange.future(
            message,
            timeout=_TIMEOUT_S + message.ByteSize() / _SLOWEST_BYTES_PER_S,
            wait_for_ready=True,
        )
        self._calls.add(call)
        call.add_done_callback(lambda _: self._finish(request, address, call))

    def stop(self) -> None:
        for call in self._calls.copy():
            call.cancel()

    def _finish(self, request: RaftRequest, address: str, call: Any) -> None:
        self._calls.discard(call)
        if call.cancelled():
            return
        peer, reply = request.recipient, None
        try:
            with rpc.calling(f"The config node {peer!r} at {address}"):
                reply = wire.decode_reply(call.result())
        except Error as error:
            if self.failures.get(peer) != error.message:
                log.warning("raft peer failed", peer=peer, cause=error.message)
            self.failures[peer] = error.message
        else:
            if self.failures.pop(peer, None):
                log.info("raft peer answers again", peer=peer)
        self._on_outcome(request, reply)


class AddressBook:
    """The address of each member of the Raft group.

    The log stores the members with their addresses. An address in `peers`, which the operator gives
    at start, overrides the stored one, so that a member can be moved.
    """

    def __init__(self, peers: Members, stored: Members) -> None:
        self._peers = dict(peers)
        self._stored = stored

    def note(self, stored: Members) -> None:
        """Records the members and addresses that the log has now.

        An address that has changed in the log since the last call overrides the one in `peers`.
        """
        if self._stored:
            for name, _ in stored.items() - self._stored.items():
                self._peers.pop(name, None)
        self._stored = stored

    def of(self, name: str) -> str:
        """Returns a member's address, or an empty string if it is not known."""
        return self._peers.get(name) or self._stored.get(name, "")

    def members(self) -> Members:
        return {name: self.of(name) for name in self._stored}
