"""One statement's text, and whose it is to run: the session's, the catalog's or the cluster's."""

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
_VIEWS = ("SHOW", "DESCRIBE", "DESC", "EXPLAIN")
_UPKEEP = ("FLUSH", "COMPACT", "KILL")
_INTO = re.compile(r"\binto\b", re.IGNORECASE)


@dataclass(frozen=True)
class PgStatement:
    text: str
    limits: Limits
    words: tuple[str, str]
    """The first two."""
    command: commands.SessionCommand | commands.PortalCommand | None
    of_catalog: syntax.Select | None

    @functools.cached_property
    def tree(self) -> syntax.Statement:
        return self.of_catalog or parse(self.text, self.limits)

    @functools.cached_property
    def parameter_count(self) -> int:
        tokens = tokenize(self.text) if "$" in self.text else ()
        return max((int(t.text[1:]) for t in tokens if t.kind is TokenKind.PLACEHOLDER), default=0)

    @property
    def is_empty(self) -> bool:
        return not self.text

    @property
    def is_query(self) -> bool:
        """A SELECT that stores nothing."""
        if self.words[0] not in _QUERIES:
            return False
        return not (_INTO.search(self.text) and getattr(self.tree, "into", None))

    @property
    def only_reads(self) -> bool:
        return self.is_query or self.words[0] in _VIEWS

    @property
    def writes(self) -> bool:
        return not (self.command or self.only_reads or self.words[0] in _UPKEEP)

    def tag(self, rows: int) -> str:
        """What CommandComplete says. A DELETE hides rows without counting them."""
        verb = self.words[0]
        if verb in _QUERIES:
            return f"SELECT {rows}"
        if verb == "INSERT":
            return f"INSERT 0 {rows}"
        return " ".join(self.words) if verb in ("CREATE", "DROP", "ALTER") else verb


def read(text: str, limits: Limits) -> PgStatement:
    return (_read_short if len(text) <= _MAX_CACHED_CHARACTERS else _read)(text, limits)


def _read(text: str, limits: Limits) -> PgStatement:
    reader = commands.CommandReader(text, limits)
    words, command = (reader.token.key, reader.peek().key), reader.command()
    is_query = command is None and words[0] in _QUERIES
    return PgStatement(
        text, limits, words, command, catalog.parse(text, limits) if is_query else None
    )


_read_short = functools.lru_cache(_MAX_CACHED)(_read)
