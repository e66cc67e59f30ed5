"""Splits a query's text into statements, and parses those that are about the session itself."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from kalends_frontend.api.postgres import variables
from kalends_frontend.sql.parser.base import Parser
from kalends_frontend.sql.parser.tokens import TokenKind, tokenize, unquote

_MAX_NAME_CHARACTERS = 255


@dataclass(frozen=True)
class TransactionModes:
    """The modes that BEGIN or SET TRANSACTION gives."""

    is_read_only: bool | None = None
    """True for READ ONLY, False for READ WRITE, and None if neither is given."""
    asks_for_snapshot: bool = False
    """Whether the isolation level is REPEATABLE READ or SERIALIZABLE."""


@dataclass(frozen=True)
class Begin:
    """`BEGIN` or `START TRANSACTION`."""

    modes: TransactionModes


@dataclass(frozen=True)
class SetModes:
    """`SET TRANSACTION`, or `SET SESSION CHARACTERISTICS AS TRANSACTION` if `is_default`."""

    modes: TransactionModes
    is_default: bool


@dataclass(frozen=True)
class End:
    """`COMMIT` or `END` if `commits`, and otherwise `ROLLBACK` or `ABORT`."""

    commits: bool


class SavepointAction(enum.Enum):
    """What a command does with a savepoint.

    A member's name is also the tag that CommandComplete carries for that command.
    """

    SAVEPOINT = enum.auto()
    RELEASE = enum.auto()
    ROLLBACK = enum.auto()


@dataclass(frozen=True)
class Savepoint:
    """`SAVEPOINT name`, `RELEASE name` or `ROLLBACK TO name`."""

    action: SavepointAction
    name: str


@dataclass(frozen=True)
class Set:
    """`SET name = value`, or `RESET name`."""

    name: str | None
    """The variable's name, or None for RESET ALL."""
    value: str | None
    """The new value, or None for the one that the session began with."""
    is_local: bool = False


@dataclass(frozen=True)
class Show:
    """`SHOW name`, for a session variable. Any other SHOW is Kalends SQL."""

    name: str


@dataclass(frozen=True)
class Unlisten:
    """`UNLISTEN *`, which connection pools send before they reuse a connection.

    It is accepted and ignored, since Kalends has no LISTEN.
    """


@dataclass(frozen=True)
class Discard:
    """`DISCARD ALL`, which resets the session."""


@dataclass(frozen=True)
class Deallocate:
    """`DEALLOCATE name`, or `DEALLOCATE ALL` if `name` is None."""

    name: str | None


@dataclass(frozen=True)
class Declare:
    """`DECLARE name CURSOR [WITH HOLD] FOR query`.

    `query_at` is the position in the statement's text at which the query starts.
    """

    name: str
    is_held: bool
    query_at: int


@dataclass(frozen=True)
class Fetch:
    """`FETCH count FROM name`. `count` is None for ALL."""

    name: str
    count: int | None


@dataclass(frozen=True)
class CloseCursor:
    """`CLOSE name`, or `CLOSE ALL` if `name` is None."""

    name: str | None


SessionCommand: TypeAlias = Begin | SetModes | End | Savepoint | Set | Show | Unlisten
"""A command about the session's variables or its transaction block."""
PortalCommand: TypeAlias = Discard | Deallocate | Declare | Fetch | CloseCursor
"""A command about the connection's prepared statements and portals."""

_SPELLED_OUT = {
    ("TIME", "ZONE"): "TimeZone",
    ("TRANSACTION", "ISOLATION", "LEVEL"): "transaction_isolation",
    ("SESSION", "AUTHORIZATION"): "session_authorization",
    ("NAMES",): "client_encoding",
    ("SCHEMA",): "search_path",
}
_REMEDIES = {
    "COPY": "Load files with kalends import, and save them with kalends sql or psql --csv.",
    "PREPARE": "Let the driver prepare statements.",
    "LISTEN": "Follow a table with kalends tail.",
}


def split(text: str) -> Iterator[tuple[int, str]]:
    """Yields the offset and text of each statement that is not empty.

    The semicolon before the END of a continuous query's body does not end the statement.
    """
    if ";" not in text and text.lstrip()[:1].isalpha():
        yield 0, text
        return
    first_keys: list[str] = []
    start, ended_at = 0, None
    for token in tokenize(text):
        if ended_at is not None and not (token.key == "END" and _opens_body(first_keys)):
            if first_keys:
                yield start, text[start:ended_at]
            first_keys = []
        ended_at = token.at if token.key == ";" else None
        if token.kind is TokenKind.END and first_keys:
            yield start, text[start:]
        elif ended_at is None and len(first_keys) < 2:
            start = start if first_keys else token.at
            first_keys.append(token.key)


def _opens_body(first_keys: list[str]) -> bool:
    return first_keys[:1] in (["CREATE"], ["ALTER"]) and first_keys[1:] in (["CQ"], ["CONTINUOUS"])


