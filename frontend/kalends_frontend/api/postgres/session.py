"""The state that a connection keeps between statements, and the running of a statement in it."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from kalends.errors import CancelledError, Error, InternalError, OutcomeUnknownError
from kalends_common.access.principal import Principal
from kalends_common.calendar import UTC, Calendar, Precision
from kalends_common.catalog.types import STRING
from kalends_common.catalog.users import Right
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.postgres import catalog, commands, describing
from kalends_frontend.api.postgres.catalog.functions import quote_ident
from kalends_frontend.api.postgres.protocol import wire_types
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.statement import PgStatement
from kalends_frontend.api.postgres.transaction import TransactionBlock, refuse_to_undo
from kalends_frontend.api.postgres.variables import SessionVariables
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.runtime.request import Request, Services
from kalends_frontend.settings import Settings
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import bind_select
from kalends_frontend.sql.syntax import Parameter
from kalends_frontend.statements import Statements

NO_CALENDAR = Calendar(UTC, Precision.NS)
"""A placeholder calendar, for a result that has no timestamps to format."""

_MAY_HAVE_WRITTEN = (OutcomeUnknownError, CancelledError, InternalError)
_COLUMNS_OF_WRITES = {("CREATE", "TOKEN"): (ResultColumn("token", STRING),)}


@dataclass(frozen=True)
class PgServices:
    """What all the PostgreSQL connections of a frontend share."""

    services: Services
    statements: Statements
    admission: Admission


class TaggedResult(NamedTuple):
    """A statement's result, with the tag that its CommandComplete message will carry."""

    result: Result
    tag: Callable[[int], str]
    """Makes the tag, such as `SELECT 3`, from the number of rows."""


