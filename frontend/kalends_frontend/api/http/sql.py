"""`POST /sql`: reads a statement and its settings, picks a thread to run it, and sends the result.

A statement ends when it is answered or fails, or when its client goes away.
"""

import asyncio
import codecs
import functools
import json
import re
import time
from collections.abc import Callable, Coroutine, Hashable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cachetools import FIFOCache
from starlette.datastructures import Headers, QueryParams
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from kalends.errors import DataError, SemanticError
from kalends_common.access.principal import Principal
from kalends_common.http.access import principal_of
from kalends_common.http.event_loop import QUICK_S, SharedLoop
from kalends_common.http.protocol import ABORT
from kalends_common.http.responses import warning_headers
from kalends_common.limits import Limits
from kalends_common.pacing import ForegroundStatement
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.formats import results
from kalends_frontend.api.http import bodies
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.stalls import PIECE_BYTES, STREAM_BYTES, pieces
from kalends_frontend.settings import Settings
from kalends_frontend.sql.syntax import Parameter
from kalends_frontend.statements import Statements

_T = TypeVar("_T")

_MEDIA_TYPES = {
    "json": b"application/json",
    "csv": b"text/csv; charset=utf-8",
    "arrow": b"application/vnd.apache.arrow.stream",
}
_UNWATCHED_S = 0.05
_MAX_CLIENTS = 4_096
_SHAPE = 'Send {"sql": "... $1 ...", "params": [...]}'
_DECODER = json.JSONDecoder(parse_float=Decimal)


class StatementThreads:
    """Runs a statement on the event loop's own thread if it is likely to be quick, else in a pool.

    Call its methods only from the event loop's thread.
    """

    def __init__(self, loop: SharedLoop, pool: Executor) -> None:
        self.pool = pool
        self._loop = loop
        self._quick_clients: FIFOCache[Hashable, None] = FIFOCache(_MAX_CLIENTS)
        """The connections whose last statement was quick, and so whose next one is likely to be."""
        self._quick_in_pool = 0

    async def run(self, client: Hashable, work: Callable[[], _T]) -> _T:
        """Runs `work` on the event loop's thread or in the pool, and returns its result.

        `client` identifies the connection. The loop's thread is used only if that connection's last
        statement took under `QUICK_S`, the loop is free, and no other quick one is in the pool.
        """
        is_quick, started_s = client in self._quick_clients, time.monotonic()
        self._quick_clients.pop(client, None)
        # Quick statements that come together are better side by side, since each may wait.
        if is_quick and self._loop.is_free and not self._quick_in_pool:
            result = await self._loop.run(work)
        elif is_quick:
            self._quick_in_pool += 1
            try:
                result = await asyncio.get_running_loop().run_in_executor(self.pool, work)
            finally:
                self._quick_in_pool -= 1
        else:
            result = await asyncio.get_running_loop().run_in_executor(self.pool, work)
        if time.monotonic() - started_s < QUICK_S:
            self._quick_clients[client] = None
        return result


@dataclass
class _ResponseBody:
    """The encoded result of a statement, with the headers that go with it."""

    text: bytes
    """The bytes to send next."""
    rest: Iterator[bytes] | None
    """The later bytes, which are computed as they are read, or None if `text` is the whole."""
    headers: dict[str, str]


