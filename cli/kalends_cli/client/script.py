"""Splits a script into statements, at semicolons outside strings, comments and BEGIN ... END."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# What is left open runs to the end of the script, for the server to report.
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))|(?:'[^']*'?)+|(?:"[^"]*"?)+|`[^`]*`?|\.?\w+|\S""",
    re.DOTALL,
)
_CONTINUOUS_QUERY = (["CREATE", "CQ"], ["CREATE", "CONTINUOUS"])


class ScriptStatement(NamedTuple):
    line: int
    text: str

    @property
    def tokens(self) -> list[str]:
        return [token[0] for token in _TOKEN.finditer(self.text) if not token["comment"]]


def is_complete(script: str) -> bool:
    """Whether more text would begin a new statement."""
    return any(start > len(script) for start, _ in _spans(script + "\nmore"))


def split(script: str) -> Iterator[ScriptStatement]:
    """Each statement without its semicolon and the comments around it. Empty ones are dropped."""
    line, counted_to = 1, 0
    for start, end in _spans(script):
        line += script.count("\n", counted_to, start)
        counted_to = start
        yield ScriptStatement(line, script[start:end])


def _spans(script: str) -> Iterator[tuple[int, int]]:
    opening: list[str] = []
    start = end = depth = 0
    for token in _TOKEN.finditer(script):
        if token["comment"]:
            continue
        word = token[0].upper()
        if word == ";" and not depth:
            if opening:
                yield start, end
            opening = []
            continue
        if not opening:
            start = token.start()
        end = token.end()
        if len(opening) < 2:
            opening.append(word)
        elif opening in _CONTINUOUS_QUERY:
            # Only the outermost BEGIN opens anything: inside, it is a column's name.
            if word == ("CASE" if depth else "BEGIN"):
                depth += 1
            elif word == "END" and depth:
                depth -= 1
    if opening:
        yield start, end
