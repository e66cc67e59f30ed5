"""Counts, logs and traces each statement once, however it ends."""

import threading
from collections.abc import Iterator
from types import TracebackType
from typing import Self

import pyarrow as pa
from prometheus_client import Counter, Histogram

from kalends.errors import BY_CODE, CancelledError
from kalends_common.logs import redacted
from kalends_common.monitoring.metrics import REGISTRY, SECONDS
from kalends_common.monitoring.timing import OK, StepTimer, code_of
from kalends_frontend.execution.result import Result
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax

_MAX_SQL_CHARACTERS = 2_000
_KINDS = {
    syntax.Select: "select",
    syntax.Explain: "explain",
    syntax.Insert: "insert",
    syntax.Delete: "delete",
}
_SHOWN_KINDS = ("select", "explain")
"""The kinds of statement whose text is logged. Any other may hold a password, or whole rows."""

_QUERIES = Counter(
    "kalends_queries", "Statements that ended, by error code or OK.", ["code"], registry=REGISTRY
)
_DURATIONS = Histogram(
    "kalends_query_duration_seconds",
    "From a statement's arrival until its last row was read.",
    ["kind"],
    buckets=SECONDS,
    registry=REGISTRY,
)
# Every series is exported from zero, or a rate would miss its first increase.
_BY_CODE = {code: _QUERIES.labels(code) for code in (OK, *BY_CODE)}
_BY_KIND = {kind: _DURATIONS.labels(kind) for kind in (*_KINDS.values(), "rollup", "other")}


class StatementMonitor:
    """A context manager that times a statement, and reports it once when it ends.

    Leaving the context ends the statement, unless `follow` was given a result with rows to come.
    """

    def __init__(self, request: Request, kind: str = "other") -> None:
        self._request, self._kind = request, kind
        self._step = StepTimer(request.id)
        self._once = threading.Lock()
        self._has_rows_to_come = False

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error or not self._has_rows_to_come:
            self._end(error)

    def parsed(self, statement: syntax.Statement) -> syntax.Statement:
        """Notes the statement's kind for the report, and returns the statement."""
        self._kind = _KINDS.get(type(statement), self._kind)
        return statement

    def follow(self, result: Result) -> Result:
        """Returns the result, wrapped so that the statement is reported once its rows are all read.

        It is reported sooner if reading them fails, or if the request is cancelled.
        """
        if result.columns:
            self._has_rows_to_come = True
            self._request.cancellation.on_cancel(self._abandon)
        result.batches, result.stats = self._batches(result.batches), self._request.stats
        return result

    def _batches(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        try:
            yield from batches
        except Exception as error:
            self._end(error)
            raise
        self._end(None)

    def _abandon(self) -> None:
        if not self._once.locked():
            self._end(CancelledError("Its rows were not all read."))

    def _end(self, error: BaseException | None) -> None:
        if not self._once.acquire(blocking=False):
            return
        request, elapsed_s = self._request, self._step.elapsed_s
        request.stats.elapsed_ms = round(elapsed_s * 1000, 3)
        _BY_CODE[code_of(error)].inc()
        _BY_KIND[self._kind].observe(elapsed_s)
        if self._step.is_reported(error):
            details = {
                "kind": self._kind,
                "database": request.settings.database[:_MAX_SQL_CHARACTERS],
                "user": request.settings.principal.name,
                **vars(request.stats),
            }
            if self._kind in _SHOWN_KINDS:
                details["sql"] = redacted(request.text[:_MAX_SQL_CHARACTERS])
            self._step.report("query", details, error, is_root=True)