class _DelayedTask:
    """An asyncio task that is created only after `_UNWATCHED_S`, unless it is cancelled first.

    It is used to watch for a client's disconnection, which most statements end too soon to need.
    """

    def __init__(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._pending: asyncio.Handle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_UNWATCHED_S, self._start, run)

    def _start(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._pending = asyncio.create_task(run())

    def cancel(self) -> None:
        self._pending.cancel()


class SqlRoute:
    """The ASGI endpoint of `POST /sql`."""

    def __init__(
        self,
        statements: Statements,
        admission: Admission,
        threads: StatementThreads,
        limits: Limits,
    ) -> None:
        self._statements = statements
        self._admission = admission
        self._threads, self._pool = threads, threads.pool
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        format_, escapes, settings = _options_of(scope["query_string"], principal_of(request))
        loop, cancellation = asyncio.get_running_loop(), Cancellation()

        @ForegroundStatement()
        def begin(body: bodies.RequestBody) -> _ResponseBody:
            content_type = request.headers.get("content-type", "")
            sql, parameters = _statement_of(body.inflated(), content_type)
            result = self._statements.execute(sql, parameters, settings, cancellation)
            if format_ == "json":
                whole = results.as_json(result, self._limits)
                cancellation.cancel()
                return _ResponseBody(whole, None, {"Content-Length": str(len(whole))})
            if format_ == "csv":
                rest = results.as_csv(result, escape_formulas=escapes)
            else:
                rest = results.as_arrow_stream(result)
            return _ResponseBody(next(rest), rest, warning_headers(result.warnings))

        async def close_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            await loop.run_in_executor(self._pool, cancellation.cancel)

        async with bodies.admitted(
            request, self._admission, self._limits, "max_sql_bytes", cancellation
        ) as body:
            disconnect_watch = _DelayedTask(close_on_disconnect)
            try:
                response = await self._threads.run(scope["client"], partial(begin, body))
                headers = [(b"content-type", _MEDIA_TYPES[format_])]
                headers += Headers(response.headers).raw
                await self._send(response, headers, cancellation, scope, send)
            finally:
                disconnect_watch.cancel()
                if not cancellation.is_cancelled:
                    self._pool.submit(cancellation.cancel)

    async def _send(
        self,
        response: _ResponseBody,
        headers: list[tuple[bytes, bytes]],
        cancellation: Cancellation,
        scope: Scope,
        send: Send,
    ) -> None:
        """Streams a response to the client.

        If this raises, the last HTTP chunk is never sent, so the client sees a broken transfer and
        cannot mistake part of the rows for all of them.
        """
        loop = asyncio.get_running_loop()
        hang_up = partial(loop.call_soon_threadsafe, scope[ABORT])
        held_bytes = STREAM_BYTES if response.rest else len(response.text)
        waiting = self._admission.stalls.wait(cancellation, hang_up, held_bytes)
        with waiting:
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            if response.rest is None and len(response.text) <= PIECE_BYTES:
                return await send({"type": "http.response.body", "body": response.text})
        while True:
            for piece in pieces(response.text):
                with waiting:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
            if response.rest is None:
                break
            cancellation.check()
            text = await loop.run_in_executor(self._pool, next, response.rest, None)
            if text is None:
                break
            response.text = text
        with waiting:
            return await send({"type": "http.response.body"})


class _UrlOptions(NamedTuple):
    """What a request's query string asks for."""

    format: str
    escapes_formulas: bool
    settings: Settings


def _options_of(query_string: bytes, principal: Principal) -> _UrlOptions:
    format_, escapes_formulas, settings = _parse_options(query_string)
    return _UrlOptions(format_, escapes_formulas, replace(settings, principal=principal))


@functools.lru_cache(maxsize=128)
def _parse_options(query_string: bytes) -> _UrlOptions:
    given = dict(QueryParams(query_string))
    format_ = given.pop("format", "json").lower()
    if format_ not in ("json", "csv", "arrow"):
        raise SemanticError(f"There is no format {format_[:40]!r}. Use json, csv or arrow.")
    escape = given.pop("escape_formulas", "true").lower()
    if escape not in ("true", "false"):
        raise SemanticError(f"escape_formulas cannot be {escape[:40]!r}. Use true or false.")
    return _UrlOptions(format_, escape == "true", _settings(given))


def _settings(given: Mapping[str, str]) -> Settings:
    settings = {"time_zone" if name == "tz" else name: value for name, value in given.items()}
    if "time_zone" in settings:
        # In a URL, the plus sign of an offset reads as a space.
        settings["time_zone"] = re.sub(r"^ (?=[0-9])", "+", settings["time_zone"])
    return Settings.parse(settings.pop("db", ""), settings)


def _statement_of(body: bytes, content_type: str) -> tuple[str, list[Parameter]]:
    """Returns the SQL and the parameters in a body, which is either JSON or bare SQL."""
    try:
        text = body.removeprefix(codecs.BOM_UTF8).decode()
    except UnicodeDecodeError as error:
        raise DataError(f"Byte {error.start + 1} of the body is not UTF-8. Send UTF-8.") from None
    if content_type.partition(";")[0].strip().lower() != "application/json":
        return text, []
    try:
        document = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise DataError(
            f"The body is not JSON at line {error.lineno}, column {error.colno}. "
            f"{_SHAPE}, or bare SQL as text/plain."
        ) from None
    except (ValueError, InvalidOperation, RecursionError):
        raise DataError(f"The JSON has too long a number or too deep a list. {_SHAPE}.") from None
    match document:
        case {"sql": str(sql), **rest} if rest.keys() <= {"params"}:
            parameters = [] if rest.get("params") is None else rest["params"]
            if isinstance(parameters, list):
                return _valid_text(sql), [_parameter(p, n) for n, p in enumerate(parameters, 1)]
    raise SemanticError(f"The JSON body is not a statement. {_SHAPE}, and settings in the URL.")


def _parameter(value: object, number: int) -> Parameter:
    if isinstance(value, str):
        return _valid_text(value)
    if value is None or isinstance(value, bool | int | float | Decimal):
        return value
    raise DataError(f"${number} is a list or an object. Give a number, string, boolean or null.")


def _valid_text(text: str) -> str:
    """Returns `text`, or raises `DataError` if a JSON escape left half a surrogate pair in it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise DataError("A JSON string has half of a surrogate pair. Send whole ones.") from None
    return text
