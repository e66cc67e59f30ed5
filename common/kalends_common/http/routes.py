"""A request, and the routes that answer requests.

A route's class states who may use it: an `OpenRoute` is for anyone, a `UserRoute` for any user, and
a plain `Route` only for the cluster's administrators, so a route that says nothing is closed.
"""

from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from starlette.datastructures import QueryParams
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kalends.errors import Error
from kalends_common.access.authenticator import Credentials
from kalends_common.access.principal import ANONYMOUS
from kalends_common.http.protocol import CONNECTION, Connection
from kalends_common.http.responses import error_response


class Request:
    """One HTTP request, with the ASGI functions that read its body and send its response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self.receive, self.send = scope, receive, send
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.connection: Connection = scope[CONNECTION]
        self.headers: dict[str, str] = {
            name.decode("latin-1"): value.decode("latin-1")
            for name, value in reversed(scope["headers"])
        }
        """The first value of each header, by its name in lower case."""
        self.principal = ANONYMOUS
        """The user whom the request comes from. It is set before the route's endpoint runs."""
        self.is_answered = False
        """Whether the response has begun, so that an error can no longer take its place."""

    @cached_property
    def query_params(self) -> QueryParams:
        return QueryParams(self.scope["query_string"])


@dataclass(frozen=True)
class Route:
    """A path, and the function that answers the requests for it."""

    path: str
    endpoint: Callable[[Request], Awaitable[Response | None]]
    """It returns the response, or None once it has set `is_answered` and sent one itself."""
    methods: Collection[str] = ("GET", "HEAD")

    def credentials(self, request: Request) -> Credentials | None:
        """Returns the request's credentials, or None if it gives none."""
        header = request.headers.get("authorization")
        return None if header is None else Credentials.from_header(header)

    def refusal(self, request: Request, error: Error) -> Response:
        """Returns the response for an error, in the format that this route's clients read."""
        return error_response(error)


class OpenRoute(Route):
    """A route that needs no credentials, and so must show nothing of any database."""


class UserRoute(Route):
    """A route for any user who signs in. Its endpoint must check the request's `principal`."""
