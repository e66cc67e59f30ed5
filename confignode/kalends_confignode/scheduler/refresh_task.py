"""Says when one derived table next needs a refresh, which is a call of `KeepUp` on a frontend.

A dynamic table needs one after any change to a source. A continuous query's target needs one only
for a change that can reach a window which the schedule has passed, so steady writes to the open
window cost next to nothing. A change that is reported during a refresh calls for another.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from kalends.errors import Error
from kalends.v1.frontend_pb2 import Standing
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Precision
from kalends_common.catalog.schema import Table
from kalends_common.catalog.tables import Tables
from kalends_common.derived.journals import EXACT_CHANGES
from kalends_confignode.scheduler.clock import MILLISECOND_NS, SECOND_NS, Now
from kalends_confignode.scheduler.task import MAX_RETRY_NS
from kalends_confignode.state.model import QueryRecord

MIN_REPAIR_INTERVAL_NS = SECOND_NS // 2
"""Two repairs of one table start at least this far apart."""
MAX_REPAIR_PAUSE_NS = 10 * SECOND_NS
"""A repair is followed by a pause as long as itself, but no longer than this."""
FILL_TIMEOUT_NS = 10 * SECOND_NS
"""For this long, a new dynamic table is left to the statement that is filling it."""
RESUME_AFTER_NS = 5 * SECOND_NS
"""Unfinished work counts as interrupted once its table has had no commit for this long."""

_FIRST_RETRY_NS = SECOND_NS // 2
_MIN_EXPIRY_CHECK_NS = 60 * SECOND_NS
_EXPIRY_CHECKS_PER_HOLD_STEP = 16
_FIRST_RELEASE_EXPIRY_CHECK_NS = SECOND_NS
"""The first release's frontends do not say when a dynamic table's next source row expires."""


class TableChange(NamedTuple):
    """What has been written or deleted in one table and region since the last poll."""

    table_id: int
    region_id: int
    earliest: int = MIN_TICKS
    """No row before this time, in ticks, has changed."""
    entries: int = 0
    """How many entries the table's journal has gained, if that is known."""


class TableCommit(NamedTuple):
    """Says that a derived table has had a commit in one region since the last poll."""

    table_id: int
    region_id: int
    is_unfinished: bool
    """Whether the table has work left there that no change to a source will call for."""


class _Frontier(NamedTuple):
    """How far a continuous query's schedule has come."""

    next_index: int
    """The first occurrence that is yet to be run or discarded."""
    time: int
    """The end of the window before that occurrence's, in ticks."""


