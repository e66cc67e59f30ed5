"""gRPC between nodes: a server for each process, shared channels, errors that keep their code."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from kalends import errors
from kalends.delivery import was_too_large
from kalends_common.access.gate import Gate
from kalends_common.access.proofs import CHALLENGE_KEY, Proof, ProofRefusedError
from kalends_common.access.proving import proving
from kalends_common.access.secret import PROOF_KEY
from kalends_common.access.security import UNGUARDED, Security
from kalends_common.access.tls import Tls
from kalends_common.limits import GIB
from kalends_common.logs import presentable

_Stub = TypeVar("_Stub")

LEADER_KEY = "kalends-leader"
REQUEST_ID_KEY = "kalends-request-id"
_STALE_KEY = "kalends-stale"
_PARTLY_STORED_KEY = "kalends-partly-stored"
_OLDEST_KEPT_KEY = "kalends-oldest-kept"

# Status details travel percent-encoded in a trailer, of which clients accept 8 KiB.
_MAX_DETAILS_BYTES = 2_400

# Threads start only when needed. In `kalends serve` a call waits for others on the same server,
# so there must be several for each request that a frontend admits.
_MAX_THREADS = 2_048

_MAX_MESSAGE_BYTES = GIB
_SEVER_AFTER_S = 0.25
# All that tells a call on a closed channel, as when this node stops, from any other ValueError.
_CHANNEL_CLOSED = "Cannot invoke RPC"
PING_MS = 5_000


def _pinging(every_ms: int) -> list[tuple[str, int]]:
    """A peer that stops answering pings fails its calls, however long their deadlines."""
    return [
        ("grpc.keepalive_time_ms", every_ms),
        ("grpc.keepalive_timeout_ms", 2 * every_ms),
        ("grpc.http2.ping_timeout_ms", 2 * every_ms),
        ("grpc.http2.max_pings_without_data", 0),
    ]


_SERVER_OPTIONS = [
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
]
CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", _MAX_MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 50),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A container may come back under its name at another address.
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    *_pinging(PING_MS),
]


class StaleCatalogError(errors.UnavailableError):
    """The request was planned with a table that has since changed. Nothing was done."""


class NotLeaderError(errors.UnavailableError):
    """This config node does not lead. Nothing was done."""

    def __init__(self, message: str, leader_address: str = "") -> None:
        super().__init__(message)
        self.leader_address = leader_address


class PartlyStoredError(errors.OutcomeUnknownError):
    """Some of a datanode's regions took their share of a request, and then one refused."""


class ExpiredError(errors.DataError):
    """By a datanode's clock, a row is older than its table's ttl. Nothing was done."""

    def __init__(self, message: str, oldest_kept: int) -> None:
        super().__init__(message)
        self.oldest_kept = oldest_kept


class NoAnswerError(errors.UnavailableError):
    """The peer did not answer. A caller that asked for a change cannot tell if it was made."""


