"""Who may use which route. A plain `Route` is for the cluster's administrators alone."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from kalends.errors import Error, ForbiddenError, UnauthenticatedError
from kalends_common.access.authenticator import (
    MAX_WAITING_HASHES,
    Authenticator,
    Caller,
    Credentials,
)
from kalends_common.access.principal import ANONYMOUS, Principal
from kalends_common.access.security import check_host
from kalends_common.catalog.users import Right
from kalends_common.http.responses import error_response

_PRINCIPAL = "kalends.principal"


class OpenRoute(Route):
    """For anyone, so it shows nothing of any database."""


class UserRoute(Route):
    """For whoever signs in. Its endpoint checks the rights of `principal_of(request)`."""

    def credentials(self, request: Request) -> Credentials | None:
        return _from_header(request)

    def refusal(self, request: Request, error: Error) -> Response:
        return error_response(error)


def principal_of(request: Request) -> Principal:
    principal: Principal = request.scope.get(_PRINCIPAL, ANONYMOUS)
    return principal


class RouteGuard:
    def __init__(self, authenticator: Authenticator, *, is_insecure: bool = False) -> None:
        self._authenticator, self._is_insecure = authenticator, is_insecure
        # One more than may wait, so that the rest are refused and do not queue.
        self._threads = ThreadPoolExecutor(MAX_WAITING_HASHES + 1, thread_name_prefix="password")

    def guard(self, route: Route | Mount) -> None:
        if isinstance(route, OpenRoute):
            return
        inner: ASGIApp = route.app
        refusal: Callable[[Request, Error], Response] = (
            route.refusal if isinstance(route, UserRoute) else lambda _, e: error_response(e)
        )

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope)
            try:
                scope[_PRINCIPAL] = await self._admit(route, request)
            except Error as error:
                response = refusal(request, error)
                if isinstance(error, UnauthenticatedError):
                    response.headers["WWW-Authenticate"] = _challenge(request)
                await response(scope, receive, send)
            else:
                await inner(scope, receive, send)

        route.app = guarded

    async def _admit(self, route: Route | Mount, request: Request) -> Principal:
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ForbiddenError(
                "A web page of another origin may not use this server. "
                "Call it from a program, or from a page on its own address."
            )
        read = route.credentials if isinstance(route, UserRoute) else _from_header
        given = read(request)
        caller = Caller(request.client.host if request.client else "", "http")
        principal = self._authenticator.recognise(given, caller)
        if principal is None:
            assert given is not None
            await asyncio.sleep(self._authenticator.pause_s(given.user, caller))
            loop, verify = asyncio.get_running_loop(), self._authenticator.verify
            principal = await loop.run_in_executor(self._threads, verify, given, caller)
        if principal == ANONYMOUS:
            host, has_origin = request.headers.get("host", ""), "origin" in request.headers
            check_host(host, is_insecure=self._is_insecure, has_origin=has_origin)
        elif not isinstance(route, UserRoute):
            principal.check(self._authenticator.catalog(), Right.ADMIN, None)
        return principal


def _from_header(request: Request) -> Credentials | None:
    return Credentials.from_header(request.headers.get("authorization", ""))


def _challenge(request: Request) -> str:
    """On Basic, a browser would put its own dialog over the page that asked."""
    if "origin" in request.headers:
        return 'Bearer realm="Kalends"'
    return 'Basic realm="Kalends", charset="UTF-8"'
