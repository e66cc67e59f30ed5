"""Decides which writes a region refuses as expired, and when and how it logs its watermarks.

Nothing here takes a lock. The `RegionStore` holds its view lock for each call that takes a table.
"""

from collections.abc import Sequence
from itertools import chain

from kalends.errors import Error
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.calendar import Precision
from kalends_common.calendar.ranges import ALL_TIME, Ranges, clip
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.clock import Clock
from kalends_common.rpc import ExpiredError, StaleCatalogError
from kalends_common.writes.rows import describe_expired_row
from kalends_datanode.storage.region.clock import RegionClock
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.table.store import TableStore
from kalends_datanode.storage.wal.quorum import Quorum

_LOG_CLAIM_MS = 60 * 60 * 1_000
"""How often an idle region logs its `RegionClock` while that hides rows it cannot yet expire.

The wait before the node's clock is trusted then goes on after a restart.
"""


class RegionExpiry:
    """Applies one region's clock to the `Watermarks` of its tables."""

    def __init__(
        self, clock: Clock, region_clock: RegionClock, precision: Precision, quorum: Quorum
    ) -> None:
        self._clock, self._region_clock = clock, region_clock
        self._precision, self._quorum = precision, quorum
        self.clock_logged_ms = 0
        """The region's running time when its clock last went into a log record."""

    def advance(self, table: TableStore, catalog: Catalog) -> None:
        """Brings a table's watermarks up to the clock, if this replica is the primary."""
        if self._quorum.is_primary:  # A follower goes by the log, never by its own clock.
            table.watermarks.advance(table.schema, table.ledger, catalog, self._region_clock.read())

    def refusal(self, table: TableStore, catalog: Catalog, time: int) -> Error | None:
        """Returns the error for a write of a row with this time, or None if it may be written."""
        self.advance(table, catalog)
        schema, watermarks = table.schema, table.watermarks
        calendar = catalog.databases[schema.database].calendar
        if time < watermarks.writable_from:
            cause = describe_expired_row(schema.name, calendar, time, watermarks.writable_from)
            return ExpiredError(f"A row's time {cause}", watermarks.writable_from)
        # Times that only a wrong clock had closed are reopened regardless.
        is_backfill = time < min(watermarks.hidden_before, schema.retention.expired_before)
        if is_backfill and table.may_have_rows(
            watermarks.needed_by_queries(schema, self._precision)
        ):
            # The frontend waits a while, since the next catalog may raise the hold.
            return StaleCatalogError(
                f"{names.quote(schema.name)} holds expired rows for a continuous query or a "
                "dynamic table that has yet to read them, and a write of a time before "
                f"{calendar.format(watermarks.hidden_before)} would delete them. Send it again "
                "once that window has run or been repaired, or that table has been refreshed."
            )
        return None

    def needs_record(self, table: TableStore) -> bool:
        """Says whether a table's expiry has changed enough to be logged in a record of its own."""
        watermarks = table.watermarks
        if watermarks.has_unlogged_retention or watermarks.is_due_to_reopen(table.may_have_rows):
            return True
        is_time = self._region_clock.running_ms() >= self.clock_logged_ms + _LOG_CLAIM_MS
        return hides_unlogged(table, ALL_TIME) or (
            is_time and table.may_have_rows(watermarks.in_doubt)
        )

    def stamp(
        self, part: LogRecord, table: TableStore, batches: Sequence[WriteBatch], catalog: Catalog
    ) -> None:
        """Adds the table's watermarks to `part`, a log record that is about to be appended.

        If the watermark must come down, as when the ttl is longer and `batches` have older rows, it
        makes the record a reopening instead (see `Watermarks.stamp_reopening`).
        """
        self.advance(table, catalog)
        watermarks = table.watermarks
        firsts = chain(
            (batch.times.first for batch in batches),
            (file.times.first for file in part.replace.files),
        )
        if watermarks.is_due_to_reopen(table.may_have_rows, firsts):
            now = self._clock() * self._precision.ticks_per_ms
            watermarks.stamp_reopening(part, table.schema, table.journal, now)
        else:
            watermarks.stamp(part)


def hides_unlogged(table: TableStore, ranges: Ranges) -> bool:
    """Says whether a table may have rows in these ranges whose expiry is not yet logged."""
    unlogged = [hit for times in table.watermarks.unlogged for hit in clip(ranges, times)]
    return table.may_have_rows(unlogged)