class Server:
    """Binds when made, so that roles know their address before they add their services."""

    def __init__(
        self,
        address: str,
        max_request_bytes: int = _MAX_MESSAGE_BYTES,
        tls: Tls | None = None,
        *,
        ping_ms: int = 0,
    ) -> None:
        """gRPC refuses a larger request unread. Any other it holds whole, and copies twice.

        With `ping_ms`, a caller that stops answering loses its calls, and so what they hold.
        """
        most = min(max_request_bytes, _MAX_MESSAGE_BYTES)
        options = [*_SERVER_OPTIONS, ("grpc.max_receive_message_length", most)]
        options += _pinging(ping_ms) if ping_ms else []
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="rpc")
        self._entrance = _Entrance()
        interceptors = [self._entrance, _Errors()]
        self._server = grpc.server(self._threads, interceptors=interceptors, options=options)
        try:
            if tls:
                port = self._server.add_secure_port(address, tls.server_credentials())
            else:
                port = self._server.add_insecure_port(address)
        except RuntimeError:
            raise errors.UnavailableError(
                f"Cannot listen on {address}. Stop what is using it, or choose another address."
            ) from None
        self.address = f"{address.rpartition(':')[0]}:{port}"
        self._services = [health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._health = _Health()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)

    def guard(self, gate: Gate) -> None:
        """From now on every call passes the gate, whichever service it is for."""
        self._entrance.gate = gate

    def add(self, service: str, register: Callable[[Any, Any], None], servicer: object) -> None:
        """`register` is the generated `add_..._to_server` of `kalends.v1.<service>`."""
        register(servicer, self._server)
        self._services.append(f"kalends.v1.{service}")

    def start(self) -> None:
        reflection.enable_server_reflection(self._services, self._server)
        self.set_serving(False)
        self._server.start()

    def set_serving(self, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in ("", *self._services):
            self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    def serve_only_while(self, is_sound: Callable[[], bool]) -> None:
        """The health service asks this at each check."""
        self._health.is_sound = is_sound

    def stop(self, grace_s: float) -> None:
        self._server.stop(grace_s).wait()
        self._threads.shutdown(wait=False, cancel_futures=True)


class _Health(health.HealthServicer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.is_sound: Callable[[], bool] = lambda: True

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        if self.is_sound():
            return super().Check(request, context)
        return health_pb2.HealthCheckResponse(status=health_pb2.HealthCheckResponse.NOT_SERVING)


class Channels:
    """One channel for each peer."""

    def __init__(self, security: Security = UNGUARDED) -> None:
        self._security = security
        self._lock = threading.Lock()
        self._channels: dict[str, grpc.Channel] = {}
        self._stubs: dict[tuple[object, str], Any] = {}
        self.shortcuts: dict[tuple[object, str], Callable[[Any], Any]] = {}
        """By kind of stub and address: what stands for a service of this very process."""

    def stub(self, kind: Callable[[grpc.Channel], _Stub], address: str) -> _Stub:
        with self._lock:
            if address not in self._channels:
                self._channels[address] = self._open(address)
            if (kind, address) not in self._stubs:
                wrap = self.shortcuts.get((kind, address), lambda remote: remote)
                self._stubs[kind, address] = wrap(kind(self._channels[address]))
            stub: _Stub = self._stubs[kind, address]
            return stub

    def sever(self, address: str) -> None:
        """Fails the calls that are under way to this peer. So no stub may be kept for later."""
        with self._lock:
            channel = self._channels.pop(address, None)
            self._stubs = {key: stub for key, stub in self._stubs.items() if key[1] != address}
        if channel is not None:
            # After a moment, for whoever has just been given a stub and is about to call it.
            threading.Timer(_SEVER_AFTER_S, channel.close).start()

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


@contextmanager
def calling(peer: str) -> Iterator[None]:
    """Raises what the peer raised, or `NoAnswerError`, in place of a `grpc.RpcError`."""
    try:
        yield
    except grpc.RpcError as error:
        raise _received(error, peer) from None


def _received(error: grpc.RpcError, peer: str) -> errors.Error:
    trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    message = error.details() or ""
    if _STALE_KEY in trailers:
        return StaleCatalogError(message)
    if LEADER_KEY in trailers:
        return NotLeaderError(message, trailers[LEADER_KEY])
    if trailers.get(CHALLENGE_KEY):
        return NoAnswerError(f"{peer} restarted just as it was called. Try again.")
    if _PARTLY_STORED_KEY in trailers:
        return PartlyStoredError(message)
    if _OLDEST_KEPT_KEY in trailers:
        return ExpiredError(message, int(trailers[_OLDEST_KEPT_KEY]))
    if errors.BUSY_METADATA_KEY in trailers:
        return errors.BusyError(message)
    if kind := errors.BY_CODE.get(trailers.get(errors.CODE_METADATA_KEY, "")):
        return kind(message)
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return errors.IncompatibleError(f"{peer} does not serve this call. Check its role.")
    if was_too_large(error):
        return errors.LimitError(
            f"A message between this node and {peer} is past what the limit memory_bytes allows "
            f"({message}). Do less at a time, or raise --memory-bytes."
        )
    return NoAnswerError(f"{peer} did not answer. Check that it is running, and try again.")


def abort(context: grpc.ServicerContext, raised: Exception) -> NoReturn:
    if isinstance(raised, grpc.RpcError) and not context.is_active():
        raised = errors.CancelledError("The caller went away.")
    elif isinstance(raised, ValueError) and str(raised).startswith(_CHANNEL_CLOSED):
        raised = errors.OutcomeUnknownError("The node stopped during this call. Send it again.")
    error = presentable(raised)
    trailers = [(errors.CODE_METADATA_KEY, error.code)]
    match error:
        case StaleCatalogError():
            trailers.append((_STALE_KEY, "1"))
        case NotLeaderError():
            trailers.append((LEADER_KEY, error.leader_address))
        case ProofRefusedError():
            trailers.append((CHALLENGE_KEY, error.challenge))
        case PartlyStoredError():
            trailers.append((_PARTLY_STORED_KEY, "1"))
        case ExpiredError():
            trailers.append((_OLDEST_KEPT_KEY, str(error.oldest_kept)))
        case errors.BusyError():
            trailers.append((errors.BUSY_METADATA_KEY, "1"))
    context.set_trailing_metadata(tuple(trailers))
    details = error.message.encode(errors="replace")[:_MAX_DETAILS_BYTES].decode(errors="ignore")
    context.abort(error.grpc_status, details)


class _Entrance(grpc.ServerInterceptor):
    """Asks the gate about each call, before a byte of its request is read."""

    gate: Gate | None = None

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        gate, handler = self.gate, continuation(details)
        if gate is None or handler is None or gate.is_open(details.method):
            return handler
        metadata = dict(details.invocation_metadata)
        if PROOF_KEY in metadata:
            try:
                proof = gate.admit_node(details.method, metadata)
            except errors.Error as refusal:
                return _refusing(refusal)
            return _held_to(proof, gate, handler) if proof else handler
        # Every call comes through this one thread, so refusals and slow hashes are left to another.
        with suppress(Exception):
            if gate.check(details.method, metadata, None):
                return handler

        def checked(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            try:
                gate.check(details.method, metadata, context)
                request = requests if handler.request_streaming else next(requests, None)
                if request is None:
                    raise errors.SemanticError("The call has no request. Send one message.")
            except Exception as error:
                abort(context, error)
            answer = getattr(handler, _shape(handler))(request, context)
            yield from answer if handler.response_streaming else [answer]

        return grpc.stream_stream_rpc_method_handler(
            checked, handler.request_deserializer, handler.response_serializer
        )


def _refusing(refusal: errors.Error) -> Any:
    return grpc.stream_stream_rpc_method_handler(lambda _, context: abort(context, refusal))


def _held_to(proof: Proof, gate: Gate, handler: Any) -> Any:
    """Returns the handler, limited to the bytes that the proof was made for."""
    shape, parse = _shape(handler), handler.request_deserializer
    method = getattr(handler, shape)

    def checked(sent: Any, context: grpc.ServicerContext) -> Any:
        if handler.request_streaming:
            return method(map(parse, gate.unseal(proof, sent)), context)
        try:
            proof.check_request(sent)
            request = parse(sent)
        except Exception as error:
            abort(context, error)
        return method(request, context)

    return handler._replace(request_deserializer=None, **{shape: checked})


def _shape(handler: Any) -> str:
    shapes = ("unary", "stream")
    return f"{shapes[handler.request_streaming]}_{shapes[handler.response_streaming]}"


class _Errors(grpc.ServerInterceptor):
    """Turns what a Kalends service raises into a status with its code."""

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        handler = continuation(details)
        if handler is None or not details.method.startswith("/kalends."):
            return handler
        shape = _shape(handler)
        method = getattr(handler, shape)

        def answer(request: Any, context: grpc.ServicerContext) -> Any:
            try:
                return method(request, context)
            except Exception as error:
                abort(context, error)

        def stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
            try:
                yield from method(request, context)
            except Exception as error:
                abort(context, error)

        return handler._replace(**{shape: stream if handler.response_streaming else answer})
