"""`POST /sql`. A statement ends when it is answered or fails, or when its client goes away."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from kalends_common.limits import Limits
from kalends_common.pacing import ForegroundStatement
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.formats import formats
from kalends_frontend.api.http import bodies, sql_request
from kalends_frontend.api.http.corking import ABORT
from kalends_frontend.api.http.http_access import principal_of
from kalends_frontend.api.http.http_answers import warning_headers
from kalends_frontend.api.workers import Workers
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.stalls import PIECE_BYTES, STREAM_BYTES, pieces
from kalends_frontend.statements import Statements

_MEDIA_TYPES = {
    "json": b"application/json",
    "csv": b"text/csv; charset=utf-8",
    "arrow": b"application/vnd.apache.arrow.stream",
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

        @ForegroundStatement()
        def begin(body: bodies.Body) -> _Answer:
            content_type = request.headers.get("content-type", "")
            sql, parameters = sql_request.statement_of(body.inflated(), content_type)
            result = self._statements.execute(sql, parameters, settings, end)
            if format_ == "json":
                whole = formats.as_json(result, self._limits)
                end.cancel()
                return _Answer(whole, None, {"Content-Length": str(len(whole))})
            if format_ == "csv":
                rest = formats.as_csv(result, escape_formulas=escapes)
            else:
                rest = formats.as_arrow_stream(result)
            return _Answer(next(rest), rest, warning_headers(result.warnings))

        async def close_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            await loop.run_in_executor(self._threads, end.cancel)

        async with bodies.admitted(
            request, self._admission, self._limits, "max_sql_bytes", end
        ) as body:
            watch = _Later(close_on_disconnect)
            try:
                answer = await self._workers.run(scope["client"], partial(begin, body))
                headers = [(b"content-type", _MEDIA_TYPES[format_])]
                headers += Headers(answer.headers).raw
                await self._send(answer, headers, end, scope, send)
            finally:
                watch.cancel()
                if not end.is_cancelled:
                    self._threads.submit(end.cancel)

    async def _send(
        self,
        answer: "_Answer",
        headers: list[tuple[bytes, bytes]],
        end: Cancellation,
        scope: Scope,
        send: Send,
    ) -> None:
        """If this raises, the answer lacks its end, and so the client sees an error."""
        loop = asyncio.get_running_loop()
        hang_up = partial(loop.call_soon_threadsafe, scope[ABORT])
        held_bytes = STREAM_BYTES if answer.rest else len(answer.text)
        waiting = self._admission.stalls.wait(end, hang_up, held_bytes)
        with waiting:
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            if answer.rest is None and len(answer.text) <= PIECE_BYTES:
                return await send({"type": "http.response.body", "body": answer.text})
        while True:
            for piece in pieces(answer.text):
                with waiting:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
            if answer.rest is None:
                break
            end.check()
            if (text := await loop.run_in_executor(self._threads, next, answer.rest, None)) is None:
                break
            answer.text = text
        with waiting:
            return await send({"type": "http.response.body"})


@dataclass
class _Answer:
    text: bytes
    """The part that is to be sent next."""
    rest: Iterator[bytes] | None
    """The later parts, or None if `text` is the whole."""
    headers: dict[str, str]


class _Later:
    """A task that starts in a moment, if it is still wanted. Most statements are shorter."""

    def __init__(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._pending: asyncio.Handle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(_UNWATCHED_S, self._start, run)

    def _start(self, run: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._pending = asyncio.create_task(run())

    def cancel(self) -> None:
        self._pending.cancel()