class RefreshTask:
    """The scheduler's record of one derived table. Its times are on the steady clock."""

    def __init__(self, table: Table, tables: Tables, precision: Precision, now: Now) -> None:
        self.table = table
        self.sources = [tables[id_] for id_ in table.source_ids]
        self.query: QueryRecord | None = None
        """The continuous query that writes the table, or None for a dynamic table."""
        self.standing = Standing()
        """What a frontend last reported of the table."""
        self.needed_from: Mapping[int, int] = {}
        """By source id, the earliest time that the table's present definition still needs."""
        self.last_error = ""
        self.is_stopped = False
        """Whether the table has been dropped, or has got another writer."""
        self.queued_ns: int | None = None
        """When the refresh that is waiting or running fell due, or None if there is none."""
        self.waiters: list[RefreshTask] = []
        """These tasks read this one's table, and wait until its refresh has ended."""

        self._precision = precision
        self._own_version = _version_with_parts(table, tables)
        self._is_redefined = False
        """Whether the table or its parts have changed since the last refresh started."""
        self._requested_ns: int | None = now.steady_ns
        """When a refresh was first called for since the last one started, or None."""
        self._stale_ns: int | None = now.steady_ns
        """Since when the table has lacked a change, or None if it lacks none."""
        self._earliest_changes: dict[int, int] = {}
        """By source id, the earliest time that has changed since the last refresh started."""
        self._journal_entries: Counter[tuple[int, int]] = Counter()
        """By source id and region id, the entries added since the last refresh started."""
        self._unfinished_region_ids: set[int] = set()
        self._frontier: _Frontier | None = None
        self._has_standing = False
        """Whether the last refresh reported a `Standing`."""
        self._failures = 0
        self._latency_ns = 0
        """An estimate, on the high side, of the time from when a refresh falls due to its end."""
        self._started_ns = self._active_ns = self._not_before_ns = now.steady_ns
        if self._is_being_filled:
            self._not_before_ns += FILL_TIMEOUT_NS

    @property
    def wake_ns(self) -> int | None:
        """The wall time at which the table has work to do though nothing changes, or None."""
        return self.standing.wake_ns if self.standing.HasField("wake_ns") else None

    def lag_ns(self, now: Now) -> int:
        """Returns how long the oldest change that the table lacks has been known."""
        return 0 if self._stale_ns is None else now.steady_ns - self._stale_ns

    def note_catalog(self, tables: Tables, now: Now) -> None:
        """Calls for a refresh if the table, a part of it or a source has a new version."""
        table = tables[self.table.id]
        sources = [tables[id_] for id_ in table.source_ids]
        own_version = _version_with_parts(table, tables)
        if own_version != self._own_version:
            self._own_version, self._is_redefined, self.needed_from = own_version, True, {}
        elif [each.version for each in sources] == [each.version for each in self.sources]:
            return
        self.table, self.sources = table, sources
        self._request(now)
        if not self._is_being_filled:
            self._not_before_ns = now.steady_ns

    def note_query(self, query: QueryRecord, now: Now) -> None:
        """Takes the stored query. Under CLOSE AFTER, a window that has run calls for a refresh."""
        has_run = self.query is not None and self.query.next_index != query.next_index
        if has_run and query.definition.close_after is not None:
            self._request(now)  # Only the frontend knows when that window closes.
        self.query, self._frontier = query, None

    def note_change(self, change: TableChange, now: Now) -> bool:
        """Takes a change to a source, and returns whether `due_ns` may have moved."""
        was_requested = self._requested_ns is not None
        source_id = change.table_id
        if self.query is None:
            self._request(now)
        elif not self.query.definition.ignore_late_data and any(
            source.id == source_id and source.shows_time for source in self.sources
        ):
            known = self._earliest_changes.get(source_id, MAX_TICKS)
            self._earliest_changes[source_id] = min(known, change.earliest)
            # The table's checkpoint must take in changes before the journal merges them.
            self._journal_entries[source_id, change.region_id] += change.entries
            if self._journal_entries[source_id, change.region_id] >= EXACT_CHANGES // 2:
                self._request(now)
        return not was_requested

    def note_commit(self, commit: TableCommit, now: Now) -> None:
        """Takes a commit to the table itself, which shows that its writer is still at work."""
        self._active_ns = now.steady_ns
        if commit.is_unfinished:
            self._unfinished_region_ids.add(commit.region_id)
        else:
            self._unfinished_region_ids.discard(commit.region_id)

    def due_ns(self, now: Now) -> int | None:
        """Returns when the next refresh is due, or None if only an event can make it so.

        A `wake_ns` that is still ahead is left out, since it is on the wall clock.
        """
        is_awake = self.wake_ns is not None and self.wake_ns <= now.wall_ns
        if self._requested_ns is not None or is_awake or self._has_late_change(now):
            times = [self._not_before_ns]
        else:
            times = [
                max(self._started_ns + self._expiry_check_ns(source), self._not_before_ns)
                for source in self.sources
                if source.retention.ttl
            ]
        # Unfinished work does not wait for a long FRESHNESS, but it does for a retry or a fill.
        if self._unfinished_region_ids and not (self._failures or self._is_being_filled):
            times.append(self._active_ns + RESUME_AFTER_NS)
        return min(times, default=None)

    def start(self, now: Now) -> None:
        """Records that a refresh starts, which will take in every change reported so far."""
        self._started_ns, self._requested_ns, self._is_redefined = now.steady_ns, None, False
        self._has_standing = False
        self._earliest_changes.clear()
        self._journal_entries.clear()

    def note_standing(self, standing: Standing) -> None:
        """Takes what the running refresh reports."""
        self.standing, self._has_standing = standing, True
        if not self._is_redefined:
            self.needed_from = dict(standing.needed_from)

    def succeed(self, now: Now) -> None:
        """Records that the refresh has succeeded, and sets the earliest start of the next."""
        assert self.queued_ns is not None
        if self.table.dynamic:
            # A change just after one refresh's snapshot shows only at the end of the next.
            self._latency_ns = max(now.steady_ns - self.queued_ns, self._latency_ns * 3 // 4)
            freshness_ns = self.table.dynamic.freshness_ms * MILLISECOND_NS
            interval_ns = max(freshness_ns * 9 // 10 - 2 * self._latency_ns, freshness_ns // 2)
        else:
            spent_ns = now.steady_ns - self._started_ns
            pause_ns = min(spent_ns, MAX_REPAIR_PAUSE_NS)
            interval_ns = max(MIN_REPAIR_INTERVAL_NS, spent_ns + pause_ns)
        if not self._has_standing:
            self.standing = Standing()
        self._not_before_ns, self._active_ns = self._started_ns + interval_ns, now.steady_ns
        self.queued_ns, self.last_error, self._failures = None, "", 0
        self._stale_ns = self._requested_ns

    def fail(self, error: str, now: Now) -> None:
        """Records that the refresh has failed. Each failure in a row doubles the pause."""
        doublings = min(self._failures, MAX_RETRY_NS.bit_length())
        self._not_before_ns = now.steady_ns + min(_FIRST_RETRY_NS << doublings, MAX_RETRY_NS)
        self._failures += 1
        self.queued_ns, self.last_error = None, error
        self._request(now)

    @property
    def _is_being_filled(self) -> bool:
        return self.table.dynamic is not None and not self.table.dynamic.is_filled

    def _request(self, now: Now) -> None:
        if self._requested_ns is None:
            self._requested_ns = now.steady_ns
        if self._stale_ns is None:
            self._stale_ns = now.steady_ns

    def _has_late_change(self, now: Now) -> bool:
        """Returns whether a change can reach a window that the schedule has passed."""
        has_dirty_window = self.standing.HasField("first_dirty")
        if self.query is None or not (self._earliest_changes or has_dirty_window):
            return False
        # Until its first occurrence, a query's frontier moves with the clock.
        if self._frontier is None or not self.query.next_index:
            self._frontier = _frontier_of(self.query, now)
        if has_dirty_window and self.standing.first_dirty < self._frontier.next_index:
            return True
        for source_id, earliest in self._earliest_changes.items():
            lookahead = self.standing.lookahead.get(source_id, 0)
            if lookahead == MAX_TICKS or earliest < self._frontier.time + lookahead:
                return True
        return False

    def _expiry_check_ns(self, source: Table) -> int:
        """Returns how long the table may go without a refresh, given a source with a ttl.

        The source's hold rises only by what a refresh reports.
        """
        if self.query is None and not self._has_standing:
            return _FIRST_RELEASE_EXPIRY_CHECK_NS
        if source.is_hold_exact(self._precision):
            return _MIN_EXPIRY_CHECK_NS
        step_ns = source.retention.hold_step(self._precision) * self._precision.nanos_per_tick
        return max(_MIN_EXPIRY_CHECK_NS, step_ns // _EXPIRY_CHECKS_PER_HOLD_STEP)


def _version_with_parts(table: Table, tables: Tables) -> int:
    """Returns the version of the catalog that last changed a table or any of its parts."""
    return max(each.version for each in (table, *tables.parts_of(table.id)))


def _frontier_of(query: QueryRecord, now: Now) -> _Frontier:
    with suppress(Error):  # Its task shows it as unschedulable.
        schedule = query.definition.schedule(query.precision)
        index = schedule.frontier(query.next_index, now.wall_ns)
        return _Frontier(index, schedule.ends.at(index - 1))
    return _Frontier(query.next_index, MIN_TICKS)
