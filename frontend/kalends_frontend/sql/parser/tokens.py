"""Cuts SQL text into tokens."""

import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

from kalends.errors import SqlSyntaxError
from kalends_frontend.sql.locations import with_location


class TokenKind(enum.Enum):
    """What a token is. Keywords and bare names are both `WORD`s."""

    WORD = enum.auto()
    SYMBOL = enum.auto()
    QUOTED = enum.auto()
    """A name in double quotes or backticks."""
    STRING = enum.auto()
    NUMBER = enum.auto()
    DURATION = enum.auto()
    TIMESTAMP = enum.auto()
    PLACEHOLDER = enum.auto()
    END = enum.auto()


class SqlToken(NamedTuple):
    """One token of SQL text, with its spelling and its offset in the text."""

    kind: TokenKind
    text: str
    at: int
    key: str
    """What the grammar matches: a word in upper case, a symbol itself, and otherwise ""."""


_CLOCK = r"\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:[Zz]|[+-]\d\d(?::?\d\d)?)?"

BARE_TIMESTAMP = re.compile(rf"\d{{4}}-\d\d-\d\d(?:[Tt ]{_CLOCK})?(?!\w)")
"""Matches a timestamp without quotes, where the grammar expects one.

Elsewhere such a timestamp needs its T, since 2024-01-31 is also a subtraction.
"""

_TOKEN = re.compile(
    rf"""(?:\s+|--[^\n]*|/\*.*?\*/)*+(?:
      (?P<STRING>'(?:[^']++|'')*+'|[Ee]'(?:[^'\\]++|''|\\.)*+')
    | (?P<WORD>[^\W\d][\w$]*)
    | (?P<TIMESTAMP>[0-9]{{4}}-\d\d-\d\d[Tt]{_CLOCK})
    | (?P<NUMBER>(?>(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?!\w))
    | (?P<DURATION>\.?[0-9][\w.]*)
    | (?P<SYMBOL><=|>=|<>|!=|==|!?~\*?|\|\||::|//|\*\*|(?!/\*)[-+*/%^=<>&(),.;:\[\]])
    | (?P<QUOTED>"(?:[^"]++|"")*+"|`(?:[^`]++|``)*+`)
    | (?P<PLACEHOLDER>\$[0-9]{{1,6}})
    | (?P<END>\Z)
    | (?P<OTHER>.)
    )""",
    re.VERBOSE | re.DOTALL,
)

_BYTE_ORDER_MARK = "\ufeff"
_SYNONYMS = {"<>": "!=", "==": "=", "**": "^"}
_UNCLOSED = {"'": "string", '"': "name", "`": "name", "/": "comment"}
_ESCAPE = re.compile(
    r"""''|\\(?:(?P<octal>[0-7]{1,3})|(?P<hex>x[0-9A-Fa-f]{1,2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8})|.)""",
    re.DOTALL,
)
_CONTROLS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def tokenize(text: str) -> Iterator[SqlToken]:
    """Yields the text's tokens, without spaces and comments. The last is always END."""
    start = 1 if text.startswith(_BYTE_ORDER_MARK) else 0
    for match in _TOKEN.finditer(text, start):
        group = match.lastgroup or ""
        spelled, at = match[group], match.start(group)
        if group == "OTHER":
            problem = (
                f"This {_UNCLOSED[spelled]} is never closed. Close it."
                if spelled in _UNCLOSED
                else f"{spelled!r} means nothing here. Put text in 'single quotes'."
            )
            raise with_location(SqlSyntaxError(problem), text, at)
        if group == "WORD":
            key = spelled.upper()
        elif group == "SYMBOL":
            key = spelled
        else:
            key = ""
        yield SqlToken(TokenKind[group], spelled, at, _SYNONYMS.get(key, key))
        if group == "END":
            return


def unquote(token: SqlToken) -> str:
    """Returns what a string or a quoted name stands for, or any other token's own text."""
    if token.kind not in (TokenKind.STRING, TokenKind.QUOTED):
        return token.text
    mark = token.text[0]
    if mark in "Ee":
        return _ESCAPE.sub(_unescaped, token.text[2:-1])
    return token.text[1:-1].replace(mark * 2, mark)


def _unescaped(escape: re.Match[str]) -> str:
    """Returns the character for one escape of E'...', as PostgreSQL's drivers write them."""
    if not (escape["octal"] or escape["hex"]):
        return _CONTROLS.get(escape[0][1], escape[0][1])
    code = int(escape["octal"], 8) if escape["octal"] else int(escape["hex"][1:], 16)
    highest = 0x10FFFF if escape[0][1] in "uU" else 0x7F
    if not 0 < code <= highest or 0xD800 <= code <= 0xDFFF:
        raise SqlSyntaxError(f"The escape {escape[0]} is no character. Write the character itself.")
    return chr(code)
