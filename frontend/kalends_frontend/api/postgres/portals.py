"""A connection's prepared statements and portals, and the running of a portal.

A portal is PostgreSQL's word for a statement with its parameters' values, and a cursor is a portal
with a name. Its rows are computed only as the client asks for them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pyarrow as pa

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.limits import MIB, Limits
from kalends_frontend.api.postgres import commands, statement
from kalends_frontend.api.postgres.protocol import replies, rows, wire_types
from kalends_frontend.api.postgres.protocol.channel import PgChannel
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.protocol.messages import expand_formats
from kalends_frontend.api.postgres.session import NO_CALENDAR, PgSession, TaggedResult
from kalends_frontend.api.postgres.statement import PgStatement
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.execution.stalls import STREAM_BYTES, ClientWait, StallMonitor, pieces
from kalends_frontend.sql.syntax import Parameter

_PIECE_BYTES = MIB
_ROW_BYTES = 256
"""A generous guess at the size of a row, for estimating the memory that an idle portal holds."""
_MEMORY_SHARE = 256
"""A connection's prepared statements may take 1/256 of the node's memory, as may its portals."""


@dataclass
class PreparedStatement:
    """A parsed statement, with the PostgreSQL type of each of its parameters."""

    statement: PgStatement
    oids: Sequence[int] = ()
    offset: int = 0
    """Where the statement starts in the text that the client sent."""
    described: tuple[ResultColumn, ...] | None = None
    """The result columns last described to the client, or None if none have been.

    The client will decode the rows by these types.
    """

    @property
    def size(self) -> int:
        """Roughly how many bytes the statement holds."""
        return len(self.statement.text) + 4 * len(self.oids)


@dataclass
class Portal:
    """A prepared statement with values for its parameters, and the state of its execution."""

    prepared: PreparedStatement
    values: Sequence[Parameter] = ()
    formats: tuple[bool, ...] = ()
    """Whether the client wants each column in binary.

    With no entry, all are text. A single entry applies to all.
    """
    value_bytes: int = 0
    is_held: bool = False
    """Whether the portal outlives its transaction, as a cursor declared WITH HOLD does."""
    cancellation: Cancellation = field(default_factory=Cancellation)
    tagged: TaggedResult | None = None
    """The statement's result, or None until the portal has been started."""
    described: tuple[ResultColumn, ...] | None = None
    is_done: bool = False
    _unsent: pa.RecordBatch | None = None
    _idle: ClientWait | None = None
    """The wait for the client to ask for more rows, during which the portal can be cut off."""

    def track_idleness(self, stalls: StallMonitor) -> None:
        """Lets `stalls` cancel the portal between fetches, to free its memory or admission slot.

        That happens only when resources are short, never for idleness alone. Call this after the
        portal's statement has started.
        """
        self._idle = stalls.wait(self.cancellation, lambda: None, is_timed=False)
        self._begin_idling()
        self.cancellation.on_cancel(self._release)

    def take(self, count: int | None) -> Iterator[pa.RecordBatch]:
        """Yields the next `count` rows, or all if that is None, in batches of a size to send."""
        assert self.tagged is not None
        if self._idle:
            self._idle.finish()
        while count != 0 and not self.is_done:
            with self.cancellation:
                batch = self._unsent or next(self.tagged.result.batches, None)
                self.cancellation.check()  # Otherwise rows that `_release` freed would be skipped.
            if batch is None:
                self.is_done = True
                self.cancellation.cancel()
            elif batch.num_rows:
                size = max(1, len(batch) * _PIECE_BYTES // (batch.nbytes + 1))
                piece = batch.slice(0, min(size, count or size))
                self._unsent = batch.slice(len(piece))
                if count is not None:
                    count -= len(piece)
                yield piece
        self._begin_idling()

    def _begin_idling(self) -> None:
        if self._idle and self.tagged:
            shipped_bytes = _ROW_BYTES * self.tagged.result.stats.rows_shipped
            self._idle.answer_bytes = min(max(shipped_bytes, _ROW_BYTES), STREAM_BYTES)
            self._idle.begin()
            if self.cancellation.is_cancelled:
                self._idle.finish()

    def _release(self) -> None:
        """Frees the unsent rows. It is called on cancellation, from any thread."""
        assert self._idle is not None
        self._idle.finish()
        self._unsent = None

    def encode(self, batch: pa.RecordBatch) -> bytes:
        """Returns the batch as DataRow messages.

        Raises `PgError` if its column types differ from those that were described to the client.
        """
        assert self.tagged is not None
        result = self.tagged.result
        types = [column.type for column in result.columns]
        if self.described is not None and not _matches_description(
            batch, result.columns, self.described
        ):
            message = (
                "The statement's columns have changed since it was prepared. Prepare it again."
            )
            raise PgError(SqlState.NOT_SUPPORTED, message)
        return rows.data_rows(
            batch, types, expand_formats(self.formats, len(types)), result.calendar
        )


def _matches_description(
    batch: pa.RecordBatch, columns: Sequence[ResultColumn], described: Sequence[ResultColumn]
) -> bool:
    """Returns whether each column has the type that was described, or is all NULL."""
    return len(columns) == len(described) and all(
        wire_types.of(column.type) is wire_types.of(described_column.type)
        or values.null_count == len(values)
        for values, column, described_column in zip(batch.columns, columns, described, strict=True)
    )


class PortalRunner:
    """The prepared statements and portals of one connection, by name, and the code that runs them.

    The name "" is PostgreSQL's unnamed statement or portal, and a new one replaces the old.
    """

    def __init__(
        self, session: PgSession, channel: PgChannel, limits: Limits, stalls: StallMonitor
    ) -> None:
        self._session, self._channel, self._limits = session, channel, limits
        self._stalls = stalls
        self._statements: dict[str, PreparedStatement] = {}
        self._portals: dict[str, Portal] = {}
        self._running: Portal | None = None

    def cancel(self, reason: str) -> None:
        """Cancels the portal that is running, if any. Any thread may call this."""
        if running := self._running:
            running.cancellation.cancel(reason)

    def prepare(self, name: str, prepared: PreparedStatement) -> None:
        """Keeps a prepared statement.

        Raises if its name is taken or the connection has too many.
        """
        if name:
            if name in self._statements:
                problem = f"The statement {_quoted(name)} exists. DEALLOCATE it first."
                raise PgError(SqlState.DUPLICATE_STATEMENT, problem)
            sizes = [each.size for other, each in self._statements.items() if other]
            self._check_limits("max_pg_statements", "prepared statements", [*sizes, prepared.size])
        self._statements[name] = prepared

    def prepared(self, name: str) -> PreparedStatement:
        if name not in self._statements:
            raise PgError(
                SqlState.NO_STATEMENT, f"There is no statement {_quoted(name)}. Prepare it."
            )
        return self._statements[name]

    def deallocate(self, name: str) -> None:
        self._statements.pop(name, None)

    def open(self, name: str, portal: Portal) -> None:
        """Keeps a portal. Raises if its name is taken or the connection has too many."""
        if name and name in self._portals:
            raise PgError(
                SqlState.DUPLICATE_PORTAL, f"The cursor {_quoted(name)} exists. CLOSE it."
            )
        self.close(name)
        if name:
            kept = [portal, *(each for other, each in self._portals.items() if other)]
            sizes = [each.prepared.size + each.value_bytes for each in kept]
            self._check_limits("max_pg_portals", "cursors", sizes)
        self._portals[name] = portal

    def portal(self, name: str) -> Portal:
        if name not in self._portals:
            problem = f"There is no cursor {_quoted(name)}. One lasts until its transaction ends."
            raise PgError(SqlState.NO_PORTAL, problem)
        return self._portals[name]

    def close(self, name: str) -> None:
        if portal := self._portals.pop(name, None):
            portal.cancellation.cancel()

    def close_all(self, *, even_held: bool = False) -> None:
        """Closes the portals at a transaction's end.

        Those declared WITH HOLD stay, unless `even_held`.
        """
        for name, portal in list(self._portals.items()):
            if even_held or not portal.is_held:
                self.close(name)

    def columns(self, prepared: PreparedStatement) -> tuple[ResultColumn, ...]:
        """Returns the columns that a statement would give, without running it."""
        self._session.check_usable(prepared.statement)
        if isinstance(command := prepared.statement.command, commands.Fetch):
            return self.start(self.portal(command.name)).result.columns
        return self._session.columns(prepared.statement, prepared.oids)

    def start(self, portal: Portal) -> TaggedResult:
        """Runs the portal's statement, unless that was done already.

        Its rows are computed when read.
        """
        own = portal.prepared.statement
        self._session.check_usable(own)
        if portal.tagged is None:
            with self._working_on(portal):
                portal.cancellation.check()
                if isinstance(own.command, commands.PortalCommand):
                    portal.tagged = self._command(own.command, portal)
                else:
                    portal.tagged = self._session.run(own, portal.values, portal.cancellation)
                    portal.track_idleness(self._stalls)
        return portal.tagged

    def execute(self, portal: Portal, max_rows: int | None = None) -> None:
        """Sends up to `max_rows` of the portal's rows, and then CommandComplete
        or PortalSuspended.
        """
        if portal.prepared.statement.is_empty:
            return self._channel.send(replies.EMPTY_QUERY)
        result, tag = self.start(portal)
        count = 0
        waiting = self._stalls.wait(portal.cancellation, self._channel.interrupt, STREAM_BYTES)
        with self._working_on(portal):
            for batch in portal.take(max_rows):
                for piece in pieces(portal.encode(batch)):
                    with waiting:
                        self._channel.send(piece)
                count += len(batch)
        if self._session.wants_warnings:
            self._channel.send(*map(replies.warning, result.warnings))
        result.warnings.clear()
        if isinstance(portal.prepared.statement.command, commands.End):
            self.close_all()
        done = replies.complete(tag(result.rows_written or count))
        return self._channel.send(done if portal.is_done else replies.PORTAL_SUSPENDED)

    @contextmanager
    def _working_on(self, portal: Portal) -> Iterator[None]:
        """Makes the portal the one that `cancel` reaches, and cancels it if the block raises."""
        outer, self._running = self._running, portal
        try:
            yield
        except BaseException:
            portal.cancellation.cancel("This portal has failed. Bind it again.")
            raise
        finally:
            self._running = outer

    def _check_limits(self, limit: str, things: str, sizes: list[int]) -> None:
        """Raises `LimitError` if a connection's statements or portals are too many or too large.

        `sizes` has the bytes of each, `limit` names the field of `Limits` that bounds their number,
        and `things` is what the error calls them.
        """
        what, remedy = f"of this connection's {things}", "Close some"
        self._limits.check(limit, len(sizes), f"The number {what}", remedy)
        size = _MEMORY_SHARE * sum(sizes)
        self._limits.check("memory_bytes", size, f"{_MEMORY_SHARE} times the size {what}", remedy)

    def _command(self, command: commands.PortalCommand, portal: Portal) -> TaggedResult:
        match command:
            case commands.Fetch(name, count):
                cursor = self.portal(name)
                result = self.start(cursor).result
                portal.cancellation.on_cancel(
                    lambda: None if portal.is_done else cursor.cancellation.cancel()
                )
                return TaggedResult(replace(result, batches=cursor.take(count)), "FETCH {}".format)
            case commands.Declare():
                self._declare(command, portal)
                tag = "DECLARE CURSOR"
            case commands.CloseCursor(name):
                if name:
                    self.portal(name)  # Refuses a name that is unknown.
                    self.close(name)
                else:
                    self._close_named()
                tag = "CLOSE CURSOR"
            case commands.Deallocate(name):
                if name:
                    self.prepared(name)  # Refuses a name that is unknown.
                    self.deallocate(name)
                else:
                    self._statements.clear()
                tag = "DEALLOCATE" if name else "DEALLOCATE ALL"
            case commands.Discard():
                self._statements.clear()
                self._close_named()
                self._session.reset()
                tag = "DISCARD ALL"
        return TaggedResult(Result(NO_CALENDAR), lambda _: tag)

    def _close_named(self) -> None:
        for name in self._portals.keys() - {""}:
            self.close(name)

    def _declare(self, command: commands.Declare, portal: Portal) -> None:
        text, at = portal.prepared.statement.text, command.query_at
        # Blanked and not cut, so that an error in the query is placed in the whole statement.
        blanked = "".join("\n" if each == "\n" else " " for each in text[:at]) + text[at:]
        query = statement.read(blanked, self._limits)
        if not query.is_query:
            raise SemanticError("A cursor is for a SELECT without INTO. Give it one.")
        if not (command.is_held or self._session.transaction):
            problem = "A cursor lasts until its transaction ends. BEGIN one, or add WITH HOLD."
            raise PgError(SqlState.NO_TRANSACTION, problem)
        cursor = Portal(
            PreparedStatement(query), portal.values, (), portal.value_bytes, is_held=command.is_held
        )
        self.open(command.name, cursor)
        try:
            self.start(cursor)
        except BaseException:
            self.close(command.name)
            raise


def _quoted(name: str) -> str:
    return names.quote(name[:60])
