"""Calls to whichever config node leads. A change is retried under one id, so it is made once."""

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import grpc

from kalends.errors import BusyError, OutcomeUnknownError, UnavailableError
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends_common import rpc

_Request = TypeVar("_Request")
_Response = TypeVar("_Response")

DEFAULT_TIMEOUT_S = 10.0
"""How long a call looks for a leader, which is long enough for several elections.

Past it, a majority of config nodes is taken to be down.
"""

_FIRST_ATTEMPT_S = 1.5
_ATTEMPT_GROWTH = 1.5
_PAUSE_S = 0.05


class ConfigClient:
    """A client of the config nodes, which finds their leader and follows it through elections."""

    def __init__(self, addresses: Sequence[str], channels: rpc.Channels) -> None:
        self._addresses = list(addresses)
        self._channels = channels
        self._leader = self._addresses[0]
        self._closed = threading.Event()

    def close(self) -> None:
        """Makes the calls that are under way give up instead of trying again."""
        self._closed.set()

    def learn(self, addresses: Sequence[str]) -> None:
        """Adds addresses to try, so that config nodes can be replaced under a running node."""
        self._addresses = list(dict.fromkeys([*self._addresses, *addresses]))

    def read(
        self,
        method: Callable[[ConfigServiceStub], "grpc.UnaryUnaryMultiCallable[_Request, _Response]"],
        request: _Request,
        timeout_s: float = DEFAULT_TIMEOUT_S,
    ) -> _Response:
        """Makes a call that changes nothing. `method` picks it from the stub."""
        try:
            return self._call(method, request, timeout_s)
        except OutcomeUnknownError:
            raise self._no_leader() from None

    def change(
        self,
        method: Callable[[ConfigServiceStub], "grpc.UnaryUnaryMultiCallable[_Request, _Response]"],
        request: _Request,
    ) -> _Response:
        """Makes a change at most once. Raises `OutcomeUnknownError` if it was not confirmed."""
        return self._call(method, request, DEFAULT_TIMEOUT_S)

    def _call(
        self,
        method: Callable[[ConfigServiceStub], "grpc.UnaryUnaryMultiCallable[_Request, _Response]"],
        request: _Request,
        timeout_s: float,
    ) -> _Response:
        metadata: Any = ((rpc.REQUEST_ID_KEY, uuid.uuid4().hex),)
        deadline = time.monotonic() + timeout_s
        attempt_s, maybe_done = min(_FIRST_ATTEMPT_S, timeout_s), False
        while (started := time.monotonic()) < deadline and not self._closed.is_set():
            address, hint = self._leader, ""
            try:
                with rpc.calling(f"The config node at {address}"):
                    stub = self._channels.stub(ConfigServiceStub, address)
                    return method(stub)(request, timeout=attempt_s, metadata=metadata)
            except rpc.NotLeaderError as refusal:
                hint = refusal.leader_address
            except BusyError as refusal:
                if not maybe_done:
                    raise
                raise OutcomeUnknownError(
                    f"{refusal.message} The change may still take effect, so check whether it did."
                ) from None
            except (rpc.NoAnswerError, OutcomeUnknownError):
                maybe_done = True
                if time.monotonic() - started >= attempt_s:
                    attempt_s *= _ATTEMPT_GROWTH  # It may be slow rather than gone.
            self._leader = hint or self._after(address)
            self._closed.wait(_PAUSE_S)
        if maybe_done:
            raise OutcomeUnknownError(
                "The config nodes did not confirm the change, which may still take effect. "
                "Check whether it did once a majority of them is up."
            )
        raise self._no_leader()

    def _after(self, address: str) -> str:
        addresses = self._addresses
        position = addresses.index(address) + 1 if address in addresses else 0
        return addresses[position % len(addresses)]

    def _no_leader(self) -> UnavailableError:
        return UnavailableError(
            f"None of the config nodes at {', '.join(self._addresses)} leads. "
            "Check that a majority of them is running, and try again."
        )
