"""A position in the tokens, and the small steps that every part of the grammar takes."""

import itertools
from collections.abc import Callable
from typing import NoReturn, TypeVar

from kalends.errors import Error, SemanticError, SqlSyntaxError
from kalends_common.limits import Limits
from kalends_frontend.sql.locations import with_location
from kalends_frontend.sql.parser.tokens import SqlToken, TokenKind, tokenize, unquote
from kalends_frontend.sql.syntax import Name, TableName

_T = TypeVar("_T")

_TOKENS_AT_ONCE = 1_024

_RESERVED = """
    ALL AND ANY AS ASC ASOF BETWEEN CASE CAST CREATE CROSS DESC DISTINCT ELSE END EXCEPT FALSE FROM
    FULL GROUP HAVING ILIKE IN INNER INTERSECT INTO IS JOIN LEFT LIKE LIMIT NATURAL NOT NULL OFFSET
    ON OR ORDER OUTER QUALIFY RIGHT SELECT THEN TRUE UNION USING WHEN WHERE WINDOW WITH
"""
RESERVED = frozenset(_RESERVED.split())
"""The keywords that can be a name only in quotes."""


_FOREIGN_SQL_ADVICE: dict[tuple[str, ...], str] = {
    ("NONE", ")"): "To leave out empty buckets, leave out FILL.",
    ("TZ", "("): "Give the zone with --tz or SET TIME ZONE, and write a local day as 1cd.",
    ("~", "/"): "To match a regular expression, write regexp_matches(column, 'pattern').",
    ("FOR",): "A continuous query needs no FOR, since late rows are repaired.",
    ("MEASUREMENTS",): "SHOW TABLES lists them.",
    ("TIMESERIES",): "Series are in tables: see SHOW TABLES, DESCRIBE and CREATE TABLE.",
    ("BY", "DEVICE"): "Rows are already by device. Select the tags that name it.",
    ("AT", "TIME", "ZONE"): (
        "Times are read and shown in the zone of SET TIME ZONE. For another zone's days, write "
        "date_bin(1cd, time, NULL, 'Europe/Berlin')."
    ),
    ("WITHIN", "GROUP", "("): (
        "For a percentile, write quantile_cont(x, 0.95) or quantile_disc(x, 0.95); for the mode, "
        "GROUP BY x ORDER BY count(*) DESC LIMIT 1."
    ),
    ("WITH", "TIES"): "To keep ties, write QUALIFY rank() OVER (ORDER BY x) <= n.",
}
"""Advice to add to a syntax error, by the tokens of another database's SQL that caused it."""


