"""Gives an error its line and column. The innermost location that is known wins."""

from types import TracebackType
from typing import TypeVar

from kalends import errors

_Error = TypeVar("_Error", bound=errors.Error)

_PREFIX = "At line "
_STATUSES_ABOUT_THE_TEXT = (400, 404, 413)


def with_location(error: _Error, text: str, at: int) -> _Error:
    """Returns the error with the line and column of the offset `at` before its message.

    An error that has a location already, or that is not about the text, is returned as it is.
    """
    if error.http_status not in _STATUSES_ABOUT_THE_TEXT or error.message.startswith(_PREFIX):
        return error
    line, column = text.count("\n", 0, at) + 1, at - text.rfind("\n", 0, at)
    return type(error)(f"{_PREFIX}{line}, column {column}: {error.message}")


def without_location(error: errors.Error) -> str:
    """Returns the error's message without its line and column."""
    message = error.message
    return message.partition(": ")[2] if message.startswith(_PREFIX) else message


class ErrorLocation:
    """A context manager that locates the errors raised inside it at the offset `at` of `text`."""

    __slots__ = ("_at", "_text")

    def __init__(self, text: str, at: int) -> None:
        self._text, self._at = text, at

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, errors.Error):
            located = with_location(error, self._text, self._at)
            if located is not error:
                raise located from None
