"""Authenticates HTTP requests, and decides who may use which route."""

import asyncio
import functools
import ipaddress
from concurrent.futures import ThreadPoolExecutor

from kalends.errors import ForbiddenError
from kalends_common.access.authenticator import MAX_WAITING_HASHES, Authenticator, Caller
from kalends_common.access.principal import ANONYMOUS, Principal
from kalends_common.catalog.users import Right
from kalends_common.http.routes import Request, Route, UserRoute

_OTHER_ORIGIN_REMEDY = "Call it from a program, or from a page on its own address."


class RouteGuard:
    """Checks each request's credentials, `Host` and `Sec-Fetch-Site` before its route runs."""

    def __init__(self, authenticator: Authenticator, *, is_insecure: bool = False) -> None:
        self._authenticator, self._is_insecure = authenticator, is_insecure
        # One more than may wait, so that the rest are refused and do not queue.
        self._threads = ThreadPoolExecutor(MAX_WAITING_HASHES + 1, thread_name_prefix="password")

    async def admit(self, route: Route, request: Request) -> Principal:
        """Returns the request's user, or raises. A password is hashed off the event loop."""
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise ForbiddenError(
                f"A web page of another origin may not use this server. {_OTHER_ORIGIN_REMEDY}"
            )
        given, client = route.credentials(request), request.scope["client"]
        caller = Caller(client[0] if client else "", "http")
        principal = self._authenticator.recognise(given, caller)
        if principal is None:
            assert given is not None
            await asyncio.sleep(self._authenticator.pause_s(given.user, caller))
            loop, verify = asyncio.get_running_loop(), self._authenticator.verify
            principal = await loop.run_in_executor(self._threads, verify, given, caller)
        if principal is ANONYMOUS:
            host, has_origin = request.headers.get("host", ""), "origin" in request.headers
            _check_host(host, is_insecure=self._is_insecure, has_origin=has_origin)
        elif not isinstance(route, UserRoute):
            principal.check(self._authenticator.catalog(), Right.ADMIN, None)
        return principal


def check_origin(request: Request) -> None:
    """Refuses a request that a web page of another origin made."""
    if (origin := request.headers.get("origin")) is None:
        return
    host = request.headers.get("host", "").lower()
    if origin.lower() not in (f"http://{host}", f"https://{host}"):
        raise ForbiddenError(
            f"A web page of the origin {origin[:100]!r} may not use this server. "
            f"{_OTHER_ORIGIN_REMEDY}"
        )


@functools.lru_cache(maxsize=16)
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


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def challenge(request: Request) -> str:
    """Returns the value of WWW-Authenticate.

    A web page is asked for Bearer, since on Basic the browser would put its own dialog over the
    page.
    """
    if "origin" in request.headers:
        return 'Bearer realm="Kalends"'
    return 'Basic realm="Kalends", charset="UTF-8"'
