"""The routes that InfluxDB's writers use, so that they need only a new address to write here."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, TypeVar
from urllib.parse import parse_qsl

from starlette.responses import Response

from kalends.errors import (
    BusyError,
    CancelledError,
    DataError,
    Error,
    NotFoundError,
    OutcomeUnknownError,
    SemanticError,
    UnavailableError,
)
from kalends_common.access.authenticator import Credentials
from kalends_common.access.principal import Principal
from kalends_common.calendar.ticks import FIXED_UNIT_NANOS
from kalends_common.catalog import names
from kalends_common.catalog.catalog import DEFAULT_DATABASE, Catalog
from kalends_common.catalog.users import Right
from kalends_common.cluster.member import VERSION
from kalends_common.http.responses import (
    RETRY_AFTER,
    error_response,
    header_text,
    json_response,
    warning_headers,
)
from kalends_common.http.routes import OpenRoute, Request, Route, UserRoute
from kalends_common.limits import Limits
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.http import bodies
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution import Cancellation
from kalends_frontend.ingest.lines.writer import LineWriter, LineWriteResult
from kalends_frontend.ingest.schema.policies import DEFAULT_POLICY
from kalends_frontend.settings import Settings
from kalends_frontend.statements import Statements

_T = TypeVar("_T")

_UNITS_NS: dict[str, int | None] = {
    **{unit: FIXED_UNIT_NANOS[unit] for unit in ("ns", "us", "ms", "s", "m", "h")},
    "n": 1,
    "u": 1_000,
    "µ": 1_000,
    "auto": None,
    "nanosecond": 1,
    "microsecond": 1_000,
    "millisecond": 10**6,
    "second": 10**9,
}
_VERSION_HEADERS = {"X-Influxdb-Version": f"kalends-{VERSION}", "X-Influxdb-Build": "Kalends"}
_TRANSIENT_ERRORS = (BusyError, CancelledError, OutcomeUnknownError, UnavailableError)
"""The errors after which the same request can succeed."""
_CREATE_DATABASE = re.compile(
    r'\s*+CREATE\s++DATABASE\s++(?:"(?P<quoted>(?:[^"\\]++|\\.)++)"|(?P<bare>\w++))\s*+;?\s*+',
    re.IGNORECASE,
)


class _WriteApi(NamedTuple):
    """The route on which one version of InfluxDB takes line protocol, and that
    version's defaults.
    """

    path: str
    database_parameter: str
    default_precision: str
    creates_database: bool = False


_WRITE_APIS = (
    _WriteApi("/write", "db", "ns"),
    _WriteApi("/api/v2/write", "bucket", "ns"),
    _WriteApi("/api/v3/write_lp", "db", "auto", creates_database=True),
)


class _InfluxRoute(UserRoute):
    """A route that takes credentials and reports errors as InfluxDB's write routes do."""

    def credentials(self, request: Request) -> Credentials | None:
        """Returns the credentials in the URL, where InfluxDB 1 takes them, or else in
        the header.
        """
        given = request.query_params
        if given.get("p"):
            return Credentials(given.get("u", ""), given["p"])
        return super().credentials(request)

    def refusal(self, request: Request, error: Error) -> Response:
        return _write_refusal(request, error)


class _QueryRoute(_InfluxRoute):
    """The route `/query`, whose clients expect a JSON error's field `error` to be a string."""

    def refusal(self, request: Request, error: Error) -> Response:
        return _refusal(error, error=error.message)


