"""Keeps what SET and USE leave for later statements, since a frontend keeps no session."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import pyarrow as pa

import kalends
from kalends_cli.client.script import ScriptStatement
from kalends_common.catalog import names

Connect = Callable[[str], AbstractContextManager[kalends.Connection]]
"""A function that opens a connection to the database of a given name."""

_NO_RESULT = pa.table({})


class ClientSession:
    """The current database and settings, with a connection that is opened when it is needed."""

    def __init__(self, connect: Connect, database: str) -> None:
        self.database = database
        self._connect = connect
        self._settings: dict[str, str] = {}
        self._open = ExitStack()
        self._connection: kalends.Connection | None = None

    def run(self, statement: ScriptStatement) -> pa.RecordBatchReader:
        """Runs a statement and streams its result. SET and USE change the session instead."""
        tokens = statement.tokens if statement.text[:3].upper() in ("SET", "USE") else []
        match [token.upper() for token in tokens]:
            case ["USE", _]:
                self._use(_unquoted(tokens[1]))
            case ["SET", "TIME", "ZONE", _, *_]:
                self._set("time_zone", tokens[3:])
            # If a request id lasted, every later write would be taken for a repeat.
            case ["SET", name, "=" | "TO", _, *_] if name != "REQUEST_ID":
                self._set(name.lower(), tokens[3:])
            case _:
                return self._connected().stream(statement.text, (), **self._settings)
        return _NO_RESULT.to_reader()

    def query(self, sql: str, *parameters: object) -> pa.Table:
        """Runs a query that the user did not type, and returns its whole result.

        The session's database and settings apply to it.
        """
        return self._connected().query(sql, parameters, **self._settings)

    def close(self) -> None:
        """Cancels whatever is running. The next statement connects again."""
        self._connection = None
        self._open.close()

    def _connected(self) -> kalends.Connection:
        if self._connection is None:
            self._connection = self._open.enter_context(self._connect(self.database))
        return self._connection

    def _set(self, name: str, value: list[str]) -> None:
        """Changes a setting once the server has accepted it. `value` is the value's tokens."""
        settings = {key: text for key, text in self._settings.items() if key != name}
        if [token.upper() for token in value] != ["DEFAULT"]:
            settings[name] = "".join(map(_unquoted, value))
        if name in ("sql", "parameters", "self"):  # `query` has these as its own arguments.
            raise kalends.SemanticError(f"There is no setting {names.quote(name)}. Correct it.")
        self._connected().query("SELECT 1", (), **settings)  # refuses a bad name or value
        self._settings = settings

    def _use(self, name: str) -> None:
        known = self.query("SHOW DATABASES")["name"].to_pylist()
        if (found := names.match(name, known)) is None:
            remedy = names.suggest(name, known, "SHOW DATABASES lists them.")
            raise kalends.NotFoundError(f"There is no database {names.quote(name)}. {remedy}")
        self.close()
        self.database = found


def _unquoted(token: str) -> str:
    mark = token[0]
    is_quoted = mark in "'\"`" and len(token) > 1 and token.endswith(mark)
    return token[1:-1].replace(2 * mark, mark) if is_quoted else token
