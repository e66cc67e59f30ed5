"""`POST /sql`. A statement ends when it is answered or fails, or when its client goes away."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import Executor

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from common.limits import Limits
from frontend.api import bodies, formats, sql_request
from frontend.api.admission import Admission
from frontend.api.http_access import principal_of
from frontend.api.http_answers import warning_headers
from frontend.execution import Cancellation
from frontend.statements import Statements
from kalends.errors import SemanticError

_MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv",
    "arrow": "application/vnd.apache.arrow.stream",
}


class SqlRoute:
    def __init__(
        self, statements: Statements, admission: Admission, threads: Executor, limits: Limits
    ) -> None:
        self._statements = statements
        self._admission = admission
        self._threads = threads
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        given = dict(request.query_params)
        format_ = given.pop("format", "json").lower()
        if format_ not in _MEDIA_TYPES:
            raise SemanticError(f"There is no format {format_[:40]!r}. Use json, csv or arrow.")
        escape = given.pop("escape_formulas", "true").lower()
        if escape not in ("true", "false"):
            raise SemanticError(f"escape_formulas cannot be {escape[:40]!r}. Use true or false.")
        settings = sql_request.settings_of(given, principal_of(request))
        loop, end = asyncio.get_running_loop(), Cancellation()

        def begin(body: bodies.Body) -> tuple[Response, Iterator[bytes] | None]:
            content_type = request.headers.get("content-type", "")
            sql, parameters = sql_request.statement_of(body.inflated(), content_type)
            result = self._statements.execute(sql, parameters, settings, end)
            if format_ == "json":
                whole = formats.as_json(result, self._limits)
                end.cancel()
                return Response(whole, media_type=_MEDIA_TYPES[format_]), None
            if format_ == "csv":
                rest = formats.as_csv(result, escape_formulas=escape == "true")
            else:
                rest = formats.as_arrow_stream(result)
            first, headers = next(rest), warning_headers(result.warnings)
            return Response(first, headers=headers, media_type=_MEDIA_TYPES[format_]), rest

        async def close_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            await loop.run_in_executor(self._threads, end.cancel)

        with self._admission.admit() as hold:
            body = await bodies.receive(request, bodies.Budget(self._limits, "max_sql_bytes", hold))
            watcher = loop.create_task(close_on_disconnect())
            try:
                response, rest = await loop.run_in_executor(self._threads, begin, body)
                if rest is None:
                    await response(scope, receive, send)
                else:
                    await self._stream(response, rest, end, send)
            finally:
                watcher.cancel()
                if not end.is_cancelled:
                    self._threads.submit(end.cancel)

    async def _stream(
        self, first: Response, rest: Iterator[bytes], end: Cancellation, send: Send
    ) -> None:
        """If this raises, the last chunk is never sent, and so the client sees an error."""
        del first.headers["content-length"]
        await send({"type": "http.response.start", "status": 200, "headers": first.raw_headers})
        piece: bytes | memoryview | None = first.body
        while piece is not None:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            end.check()
            piece = await asyncio.get_running_loop().run_in_executor(
                self._threads, next, rest, None
            )
        await send({"type": "http.response.body"})
