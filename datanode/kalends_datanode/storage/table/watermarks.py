"""A table's watermarks in one region: which rows are hidden, and which are gone for good.

They follow the primary's clock, and reach backups through the log. Only a *reopening* lowers the
watermark, in a record that first deletes the rows under it. So old times can be written again once
the ttl is longer, and no row that had expired comes back.
"""

from collections.abc import Callable, Iterable

from kalends.v1.storage_pb2 import LogRecord, Manifest
from kalends_common.calendar import MIN_TICKS, Precision
from kalends_common.calendar.ranges import Ranges, TimeRange
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Retention, Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.ledger import Ledger
from kalends_datanode.storage.region.clock import ClockReading
from kalends_datanode.storage.table.journal import TableJournal

_DAY_MS = 86_400_000
_MAX_HOLD_MS = 90 * _DAY_MS
_MAX_SKEW_MS = 60_000
_WOBBLE_MS = 2 * _DAY_MS
"""A calendar ttl's limit goes back at the end of a month, by less than this."""


class Watermarks:
    """Each is a time, and speaks of the rows before it. The region's `_viewing` guards them."""

    def __init__(self) -> None:
        self.hidden_before = MIN_TICKS
        """Queries do not see them. They return if the clock was wrong, unless they have expired."""
        self.expired_before = MIN_TICKS
        """They have expired for good."""
        self.logged_before = MIN_TICKS
        """The log says that they have expired, so a restart and a failover know it too."""
        self.purged_before = MIN_TICKS
        """They may be gone. Expired rows from here on are held for continuous queries."""
        self.writable_from = MIN_TICKS
        """A write may not bring them."""
        self.lost_before = MIN_TICKS
        """Some of them had expired when the watermark was lowered."""
        self.reopened_offset = 0
        self._retention: Retention | None = None
        """What the table expired by, until a change is settled. The first release logged none."""
        self._logged_retention: Retention | None = None
        self._lowest = MIN_TICKS
        """Where a reopening would put the watermark."""
        self._healed: int | None = None
        """Where the watermark belongs, if the first release left it too high."""
        self._is_far_too_high = False
        self._reopenings: list[int] = []
        """The new watermark of each that is logged and not yet in effect."""

    @property
    def droppable_before(self) -> int:
        """Rows leave the files only once the log has told every replica that they have expired."""
        return min(self.purged_before, self.logged_before)

    @property
    def unlogged(self) -> Ranges:
        return _between(self.logged_before, self.expired_before)

    @property
    def in_doubt(self) -> Ranges:
        """The times that only the clock says have expired."""
        return _between(self.expired_before, self.hidden_before)

    @property
    def has_unlogged_retention(self) -> bool:
        return (self._retention or Retention()) != (self._logged_retention or Retention())

    def needed_by_queries(self, table: Table, precision: Precision) -> Ranges:
        """The held times, unless the hold only trails queries that have caught up."""
        step = table.retention.hold_step(precision)
        if table.held_from is None or self.expired_before - table.held_from < step:
            return []
        return _between(self.purged_before, self.expired_before)

    def advance(self, table: Table, ledger: Ledger, catalog: Catalog, clock: ClockReading) -> None:
        database = catalog.databases[table.database]
        ticks_per_ms, retention = database.precision.ticks_per_ms, table.retention
        can_reopen = catalog.has_reached(ClusterVersion.DECLARED_KEYS) and not table.owner_id

        def limits(of: Retention) -> tuple[int, int]:
            """Returns the ttl's limit by the node's clock, and by the time that is vouched for."""
            if not of.ttl:
                return MIN_TICKS, MIN_TICKS
            found = [of.oldest_kept(database.calendar, ms * ticks_per_ms) for ms in set(clock)]
            return max(found), min(found)

        hidden, expired = self.writable_from, self._lowest = limits(retention)
        if ledger.marks:
            trimmed_ms = clock.vouched_ms - database.changelog_retention_ms
            hidden = expired = ledger.position_at(trimmed_ms) + 1
        if (earlier := self._retention) != retention:
            # The catalog says what earlier ttls had reached, but by some frontend's clock.
            reached, is_believed = retention.expired_before, True
            if earlier is not None and earlier.ttl:
                by_clock, vouched = limits(earlier)
                is_believed = reached <= by_clock + _MAX_SKEW_MS * ticks_per_ms
                once_hidden, once_expired = min(reached, by_clock), min(reached, vouched)
            else:
                is_new = earlier is None or reached != earlier.expired_before
                is_past = reached <= clock.now_ms * ticks_per_ms
                once_hidden = once_expired = reached if is_new and is_past else MIN_TICKS
            expired = max(expired, once_expired)
            hidden = max(hidden, once_hidden if is_believed else once_expired)
            if can_reopen and earlier is None and self.logged_before > hidden:
                self._healed = expired
            if can_reopen and (once_hidden <= max(expired, self.expired_before) or not is_believed):
                self._retention = retention
        if self._reopenings:
            return
        self.expired_before = purged = max(self.expired_before, expired)
        self.hidden_before = max(self.expired_before, hidden)
        if table.held_from is not None:
            purged = max(min(purged, table.held_from), purged - _MAX_HOLD_MS * ticks_per_ms)
        self.purged_before = max(self.purged_before, purged)
        if not can_reopen:
            self.writable_from = self.hidden_before
        too_high = self.writable_from + _WOBBLE_MS * ticks_per_ms
        self._is_far_too_high = self.expired_before > too_high and self._retention == retention

    def is_due_to_reopen(
        self, may_have_rows: Callable[[Ranges], bool], new_times: Iterable[int] = ()
    ) -> bool:
        """`new_times` has the earliest time of each part of the rows that are being logged."""
        floor = self._reopenings[-1] if self._reopenings else self.hidden_before
        if self.writable_from < floor and any(time < floor for time in new_times):
            return True
        if self._reopenings:
            return False
        # A reopening deletes held rows, so they put it off until a write needs it.
        held = _between(self.purged_before, self.expired_before)
        return self._healed is not None or (self._is_far_too_high and not may_have_rows(held))

    def stamp(self, record: LogRecord) -> None:
        if self._retention is not None and self._retention != self._logged_retention:
            record.retention.CopyFrom(self._retention.to_proto())
        if self._reopenings:  # The watermarks here are about to be out of date.
            return
        if self.expired_before > MIN_TICKS:
            record.expired_before = self.expired_before
        if self.purged_before < self.expired_before:
            record.purged_before = self.purged_before

    def stamp_reopening(
        self, record: LogRecord, table: Table, journal: TableJournal, now_ticks: int
    ) -> None:
        watermark = self._reopenings[-1] if self._reopenings else self.expired_before
        # The journal lacks the rows that a derived table left out.
        lost_before = watermark if table.writer else journal.end_before(watermark)
        record.reopening.lost_before = min(lost_before, now_ticks)
        record.reopening.deleted_before = watermark if self._healed is None else self._healed
        record.expired_before = self._lowest
        record.retention.CopyFrom(table.retention.to_proto())

    def note_logged(self, record: LogRecord) -> None:
        if record.HasField("reopening"):
            self._reopenings.append(record.expired_before)
            self._healed = None
            self._retention = Retention.from_proto(record.retention)

    def apply(self, record: LogRecord) -> None:
        if record.HasField("retention"):
            logged = Retention.from_proto(record.retention)
            if self._retention == self._logged_retention:  # Or a primary is ahead of its log.
                self._retention = logged
            self._logged_retention = logged
        if record.HasField("reopening"):
            self.hidden_before = self.expired_before = self._reopenings.pop(0)
            self.logged_before = self.purged_before = self.expired_before
            self.lost_before = max(self.lost_before, record.reopening.lost_before)
            self.reopened_offset, self._is_far_too_high = record.offset, False
        elif record.HasField("expired_before"):
            is_held = record.HasField("purged_before")
            purged_before = record.purged_before if is_held else record.expired_before
            self.logged_before = max(self.logged_before, record.expired_before)
            self.expired_before = max(self.expired_before, record.expired_before)
            self.hidden_before = max(self.hidden_before, record.expired_before)
            self.purged_before = max(self.purged_before, purged_before)

    def save(self, entry: Manifest.TableEntry) -> None:
        if self.logged_before > MIN_TICKS:
            entry.expired_before, entry.purged_before = self.logged_before, self.droppable_before
        if self._logged_retention is not None:
            entry.retention.CopyFrom(self._logged_retention.to_proto())
        if self.reopened_offset:
            entry.reopened_offset, entry.lost_before = self.reopened_offset, self.lost_before

    def restore(self, entry: Manifest.TableEntry) -> None:
        if entry.HasField("expired_before"):
            self.hidden_before = self.expired_before = self.logged_before = entry.expired_before
            self.purged_before = entry.purged_before
        if entry.HasField("retention"):
            self._retention = self._logged_retention = Retention.from_proto(entry.retention)
        if entry.reopened_offset:
            self.reopened_offset, self.lost_before = entry.reopened_offset, entry.lost_before


def _between(first: int, stop: int) -> Ranges:
    return [TimeRange(first, stop - 1)] if first < stop else []
