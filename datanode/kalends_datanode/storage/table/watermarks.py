"""A table's watermarks in one region: which rows are hidden, and which are gone for good.

As a row ages it passes these times, from right to left:

              purged_before        expired_before        hidden_before
    may be gone     |  expired, but held  |  hidden, but returns  |  visible
                    |  for a derived      |  if the clock proves  |
                    |  table              |  to be wrong          |

Usually all three are the same: the primary's clock less the ttl. They reach followers through the
log. Only a *reopening* lowers `expired_before`, in a record that first deletes the rows under it.
So old times can be written again once the ttl is longer, and no row that had expired comes back.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from kalends.v1.storage_pb2 import LogRecord, Manifest
from kalends_common.calendar import MIN_TICKS, Precision
from kalends_common.calendar.ranges import Ranges, TimeRange
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.kinds import HiddenPart, PartRole
from kalends_common.catalog.schema import Retention, Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.ledger import Ledger
from kalends_datanode.storage.table.journal import TableJournal

_DAY_MS = 86_400_000
_MAX_HOLD_MS = 90 * _DAY_MS
"""The longest that rows are held after they have expired, unless a derived table copies them.

A copy of each series' last expired row can be made only while that row is stored, however old.
"""
_MAX_SKEW_MS = 60_000
"""How far a frontend's clock may be ahead of this node's and still be believed."""
_MAX_CALENDAR_STEP_BACK_MS = 2 * _DAY_MS
"""More than the cutoff of a ttl in months can go back as time passes.

With a ttl of one month, 23:00 on March 30 gives 23:00 on February 28, and midnight an hour later
gives the start of February 28.
"""


class ClockReading(NamedTuple):
    """The present time as a region's primary sees it, in milliseconds since the epoch."""

    now_ms: int
    """The time by the node's clock, which may be wrong after a restart or a failover."""
    vouched_ms: int
    """The time that the region trusts, at most `now_ms`. Only this time may destroy rows."""


class _Cutoff(NamedTuple):
    """The times before which a ttl hides rows, and before which it expires them for good.

    The first goes by the node's clock, and the second by the time that the region trusts.
    """

    hidden_before: int
    expired_before: int

    def at_least(self, other: "_Cutoff") -> "_Cutoff":
        return _Cutoff(
            max(self.hidden_before, other.hidden_before),
            max(self.expired_before, other.expired_before),
        )


_NO_CUTOFF = _Cutoff(MIN_TICKS, MIN_TICKS)