class Parser:
    """Steps through the tokens of one statement. Its subclasses add the grammar.

    A `key` is a `SqlToken.key`, such as "SELECT" or "(".
    """

    def __init__(self, text: str, limits: Limits) -> None:
        self.text = text
        self.depth = 0
        self.limits = limits
        self._unread = tokenize(text)
        self._tokens: list[SqlToken] = []
        self._position = 0
        self.token = self.peek(0)
        """The current token, which is the first that has not been consumed."""

    def peek(self, ahead: int = 1) -> SqlToken:
        """Returns the token so many after the current one, or END, and consumes nothing."""
        position, tokens = self._position + ahead, self._tokens
        if position >= len(tokens):  # A part at a time, so that a refusal need not wait for all.
            tokens.extend(itertools.islice(self._unread, ahead + _TOKENS_AT_ONCE))
        return tokens[position] if position < len(tokens) else tokens[-1]

    def advance(self) -> SqlToken:
        """Consumes the current token and returns it."""
        token = self.token
        if token.kind is not TokenKind.END:
            self.token = self.peek()
            self._position += 1
        return token

    def sees(self, *keys: str) -> bool:
        """Says whether these keys come next, in this order, and consumes nothing."""
        return self.token.key == keys[0] and all(
            self.peek(ahead).key == key for ahead, key in enumerate(keys[1:], 1)
        )

    def accept(self, *keys: str) -> bool:
        """Consumes these keys if they all come next, and says whether they did."""
        if self.token.key != keys[0] or not self.sees(*keys):
            return False
        for _ in keys:
            self.advance()
        return True

    def expect(self, *keys: str) -> None:
        """Consumes these keys, or raises a syntax error at the first that is missing."""
        for key in keys:
            if not self.accept(key):
                self.fail(key if key.isalpha() else f"'{key}'")

    def one_of(self, *choices: str) -> str:
        """Consumes whichever of these keys comes next and returns it, or raises a syntax error."""
        if self.token.key not in choices:
            self.fail(f"{', '.join(choices[:-1])} or {choices[-1]}")
        return self.advance().key

    def sees_name(self) -> bool:
        token = self.token
        return token.kind is TokenKind.QUOTED or (
            token.kind is TokenKind.WORD and token.key not in RESERVED
        )

    def name(self, what: str = "a name", *, even_reserved: bool = False) -> str:
        """Consumes a name and returns it unquoted. `what` says in an error what was expected."""
        if self.token.kind is TokenKind.WORD and not self.sees_name() and not even_reserved:
            self.fail(what, "If it is meant as a name, put it in double quotes.")
        if self.token.kind not in (TokenKind.WORD, TokenKind.QUOTED):
            self.fail(what)
        return unquote(self.advance())

    def column(self) -> Name:
        return Name(self.token.at, self.name("a column's name"))

    def table_name(self) -> TableName:
        at, name = self.token.at, self.name("a table's name")
        if self.accept("."):
            table = TableName(at, self.name("a table's name", even_reserved=True), database=name)
            if name == "root" and self.sees("."):
                self.fail("a table", "There are no paths. Name a table, and its tags in WHERE.")
            return table
        return TableName(at, name)

    def several(self, one: Callable[[], _T]) -> tuple[_T, ...]:
        """Parses one or more of something, with commas between."""
        found = [one()]
        while self.accept(","):
            found.append(one())
        return tuple(found)

    def in_brackets(self, inside: Callable[[], _T]) -> _T:
        self.expect("(")
        found = inside()
        self.expect(")")
        return found

    def distance_to_closing(self, ahead: int) -> int:
        """Returns the `n` for which `peek(n)` closes the bracket at `peek(ahead)`.

        If the text ends first, or brackets nest past `max_depth`, it returns the distance to that
        token.
        """
        unclosed = 0
        while (token := self.peek(ahead)).kind is not TokenKind.END:
            unclosed += {"(": 1, "[": 1, ")": -1}.get(token.key, 0)
            if not 0 < unclosed <= self.limits.max_depth:
                break
            ahead += 1
        return ahead

    def text_since(self, at: int) -> str:
        """Returns the text from the offset `at` to the end of the last token consumed."""
        last = self._tokens[self._position - 1]
        return self.text[at : last.at + len(last.text)]

    def descend(self) -> None:
        """Counts one more level of nesting. The caller restores `depth` when it is done."""
        if self.depth > self.limits.max_depth:
            what = "The depth of expressions and subqueries"
            self.refuse(self.limits.refusal("max_depth", what, "Nest less deeply"))
        self.depth += 1

    def fail(self, expected: str, remedy: str = "") -> NoReturn:
        """Raises a syntax error that says what was expected in place of the current token."""
        token = self.token
        found = token.text[:40]
        if token.kind is TokenKind.END:
            found = "the end of the statement"
        elif token.kind is TokenKind.SYMBOL:
            found = f"'{found}'"
        remedies = (text for keys, text in _FOREIGN_SQL_ADVICE.items() if self.sees(*keys))
        remedy = remedy or next(remedies, "")
        self.refuse(SqlSyntaxError(f"Expected {expected}, but found {found}. {remedy}".rstrip()))

    def unsupported(self, what: str, remedy: str = "") -> NoReturn:
        """Raises an error for valid SQL that this release cannot run."""
        self.refuse(SemanticError(f"This release does not support {what}. {remedy}".rstrip()))

    def refuse(self, error: Error) -> NoReturn:
        """Raises the error, located at the current token."""
        raise with_location(error, self.text, self.token.at)
