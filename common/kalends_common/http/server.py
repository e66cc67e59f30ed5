"""The HTTP listener of every role: an ASGI application on uvicorn, in threads of its own.

Every route is guarded by `access`, and every error is answered as JSON.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus

import uvicorn
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from kalends.errors import Error, NotFoundError, SemanticError, UnauthenticatedError
from kalends_common.access.authenticator import Authenticator
from kalends_common.access.security import Security
from kalends_common.http.access import RouteGuard, challenge, check_origin
from kalends_common.http.bounded import BoundedServer
from kalends_common.http.event_loop import SharedLoop
from kalends_common.http.protocol import HttpProtocol
from kalends_common.http.responses import error_response
from kalends_common.http.routes import OpenRoute, Request, Route
from kalends_common.listening import listen
from kalends_common.logs import log, presentable

_GRACE_S = 2
# Longer than collectors wait between writes, so that they keep their connection.
_KEEP_ALIVE_S = 120
_LINGER_S = 30


class HttpServer:
    """An HTTP listener, which binds its address when it is made and accepts from `start` on."""

    def __init__(
        self,
        address: str,
        routes: Sequence[Route],
        authenticator: Authenticator,
        security: Security,
        no_route_message: Callable[[str], str],
        *,
        loop: SharedLoop | None = None,
        is_bounded: bool = False,
    ) -> None:
        """Binds `address`. `no_route_message` gives the message of the 404 for a path.

        Give `loop` if a route needs the loop that it runs on. A server that `is_bounded` takes only
        a few short connections, as `BoundedServer` describes.
        """
        guard = RouteGuard(authenticator, is_insecure=security.is_insecure)
        tls = security.tls.server_context() if security.tls else None
        self._socket, self.address = listen(address)
        # Uvicorn would report each stream that is aborted on purpose. The cause is logged below.
        logging.getLogger("uvicorn.error").disabled = True
        config = uvicorn.Config(
            _Application(routes, guard, no_route_message),
            http=HttpProtocol,
            headers=[("Connection", "close")] if is_bounded else None,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            workers=1,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=_GRACE_S,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        self._server = BoundedServer(config) if is_bounded else uvicorn.Server(config)
        self._loop = loop or SharedLoop("http")

    def start(self) -> None:
        self._loop.start(self._server.serve([self._socket]))

    def stop(self) -> None:
        """Closes the listener, and gives the requests under way a moment to finish."""
        self._server.should_exit = True
        self._loop.join()
        self._socket.close()


class _Application:
    """Gives each request to its route if it may use that, and answers whatever is raised.

    Every path is fixed, so this takes the place of a framework's router and middleware, whose
    layers would be a tenth of a short query.
    """

    def __init__(
        self, routes: Sequence[Route], guard: RouteGuard, no_route_message: Callable[[str], str]
    ) -> None:
        self._routes = {route.path: route for route in routes}
        self._guard, self._no_route_message = guard, no_route_message

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive, send)
        if "close" in request.headers.get("connection", "").lower() or (
            scope["http_version"] == "1.0"
        ):
            _linger(request)
        route, response = self._routes.get(request.path), None
        try:
            check_origin(request)
            if route is None:
                raise NotFoundError(self._no_route_message(request.path[:100]))
            if request.method not in route.methods:
                response = _no_such_method(route, request)
            else:
                if not isinstance(route, OpenRoute):
                    request.principal = await self._guard.admit(route, request)
                response = await route.endpoint(request)
        except ClientDisconnect:
            pass
        except Exception as raised:
            error = presentable(raised)
            if request.is_answered:
                log.warning("a streamed result was aborted", code=error.code, cause=error.message)
            else:
                response = _refusal(route, request, error)
        if response is not None:
            await response(scope, request.receive, request.send)


def _linger(request: Request) -> None:
    """Has the rest of a refused body discarded before the request's connection is closed.

    Closing first would reset the connection, and a client that is still sending would never read
    the refusal. On a connection that is kept alive, uvicorn does the discarding.
    """
    receive, send, is_sending = request.receive, request.send, True

    async def receive_noted() -> Message:
        nonlocal is_sending
        message = await receive()
        is_sending = message.get("more_body", False)
        return message

    async def send_lingering(message: Message) -> None:
        if is_sending and message["type"] == "http.response.body":
            await send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_S):
                    while is_sending:
                        await receive_noted()
            message = {**message, "body": b""}
        await send(message)

    request.receive, request.send = receive_noted, send_lingering


def _refusal(route: Route | None, request: Request, error: Error) -> Response:
    """Returns an error in the requested route's format, even if the request never reached it."""
    response = route.refusal(request, error) if route else error_response(error)
    if isinstance(error, UnauthenticatedError):
        response.headers["WWW-Authenticate"] = challenge(request)
    return response


def _no_such_method(route: Route, request: Request) -> Response:
    allowed = ", ".join(route.methods)
    error = SemanticError(f"{route.path} does not take {request.method}. Use {allowed}.")
    response = route.refusal(request, error)
    response.status_code = HTTPStatus.METHOD_NOT_ALLOWED
    response.headers["Allow"] = allowed
    return response