class PgSession:
    """One connection's user, database, variables and transaction block."""

    def __init__(
        self, shared: PgServices, id_: int, user: str, principal: Principal, database: str
    ) -> None:
        self._shared, self._id, self._principal = shared, id_, principal
        self._cluster, self._user = shared.services.cluster, principal.name or user
        self._database = self._cluster.with_catalog(
            lambda known: principal.session_database(known, database)
        )
        self._initial = self._variables = SessionVariables()
        self.transaction: TransactionBlock | None = None
        self.writes = 0
        """How many of the session's statements have changed something, or may have."""

    def apply_startup_settings(self, given: dict[str, str]) -> None:
        """Sets the variables that came with the connection. RESET returns to these values."""
        for name, value in given.items():
            self._set(commands.Set(name, value))
        self._initial = self._variables.without_request_id()

    @property
    def status(self) -> bytes:
        """The transaction status of ReadyForQuery: idle (`I`), in a block (`T`), or in a failed one
        (`E`).
        """
        if self.transaction is None:
            return b"I"
        return b"E" if self.transaction.has_failed else b"T"

    @property
    def wants_warnings(self) -> bool:
        return self._variables.wants_warnings

    def shown(self) -> dict[str, str]:
        """Returns the value of every variable, by its name in lower case."""
        return self._variables.shown(self._database.time_zone) | {
            "search_path": quote_ident(self._database.name),
            "session_authorization": self._user,
            "transaction_read_only": "on" if self._is_read_only else "off",
        }

    def check_usable(self, statement: PgStatement) -> None:
        """Refuses a statement in a transaction that has failed, unless it ends or rolls back the
        block.
        """
        match statement.command:
            case commands.End() | commands.Savepoint(commands.SavepointAction.ROLLBACK):
                return
        if self.transaction and self.transaction.has_failed and not statement.is_empty:
            message = (
                "A statement of this transaction failed, so the rest are skipped. ROLLBACK it."
            )
            raise PgError(SqlState.FAILED_TRANSACTION, message)

    def run(
        self, statement: PgStatement, values: Sequence[Parameter], cancellation: Cancellation
    ) -> TaggedResult:
        """Runs a statement. The caller cancels `cancellation` when it is done with the result."""
        if isinstance(statement.command, commands.SessionCommand):
            return self._command(statement.command)
        held = ExitStack()
        held.enter_context(self._shared.admission.admit(cancellation))
        cancellation.on_cancel(held.close)
        if statement.catalog_query:
            view = self._catalog_view()
            if timeout_ms := self._settings().query_timeout_ms:
                cancellation.cancel_after(timeout_ms)
            answer = catalog.prepare(
                statement.text, statement.catalog_query, values, view, cancellation
            )
            return TaggedResult(Result(NO_CALENDAR, *answer), statement.tag)
        run = self._write if statement.writes else self._execute
        result = run(statement.text, values, cancellation)
        if statement.words == ("ALTER", "USER"):
            self._principal = self._principal.with_new_password(self._cluster.member.catalog)
        return TaggedResult(result, statement.tag)

    def parameter_types(self, statement: PgStatement, stated: Sequence[int]) -> Sequence[int]:
        """Returns each parameter's type oid, inferring those that the client left unstated."""
        is_ours = not (statement.command or statement.catalog_query or statement.is_empty)
        if not is_ours or {*stated}.isdisjoint(wire_types.UNSTATED):
            return [wire_types.TEXT.oid if oid in wire_types.UNSTATED else oid for oid in stated]
        request = self._request(statement, ())
        return self._cluster.with_catalog(
            lambda known: describing.parameter_types(request.context(known), statement.tree, stated)
        )

    def columns(self, statement: PgStatement, oids: Sequence[int]) -> tuple[ResultColumn, ...]:
        """Returns the columns that a statement would give, without reading or changing
        any table.
        """
        if not statement.only_reads:
            return _COLUMNS_OF_WRITES.get(statement.words, ())
        tree = None if statement.command else statement.tree
        values = describing.samples(tree, oids) if tree else []
        cancellation = Cancellation()
        try:
            if isinstance(tree, syntax.Explain):
                return self._execute("EXPLAIN SELECT 1", (), cancellation).columns
            if statement.catalog_query or not isinstance(tree, syntax.Select):
                return self.run(statement, values, cancellation).result.columns
            request = self._request(statement, values)
            with self._shared.admission.admit():
                query = self._cluster.with_catalog(lambda c: bind_select(request.context(c), tree))
            return tuple(ResultColumn(column.name, column.ref.type) for column in query.columns)
        finally:
            cancellation.cancel()

    def reset(self) -> None:
        self._set(commands.Set(None, None))

    @property
    def _is_read_only(self) -> bool:
        return (self.transaction or self._variables).is_read_only

    def _settings(self) -> Settings:
        return replace(self._variables.settings(self._database.name), principal=self._principal)

    def _request(self, statement: PgStatement, values: Sequence[Parameter]) -> Request:
        return Request(self._shared.services, statement.text, self._settings(), values)

    def _execute(
        self, text: str, values: Sequence[Parameter], cancellation: Cancellation
    ) -> Result:
        return self._shared.statements.execute(text, values, self._settings(), cancellation)

    def _write(self, text: str, values: Sequence[Parameter], cancellation: Cancellation) -> Result:
        if self._is_read_only:
            message = "This transaction or session is READ ONLY. Write in one that is not."
            raise PgError(SqlState.READ_ONLY, message)
        try:
            result = self._execute(text, values, cancellation)
        except Exception as error:
            if isinstance(error, _MAY_HAVE_WRITTEN) or not isinstance(error, Error):
                self.writes += 1
            raise
        finally:  # The request id would make every later write a repeat of this one.
            self._variables = self._variables.without_request_id()
        self.writes += 1
        return result

    def _catalog_view(self) -> catalog.View:
        """Returns the databases and tables that this user's queries of `pg_catalog` may see."""
        known = self._cluster.member.refresh()
        database = self._principal.session_database(known, self._database.name)
        readable = self._principal.databases(known, Right.READ).values()
        tables = [t for each in readable for t in known.tables_in(each).values()]
        return catalog.View(database, list(readable), tables, self._user, self._id, self.shown())

    def _command(self, command: commands.SessionCommand) -> TaggedResult:
        result, tag, block = Result(NO_CALENDAR), "SET", self.transaction
        match command:
            case commands.Show(name):
                value = pa.array([self.shown()[name.lower()]])
                result.columns, tag = (ResultColumn(name, STRING),), "SHOW"
                result.batches = iter([pa.record_batch([value], names=[name])])
            case commands.Set():
                self._set(command)
            case commands.Begin(modes):
                self.transaction = block or TransactionBlock(self._variables, self.writes)
                tag = "BEGIN"
                result.warnings += self._set_modes(modes, is_default=False)
            case commands.SetModes(modes, is_default):
                result.warnings += self._set_modes(modes, is_default=is_default)
            case commands.End(commits):
                if block:
                    tag = self._end(block, commits)
                elif commits:
                    tag = "COMMIT"
                else:
                    tag = "ROLLBACK"
                    result.warnings.append("There is no transaction, and nothing was rolled back.")
            case commands.Savepoint(action):
                self._savepoint(command)
                tag = action.name
            case commands.Unlisten():
                tag = "UNLISTEN"
        return TaggedResult(result, lambda _: tag)

    def _set(self, command: commands.Set) -> None:
        def changed(variables: SessionVariables) -> SessionVariables:
            if command.name is None:
                return self._initial
            if command.value is None:
                return variables.resetting(command.name, self._initial)
            return variables.setting(command.name, command.value)

        if (command.name or "").lower() == "search_path":
            return self._check_search_path(command.value)
        variables = changed(self._variables)
        if self.transaction and not command.is_local:
            self.transaction.committed_variables = changed(self.transaction.committed_variables)
        if self.transaction or not command.is_local:
            self._variables = variables
        return None

    def _check_search_path(self, path: str | None) -> None:
        schemas = (each.strip(' "') for each in (path or self._database.name).split(","))
        first = next((each for each in schemas if each not in ("$user", "pg_catalog")), "")
        if first != self._database.name:
            message = "search_path is always the session's database. Connect to another, or write "
            raise PgError(SqlState.BAD_SETTING, message + "other.table.")

    def _set_modes(self, modes: commands.TransactionModes, *, is_default: bool) -> list[str]:
        """Applies the modes to the open transaction, and returns warnings for the client.

        With `is_default`, they become the session's default for later transactions instead.
        """
        if modes.is_read_only is not None:
            if is_default:
                self._set(commands.Set("default_transaction_read_only", str(modes.is_read_only)))
            elif self.transaction:
                self.transaction.is_read_only = modes.is_read_only
        if modes.asks_for_snapshot:
            return ["Each statement has its own snapshot, as with READ COMMITTED."]
        return []

    def _end(self, block: TransactionBlock, commits: bool) -> str:
        """Ends a transaction block, and returns `COMMIT` or `ROLLBACK` for CommandComplete.

        A block that has failed is rolled back even if `commits`. A rollback raises if the block has
        written, since no write can be undone.
        """
        self.transaction = None
        if commits and not block.has_failed:
            self._variables = block.committed_variables.without_request_id()
            return "COMMIT"
        self._variables = block.start.variables.without_request_id()
        refuse_to_undo(self.writes - block.start.writes, "BEGIN")
        return "ROLLBACK"

    def _savepoint(self, command: commands.Savepoint) -> None:
        if (block := self.transaction) is None:
            raise PgError(SqlState.NO_TRANSACTION, "Savepoints are in transactions. BEGIN one.")
        match command.action:
            case commands.SavepointAction.SAVEPOINT:
                block.save(command.name, self._variables, self.writes)
            case commands.SavepointAction.RELEASE:
                block.release(command.name)
            case commands.SavepointAction.ROLLBACK:
                self._variables = block.return_to(command.name, self.writes).without_request_id()
