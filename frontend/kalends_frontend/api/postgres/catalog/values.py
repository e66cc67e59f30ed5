"""The values of a catalog query: None, bool, int, float, str, and flat lists of those.

As in PostgreSQL, text that meets a value of another type is read as one of that type.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, Self

from kalends.errors import LimitError
from kalends_frontend.api.postgres.protocol.parameters import TRUTHS
from kalends_frontend.sql import array_literals

MAX_CHARACTERS = 1_000_000

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class NamedOid(int):
    """A `regclass` or its like: a number that shows as a name."""

    name: str

    def __new__(cls, oid: int, name: str) -> Self:
        named = super().__new__(cls, oid)
        named.name = name
        return named


def as_text(value: Any) -> str:
    match value:
        case NamedOid():
            return value.name
        case bool():
            return "true" if value else "false"
        case list():
            return array_literals.render(each if each is None else as_text(each) for each in value)
    return str(value)


def as_truth(value: Any) -> bool:
    return TRUTHS[value.strip().lower()] if isinstance(value, str) else bool(value)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else array_literals.parse(as_text(value))


def compare(comparison: str, left: Any, right: Any) -> bool | None:
    if left is None or right is None:
        return None
    return COMPARISONS[comparison](_like(left, right), _like(right, left))


def any_of(truths: Iterable[bool | None]) -> bool | None:
    found: bool | None = False
    for truth in truths:
        if truth:
            return True
        found = None if truth is None else found
    return found


def negated(truth: Any) -> bool | None:
    return None if truth is None else not as_truth(truth)


def hashed(value: Any) -> Any:
    """Values that are equal give equal keys."""
    if isinstance(value, list):
        return tuple(map(hashed, value))
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return str(int(value)) if is_whole else value


def size_of(value: Any) -> int:
    """About as many characters as its text has."""
    if isinstance(value, list):
        return len(value) + sum(map(size_of, value))
    return len(value) if isinstance(value, str) else 8


def check_size(characters: int) -> None:
    if characters > MAX_CHARACTERS:
        raise LimitError(
            f"A catalog query's values have at most {MAX_CHARACTERS:,} characters. Make less."
        )


def _like(value: Any, other: Any) -> Any:
    if not isinstance(value, str) or isinstance(other, str):
        return value
    if isinstance(other, bool):
        return as_truth(value)
    return as_list(value) if isinstance(other, list) else float(value)
