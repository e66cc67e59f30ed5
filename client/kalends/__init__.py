"""The Python client of Kalends.

with kalends.connect("127.0.0.1:8087", time_zone="Europe/Berlin") as db:
    db.write("meter", readings, tags=["site"])
    db.query("SELECT sum(kwh) FROM meter WHERE site = $1 GROUP BY(1mo)", ["a"])
"""

from typing import TYPE_CHECKING

from kalends.errors import (
    AlreadyExistsError,
    BusyError,
    CancelledError,
    DataError,
    Error,
    ForbiddenError,
    IncompatibleError,
    InternalError,
    LimitError,
    NotFoundError,
    OutcomeUnknownError,
    OutOfRangeError,
    SemanticError,
    SqlSyntaxError,
    UnauthenticatedError,
    UnavailableError,
)

if TYPE_CHECKING:
    from kalends.connection import Connection, KalendsWarning, connect
else:

    def __getattr__(name: str) -> object:
        """Arrow is slow to import, so it waits until a name is used that needs it."""
        if name not in __all__:
            raise AttributeError(f"module 'kalends' has no attribute {name!r}")
        from kalends import connection

        return getattr(connection, name)


__all__ = [
    "AlreadyExistsError",
    "BusyError",
    "CancelledError",
    "Connection",
    "DataError",
    "Error",
    "ForbiddenError",
    "IncompatibleError",
    "InternalError",
    "KalendsWarning",
    "LimitError",
    "NotFoundError",
    "OutOfRangeError",
    "OutcomeUnknownError",
    "SemanticError",
    "SqlSyntaxError",
    "UnauthenticatedError",
    "UnavailableError",
    "connect",
]
