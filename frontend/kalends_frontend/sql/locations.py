"""Gives an error its line and column. The innermost place that is known wins."""

from types import TracebackType
from typing import TypeVar

from kalends import errors

_Error = TypeVar("_Error", bound=errors.Error)

_PREFIX = "At line "
_OF_THE_TEXT = (400, 404, 413)


def with_location(error: _Error, text: str, at: int) -> _Error:
    if error.http_status not in _OF_THE_TEXT or error.message.startswith(_PREFIX):
        return error
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    return type(error)(f"{_PREFIX}{line}, column {column}: {error.message}")


def without_location(error: errors.Error) -> str:
    message = error.message
    return message.partition(": ")[2] if message.startswith(_PREFIX) else message


class ErrorLocation:
    """A context in which errors are about `text` at the offset `at`."""

    __slots__ = ("_at", "_text")

    def __init__(self, text: str, at: int) -> None:
        self._text, self._at = text, at

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, errors.Error):
            better = with_location(error, self._text, self._at)
            if better is not error:
                raise better from None
