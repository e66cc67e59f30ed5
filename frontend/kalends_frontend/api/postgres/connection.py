"""The simple and the extended protocol, for a client that has been let in."""

from kalends.errors import Error, LimitError, SqlSyntaxError
from kalends_common.limits import Limits
from kalends_common.logs import presentable
from kalends_frontend.api.postgres import commands, statement, variables
from kalends_frontend.api.postgres.portals import Portal, PortalRunner, PreparedStatement
from kalends_frontend.api.postgres.protocol import errors, messages, parameters, replies
from kalends_frontend.api.postgres.protocol.channel import PgChannel
from kalends_frontend.api.postgres.protocol.messages import each_format
from kalends_frontend.api.postgres.session import PgSession
from kalends_frontend.api.postgres.transaction import count_of
from kalends_frontend.execution.result import ResultColumn
from kalends_frontend.execution.stalls import StallMonitor

_MAX_PARAMETERS = 65_535
_MAX_NAME_CHARACTERS = 255
_KINDS = b"QPBDECHSF"
_ENDS_IN_READY = (b"Q", b"S", b"F")


class PgConnection:
    def __init__(
        self, channel: PgChannel, session: PgSession, limits: Limits, stalls: StallMonitor
    ) -> None:
        self._channel, self._session, self._limits = channel, session, limits
        self.runner = PortalRunner(session, channel, limits, stalls)
        self._reported: dict[str, str] = {}
        self._writes_when_ready = 0
        self._place = (0, "")
        """The offset and text of the statement that an error would be about."""

    def serve(self) -> None:
        """Until the client leaves. After an error, the extended protocol skips to its next Sync."""
        is_skipping = False
        try:
            self._ready()
            while (received := self._channel.read_message())[0] != b"X":
                kind, body = received
                if kind not in _KINDS:
                    raise messages.violation(f"There is no message of the kind {kind!r}")
                if is_skipping and kind != b"S":
                    continue
                is_skipping = not self._answer(kind, body) and kind not in _ENDS_IN_READY
                if kind in _ENDS_IN_READY:
                    self._ready()
        finally:
            self.runner.close_all(even_held=True)

    def _answer(self, kind: bytes, body: bytes | None) -> bool:
        """False if the answer was an error."""
        self._place = (0, "")
        try:
            if body is None:
                remedy = "Split it, or send rows as line protocol or Arrow"
                raise self._limits.refusal("max_sql_bytes", "The length of a message", remedy)
            self._handle(messages.message(kind, body))
        except ConnectionError:
            raise
        except RecursionError:
            what = "The depth of the statement, with its aliases written out,"
            self._fail(self._limits.refusal("max_depth", what, "Nest less deeply"))
        except Exception as raised:
            self._fail(presentable(raised))
        else:
            return True
        return False

    def _fail(self, error: Error) -> None:
        (start, text), session = self._place, self._session
        offset, detail = errors.offset_in(text, error) if text else None, ""
        if session.transaction:
            session.transaction.has_failed = True
        elif writes := session.writes - self._writes_when_ready:
            detail = f"Not rolled back: {count_of(writes)} sent along with this statement."
        self._channel.send(
            replies.error(error, offset if offset is None else start + offset, detail)
        )
        self._channel.flush()

    def _ready(self) -> None:
        session = self._session
        if session.transaction is None:
            self.runner.close_all()
        shown = session.shown()
        for name in variables.REPORTED:
            if self._reported.get(name) != (value := shown[name.lower()]):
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
                runner.prepare(_checked(message.name), self._parse(message))
                send(replies.PARSE_COMPLETE)
            case messages.Bind():
                runner.open(_checked(message.portal), self._bind(message))
                send(replies.BIND_COMPLETE)
            case messages.Describe(is_portal=True):
                self._describe_portal(runner.portal(message.name))
            case messages.Describe():
                self._describe_statement(runner.prepared(message.name))
            case messages.Execute(name, max_rows):
                self._attend_to((portal := runner.portal(name)).prepared)
                runner.execute(portal, max_rows)
            case messages.Close(is_portal, name):
                (runner.close if is_portal else runner.deallocate)(name)
                send(replies.CLOSE_COMPLETE)
            case messages.Flush():
                self._channel.flush()

    def _query(self, text: str) -> None:
        self._place = (0, text)
        for self._place in list(commands.split(text)) or [(0, "")]:
            portal = Portal(PreparedStatement(statement.read(self._place[1], self._limits)))
            self.runner.open("", portal)
            if self._place[1] and (columns := self.runner.start(portal).result.columns):
                self._send_description(columns, ())
            self.runner.execute(portal)

    def _parse(self, message: messages.Parse) -> PreparedStatement:
        self._place = (0, message.text)
        self._place, *others = list(commands.split(message.text)) or [(0, "")]
        if others:
            raise SqlSyntaxError("A prepared statement is one statement. Send one at a time.")
        offset, text = self._place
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
        formats = each_format(message.binary_parameters, len(prepared.oids))
        given = enumerate(zip(prepared.oids, message.values, formats, strict=True), 1)
        values = [parameters.decode(number, *each) for number, each in given]
        size = sum(len(value or b"") + 4 for value in message.values)
        return Portal(prepared, values, message.binary_results, size, described=prepared.described)

    def _describe_statement(self, prepared: PreparedStatement) -> None:
        self._attend_to(prepared)
        prepared.oids = self._session.parameter_types(prepared.statement, prepared.oids)
        prepared.described = self.runner.columns(prepared)
        self._channel.send(replies.parameter_description(prepared.oids))
        self._send_description(prepared.described, ())

    def _describe_portal(self, portal: Portal) -> None:
        """A query begins here, since it is about to be executed. Nothing else does."""
        self._attend_to(prepared := portal.prepared)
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
            self._channel.send(replies.row_description(columns, each_format(formats, len(columns))))
        else:
            self._channel.send(replies.NO_DATA)

    def _attend_to(self, prepared: PreparedStatement) -> None:
        self._place = (prepared.offset, prepared.statement.text)


def _checked(name: str) -> str:
    if len(name) > _MAX_NAME_CHARACTERS:
        raise LimitError(
            f"A statement's or portal's name has at most {_MAX_NAME_CHARACTERS} characters."
        )
    return name
