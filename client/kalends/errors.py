"""The errors of every interface: one class for each code, the same on a server and in a client."""

from typing import ClassVar

from grpc import StatusCode


class Error(Exception):
    """A refusal or a failure. The message names the cause, the place and the remedy."""

    code: ClassVar[str] = "INTERNAL"
    http_status: ClassVar[int] = 500
    grpc_status: ClassVar[StatusCode] = StatusCode.INTERNAL

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.message = message


class SqlSyntaxError(Error):
    """The text of a statement does not parse."""

    code, http_status, grpc_status = "SYNTAX", 400, StatusCode.INVALID_ARGUMENT


class SemanticError(Error):
    """The request parses, but asks for something that makes no sense or is not allowed."""

    code, http_status, grpc_status = "SEMANTIC", 400, StatusCode.INVALID_ARGUMENT


class DataError(Error):
    """A value cannot be read or stored."""

    code, http_status, grpc_status = "DATA", 400, StatusCode.INVALID_ARGUMENT


class OutOfRangeError(Error):
    """A result does not fit its type."""

    code, http_status, grpc_status = "OVERFLOW", 400, StatusCode.OUT_OF_RANGE


class NotFoundError(Error):
    """There is no such database, table or query."""

    code, http_status, grpc_status = "NOT_FOUND", 404, StatusCode.NOT_FOUND


class AlreadyExistsError(Error):
    """A database, table, query or user of that name exists already."""

    code, http_status, grpc_status = "ALREADY_EXISTS", 409, StatusCode.ALREADY_EXISTS


class IncompatibleError(Error):
    """A node or a file is of a version that cannot do what was asked."""

    code, http_status, grpc_status = "INCOMPATIBLE", 409, StatusCode.FAILED_PRECONDITION


class LimitError(Error):
    """The request is past a stated limit."""

    code, http_status, grpc_status = "LIMIT", 413, StatusCode.RESOURCE_EXHAUSTED


class BusyError(LimitError):
    """The node is past a stated limit for now; the same request can succeed later."""

    http_status = 429


class UnavailableError(Error):
    """A node that the request needs cannot be reached. Nothing was done, so try again."""

    code, http_status, grpc_status = "UNAVAILABLE", 503, StatusCode.UNAVAILABLE


class OutcomeUnknownError(Error):
    """The request may have taken effect. Send it again with the request id in the message."""

    code, http_status, grpc_status = "OUTCOME_UNKNOWN", 503, StatusCode.UNKNOWN


class UnauthenticatedError(Error):
    """The caller gave no credentials, or wrong ones."""

    code, http_status, grpc_status = "UNAUTHENTICATED", 401, StatusCode.UNAUTHENTICATED


class ForbiddenError(Error):
    """The caller lacks a right that the request needs."""

    code, http_status, grpc_status = "FORBIDDEN", 403, StatusCode.PERMISSION_DENIED


class CancelledError(Error):
    """The request was killed or timed out."""

    code, http_status, grpc_status = "CANCELLED", 408, StatusCode.CANCELLED


class InternalError(Error):
    """The node met a bug or damaged data. The message has an id that is in the node's log."""


BY_CODE: dict[str, type[Error]] = {kind.code: kind for kind in Error.__subclasses__()}

CODE_METADATA_KEY = "kalends-code"
"""The gRPC trailer that holds the code, since several codes share one gRPC status."""

BUSY_METADATA_KEY = "kalends-busy"
"""The gRPC trailer that marks a LIMIT error as a temporary `BusyError`, like HTTP's 429."""
