"""Splits a script into statements, at semicolons outside strings, comments and BEGIN ... END."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# What is left open runs to the end of the script, for the server to report.
_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))|(?:'[^']*'?)+|(?:"[^"]*"?)+|`[^`]*`?|\.?\w+|\S""",
    re.DOTALL,
)
_CONTINUOUS_QUERY = [[verb, kind] for verb in ("CREATE", "ALTER") for kind in ("CQ", "CONTINUOUS")]


class ScriptStatement(NamedTuple):
    """The text of one statement of a script, and the line on which it begins."""

    line: int
    text: str

    @property
    def tokens(self) -> list[str]:
        """The statement's words, strings and symbols, without its comments."""
        return [token[0] for token in _TOKEN.finditer(self.text) if not token["comment"]]


def is_complete(script: str) -> bool:
    """Returns whether a script's last statement has ended, so more text would begin another."""
    return any(start > len(script) for start, _ in _spans(script + "\nmore"))


def split(script: str) -> Iterator[ScriptStatement]:
    """Yields each statement that is not empty, without its semicolon and the comments around it."""
    line, counted_to = 1, 0
    for start, end in _spans(script):
        line += script.count("\n", counted_to, start)
        counted_to = start
        yield ScriptStatement(line, script[start:end])


def _spans(script: str) -> Iterator[tuple[int, int]]:
    """Yields the offsets at which each statement begins and ends."""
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
            opener = "CASE" if depth else "BEGIN"
            if word == opener:
                depth += 1
            elif word == "END" and depth:
                depth -= 1
    if opening:
        yield start, end
