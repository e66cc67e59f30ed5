"""The HTTP listener of every role: Starlette on uvicorn, in threads of its own.

Every route is guarded by `access`, and every error is answered as JSON.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kalends.errors import Error, ForbiddenError, NotFoundError, SemanticError
from kalends_common.access.authenticator import Authenticator
from kalends_common.access.security import Security
from kalends_common.http.access import RouteGuard, UserRoute
from kalends_common.http.bounded import BoundedServer
from kalends_common.http.event_loop import SharedLoop
from kalends_common.http.protocol import CorkedProtocol
from kalends_common.http.responses import error_response
from kalends_common.listening import listen
from kalends_common.logs import log, presentable

_GRACE_S = 2
# Longer than collectors wait between writes, so that they keep their connection.
_KEEP_ALIVE_S = 120
_LINGER_S = 30

_Refuse = Callable[[Request, Error], Response]


class HttpServer:
    """An HTTP listener, which binds its address when it is made and accepts from `start` on."""

    def __init__(
        self,
        address: str,
        routes: Sequence[Route | Mount],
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
        for route in routes:
            guard.protect(route)
        tls = security.tls.server_context() if security.tls else None
        self._socket, self.address = listen(address)
        refuse = partial(_refusal, {r.path: r for r in routes if isinstance(r, UserRoute)})
        application = Starlette(
            routes=routes,
            middleware=[Middleware(_LingeringClose), Middleware(_Boundary, refuse)],
            exception_handlers={
                404: partial(_no_such_route, no_route_message),
                405: partial(_no_such_method, refuse),
            },
        )
        application.router.redirect_slashes = False
        # Uvicorn would report each stream that is aborted on purpose. `_Boundary` logs the cause.
        logging.getLogger("uvicorn.error").disabled = True
        config = uvicorn.Config(
            application,
            http=CorkedProtocol,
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


class _LingeringClose:
    """Discards the rest of a refused body before its connection is closed.

    Closing first would reset the connection, and a client that is still sending would never read
    the refusal. On a connection that is kept alive, uvicorn does the discarding.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = Headers(scope=scope).get("connection", "").lower()
        if "close" not in connection and scope["http_version"] != "1.0":
            await self._app(scope, receive, send)
            return
        is_sending = True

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

        await self._app(scope, receive_noted, send_lingering)


class _Boundary:
    """Middleware that keeps out web pages of other origins, and answers whatever a route raises."""

    def __init__(self, app: ASGIApp, refuse: _Refuse) -> None:
        self._app, self._refuse = app, refuse

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_begun = False

        async def send_noted(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            _check_origin(Headers(scope=scope))
            await self._app(scope, receive, send_noted)
        except ClientDisconnect:
            pass
        except Exception as raised:
            error = presentable(raised)
            if has_begun:
                log.warning("a streamed result was aborted", code=error.code, cause=error.message)
            else:
                await self._refuse(Request(scope), error)(scope, receive, send)


def _refusal(routes: Mapping[str, UserRoute], request: Request, error: Error) -> Response:
    """Returns an error in the requested route's format, even if the request never reached it."""
    route = routes.get(request.scope["path"])
    return route.refusal(request, error) if route else error_response(error)


def _check_origin(headers: Headers) -> None:
    """Refuses a request that a web page of another origin made."""
    origin = headers.get("origin")
    host = headers.get("host", "").lower()
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        raise ForbiddenError(
            f"A web page of the origin {origin[:100]!r} may not use this server. "
            "Call it from a program, or from a page on its own address."
        )


async def _no_such_route(
    message_for: Callable[[str], str], request: Request, _: Exception
) -> Response:
    return error_response(NotFoundError(message_for(request.scope["path"][:100])))


async def _no_such_method(refuse: _Refuse, request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, HTTPException)
    allowed = (refusal.headers or {})["Allow"]
    error = SemanticError(f"{request.scope['path']} does not take {request.method}. Use {allowed}.")
    response = refuse(request, error)
    response.status_code = refusal.status_code
    response.headers["Allow"] = allowed
    return response