class CommandParser(Parser):
    """A parser for the PostgreSQL commands that the connection runs itself."""

    def command(self) -> SessionCommand | PortalCommand | None:
        """Returns the parsed command, or None if the text is some other statement."""
        if self.token.key in _REMEDIES:
            self.unsupported(self.token.key, _REMEDIES[self.token.key])
        command = self._command()
        if not (
            command is None or isinstance(command, Declare) or self.token.kind is TokenKind.END
        ):
            self.fail("the end of the statement")
        return command

    def _command(self) -> SessionCommand | PortalCommand | None:
        match verb := self.advance().key:
            case "BEGIN" | "START":
                self._skip("WORK", "TRANSACTION")
                return Begin(self._modes())
            case "COMMIT" | "END" | "ROLLBACK" | "ABORT":
                self._skip("WORK", "TRANSACTION")
                if verb == "ROLLBACK" and self.accept("TO"):
                    return self._savepoint(verb)
                return End(commits=verb in ("COMMIT", "END"))
            case "SAVEPOINT" | "RELEASE":
                return self._savepoint(verb)
            case "SET":
                return self._set()
            case "RESET":
                return Set(None if self.accept("ALL") else self._variable(), None)
            case "SHOW" if self.token.kind in (TokenKind.WORD, TokenKind.QUOTED):
                name = self._variable()
                return Show(name) if name.lower() in variables.KNOWN else None
            case "UNLISTEN":
                self.expect("*")
                return Unlisten()
            case "DISCARD":
                self.expect("ALL")
                return Discard()
            case "DEALLOCATE":
                self.accept("PREPARE")
                return Deallocate(None if self.accept("ALL") else self._identifier())
            case "DECLARE":
                return self._declare()
            case "FETCH":
                return self._fetch()
            case "CLOSE" if not (self.sees("CONTINUOUS", "QUERY") or self.peek(2).key == "UNTIL"):
                return CloseCursor(None if self.accept("ALL") else self._identifier())
        return None

    def _modes(self) -> TransactionModes:
        is_read_only, asks_for_snapshot = None, False
        while self.token.kind is not TokenKind.END:
            if self.accept("ISOLATION", "LEVEL"):
                level = self.one_of("READ", "REPEATABLE", "SERIALIZABLE")
                asks_for_snapshot = level != "READ"
                if level != "SERIALIZABLE":
                    self.one_of("COMMITTED", "UNCOMMITTED", "READ")
            elif not (self.accept("DEFERRABLE") or self.accept("NOT", "DEFERRABLE")):
                self.expect("READ")
                is_read_only = self.one_of("ONLY", "WRITE") == "ONLY"
            self.accept(",")
        return TransactionModes(is_read_only, asks_for_snapshot)

    def _savepoint(self, verb: str) -> Savepoint:
        self.accept("SAVEPOINT")
        return Savepoint(SavepointAction[verb], self._identifier())

    def _set(self) -> Set | SetModes:
        if self.accept("SESSION", "CHARACTERISTICS", "AS", "TRANSACTION"):
            return SetModes(self._modes(), is_default=True)
        is_local = self.sees("LOCAL")
        if not self.sees("SESSION", "AUTHORIZATION"):
            self._skip("LOCAL", "SESSION")
        if self.accept("TRANSACTION"):
            return SetModes(self._modes(), is_default=False)
        name = self._variable()
        self._skip("=", "TO")
        if self.accept("DEFAULT") or self.accept("LOCAL"):
            return Set(name, None, is_local)
        return Set(name, ", ".join(self.several(self._value)), is_local)

    def _variable(self) -> str:
        spelled_out = (name for words, name in _SPELLED_OUT.items() if self.accept(*words))
        return next(spelled_out, None) or self.name("a setting", even_reserved=True)

    def _value(self) -> str:
        sign = self.advance().text if self.token.key in ("+", "-") else ""
        if self.token.kind in (TokenKind.SYMBOL, TokenKind.END, TokenKind.PLACEHOLDER):
            self.fail("a string, a duration, a word or a number")
        return sign + unquote(self.advance())

    def _declare(self) -> Declare:
        name = self._identifier()
        self.accept("NO", "SCROLL")
        if self.token.key in ("SCROLL", "BINARY"):
            self.unsupported(f"{self.token.key} cursors", "Declare a plain one.")
        self.expect("CURSOR")
        is_held = not self.accept("WITHOUT", "HOLD") and self.accept("WITH", "HOLD")
        self.expect("FOR")
        return Declare(name, is_held, self.token.at)

    def _fetch(self) -> Fetch:
        self._skip("FORWARD", "NEXT")
        count: int | None = 1
        if self.accept("ALL"):
            count = None
        elif self.token.kind is TokenKind.NUMBER and self.token.text.isdigit():
            count = int(self.advance().text[:18])
        self._skip("FROM", "IN")
        return Fetch(self._identifier(), count)

    def _identifier(self) -> str:
        """Reads a name, in lower case unless it is quoted.

        Protocol messages name statements and portals exactly, so `CLOSE C1` must look for `c1`.
        """
        is_quoted, name = self.token.kind is TokenKind.QUOTED, self.name()[:_MAX_NAME_CHARACTERS]
        return name if is_quoted else name.lower()

    def _skip(self, *keys: str) -> None:
        if self.token.key in keys:
            self.advance()
