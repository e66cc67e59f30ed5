"""Errors as PostgreSQL's clients expect them: with an SQLSTATE, and a position in the text."""

import enum
import re

from kalends.errors import BusyError, Error
from kalends_frontend.sql.locations import without_location


class SqlState(enum.StrEnum):
    """The SQLSTATE codes of the errors that only this protocol has."""

    PROTOCOL_VIOLATION = "08P01"
    NOT_SUPPORTED = "0A000"
    BAD_ENCODING = "22021"
    BAD_SETTING = "22023"
    BAD_TEXT = "22P02"
    BAD_BINARY = "22P03"
    READ_ONLY = "25006"
    NO_TRANSACTION = "25P01"
    FAILED_TRANSACTION = "25P02"
    NO_STATEMENT = "26000"
    NOT_AUTHORISED = "28000"
    NO_PORTAL = "34000"
    NO_SAVEPOINT = "3B001"
    DUPLICATE_PORTAL = "42P03"
    DUPLICATE_STATEMENT = "42P05"
    TOO_MANY_CONNECTIONS = "53300"


class PgError(Error):
    """An error that only a PostgreSQL client can get, with its own SQLSTATE."""

    def __init__(self, state: SqlState, message: str) -> None:
        super().__init__(message)
        self.state = state


_STATES = {
    "SYNTAX": "42601",
    "SEMANTIC": "42000",
    "DATA": "22000",
    "OVERFLOW": "22003",
    "NOT_FOUND": "42704",
    "ALREADY_EXISTS": "42710",
    "INCOMPATIBLE": "55000",
    "LIMIT": "54000",
    "UNAVAILABLE": "58000",
    "OUTCOME_UNKNOWN": "40003",
    "UNAUTHENTICATED": "28P01",
    "FORBIDDEN": "42501",
    "CANCELLED": "57014",
}
_BUSY, _INTERNAL = "53000", "XX000"
# Drivers have a class for each of these, which programs catch.
_MISSING = {"table": "42P01", "database": "3D000", "column": "42703", "function": "42883"}
_THERE_IS_NO = re.compile(r"There is no (\w+)")
_PLACE = re.compile(r"At line (\d+), column (\d+): ")


def sqlstate(error: Error) -> str:
    """Returns the SQLSTATE code for any error of Kalends."""
    if isinstance(error, PgError):
        return error.state
    if isinstance(error, BusyError):
        return _BUSY
    if (missing := _THERE_IS_NO.match(without_location(error))) and missing[1] in _MISSING:
        return _MISSING[missing[1]]
    return _STATES.get(error.code, _INTERNAL)


def offset_in(text: str, error: Error) -> int | None:
    """Returns the offset in `text` of the line and column that the error's message gives,
    or None.
    """
    if (place := _PLACE.match(error.message)) is None:
        return None
    lines_before = text.split("\n", int(place[1]) - 1)[:-1]
    return sum(len(line) + 1 for line in lines_before) + int(place[2]) - 1
