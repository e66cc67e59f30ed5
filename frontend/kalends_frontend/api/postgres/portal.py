"""A statement with its values, whose rows are computed only as the client asks for them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from kalends_common.limits import MIB
from kalends_frontend.api.postgres import rows, wire_types
from kalends_frontend.api.postgres.failures import PgError, State
from kalends_frontend.api.postgres.messages import each_format
from kalends_frontend.api.postgres.session import Outcome
from kalends_frontend.api.postgres.statement import Statement
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.result import ResultColumn
from kalends_frontend.execution.stalls import STREAM_BYTES, ClientWait, StallMonitor
from kalends_frontend.sql.syntax import Parameter

_PIECE_BYTES = MIB
_ROW_BYTES = 256
"""A generous guess, by which a small cursor is told from a large one."""


@dataclass
class Prepared:
    statement: Statement
    oids: Sequence[int] = ()
    offset: int = 0
    """Of the statement in the text that the client sent."""
    described: tuple[ResultColumn, ...] | None = None
    """What the client was last told, and so will read its rows as."""

    @property
    def size(self) -> int:
        return len(self.statement.text) + 4 * len(self.oids)


@dataclass
class Portal:
    prepared: Prepared
    values: Sequence[Parameter] = ()
    formats: tuple[bool, ...] = ()
    value_bytes: int = 0
    is_held: bool = False
    """Whether it outlives its transaction."""
    end: Cancellation = field(default_factory=Cancellation)
    outcome: Outcome | None = None
    described: tuple[ResultColumn, ...] | None = None
    is_done: bool = False
    _unsent: pa.RecordBatch | None = None
    _idle: ClientWait | None = None
    """The wait until the client asks for more rows."""

    def watch(self, stalls: StallMonitor) -> None:
        """Lets it stay idle while nobody needs what it holds. Call this once it has run."""
        self._idle = stalls.wait(self.end, lambda: None, is_timed=False)
        self._rest()
        self.end.on_cancel(self._let_go)

    def take(self, count: int | None) -> Iterator[pa.RecordBatch]:
        """The next rows, up to so many, in pieces of a size to send."""
        assert self.outcome is not None
        if self._idle:
            self._idle.finish()
        while count != 0 and not self.is_done:
            with self.end:
                batch = self._unsent or next(self.outcome.result.batches, None)
                self.end.check()  # Or rows that `_let_go` has just freed would be skipped.
            if batch is None:
                self.is_done = True
                self.end.cancel()
            elif batch.num_rows:
                size = max(1, len(batch) * _PIECE_BYTES // (batch.nbytes + 1))
                piece = batch.slice(0, min(size, count or size))
                self._unsent = batch.slice(len(piece))
                count = count and count - len(piece)
                yield piece
        self._rest()

    def _rest(self) -> None:
        if self._idle and self.outcome:
            shipped_bytes = _ROW_BYTES * self.outcome.result.stats.rows_shipped
            self._idle.answer_bytes = min(max(shipped_bytes, _ROW_BYTES), STREAM_BYTES)
            self._idle.begin()
            if self.end.is_cancelled:
                self._idle.finish()

    def _let_go(self) -> None:
        """Frees its unsent rows once `end` is cancelled, on any thread."""
        assert self._idle is not None
        self._idle.finish()
        self._unsent = None

    def encode(self, batch: pa.RecordBatch) -> bytes:
        assert self.outcome is not None
        result = self.outcome.result
        types = [column.type for column in result.columns]
        if self.described is not None and not _suits(batch, result.columns, self.described):
            message = (
                "The statement's columns have changed since it was prepared. Prepare it again."
            )
            raise PgError(State.NOT_SUPPORTED, message)
        return rows.data_rows(batch, types, each_format(self.formats, len(types)), result.calendar)


def _suits(
    batch: pa.RecordBatch, columns: Sequence[ResultColumn], described: Sequence[ResultColumn]
) -> bool:
    return len(columns) == len(described) and all(
        wire_types.of(column.type) is wire_types.of(told.type) or values.null_count == len(values)
        for values, column, told in zip(batch.columns, columns, described, strict=True)
    )
