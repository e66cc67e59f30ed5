"""`POST /sql`. A statement ends when it is answered or fails, or when its client goes away."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from common.limits import Limits
from common.precedence import Claim
from frontend.api import bodies, formats, sql_request
from frontend.api.admission import Admission
from frontend.api.http_access import principal_of
from frontend.api.http_answers import warning_headers
from frontend.api.workers import Workers
from frontend.execution import Cancellation
from frontend.statements import Statements

_MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv",
    "arrow": "application/vnd.apache.arrow.stream",
}
_UNWATCHED_S = 0.05


class SqlRoute:
    def __init__(
        self, statements: Statements, admission: Admission, workers: Workers, limits: Limits
    ) -> None:
        self._statements = statements
        self._admission = admission
        self._workers, self._threads = workers, workers.threads
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        format_, escapes, settings = sql_request.options_of(
            scope["query_string"], principal_of(request)
        )
        loop, end = asyncio.get_running_loop(), Cancellation()

        @Claim()
        def begin(body: bodies.Body) -> tuple[Response, Iterator[bytes] | None]:
            content_type = request.headers.get("content-type", "")
            sql, parameters = sql_request.statement_of(body.inflated(), content_type)
            result = self._statements.execute(sql, parameters, settings, end)
            if format_ == "json":
                whole = formats.as_json(result, self._limits)
                end.cancel()
                return Response(whole, media_type=_MEDIA_TYPES[format_]), None
            if format_ == "csv":
                rest = formats.as_csv(result, escape_formulas=escapes)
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
            watch = _Later(close_on_disconnect)
            try:
                response, rest = await self._workers.run(scope["client"], partial(begin, body))
                if rest is None:
                    await response(scope, receive, send)
                else:
                    await self._stream(response, rest, end, send)
            finally:
                watch.cancel()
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


class _Later:
    """A task that starts in a moment, if it is still wanted. Most statements are shorter."""

    def __init__(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._pending: asyncio.Handle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_UNWATCHED_S, self._start, run)

    def _start(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._pending = asyncio.create_task(run())

    def cancel(self) -> None:
        self._pending.cancel()
