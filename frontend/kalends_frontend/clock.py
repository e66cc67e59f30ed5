"""The time that a request goes by."""

import time


def now_ns() -> int:
    """Whole microseconds, since a PostgreSQL client could not name a row at a finer time."""
    return time.time_ns() // 1_000 * 1_000