class InfluxRoutes:
    """The write routes of InfluxDB 1, 2 and 3, with `/ping`, and `/query` for CREATE DATABASE."""

    def __init__(
        self,
        cluster: Cluster,
        writer: LineWriter,
        statements: Statements,
        admission: Admission,
        threads: Executor,
        limits: Limits,
    ) -> None:
        self._cluster = cluster
        self._writer = writer
        self._statements = statements
        self._admission = admission
        self._threads = threads
        self._limits = limits

    def routes(self) -> list[Route]:
        return [
            *(
                _InfluxRoute(api.path, self._write_endpoint(api), methods=["POST"])
                for api in _WRITE_APIS
            ),
            _QueryRoute("/query", self._query, methods=["GET", "HEAD", "POST"]),
            OpenRoute("/ping", self._ping),
        ]

    async def _ping(self, request: Request) -> Response:
        self._admission.check_open()
        return Response(status_code=204, headers=_VERSION_HEADERS)

    def _write_endpoint(self, api: _WriteApi) -> Callable[[Request], Awaitable[Response]]:
        async def write(request: Request) -> Response:
            result = await self._write(api, request)
            if not result.refusals.count:
                headers = _VERSION_HEADERS | warning_headers(result.warnings)
                return Response(status_code=204, headers=headers)
            refusals = result.refusals
            response = _write_refusal(
                request,
                _partial_write(result),
                stored=result.stored,
                refused=refusals.count,
                data=[{"line_number": n, "error_message": cause} for n, cause in refusals.first],
            )
            response.headers.update(warning_headers(result.warnings))
            return response

        return write

    async def _write(self, api: _WriteApi, request: Request) -> LineWriteResult:
        given = request.query_params
        request_id = {"request_id": given["request_id"]} if "request_id" in given else {}
        url_settings = Settings.parse(
            given.get(api.database_parameter, ""), request_id, request.principal
        )
        unit_ns = _unit_ns(given.get("precision") or api.default_precision)
        accept_partial = _accepts_partial(given)

        def store(body: bodies.RequestBody) -> LineWriteResult:
            lines = body.inflated()
            settings, policy = url_settings, given.get("rp", "")
            if api.database_parameter == "bucket" and "/" in url_settings.database:
                settings, policy = self._cluster.with_catalog(partial(_in_bucket, url_settings))
            policy = policy or DEFAULT_POLICY
            names.check(policy, self._limits)
            write = partial(
                self._writer.write, lines, settings, unit_ns, policy, accept_partial=accept_partial
            )
            with self._admission.working_on(len(lines)):
                try:
                    return write()
                except NotFoundError:
                    may_create = settings.principal.is_administrator(self._cluster.member.catalog)
                    if not (api.creates_database and may_create):
                        raise
                self._create_database(settings.database, settings.principal)
                return write()

        return await self._with_body(request, "max_write_bytes", store)

    async def _query(self, request: Request) -> Response:
        """Serves the one InfluxQL statement that writers send, CREATE DATABASE."""

        def create(body: bodies.RequestBody) -> None:
            form = dict(parse_qsl(body.inflated().decode(errors="replace")))
            match = _CREATE_DATABASE.fullmatch(form.get("q", request.query_params.get("q", "")))
            if match is None or request.method != "POST":
                raise SemanticError(
                    "/query takes only a POST of q=CREATE DATABASE name. Send SQL to POST /sql."
                )
            name = match["bare"] or _unescaped(match["quoted"])
            self._create_database(name, request.principal)

        await self._with_body(request, "max_sql_bytes", create)
        response = json_response({"results": [{"statement_id": 0}]})
        response.headers.update(_VERSION_HEADERS)
        return response

    async def _with_body(
        self, request: Request, limit: str, work: Callable[[bodies.RequestBody], _T]
    ) -> _T:
        """Receives and admits the request, and runs `work` on its body off the event loop.

        `limit` names the field of `Limits` that bounds the body's size.
        """
        with self._admission.claim() as claim:
            body = await bodies.admitted(request, claim, self._limits, limit)
            return await asyncio.get_running_loop().run_in_executor(self._threads, work, body)

    def _create_database(self, name: str, principal: Principal) -> None:
        sql = f"CREATE DATABASE IF NOT EXISTS {names.quote(name)}"
        with closing(Cancellation()) as cancellation:
            self._statements.execute(sql, (), Settings(principal=principal), cancellation)


def _in_bucket(settings: Settings, catalog: Catalog) -> tuple[Settings, str]:
    """Splits an InfluxDB 2 bucket name, in `settings.database`, as `database/policy`.

    Returns the settings with that database, and the retention policy. If a database is itself named
    `a/b`, that name is not split and the policy is "", unless `b` is empty or `autogen`.
    """
    bucket, principal = settings.database, settings.principal
    database, _, policy = bucket.rpartition("/")
    if policy not in ("", DEFAULT_POLICY) and names.match(bucket, principal.databases(catalog)):
        return settings, ""
    found = principal.database(catalog, database or DEFAULT_DATABASE, Right.WRITE)
    return replace(settings, database=found.name), policy


def _unescaped(name: str) -> str:
    """Undoes the backslash escapes of a name that InfluxQL has in double quotes."""
    return re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], name)


def _unit_ns(precision: str) -> int | None:
    """Returns the nanoseconds in a unit of `precision`, or None for `auto`."""
    if precision not in _UNITS_NS:
        raise SemanticError(
            f"There is no precision {precision[:40]!r}. Use ns, us, ms, s, m, h or auto."
        )
    return _UNITS_NS[precision]


def _accepts_partial(given: Mapping[str, str]) -> bool:
    text = given.get("accept_partial", "true").lower()
    if text not in ("true", "false"):
        raise SemanticError(f"accept_partial cannot be {text[:40]!r}. Use true or false.")
    return text == "true"


def _partial_write(result: LineWriteResult) -> DataError:
    """Returns the error that lists the refused lines of a write."""
    count, first = result.refusals.count, result.refusals.first
    # InfluxDB's clients look for these very words, and then do not send the lines again.
    heading = "partial write" if result.stored else "unable to parse"
    lines = "line" if result.stored == 1 else "lines"
    message = f"{heading}: {result.stored:,} {lines} stored, {count:,} refused. "
    message += " ".join(f"Line {line}: {cause}" for line, cause in first)
    if count > len(first):
        message += f" And {count - len(first):,} more."
    return DataError(message)


def _write_refusal(request: Request, error: Error, **more: object) -> Response:
    """Returns the response for a write's error, with `more` as further fields of its JSON.

    If the client is Telegraf, the field `error` is a plain string, which is all that it can read.
    """
    if request.headers.get("user-agent", "").lower().startswith("telegraf"):
        # It reads `error` only as a string, and on these words it creates the database again.
        prefix = "database not found: " if isinstance(error, NotFoundError) else ""
        more["error"] = prefix + error.message
    return _refusal(error, **more)


def _refusal(error: Error, /, **more: object) -> Response:
    """Returns an error's response in InfluxDB's form, with `more` as further fields of its JSON.

    The message is repeated in the field `message` and the header `X-Influxdb-Error`. An error that
    a retry may cure gets the status 503.
    """
    response = error_response(error, code=error.code, message=error.message, **more)
    response.headers.update(_VERSION_HEADERS | {"X-Influxdb-Error": header_text(error.message)})
    if isinstance(error, _TRANSIENT_ERRORS):
        # Telegraf's output for InfluxDB 1 drops its batch on any 4xx, even on 408 and 429.
        response.status_code = HTTPStatus.SERVICE_UNAVAILABLE
        response.headers.update(RETRY_AFTER)
    return response
