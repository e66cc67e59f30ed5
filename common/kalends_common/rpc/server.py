"""The one gRPC server of a process, to which each of its roles adds its services."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from kalends import errors
from kalends_common.access.secret import PROOF_KEY, Proof
from kalends_common.access.security import Tls
from kalends_common.rpc.authorization import Authorizer
from kalends_common.rpc.channels import MAX_MESSAGE_BYTES, keepalive_options
from kalends_common.rpc.errors import abort

# Threads start only when needed. In `kalends serve` a call waits for others on the same server,
# so there must be several for each request that a frontend admits.
_MAX_THREADS = 2_048

_SERVER_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
]


class Server:
    """A gRPC server. It binds when made, so roles know their address before they add services."""

    def __init__(
        self,
        address: str,
        max_request_bytes: int = MAX_MESSAGE_BYTES,
        tls: Tls | None = None,
        *,
        ping_ms: int = 0,
    ) -> None:
        """Binds to the address, in which port 0 means any free port.

        gRPC refuses a request past `max_request_bytes` unread. It holds any smaller one whole in
        memory, and copies it twice.

        With `ping_ms`, the server pings its callers that often. The calls of one that stops
        answering are cancelled, which frees whatever they hold.
        """
        most = min(max_request_bytes, MAX_MESSAGE_BYTES)
        options = [*_SERVER_OPTIONS, ("grpc.max_receive_message_length", most)]
        if ping_ms:
            options += keepalive_options(ping_ms)
        self._threads = ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="rpc")
        self._authorizing = _AuthorizingInterceptor()
        interceptors = [self._authorizing, _ErrorInterceptor()]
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

    def set_authorizer(self, authorizer: Authorizer) -> None:
        """Makes every later call pass the authorizer, whichever service it is for."""
        self._authorizing.authorizer = authorizer

    def add(self, service: str, register: Callable[[Any, Any], None], servicer: object) -> None:
        """Adds the service `kalends.v1.<service>`, whose `add_..._to_server` is `register`."""
        register(servicer, self._server)
        self._services.append(f"kalends.v1.{service}")

    def start(self) -> None:
        """Begins to take calls. The health service says NOT_SERVING until `set_serving`."""
        reflection.enable_server_reflection(self._services, self._server)
        self.set_serving(False)
        self._server.start()

    def set_serving(self, serving: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for service in ("", *self._services):
            self._health.set(service, statuses.SERVING if serving else statuses.NOT_SERVING)

    def set_health_check(self, is_healthy: Callable[[], bool]) -> None:
        """Makes the health service say NOT_SERVING whenever `is_healthy` returns False."""
        self._health.is_healthy = is_healthy

    def stop(self, grace_s: float) -> None:
        self._server.stop(grace_s).wait()
        self._threads.shutdown(wait=False, cancel_futures=True)


class _Health(health.HealthServicer):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.is_healthy: Callable[[], bool] = lambda: True

    def Check(self, request: Any, context: grpc.ServicerContext) -> Any:
        if self.is_healthy():
            return super().Check(request, context)
        return health_pb2.HealthCheckResponse(status=health_pb2.HealthCheckResponse.NOT_SERVING)


class _AuthorizingInterceptor(grpc.ServerInterceptor):
    """Asks the authorizer about each call, before a byte of its request is read."""

    authorizer: Authorizer | None = None

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        authorizer, handler = self.authorizer, continuation(details)
        if authorizer is None or handler is None or authorizer.is_open(details.method):
            return handler
        metadata = dict(details.invocation_metadata)
        if PROOF_KEY in metadata:
            try:
                proof = authorizer.admit_node(details.method, metadata)
            except errors.Error as refusal:
                return _refusing(refusal)
            return _bound_to_proof(proof, authorizer, handler) if proof else handler
        # Every call comes through this one thread, so refusals and slow hashes are left to another.
        with suppress(Exception):
            if authorizer.check(details.method, metadata, None):
                return handler

        def checked(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
            try:
                authorizer.check(details.method, metadata, context)
                request = requests if handler.request_streaming else next(requests, None)
                if request is None:
                    raise errors.SemanticError("The call has no request. Send one message.")
            except Exception as error:
                abort(context, error)
            answer = getattr(handler, _shape(handler))(request, context)
            if handler.response_streaming:
                yield from answer
            else:
                yield answer

        return grpc.stream_stream_rpc_method_handler(
            checked, handler.request_deserializer, handler.response_serializer
        )


def _refusing(refusal: errors.Error) -> Any:
    return grpc.stream_stream_rpc_method_handler(lambda _, context: abort(context, refusal))


def _bound_to_proof(proof: Proof, authorizer: Authorizer, handler: Any) -> Any:
    """Wraps a handler so that it refuses any request but the one that the proof was made for."""
    shape, parse = _shape(handler), handler.request_deserializer
    method = getattr(handler, shape)

    def checked(sent: Any, context: grpc.ServicerContext) -> Any:
        if handler.request_streaming:
            return method(map(parse, authorizer.unseal(proof, sent)), context)
        try:
            proof.check_request(sent)
            request = parse(sent)
        except Exception as error:
            abort(context, error)
        return method(request, context)

    return handler._replace(request_deserializer=None, **{shape: checked})


def _shape(handler: Any) -> str:
    """Returns the name of the handler's attribute that holds its method, such as `unary_stream`."""
    request = "stream" if handler.request_streaming else "unary"
    response = "stream" if handler.response_streaming else "unary"
    return f"{request}_{response}"


class _ErrorInterceptor(grpc.ServerInterceptor):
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
