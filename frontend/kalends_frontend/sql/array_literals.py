"""PostgreSQL's text for a flat array, `{a,"b c",NULL}`. It is how drivers send a list."""

import re
from collections.abc import Iterable

from kalends.errors import DataError

_ELEMENT = re.compile(r'\s*+(?:"((?:[^"\\]++|\\.)*+)"\s*|([^{}",\\]++))(?:,(?!\Z)|\Z)', re.DOTALL)
_NEEDS_QUOTES = re.compile(r'[\s{}",\\]|\A(?:null)?\Z', re.IGNORECASE)


def parse(text: str) -> list[str | None]:
    """Returns the elements of an array's text, with None for each NULL."""
    text = text.strip()
    inside, at, elements = text[1:-1].strip(), 0, []
    while found := _ELEMENT.match(inside, at):
        quoted, bare, at = found[1], (found[2] or "").rstrip(), found.end()
        if quoted is not None:
            bare = re.sub(r"(?s)\\(.)", r"\1", quoted)
        elements.append(None if quoted is None and bare.upper() == "NULL" else bare)
    if at < len(inside) or text[:1] + text[-1:] != "{}":
        raise DataError(f"{text[:40]!r} is not a list. Write one as '{{a,b,c}}'.")
    return elements


def render(elements: Iterable[object]) -> str:
    """Returns the text of an array of these elements, quoting those that need it."""
    return "{" + ",".join("NULL" if each is None else _quoted(str(each)) for each in elements) + "}"


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"' if _NEEDS_QUOTES.search(text) else text
