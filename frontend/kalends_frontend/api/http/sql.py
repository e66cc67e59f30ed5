"""`POST /sql`: reads a statement and its settings, picks a thread to run it, and sends the result.

A statement ends when it is answered or fails, or when its client goes away.
"""

import asyncio
import codecs
import functools
import json
import re
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import NamedTuple

from starlette.datastructures import Headers, QueryParams

from kalends.errors import DataError, SemanticError
from kalends_common.http.event_loop import QUICK_S, SharedLoop
from kalends_common.http.responses import warning_headers
from kalends_common.http.routes import Request
from kalends_common.limits import Limits
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.formats import results
from kalends_frontend.api.http import bodies
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.result import Result
from kalends_frontend.execution.stalls import PIECE_BYTES, STREAM_BYTES, pieces
from kalends_frontend.settings import Settings
from kalends_frontend.sql.syntax import Parameter
from kalends_frontend.statements import Statements

_MEDIA_TYPES = {
    "json": b"application/json",
    "csv": b"text/csv; charset=utf-8",
    "arrow": b"application/vnd.apache.arrow.stream",
}
_UNWATCHED_S = 0.05
"""How long a statement runs before it is worth watching for its client to go away."""
_SHAPE = 'Send {"sql": "... $1 ...", "params": [...]}'
_DECODER = json.JSONDecoder(parse_float=Decimal)


@dataclass
class _ResponseBody:
    """The encoded result of a statement, with the headers that go with it."""

    text: bytes
    """The bytes to send next."""
    rest: Iterator[bytes] | None
    """The later bytes, which are computed as they are read, or None if `text` is the whole."""
    headers: list[tuple[bytes, bytes]]


class _DisconnectWatch:
    """Cancels a statement if its client goes away, from `_UNWATCHED_S` after it is made."""

    def __init__(self, request: Request, cancellation: Cancellation, pool: Executor) -> None:
        self._request, self._cancellation, self._pool = request, cancellation, pool
        self.pending: asyncio.Handle | asyncio.Task[None]
        """Cancel this to end the watch."""
        self.pending = asyncio.get_running_loop().call_later(_UNWATCHED_S, self._start)

    def _start(self) -> None:
        self.pending = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self._pool.submit(self._cancellation.cancel)


class SqlRoute:
    """The endpoint of `POST /sql`.

    A statement runs in a pool of threads, unless its connection's last one was a quick query. It
    is then likely to be another, and runs on the event loop's own thread.
    """

    def __init__(
        self,
        statements: Statements,
        admission: Admission,
        loop: SharedLoop | None,
        pool: Executor,
        limits: Limits,
    ) -> None:
        """Give no `loop` if queries wait for other processes, and so are better side by side."""
        self._statements = statements
        self._admission = admission
        self._loop, self._pool = loop, pool
        self._limits = limits
        self._running: set[Request] = set()

    async def answer(self, request: Request) -> None:
        """Runs the statement in a request, and sends its result."""
        options, cancellation = _options_of(request.scope["query_string"]), Cancellation()
        with self._admission.claim(cancellation) as claim:
            body = await bodies.admitted(request, claim, self._limits, "max_sql_bytes")
            watch = _DisconnectWatch(request, cancellation, self._pool)
            begin = partial(self._begin, request, body, options, cancellation)
            try:
                if self._loop is not None and request.connection.is_quick:
                    response = await self._loop.run(begin, self._pool)
                else:
                    response = await asyncio.get_running_loop().run_in_executor(self._pool, begin)
                await self._send(request, response, cancellation)
            finally:
                watch.pending.cancel()
                if not cancellation.is_cancelled:
                    self._pool.submit(cancellation.cancel)

    def _begin(
        self,
        request: Request,
        body: bodies.RequestBody,
        options: "_UrlOptions",
        cancellation: Cancellation,
    ) -> _ResponseBody:
        """Runs a statement as far as the first bytes of its result, and notes if that was quick."""
        request.connection.is_quick, settings = False, options.settings
        if request.principal is not settings.principal:
            settings = replace(settings, principal=request.principal)
        self._running.add(request)
        started_s, sharers = time.monotonic(), len(self._running)
        cpu_before_s = time.thread_time() if sharers > 1 else None
        try:
            content_type = request.headers.get("content-type", "")
            sql, parameters = _statement_of(body.inflated(), content_type)
            result = self._statements.execute(sql, parameters, settings, cancellation)
            response = self._encoded(result, options)
            if response.rest is None:
                cancellation.cancel()
        finally:
            self._running.remove(request)
        cost_s = time.monotonic() - started_s
        if cpu_before_s is not None:  # Statements that share the GIL each take that much longer.
            cost_s = max(cost_s / sharers, time.thread_time() - cpu_before_s)
        # Any other statement waits for the disk, and several that do so can share one sync.
        is_query = bool(result.columns) and result.rows_written is None
        request.connection.is_quick = is_query and cost_s < QUICK_S
        return response

    def _encoded(self, result: Result, options: "_UrlOptions") -> _ResponseBody:
        headers = [(b"content-type", _MEDIA_TYPES[options.format])]
        if options.format == "json":
            whole = results.as_json(result, self._limits)
            return _ResponseBody(whole, None, [*headers, (b"content-length", b"%d" % len(whole))])
        if options.format == "csv":
            rest = results.as_csv(result, escape_formulas=options.escapes_formulas)
        else:
            rest = results.as_arrow_stream(result)
        first = next(rest)
        return _ResponseBody(first, rest, headers + Headers(warning_headers(result.warnings)).raw)

    async def _send(
        self, request: Request, response: _ResponseBody, cancellation: Cancellation
    ) -> None:
        """Streams a response to the client.

        If this raises, the last HTTP chunk is never sent, so the client sees a broken transfer and
        cannot mistake part of the rows for all of them.
        """
        loop, send = asyncio.get_running_loop(), request.send
        hang_up = partial(loop.call_soon_threadsafe, request.connection.abort)
        held_bytes = STREAM_BYTES if response.rest else len(response.text)
        waiting = self._admission.stalls.wait(cancellation, hang_up, held_bytes)
        request.is_answered = True
        with waiting:
            await send({"type": "http.response.start", "status": 200, "headers": response.headers})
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


@functools.lru_cache(maxsize=128)
def _options_of(query_string: bytes) -> _UrlOptions:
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
    if isinstance(document, dict) and document.keys() <= {"sql", "params"}:
        sql, parameters = document.get("sql"), document.get("params")
        if isinstance(sql, str) and (parameters is None or isinstance(parameters, list)):
            for number, value in enumerate(parameters or (), 1):
                if isinstance(value, (list, dict)):
                    raise DataError(
                        f"${number} is a list or an object. Give a number, string, boolean or null."
                    )
            return sql, parameters or []
    raise SemanticError(f"The JSON body is not a statement. {_SHAPE}, and settings in the URL.")
