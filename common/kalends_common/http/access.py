"""Authenticates HTTP requests, and decides who may use which route.

A route's class states its rule: an `OpenRoute` is for anyone, a `UserRoute` for any user, and a
plain `Route` only for the cluster's administrators, so a route that says nothing is closed.
"""

import asyncio
import functools
import ipaddress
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
from kalends_common.catalog.users import Right
from kalends_common.http.responses import error_response

_PRINCIPAL = "kalends.principal"


class OpenRoute(Route):
    """A route that needs no credentials, and so must show nothing of any database."""


class UserRoute(Route):
    """A route for any user who signs in.

    Its endpoint must check the rights of `principal_of(request)`.
    """

    def credentials(self, request: Request) -> Credentials | None:
        """Returns the request's credentials, or None if it gives none."""
        return _from_header(request)

    def refusal(self, request: Request, error: Error) -> Response:
        """Returns the response for an error, in the format that this route's clients read."""
        return error_response(error)


def principal_of(request: Request) -> Principal:
    """Returns the user whom `RouteGuard` found the request to come from."""
    principal: Principal = request.scope.get(_PRINCIPAL, ANONYMOUS)
    return principal


class RouteGuard:
    """Checks each request's credentials, `Host` and `Sec-Fetch-Site` before its route runs."""

    def __init__(self, authenticator: Authenticator, *, is_insecure: bool = False) -> None:
        self._authenticator, self._is_insecure = authenticator, is_insecure
        # One more than may wait, so that the rest are refused and do not queue.
        self._threads = ThreadPoolExecutor(MAX_WAITING_HASHES + 1, thread_name_prefix="password")

    def protect(self, route: Route | Mount) -> None:
        """Wraps the route's endpoint in the checks that the route's class calls for."""
        if isinstance(route, OpenRoute):
            return
        inner: ASGIApp = route.app

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            request = Request(scope)
            try:
                scope[_PRINCIPAL] = await self._admit(route, request)
            except Error as error:
                if isinstance(route, UserRoute):
                    response = route.refusal(request, error)
                else:
                    response = error_response(error)
                if isinstance(error, UnauthenticatedError):
                    response.headers["WWW-Authenticate"] = _challenge(request)
                await response(scope, receive, send)
            else:
                await inner(scope, receive, send)

        route.app = guarded

    async def _admit(self, route: Route | Mount, request: Request) -> Principal:
        """Returns the request's user, or raises. A password is hashed off the event loop."""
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
            _check_host(host, is_insecure=self._is_insecure, has_origin=has_origin)
        elif not isinstance(route, UserRoute):
            principal.check(self._authenticator.catalog(), Right.ADMIN, None)
        return principal


def _check_host(host: str, *, is_insecure: bool, has_origin: bool) -> None:
    """Raises `ForbiddenError` if a request without credentials names the node by a domain.

    An IP address or `localhost` passes. With `is_insecure` any name does, unless the request has an
    Origin header. This stops DNS rebinding, in which a web page points its own domain at a node to
    pass for the node's own origin.
    """
    host = host.lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if name in ("", "localhost") or _is_ip_address(name) or (is_insecure and not has_origin):
        return
    raise ForbiddenError(
        f"With no users, this server does not answer to the name {name[:100]!r}. "
        "Use localhost or its IP address, or create a user."
    )


@functools.lru_cache(maxsize=16)
def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _from_header(request: Request) -> Credentials | None:
    return Credentials.from_header(request.headers.get("authorization", ""))


def _challenge(request: Request) -> str:
    """Returns the value of WWW-Authenticate.

    A web page is asked for Bearer, since on Basic the browser would put its own dialog over the
    page.
    """
    if "origin" in request.headers:
        return 'Bearer realm="Kalends"'
    return 'Basic realm="Kalends", charset="UTF-8"'
