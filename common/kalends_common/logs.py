"""The node's log, and what may be shown of an error or a statement."""

import logging
import re
import sys
import uuid
from contextlib import suppress
from typing import TextIO, cast

import structlog

from kalends.errors import Error, InternalError

log = structlog.stdlib.get_logger()

_USER = re.compile(r"\b(?:user|role)\b", re.IGNORECASE)
_PASSWORD = re.compile(r"\bpassword\b", re.IGNORECASE)
_TOKEN = re.compile(r"(kalends_[0-9a-f]{12}_)[0-9a-f]+")


class _LossyStream:
    """A stream that drops what it cannot write, so that a full disk does not stop the node."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


def configure_logs(level: str = "info") -> None:
    """Sends the log to stderr: readable on a terminal, and as lines of JSON otherwise."""
    renderers: list[structlog.typing.Processor]
    if sys.stderr.isatty():
        # Its own tracebacks would show every local variable, passwords included.
        plain = structlog.dev.plain_traceback
        renderers = [structlog.dev.ConsoleRenderer(exception_formatter=plain)]
    else:
        renderers = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            *renderers,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(
            logging.getLevelNamesMapping()[level.upper()]
        ),
        logger_factory=structlog.WriteLoggerFactory(cast(TextIO, _LossyStream(sys.stderr))),
        cache_logger_on_first_use=True,
    )


def presentable(error: BaseException) -> Error:
    """Returns the error as a user may see it.

    A bug or damage is logged in full, under an id that the user is told.
    """
    if isinstance(error, Error) and not isinstance(error, InternalError):
        return error
    error_id = uuid.uuid4().hex[:12]
    log.error("internal error", error_id=error_id, exc_info=error)
    cause = error.message if isinstance(error, Error) else "Kalends hit a bug. Please report it."
    return InternalError(f"{cause} The node's log has the details under the id {error_id}.")


def redacted(statement: str) -> str:
    """Returns a statement without its password or token, so that it may be shown or kept.

    All that follows the word PASSWORD is cut, if USER or ROLE came before it, and so is a token's
    secret part. The statement is not parsed, so a mistyped one is safe too.
    """
    user = _USER.search(statement)
    password = _PASSWORD.search(statement, user.end()) if user else None
    if password:
        statement = f"{statement[: password.end()]} ..."
    return _TOKEN.sub(r"\1...", statement)
