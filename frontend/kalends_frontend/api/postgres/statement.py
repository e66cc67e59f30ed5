"""Classifies a statement as a session command, a query of `pg_catalog`, or Kalends SQL."""

import functools
import re
from dataclasses import dataclass

from kalends_common.limits import Limits
from kalends_frontend.api.postgres import catalog, commands
from kalends_frontend.sql import syntax
from kalends_frontend.sql.parser import parse
from kalends_frontend.sql.parser.tokens import TokenKind, tokenize

_MAX_CACHED, _MAX_CACHED_CHARACTERS = 512, 8_192
_QUERIES = ("SELECT", "WITH", "(")
_INSPECTIONS = ("SHOW", "DESCRIBE", "DESC", "EXPLAIN")
_MAINTENANCE = ("FLUSH", "COMPACT", "KILL")
_INTO = re.compile(r"\binto\b", re.IGNORECASE)


@dataclass(frozen=True)
class PgStatement:
    """The text of one statement from a PostgreSQL client, with what kind of statement it is."""

    text: str
    limits: Limits
    words: tuple[str, str]
    """The statement's first two tokens, such as `("CREATE", "TABLE")`."""
    command: commands.SessionCommand | commands.PortalCommand | None
    """The parsed command, if the statement is about the session or its portals."""
    catalog_query: syntax.Select | None
    """The parsed SELECT, if the statement is a query of `pg_catalog`."""

    @functools.cached_property
    def tree(self) -> syntax.Statement:
        return self.catalog_query or parse(self.text, self.limits)

    @functools.cached_property
    def parameter_count(self) -> int:
        """The highest number of any `$n` in the text, or 0."""
        tokens = tokenize(self.text) if "$" in self.text else ()
        return max((int(t.text[1:]) for t in tokens if t.kind is TokenKind.PLACEHOLDER), default=0)

    @property
    def is_empty(self) -> bool:
        return not self.text

    @property
    def is_query(self) -> bool:
        """Whether the statement is a SELECT without INTO."""
        if self.words[0] not in _QUERIES:
            return False
        return not (_INTO.search(self.text) and getattr(self.tree, "into", None))

    @property
    def only_reads(self) -> bool:
        """Whether the statement is a query, or a SHOW, DESCRIBE or EXPLAIN."""
        return self.is_query or self.words[0] in _INSPECTIONS

    @property
    def writes(self) -> bool:
        """Whether the statement may change data or the catalog, so that READ ONLY refuses it."""
        return not (self.command or self.only_reads or self.words[0] in _MAINTENANCE)

    def tag(self, rows: int) -> str:
        """Returns the tag for CommandComplete, such as `SELECT 3` if `rows` is 3.

        A DELETE's tag has no count, since it logs a tombstone and never counts the rows.
        """
        verb = self.words[0]
        if verb in _QUERIES:
            return f"SELECT {rows}"
        if verb == "INSERT":
            return f"INSERT 0 {rows}"
        return " ".join(self.words) if verb in ("CREATE", "DROP", "ALTER") else verb


def read(text: str, limits: Limits) -> PgStatement:
    """Classifies one statement. The answer for a short text is cached."""
    if len(text) <= _MAX_CACHED_CHARACTERS:
        return _read_cached(text, limits)
    return _read(text, limits)


def _read(text: str, limits: Limits) -> PgStatement:
    parser = commands.CommandParser(text, limits)
    words, command = (parser.token.key, parser.peek().key), parser.command()
    is_query = command is None and words[0] in _QUERIES
    return PgStatement(
        text, limits, words, command, catalog.parse(text, limits) if is_query else None
    )


_read_cached = functools.lru_cache(_MAX_CACHED)(_read)
