"""Notices when a table's past is being corrected, and when that has stopped.

Corrections come in batches. Waiting for the end of one lets a single merge take in all of it, and
rows that arrive on time meanwhile do not put that off.
"""

from collections.abc import Sequence

from kalends_common.calendar import MIN_TICKS, Precision
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.table.contents import ShardFiles

LATE_MS = 5 * 60 * 1_000
"""A write is a correction if it has a row this much older than the table's latest, and than now."""
REST_MS = 20 * 1_000
"""A table is at rest once it has had no correction for this long."""


class Corrections:
    """When a client last corrected one table in one region, by a late row or a delete."""

    def __init__(self, precision: Precision) -> None:
        self._ticks_per_ms = precision.ticks_per_ms
        self._latest_time = MIN_TICKS
        self._corrected_ms: int | None = None

    def note_write(self, batches: Sequence[WriteBatch], files: ShardFiles, now_ms: int) -> bool:
        """Takes note of a write to a table that has these files, and says if it is a correction."""
        is_correction = False
        for batch in filter(len, batches):
            latest = max(self._latest_time, files.last_time)
            on_time = min(latest, now_ms * self._ticks_per_ms)  # A meter's clock may be far ahead.
            is_correction |= batch.times.first < on_time - LATE_MS * self._ticks_per_ms
            self._latest_time = max(latest, batch.times.last)
        if is_correction:
            self._corrected_ms = now_ms
        return is_correction

    def note_delete(self, now_ms: int) -> None:
        self._corrected_ms = now_ms

    def is_at_rest(self, now_ms: int) -> bool:
        # The clock may have stepped back.
        return self._corrected_ms is None or abs(now_ms - self._corrected_ms) >= REST_MS
