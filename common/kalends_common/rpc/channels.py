"""The gRPC channels from this process to other nodes: one for each peer, shared by all callers."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

import grpc

from kalends_common.access.security import UNGUARDED, Security
from kalends_common.limits import GIB
from kalends_common.rpc.proving import proving

_Stub = TypeVar("_Stub")

REQUEST_ID_KEY = "kalends-request-id"
"""The header by which a config node knows a retry of a change that it has made."""

MAX_MESSAGE_BYTES = GIB

_CLOSE_AFTER_S = 0.25

PING_MS = 5_000


def keepalive_options(every_ms: int) -> list[tuple[str, int]]:
    """Returns gRPC options that ping a peer `every_ms`, and fail its calls if it stops answering.

    They fail once a ping has gone unanswered for twice that time, however long their deadlines are.
    """
    return [
        ("grpc.keepalive_time_ms", every_ms),
        ("grpc.keepalive_timeout_ms", 2 * every_ms),
        ("grpc.http2.ping_timeout_ms", 2 * every_ms),
        ("grpc.http2.max_pings_without_data", 0),
    ]


CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 50),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A container may come back under its name at another address.
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    *keepalive_options(PING_MS),
]


class Channels:
    """The process's channels to its peers, each opened on first use and then shared."""

    def __init__(self, security: Security = UNGUARDED) -> None:
        self._security = security
        self._lock = threading.Lock()
        self._channels: dict[str, grpc.Channel] = {}
        self._stubs: dict[tuple[object, str], Any] = {}
        self.in_process_stubs: dict[tuple[object, str], Callable[[Any], Any]] = {}
        """For each service in this process, a function that turns its gRPC stub into a direct one.

        The key is the stub's class and the service's address.
        """

    def stub(self, kind: Callable[[grpc.Channel], _Stub], address: str) -> _Stub:
        """Returns a stub for a service at the address. Do not keep it: `disconnect` closes it."""
        with self._lock:
            if address not in self._channels:
                self._channels[address] = self._open(address)
            if (kind, address) not in self._stubs:
                wrap = self.in_process_stubs.get((kind, address), lambda remote: remote)
                self._stubs[kind, address] = wrap(kind(self._channels[address]))
            stub: _Stub = self._stubs[kind, address]
            return stub

    def disconnect(self, address: str) -> None:
        """Closes the channel to a peer, which fails the calls under way.

        The next call reopens it.
        """
        with self._lock:
            channel = self._channels.pop(address, None)
            self._stubs = {key: stub for key, stub in self._stubs.items() if key[1] != address}
        if channel is not None:
            # After a moment, for whoever has just been given a stub and is about to call it.
            threading.Timer(_CLOSE_AFTER_S, channel.close).start()

    def close(self) -> None:
        with self._lock:
            for channel in self._channels.values():
                channel.close()

    def _open(self, address: str) -> grpc.Channel:
        secret, tls = self._security.secret, self._security.tls
        if tls:
            channel = grpc.secure_channel(address, tls.channel_credentials(), CHANNEL_OPTIONS)
        else:
            channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        return proving(channel, secret) if secret else channel
