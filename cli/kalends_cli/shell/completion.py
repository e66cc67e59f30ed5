"""Completes keywords, and the names of tables, columns, databases and settings."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

import kalends
from kalends_cli.client.session import ClientSession
from kalends_cli.terminal import display
from kalends_common.catalog import names
from kalends_frontend.public.words import RESERVED, SETTING_NAMES

_UNRESERVED = """
    ADD ALTER ANALYZE BEGIN BIGINT BOOLEAN BY COLUMN COMPACT CONTINUOUS DATABASE DATABASES DECIMAL
    DEFAULT DELAY DELETE DESCRIBE DOUBLE DROP DYNAMIC EVERY EXISTS EXPLAIN FILL FILTER FLUSH GRANT
    IF INSERT KEY KILL NODES OVER PARTITION PASSWORD PRIMARY QUERIES QUERY RANGE REFRESH RESAMPLE
    REVOKE SET SHOW STRING SYSTEM_TIME TABLE TABLES TAG TIMESTAMP UBIGINT USE USER VALUES
    CLOSE REOPEN UNTIL
"""
_KEYWORDS = sorted(RESERVED.union(_UNRESERVED.split()))
_BEFORE_TABLES = {"FROM", "JOIN", "INTO", "TABLE", "DESCRIBE", "FLUSH", "COMPACT"}
_TOKEN = re.compile(r"""--[^\n]*|'[^']*'?|"(?:[^"]|"")*"?|\w+|\S""")
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")


@dataclass(frozen=True)
class CatalogNames:
    """The names of the databases, and of the current database's tables and columns."""

    databases: Sequence[str] = ()
    tables: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The names of each table's columns, by the table's name."""


class SqlCompleter(Completer):
    """Completes words at the prompt, with names that it fetches from the server and caches."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._known: CatalogNames | None = None

    def forget(self) -> None:
        """Drops the cached names, so that they are fetched again when they are next needed."""
        self._known = None

    def get_completions(self, document: Document, _: CompleteEvent) -> Iterator[Completion]:
        if self._known is None:
            with suppress(kalends.Error):  # Keywords can be completed all the same.
                self._known = self._fetch()
        return completions(document, self._known or CatalogNames())

    def _fetch(self) -> CatalogNames:
        tables: dict[str, list[str]] = {}
        sql = 'SELECT "table", name FROM system.columns WHERE database = $1 ORDER BY position'
        for column in self._session.query(sql, self._session.database).to_pylist():
            tables.setdefault(column["table"], []).append(column["name"])
        return CatalogNames(self._session.query("SHOW DATABASES")["name"].to_pylist(), tables)


def completions(document: Document, known: CatalogNames) -> Iterator[Completion]:
    """Yields the words that could finish the one at the cursor, given the words before it."""
    tokens = list(_TOKEN.finditer(document.text_before_cursor))
    typed = tokens[-1][0] if tokens and tokens[-1].end() == document.cursor_position else ""
    if typed.startswith(("'", "--")):
        return
    typed = typed if re.match(r'["\w]', typed) else ""
    finished = tokens[:-1] if typed else tokens
    # The padding makes the start of the text look like the start of any other statement.
    before = [";", ";", *(token[0].upper() for token in finished)]
    start = typed.removeprefix('"').casefold()
    for kind, words in _candidates(before, document.text, known):
        for word in dict.fromkeys(words):
            # A name that a terminal would act on is not put on the screen.
            if word.casefold().startswith(start) and display.printable(word) == word:
                if kind != "keyword":
                    yield Completion(_as_identifier(word, typed), -len(typed), display_meta=kind)
                elif not typed.startswith('"'):
                    yield Completion(word.lower() if typed.islower() else word, -len(typed))


def _candidates(
    before: list[str], text: str, known: CatalogNames
) -> list[tuple[str, Iterable[str]]]:
    """Returns the words that may follow the tokens `before`, as pairs like `("table", names)`.

    `text` is all that was typed. If it names tables, only their columns are offered.
    """
    mentioned = {token.strip('"').casefold() for token in _TOKEN.findall(text)}
    tables = [name for name in known.tables if name.casefold() in mentioned] or list(known.tables)
    match before[-2:]:
        case [_, ";"]:
            return [("keyword", _KEYWORDS)]
        case [";", "SET"]:
            return [("setting", SETTING_NAMES)]
        case [";", "USE"] | ["DROP", "DATABASE"]:
            return [("database", known.databases)]
        case [_, word] if word in _BEFORE_TABLES:
            return [("table", known.tables)]
        case [owner, "."]:
            tables = [name for name in tables if name.upper() == owner.strip('"')] or tables
            return [("column", (column for name in tables for column in known.tables[name]))]
    columns = (column for name in tables for column in known.tables[name])
    return [("column", columns), ("table", known.tables), ("keyword", _KEYWORDS)]


def _as_identifier(name: str, typed: str) -> str:
    """Quotes a name if SQL needs that, or if the user has typed an opening quote."""
    is_plain = _PLAIN_NAME.fullmatch(name) and name.upper() not in RESERVED
    return name if is_plain and not typed.startswith('"') else names.quote(name)