class Watermarks:
    """The times before which one table's rows are hidden, expired and removable, in one region.

    A primary moves them with `advance`, and writes them into log records with `stamp` and
    `stamp_reopening`. Every replica then follows its log with `note_logged` and `apply`. The
    region's view lock guards them.
    """

    def __init__(self) -> None:
        self.hidden_before = MIN_TICKS
        """Queries do not see rows before this time.

        Those from `expired_before` on come back if the node's clock proves to be wrong.
        """
        self.expired_before = MIN_TICKS
        """Earlier rows have expired for good.

        This is the one that the manual calls the watermark.
        """
        self.logged_before = MIN_TICKS
        """The log says that earlier rows have expired, so a restart and a failover know it too."""
        self.purged_before = MIN_TICKS
        """Earlier rows may be gone.

        Expired rows from this time on are held for derived tables.
        """
        self.writable_from = MIN_TICKS
        """A write may not bring an earlier row."""
        self.lost_before = MIN_TICKS
        """Rows before this time may have expired, although the watermark has since been lowered."""
        self.reopened_offset = 0
        """The offset of the last log record that lowered the watermark, or 0 if none has."""
        self._retention: Retention | None = None
        """The retention that the region goes by. It lags the catalog's until a change is adopted.

        None until one is known. The first release logged none.
        """
        self._logged_retention: Retention | None = None
        """The last retention that a committed log record carried."""
        self._reopen_at = MIN_TICKS
        """The time to which a reopening would lower the watermark."""
        self._corrected_watermark: int | None = None
        """Where the watermark belongs if the first release left it too high, and otherwise None."""
        self._is_far_too_high = False
        """Whether the watermark is over two days above the ttl's cutoff, and so is to be lowered.
        """
        self._pending_reopenings: list[int] = []
        """The new watermark of each reopening that is logged but not in effect, oldest first."""

    @property
    def droppable_before(self) -> int:
        """The time before which rows may leave the files.

        They do so only once the log has told every replica that they have expired.
        """
        return min(self.purged_before, self.logged_before)

    @property
    def unlogged(self) -> Ranges:
        """The times that have expired without the log saying so yet."""
        return _between(self.logged_before, self.expired_before)

    @property
    def in_doubt(self) -> Ranges:
        """The times past the ttl by the node's clock, but not by the region's trusted time.

        Their rows are hidden, and have not expired for good.
        """
        return _between(self.expired_before, self.hidden_before)

    @property
    def has_unlogged_retention(self) -> bool:
        """Whether the region goes by a retention that the log does not have yet."""
        return (self._retention or Retention()) != (self._logged_retention or Retention())

    def needed_by_queries(self, table: Table, precision: Precision) -> Ranges:
        """Returns the expired times whose rows are kept because a derived table needs them.

        Unless the hold is exact, it may lag by a `hold_step` even when its readers have caught up.
        So a shorter hold of that kind counts for nothing.
        """
        if table.held_from is None:
            return []
        step = table.retention.hold_step(precision)
        if self.expired_before - table.held_from < step and not table.is_hold_exact(precision):
            return []
        return _between(self.purged_before, self.expired_before)

    def are_at_rest(self, table: Table, ledger: Ledger) -> bool:
        """Says whether nothing has expired or will at any time, so that no clock need be read."""
        return (
            self.hidden_before == self.writable_from == MIN_TICKS
            and not (table.retention.ttl or ledger.marks)
            and self._retention == table.retention
        )

    def advance(self, table: Table, ledger: Ledger, catalog: Catalog, clock: ClockReading) -> None:
        """Raises the watermarks to where the table's ttl and the primary's clock put them."""
        database = catalog.databases[table.database]
        can_reopen = catalog.has_reached(ClusterVersion.DECLARED_KEYS) and _follows_a_ttl(table)
        cutoff = _ttl_cutoff(table.retention, database, clock)
        self.writable_from, self._reopen_at = cutoff.hidden_before, cutoff.expired_before
        if ledger.marks:  # Only a log has marks. Its times are positions.
            last_trimmed = _last_outdated_position(table, ledger, catalog, clock)
            cutoff = _Cutoff(last_trimmed + 1, last_trimmed + 1)
        if self._retention != table.retention:
            earlier = _earlier_cutoff(self._retention, table.retention, database, clock)
            cutoff = cutoff.at_least(earlier)
            if can_reopen:
                self._adopt_retention(table.retention, cutoff, earlier)
        if self._pending_reopenings:  # They are about to replace every watermark.
            return
        ticks_per_ms = database.precision.ticks_per_ms
        self._raise_to(cutoff, table, catalog)
        if not can_reopen:
            self.writable_from = self.hidden_before
        too_high = self.writable_from + _MAX_CALENDAR_STEP_BACK_MS * ticks_per_ms
        has_adopted = self._retention == table.retention
        self._is_far_too_high = has_adopted and self.expired_before > too_high

    def is_due_to_reopen(
        self, may_have_rows: Callable[[Ranges], bool], new_times: Iterable[int] = ()
    ) -> bool:
        """Says whether the table's next log record must lower the watermark.

        It must if it brings a row that the ttl allows but that would be hidden, or if the first
        release left the watermark too high. It also must if the watermark is over two days above
        the ttl's cutoff, unless `may_have_rows` finds held rows, which would be deleted.
        `new_times` has the earliest time of each batch or file that the record brings.
        """
        floor = self._pending_reopenings[-1] if self._pending_reopenings else self.hidden_before
        if self.writable_from < floor and any(time < floor for time in new_times):
            return True
        if self._pending_reopenings:
            return False
        if self._corrected_watermark is not None:
            return True
        # A reopening deletes held rows, so while there are any it waits for a write that needs it.
        held = _between(self.purged_before, self.expired_before)
        return self._is_far_too_high and not may_have_rows(held)

    def stamp(self, record: LogRecord) -> None:
        """Writes the watermarks, and any new retention, into a record about to be logged."""
        if self._retention is not None and self._retention != self._logged_retention:
            record.retention.CopyFrom(self._retention.to_proto())
        if self._pending_reopenings:  # The watermarks here are about to be out of date.
            return
        if self.expired_before > MIN_TICKS:
            record.expired_before = self.expired_before
        if self.purged_before < self.expired_before:
            record.purged_before = self.purged_before

    def stamp_reopening(
        self, record: LogRecord, table: Table, journal: TableJournal, now_ticks: int
    ) -> None:
        """Makes a record a reopening, which deletes the expired rows and lowers the watermark."""
        watermark = (
            self._pending_reopenings[-1] if self._pending_reopenings else self.expired_before
        )
        # The journal lacks the rows that a derived table left out.
        lost_before = watermark if table.writer else journal.end_before(watermark)
        record.reopening.lost_before = min(lost_before, now_ticks)
        if self._corrected_watermark is None:
            record.reopening.deleted_before = watermark
        else:
            record.reopening.deleted_before = self._corrected_watermark
        record.expired_before = self._reopen_at
        record.retention.CopyFrom(table.retention.to_proto())

    def note_logged(self, record: LogRecord) -> None:
        """Notes a record that is in the log but not yet committed, in case it is a reopening."""
        if record.HasField("reopening"):
            self._pending_reopenings.append(record.expired_before)
            self._corrected_watermark = None
            self._retention = Retention.from_proto(record.retention)

    def apply(self, record: LogRecord) -> None:
        """Takes on the watermarks and retention of a committed record."""
        if record.HasField("retention"):
            logged = Retention.from_proto(record.retention)
            if self._retention == self._logged_retention:  # A primary may be ahead of its log.
                self._retention = logged
            self._logged_retention = logged
        if record.HasField("reopening"):
            self.hidden_before = self.expired_before = self._pending_reopenings.pop(0)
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
        """Writes into a manifest what the log has said. A primary works out the rest again."""
        if self.logged_before > MIN_TICKS:
            entry.expired_before, entry.purged_before = self.logged_before, self.droppable_before
        if self._logged_retention is not None:
            entry.retention.CopyFrom(self._logged_retention.to_proto())
        if self.reopened_offset:
            entry.reopened_offset, entry.lost_before = self.reopened_offset, self.lost_before

    def restore(self, entry: Manifest.TableEntry) -> None:
        """Takes on the watermarks that `save` wrote into a manifest."""
        if entry.HasField("expired_before"):
            self.hidden_before = self.expired_before = self.logged_before = entry.expired_before
            self.purged_before = entry.purged_before
        if entry.HasField("retention"):
            self._retention = self._logged_retention = Retention.from_proto(entry.retention)
        if entry.reopened_offset:
            self.reopened_offset, self.lost_before = entry.reopened_offset, entry.lost_before

    def _adopt_retention(self, retention: Retention, cutoff: _Cutoff, earlier: _Cutoff) -> None:
        """Switches to a changed `retention`, once all that earlier ttls hid has expired for good.

        `earlier` is the cutoff that those ttls had reached, and `cutoff` is the later of that and
        the new ttl's.
        """
        if self._retention is None and self.logged_before > cutoff.hidden_before:
            # No ttl explains the logged watermark, so the first release ran under a wrong clock.
            self._corrected_watermark = cutoff.expired_before
        if earlier.hidden_before <= max(cutoff.expired_before, self.expired_before):
            self._retention = retention

    def _raise_to(self, cutoff: _Cutoff, table: Table, catalog: Catalog) -> None:
        """Moves the watermarks up. Only `hidden_before` may also come back down."""
        self.expired_before = max(self.expired_before, cutoff.expired_before)
        self.hidden_before = max(self.expired_before, cutoff.hidden_before)
        purgeable_before = self.expired_before
        if table.held_from is not None:
            earliest_held = table.held_from
            if not catalog.tables.last_expired_rows_of(table.id):
                ticks_per_ms = catalog.databases[table.database].precision.ticks_per_ms
                earliest_held = max(
                    earliest_held, self.expired_before - _MAX_HOLD_MS * ticks_per_ms
                )
            purgeable_before = min(self.expired_before, earliest_held)
        self.purged_before = max(self.purged_before, purgeable_before)


