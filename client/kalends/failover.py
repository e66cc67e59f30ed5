"""Calls whichever frontend answers, and repeats a call that may yet succeed."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import grpc

from kalends import errors
from kalends.delivery import never_sent, was_too_large
from kalends.login import Login
from kalends.v1.database_pb2_grpc import DatabaseServiceStub

_T = TypeVar("_T")

_FIRST_PAUSE_S = 0.05
_MAX_PAUSE_S = 1.0
_REPEATABLE = (errors.UnavailableError, errors.OutcomeUnknownError, errors.BusyError)
_CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 50),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A frontend that stops answering pings fails its calls, so that another can be tried.
    ("grpc.keepalive_time_ms", 5_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class FrontendPool:
    """The channels to a connection's frontends. Calls go first to the one that last answered."""

    def __init__(self, addresses: Sequence[str], retry_s: float, login: Login) -> None:
        self._addresses = list(addresses)
        self._retry_s = retry_s
        self._uses_tls = login.uses_tls
        self._channels = [login.channel(address, _CHANNEL_OPTIONS) for address in addresses]
        self._stubs = [DatabaseServiceStub(channel) for channel in self._channels]
        self._current = 0
        self._was_reached = False

    def call(self, work: Callable[[DatabaseServiceStub], _T], request_id: str) -> _T:
        """Runs `work` on each frontend in turn, until it succeeds or the time for retries is over.

        Only an unavailable or busy node, or an unknown outcome, is retried. If no address has ever
        answered, each is tried just once.

        `work` must be safe to repeat, as a request with an id is. `request_id` is that id, which an
        `OutcomeUnknownError` tells the user to send again.
        """
        first, deadline = self._current, None
        pause_s, maybe_done = _FIRST_PAUSE_S, False
        for attempt in itertools.count(1):
            position = (first + attempt - 1) % len(self._stubs)
            try:
                answer = work(self._stubs[position])
            except grpc.RpcError as failure:
                error = self.error_of(failure)
                self._was_reached |= not never_sent(failure)
            else:
                self._current, self._was_reached = position, True
                return answer
            if not isinstance(error, _REPEATABLE):
                raise error
            maybe_done |= isinstance(error, errors.OutcomeUnknownError)
            if attempt % len(self._stubs):
                continue
            deadline = deadline or time.monotonic() + self._retry_s
            # Addresses that have never answered are more likely mistyped than restarting.
            if not self._was_reached or time.monotonic() + pause_s > deadline:
                break
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, _MAX_PAUSE_S)
        if not maybe_done:
            raise error
        raise errors.OutcomeUnknownError(
            f"{error.message} The request may have taken effect: "
            f"repeat this call with request_id={request_id!r}."
        )

    def error_of(self, failure: grpc.RpcError) -> errors.Error:
        """Returns the Kalends error that a failed gRPC call stands for."""
        trailers: dict[str, Any] = dict(failure.trailing_metadata() or ())  # type: ignore[arg-type]
        message = failure.details() or ""
        if errors.BUSY_METADATA_KEY in trailers:
            return errors.BusyError(message)
        if kind := errors.BY_CODE.get(trailers.get(errors.CODE_METADATA_KEY, "")):
            return kind(message)
        where = " or ".join(self._addresses)
        if never_sent(failure):
            how = "with a certificate that you trust" if self._uses_tls else "without TLS"
            return errors.UnavailableError(
                f"Cannot connect to {where}. Check that a frontend serves gRPC there, {how}."
            )
        if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
            return errors.IncompatibleError(f"{where} is not a frontend. Give the address of one.")
        if failure.code() is grpc.StatusCode.CANCELLED:
            return errors.OutcomeUnknownError(
                f"{where} ended the call before all of its answer was read. It cuts off a client "
                "that pauses past the limit max_stall_ms, or while others need its memory. "
                "Try again, and read without a pause."
            )
        if was_too_large(failure):
            return errors.LimitError(
                "The request is far past the limit max_write_bytes, or for a statement "
                f"max_sql_bytes ({message}). Send less at a time."
            )
        return errors.OutcomeUnknownError(f"The connection to {where} broke.")

    def close(self) -> None:
        for channel in self._channels:
            channel.close()
