"""Times each step of a query's work on one node, and reports it in the log and the trace."""

import logging
import time

from kalends.errors import CancelledError, Error, InternalError
from kalends_common.logs import log
from kalends_common.monitoring import traces
from kalends_common.rpc import StaleCatalogError

OK = "OK"
SLOW_S = 1.0
"""Work that takes this many seconds is logged at `info`, and quicker work at `debug`."""


def code_of(error: BaseException | None) -> str:
    """Returns the code by which logs and metrics name an outcome. No error is `OK`."""
    match error:
        case None:
            return OK
        case Error():
            return error.code
        case GeneratorExit():
            return CancelledError.code
    return InternalError.code


class StepTimer:
    """Times one step of a query, from when the timer is made until `report` logs and traces it."""

    def __init__(self, query_id: str) -> None:
        self.query_id = query_id
        self._started_s = time.perf_counter()

    @property
    def elapsed_s(self) -> float:
        return time.perf_counter() - self._started_s

    def level(self, error: BaseException | None) -> int:
        """Returns the level at which to log the step, which ended in `error` or succeeded.

        It is WARNING for a bug or an error of HTTP status 500 or above, other than a stale catalog.
        Otherwise it is INFO if the step took `SLOW_S`, and DEBUG if not.
        """
        is_ours = not isinstance(error, Error) or error.http_status >= 500
        if is_ours and isinstance(error, Exception) and not isinstance(error, StaleCatalogError):
            return logging.WARNING
        return logging.INFO if self.elapsed_s >= SLOW_S else logging.DEBUG

    def is_reported(self, error: BaseException | None) -> bool:
        """Returns whether `report` would write a log line or export a span.

        If not, the caller need not gather its `details`.
        """
        return log.is_enabled_for(self.level(error)) or traces.follows(self.query_id)

    def report(
        self,
        name: str,
        details: traces.Attributes,
        error: BaseException | None = None,
        *,
        is_root: bool = False,
    ) -> None:
        """Logs that the step has ended, and adds its span to the query's trace."""
        level, code, elapsed_s = self.level(error), code_of(error), self.elapsed_s
        line = {"query_id": self.query_id, "code": code, **details}
        line["elapsed_ms"] = round(elapsed_s * 1000, 3)
        if error is not None and level == logging.WARNING:
            # Only these: the message of a user's mistake may quote their password.
            line["cause"] = str(error)
            error.add_note(f"In the query {self.query_id}.")
        log.log(level, f"{name} ended", **line)
        attributes = {f"kalends.{key}": value for key, value in details.items()}
        failed = None if error is None else code
        traces.record(
            self.query_id, name, elapsed_s, attributes, error_code=failed, is_root=is_root
        )