def _follows_a_ttl(table: Table) -> bool:
    """Returns whether only a ttl moves the table's watermark, so that a longer one may lower it.

    Of the hidden parts, only the restated rows have a ttl, which is their owner's.
    """
    return not isinstance(table.kind, HiddenPart) or table.kind.role is PartRole.RESTATED_ROWS


def _last_outdated_position(
    log: Table, ledger: Ledger, catalog: Catalog, clock: ClockReading
) -> int:
    """Returns a position up to which a log need keep no row, by the time that the region trusts."""
    if (retention_ms := catalog.log_retention_ms(log)) is not None:
        return ledger.position_at(clock.vouched_ms - retention_ms)
    database, owner = catalog.databases[log.database], catalog.owner_of(log)
    cutoff = _ttl_cutoff(owner.retention, database, clock)
    return ledger.position_before(cutoff.expired_before, database.precision)


def _ttl_cutoff(retention: Retention, database: Database, clock: ClockReading) -> _Cutoff:
    """Returns the times before which one ttl now hides rows, and expires them for good."""
    if not retention.ttl:
        return _NO_CUTOFF
    ticks_per_ms = database.precision.ticks_per_ms
    # The two times are nearly always equal. A calendar ttl can put their results in either order.
    times_ms = {clock.now_ms, clock.vouched_ms}
    oldest = [retention.oldest_kept(database.calendar, ms * ticks_per_ms) for ms in times_ms]
    return _Cutoff(hidden_before=max(oldest), expired_before=min(oldest))


def _earlier_cutoff(
    known: Retention | None, current: Retention, database: Database, clock: ClockReading
) -> _Cutoff:
    """Returns the cutoff that a table's earlier ttls had reached when `current` replaced them.

    The catalog records that, but by the clock of the frontend that ran the ALTER. So it is checked
    against this region's clock, and against `known`, the last retention that the region went by.
    """
    ticks_per_ms, claimed = database.precision.ticks_per_ms, current.expired_before
    if known is not None and known.ttl:
        own = _ttl_cutoff(known, database, clock)
        expired_before = min(claimed, own.expired_before)
        if claimed > own.hidden_before + _MAX_SKEW_MS * ticks_per_ms:
            return _Cutoff(expired_before, expired_before)  # One of the two clocks is wrong.
        return _Cutoff(min(claimed, own.hidden_before), expired_before)
    is_known_already = known is not None and claimed == known.expired_before
    if is_known_already or claimed > clock.now_ms * ticks_per_ms:
        return _NO_CUTOFF
    return _Cutoff(claimed, claimed)


def _between(first: int, stop: int) -> Ranges:
    return [TimeRange(first, stop - 1)] if first < stop else []
