"""The simple and the extended query protocols, for a client that has logged in."""

from typing import NamedTuple

from kalends.errors import Error, LimitError, SqlSyntaxError
from kalends_common.limits import Limits
from kalends_common.logs import presentable
from kalends_frontend.api.postgres import commands, statement, variables
from kalends_frontend.api.postgres.portals import Portal, PortalRunner, PreparedStatement
from kalends_frontend.api.postgres.protocol import errors, messages, parameters, replies
from kalends_frontend.api.postgres.protocol.channel import PgChannel
from kalends_frontend.api.postgres.protocol.messages import expand_formats
from kalends_frontend.api.postgres.session import PgSession
from kalends_frontend.api.postgres.transaction import describe_writes
from kalends_frontend.execution.result import ResultColumn
from kalends_frontend.execution.stalls import StallMonitor

_MAX_PARAMETERS = 65_535
_MAX_NAME_CHARACTERS = 255
_KINDS = b"QPBDECHSF"
_SYNC, _TERMINATE = b"S", b"X"
_ENDS_IN_READY = (b"Q", _SYNC, b"F")


class _Excerpt(NamedTuple):
    """One statement of the text that a client sent, and its offset in that text."""

    offset: int = 0
    text: str = ""


class PgConnection:
    """The loop that reads one client's messages and answers each of them."""

    def __init__(
        self, channel: PgChannel, session: PgSession, limits: Limits, stalls: StallMonitor
    ) -> None:
        self._channel, self._session, self._limits = channel, session, limits
        self.runner = PortalRunner(session, channel, limits, stalls)
        self._reported: dict[str, str] = {}
        self._writes_when_ready = 0
        self._current = _Excerpt()
        """The statement being handled, from which an error's position is counted."""

    def serve(self) -> None:
        """Answers messages until the client leaves.

        After an error in the extended protocol, messages are ignored until the next Sync.
        """
        is_skipping = False
        try:
            self._send_ready()
            while True:
                kind, body = self._channel.read_message()
                if kind == _TERMINATE:
                    return
                if kind not in _KINDS:
                    raise messages.violation(f"There is no message of the kind {kind!r}")
                if is_skipping and kind != _SYNC:
                    continue
                succeeded = self._answer(kind, body)
                is_skipping = not succeeded and kind not in _ENDS_IN_READY
                if kind in _ENDS_IN_READY:
                    self._send_ready()
        finally:
            self.runner.close_all(even_held=True)

    def _answer(self, kind: bytes, body: bytes | None) -> bool:
        """Answers one message, whose body is None if it was too long.

        Returns False after an error.
        """
        self._current = _Excerpt()
        try:
            if body is None:
                remedy = "Split it, or send rows as line protocol or Arrow"
                raise self._limits.refusal("max_sql_bytes", "The length of a message", remedy)
            self._handle(messages.message(kind, body))
        except ConnectionError:
            raise
        except RecursionError:
            what = "The depth of the statement, with its aliases written out,"
            self._send_error(self._limits.refusal("max_depth", what, "Nest less deeply"))
        except Exception as raised:
            self._send_error(presentable(raised))
        else:
            return True
        return False

    def _send_error(self, error: Error) -> None:
        session, offset, detail = self._session, None, ""
        if self._current.text:
            offset = errors.offset_in(self._current.text, error)
        if offset is not None:
            offset += self._current.offset
        if session.transaction:
            session.transaction.has_failed = True
        elif writes := session.writes - self._writes_when_ready:
            detail = f"Not rolled back: {describe_writes(writes)} sent along with this statement."
        self._channel.send(replies.error(error, offset, detail))
        self._channel.flush()

    def _send_ready(self) -> None:
        """Reports the variables that have changed, and then sends ReadyForQuery."""
        session = self._session
        if session.transaction is None:
            self.runner.close_all()
        shown = session.shown()
        for name in variables.REPORTED:
            value = shown[name.lower()]
            if self._reported.get(name) != value:
                self._reported[name] = value
                self._channel.send(replies.parameter_status(name, value))
        self._writes_when_ready = session.writes
        self._channel.send(replies.ready(session.status))
        self._channel.flush()

    def _handle(self, message: messages.Message) -> None:
        runner, send = self.runner, self._channel.send
        match message:
            case messages.Query(text):
                self._query(text)
            case messages.Parse():
                runner.prepare(_checked_name(message.name), self._parse(message))
                send(replies.PARSE_COMPLETE)
            case messages.Bind():
                runner.open(_checked_name(message.portal), self._bind(message))
                send(replies.BIND_COMPLETE)
            case messages.Describe(is_portal=True):
                self._describe_portal(runner.portal(message.name))
            case messages.Describe():
                self._describe_statement(runner.prepared(message.name))
            case messages.Execute(name, max_rows):
                portal = runner.portal(name)
                self._make_current(portal.prepared)
                runner.execute(portal, max_rows)
            case messages.Close(is_portal, name):
                if is_portal:
                    runner.close(name)
                else:
                    runner.deallocate(name)
                send(replies.CLOSE_COMPLETE)
            case messages.Flush():
                self._channel.flush()

    def _query(self, text: str) -> None:
        """Runs each statement of a simple Query message."""
        self._current = _Excerpt(0, text)
        for excerpt in _split(text):
            self._current = excerpt
            portal = Portal(PreparedStatement(statement.read(excerpt.text, self._limits)))
            self.runner.open("", portal)
            if excerpt.text:
                columns = self.runner.start(portal).result.columns
                if columns:
                    self._send_description(columns, ())
            self.runner.execute(portal)

    def _parse(self, message: messages.Parse) -> PreparedStatement:
        self._current = _Excerpt(0, message.text)
        self._current, *others = _split(message.text)
        if others:
            raise SqlSyntaxError("A prepared statement is one statement. Send one at a time.")
        offset, text = self._current
        read = statement.read(text, self._limits)
        self._session.check_usable(read)
        if read.parameter_count > _MAX_PARAMETERS:
            raise LimitError(f"A statement has at most {_MAX_PARAMETERS:,} parameters. Split it.")
        unstated = [0] * (read.parameter_count - len(message.type_oids))
        return PreparedStatement(read, [*message.type_oids, *unstated], offset)

    def _bind(self, message: messages.Bind) -> Portal:
        prepared = self.runner.prepared(message.statement)
        self._session.check_usable(prepared.statement)
        if len(message.values) != len(prepared.oids):
            counts = f"{len(message.values)} values for {len(prepared.oids)} parameters"
            problem = f"Bind gives {counts}. Give one for each."
            raise errors.PgError(errors.SqlState.PROTOCOL_VIOLATION, problem)
        formats = expand_formats(message.binary_parameters, len(prepared.oids))
        given = enumerate(zip(prepared.oids, message.values, formats, strict=True), 1)
        values = [parameters.decode(number, *each) for number, each in given]
        size = sum(len(value or b"") + 4 for value in message.values)
        return Portal(prepared, values, message.binary_results, size, described=prepared.described)

    def _describe_statement(self, prepared: PreparedStatement) -> None:
        self._make_current(prepared)
        prepared.oids = self._session.parameter_types(prepared.statement, prepared.oids)
        prepared.described = self.runner.columns(prepared)
        self._channel.send(replies.parameter_description(prepared.oids))
        self._send_description(prepared.described, ())

    def _describe_portal(self, portal: Portal) -> None:
        """Sends the description of a portal's result columns.

        A SELECT without INTO is started to learn them, since Execute is about to follow. A write is
        not, since Describe must change nothing.
        """
        prepared = portal.prepared
        self._make_current(prepared)
        if prepared.statement.is_query:
            columns = self.runner.start(portal).result.columns
        else:
            columns = self.runner.columns(prepared)
        self._send_description(columns, portal.formats)
        portal.described = prepared.described = columns

    def _send_description(
        self, columns: tuple[ResultColumn, ...], formats: tuple[bool, ...]
    ) -> None:
        if columns:
            self._channel.send(
                replies.row_description(columns, expand_formats(formats, len(columns)))
            )
        else:
            self._channel.send(replies.NO_DATA)

    def _make_current(self, prepared: PreparedStatement) -> None:
        self._current = _Excerpt(prepared.offset, prepared.statement.text)


def _split(text: str) -> list[_Excerpt]:
    """Returns the statements in a text, or one empty statement if it has none."""
    return [_Excerpt(offset, each) for offset, each in commands.split(text)] or [_Excerpt()]


def _checked_name(name: str) -> str:
    if len(name) > _MAX_NAME_CHARACTERS:
        raise LimitError(
            f"A statement's or portal's name has at most {_MAX_NAME_CHARACTERS} characters."
        )
    return name
