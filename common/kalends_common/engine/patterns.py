"""Reads the patterns of LIKE, SIMILAR TO and `~` as PostgreSQL does, and writes them for RE2."""

import re
from collections.abc import Iterator

from kalends.errors import DataError

BACKSLASH = "\\"

_WILDCARDS = {"%": ".*", "_": ".", "(": "(?:", ".": r"\.", "^": r"\^", "$": r"\$", "\\": r"\\"}
_CLASS = r"\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*+\]"
_NO_ANCHOR = re.compile(rf"\\Q.*?(?:\\E|\Z)|\\[pP]\{{\^|\\.|{_CLASS}", re.DOTALL)
_SIMILAR_PIECE = re.compile(rf"{_CLASS}|\\.|.", re.DOTALL)


def with_backslashes(pattern: str, escape: str) -> str:
    """Rewrites a LIKE pattern whose escape character is `escape` to use a backslash instead."""
    result = []
    for character, is_escaped in _characters(pattern, escape):
        if character == BACKSLASH or (is_escaped and character in "%_"):
            result.append(BACKSLASH)
        result.append(character)
    return "".join(result)


def similar_to_regex(pattern: str, escape: str) -> str:
    """Translates a SIMILAR TO pattern into a regular expression, to match against a whole text."""
    escaped = "".join(
        BACKSLASH + character if is_escaped or character == BACKSLASH else character
        for character, is_escaped in _characters(pattern, escape)
    )
    return _SIMILAR_PIECE.sub(lambda piece: _similar_piece(piece[0]), escaped)


def is_anchored(regex: str) -> bool:
    """Returns whether a regex has a `^` or a `$` that is neither escaped nor in brackets."""
    return not {"^", "$"}.isdisjoint(_NO_ANCHOR.sub("", regex))


def _similar_piece(piece: str) -> str:
    if piece == '\\"':  # It only marks the part that SQL's substring would take.
        return ""
    if piece.startswith(BACKSLASH) and not piece.isascii():
        return piece[1:]
    return _WILDCARDS.get(piece, piece)


def _characters(pattern: str, escape: str) -> Iterator[tuple[str, bool]]:
    """Yields each character that is no escape, and whether an escape stood before it."""
    if len(escape) > 1:
        raise DataError(f"The escape {escape[:40]!r} is too long. Give one character, or ''.")
    characters = iter(pattern)
    for character in characters:
        if character != escape:
            yield character, False
        elif following := next(characters, ""):
            yield following, True
        else:
            raise DataError(
                f"The pattern {pattern[:40]!r} ends in its escape. To match {escape} itself, "
                "write it twice."
            )
