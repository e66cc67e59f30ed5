"""A continuous query's checkpoint, brought up to date with the journals of its sources.

Every step begins here, so what it then computes reflects every change that is noted here. A change
that lands meanwhile is left in the journals, for the next step.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from kalends.v1.frontend_pb2 import Standing
from kalends_common.calendar import MAX_TICKS, Grid
from kalends_common.calendar.ranges import (
    ALL_TIME,
    Ranges,
    TimeRange,
    clip,
    hull,
    intersect,
    subtract,
    touch,
    union,
)
from kalends_common.catalog import changelog
from kalends_common.catalog.schema import TIME, Table
from kalends_common.derived.journals import Change, CountedRanges, JournalExcerpt
from kalends_common.derived.ledger import MAX_WINDOWS
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.continuous import ContinuousBody, Occupants
from kalends_frontend.derived.bodies.stored import StoredQuery, first_whole, only_look_back_at
from kalends_frontend.derived.engine import extents, invalidations
from kalends_frontend.derived.engine.expired_rows import ExpiredRows
from kalends_frontend.derived.engine.lookups import KeptLookups
from kalends_frontend.derived.engine.sources import Sources
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.derived.reach.probes import OwnTimes, Probes
from kalends_frontend.derived.reach.scopes import is_within
from kalends_frontend.derived.reach.windows import (
    FIRST_INDEX,
    LAST_INDEX,
    Windows,
    count_of,
    first_few,
)
from kalends_frontend.derived.triggers.checkpoints import QueryCheckpoint
from kalends_frontend.derived.triggers.closing import Closing
from kalends_frontend.plan import nodes as plans

_MAX_CHANGES = 64
"""About how many changes a step takes from each journal. A datanode merges any more."""
_MAX_BOXES = 64
_MAX_DIRTY_RANGES = 4_096
"""Past so many runs of dirty windows in a box, the narrowest gaps between them are dirty too."""


class Progress:
    """How far a continuous query has come, as one step finds it."""

    def __init__(self, step: Step, query: StoredQuery) -> None:
        self.step, self.query = step, query
        self.bodies = query.bodies(step.context)
        self.windows: Windows = self.bodies[0].body.windows
        self.stored = self._stored()
        """The checkpoint as the ledger has it, but for the scheduler's progress."""
        since = None if query.definition.ignore_late_data else self.stored.offsets
        step.read_journals(since, _MAX_CHANGES)
        self.expired = ExpiredRows(step, self.stored.copied)
        self.lookups = KeptLookups(step, self.stored.captured)
        self.closing = Closing(query.definition, self.windows, now=self._steady_now())
        self.checkpoint = self._with_history(self.stored)
        self.closed = self.closing.closed(step.ledger.closed, self.checkpoint)
        """The times of the closed windows, with any that CLOSE AFTER has reached by now."""
        self.checkpoint = self.with_changes(self._with_revisions(self.checkpoint), step.journals)

    @cached_property
    def due(self) -> Ranges:
        """The occurrences that the scheduler will not come to, and any others that have run."""
        return union([TimeRange(FIRST_INDEX, self.checkpoint.frontier - 1), *self.checkpoint.ran])

    @cached_property
    def first_held(self) -> int:
        """The first occurrence whose own rows are all still stored."""
        sources = (each for each in self.step.sources if each.shows_time)
        return max(first_whole(self.bodies, each.id, self._lost_before(each)) for each in sources)

    def by_body(self, occurrences: Ranges) -> Iterator[tuple[Ranges, ContinuousBody]]:
        """Yields each body that computes some of these occurrences, after those occurrences."""
        for in_force, body in self.bodies:
            if own := intersect(occurrences, in_force):
                yield own, body

    def any_sources(self, body: ContinuousBody, *, checks_losses: bool = False) -> Sources:
        """Returns a body's sources with every lookup row that any window might use."""
        lookups = partial(self.lookups.any_rows, ran=self.checkpoint.ran)
        return Sources(self.step, body, self.expired, lookups, checks_losses=checks_losses)

    def holding_rows(self, box: Box, limit: int) -> Ranges:
        """Returns the first `limit` of a box's occurrences in which its keys have source rows."""
        found: list[TimeRange] = []
        for occurrences, body in self.by_body(box.times):
            found += self.occupied(body, self.any_sources(body), Box(occurrences, box.keys))
        return first_few(union(found), limit)

    def occupied(self, body: ContinuousBody, sources: Sources, box: Box) -> Ranges:
        """Returns the occurrences of a box in which its keys have rows in a body's sources."""
        found = (self._occupied_by(each, body, sources, box) for each in body.occupants)
        return intersect(union(chain.from_iterable(found)), box.times)

    def moved_in(self, occurrences: Ranges) -> Ranges:
        """Returns those of the occurrences whose rows were in the target before the query.

        They were due before CREATE and have never run, so only a ranged REFRESH may change them.
        """
        checkpoint, windows = self.checkpoint, self.windows
        if checkpoint.moved_in is None or checkpoint.first_scheduled is None:
            return []
        earlier = clip(occurrences, TimeRange(FIRST_INDEX, checkpoint.first_scheduled - 1))
        candidates = subtract(earlier, checkpoint.ran)
        (_, body), (first, last) = self.bodies[0], checkpoint.moved_in
        if body.is_anchored:
            # Nothing says which window a row is of, so every window that could have one stays.
            first_writer = windows.holding([checkpoint.moved_in])[0].first
            return clip(candidates, TimeRange(first_writer, body.last_writer(last)))
        times = clip(windows.spans(candidates), TimeRange(first, last))
        return intersect(self._stored_windows(times), candidates) if times else []

    def needed_from(self, checkpoint: QueryCheckpoint) -> dict[int, int]:
        """Returns, by source id, a time before which no window yet to be computed has rows."""
        waiting = (*checkpoint.dirty, *checkpoint.backfill)
        first = min([self.query.next_index, *(each.first for each in waiting)])
        needed = {source.id: MAX_TICKS for source in self.step.sources if source.has_time}
        if any(source.held_from is not None for source in self.step.sources):
            for occurrences, body in self.by_body([TimeRange(first, LAST_INDEX)]):
                for id_, times in body.own_reads(occurrences).items():
                    needed[id_] = min([needed[id_], *(each.first for each in times[:1])])
            return needed
        return dict.fromkeys(needed, self.windows.start(first))

    def standing(self, checkpoint: QueryCheckpoint, closed: Ranges, wake: int | None) -> Standing:
        """Returns what the leader and users are told of a checkpoint. `wake` is in ticks."""
        dirty, closes_at = checkpoint.dirty, self.closing.next_deadline(checkpoint)
        wakes = [each for each in (wake, closes_at) if each is not None]
        nanos = self.step.context.database.precision.nanos_per_tick
        lookahead: dict[int, int] = {}
        for _, body in self.bodies:
            lookahead |= {id_: max(at, lookahead.get(id_, 0)) for id_, at in body.lookahead.items()}
        waiting = union([*intersect(dirty, self.due), *checkpoint.backfill])
        is_waiting = wake is not None
        return Standing(
            dirty_windows=min(count_of(waiting), MAX_TICKS),
            expired_late_rows=checkpoint.expired_late_rows,
            unapplied_late_rows=checkpoint.unapplied_late_rows,
            first_dirty=dirty[0].first if dirty and not is_waiting else None,
            needed_from=self.expired.needed_from(self.needed_from(checkpoint), checkpoint.copied),
            closed_until=self.closing.closed_until(closed, self.step.ledger.closed, checkpoint),
            wake_ns=min(min(wakes) * nanos, MAX_TICKS) if wakes else None,
            lookahead=lookahead,
        )

    @property
    def _grid(self) -> Grid:
        """Buckets that are about as long as the windows are apart."""
        schedule = self.windows.schedule
        return Grid(schedule.calendar, schedule.boundary, schedule.every)

    def _lost_before(self, source: Table) -> int:
        """Returns a time such that no window with a source's earlier times can be computed."""
        if only_look_back_at(self.bodies, source.id):
            return self.expired.untraced_before(source)
        return max(each.purged_before for each in self.step.journals_of(source.id))

    def _occupied_by(
        self, occupants: Occupants, body: ContinuousBody, sources: Sources, box: Box
    ) -> Ranges:
        """Returns the occurrences of a box that hold some of these rows, and perhaps others."""
        wanted = Box(body.all_times_of(box.times), box.keys)
        rows, time_, scan = occupants
        if scan is None:
            rows = sources.runnable(rows, body.demand_for(wanted), [time_])
            rows = plans.Filter(rows, is_within(time_, [hull(self.windows.spans(box.times))]))
        else:
            rows = sources.scanned(scan, body.demands(wanted, OwnTimes())[scan])
        spans = [each.span for each in extents.occupied(self.step, rows, time_, self._grid, None)]
        if scan is None:
            return self.windows.holding(spans)
        return body.occurrences_of(body.own_reach(scan.table.id, spans))

    def _stored_windows(self, times: Ranges) -> Ranges:
        """Returns the occurrences in whose windows the target has a row at one of these times."""
        scan, refs = scan_of(self.step.table, [TIME], times)
        found = extents.occupied(self.step, scan, refs[TIME], self._grid, limit=None)
        edges = (TimeRange(edge, edge) for each in found for edge in each.span)
        return self.windows.holding(union(edges))

    def _steady_now(self) -> int:
        """Reads a clock that ignores a jump ahead, which would close windows early."""
        ticks_per_ms = self.step.context.database.precision.ticks_per_ms
        return self.step.request.services.writer.clock() * ticks_per_ms

    def _stored(self) -> QueryCheckpoint:
        frontier = self.windows.schedule.frontier(self.query.next_index, time.time_ns())
        if not self.step.ledger.checkpoint:
            return QueryCheckpoint(self.query.source_offsets, frontier)
        stored = QueryCheckpoint.decode(self.step.ledger.checkpoint, self.step.table)
        return replace(stored, frontier=max(stored.frontier, frontier))

    def _with_history(self, checkpoint: QueryCheckpoint) -> QueryCheckpoint:
        """Notes what a query's first step finds: the target's rows, and earlier runs.

        Those are the first release's runs of this query, and an earlier query's closed windows.
        """
        if checkpoint.first_scheduled is not None:
            return checkpoint
        step, target = self.step, self.step.table
        written = list(step.ledger.windows.ranges)
        ran = self.windows.starting_in(written)
        if len(written) >= MAX_WINDOWS // 2:
            # The ledger may have merged the earliest with the gaps between them.
            ran = union(
                [*self._stored_windows(written[:1]), *self.windows.starting_in(written[1:])]
            )
        if all(source.shows_time for source in step.sources):  # Kept lookup rows are not passed on.
            former = QueryCheckpoint.decode(step.ledger.former_checkpoint, target).closed_runs
            straddling = self.windows.holding(subtract(ALL_TIME, former))
            ran = union([*ran, *subtract(self.windows.holding(former), straddling)])
        began_empty = changelog.starts_empty(step.catalog.tables[target.changelog_id])
        has_others_rows = step.sizes.rows[target.id] and not (
            began_empty and step.ledger.checkpoint
        )
        extent = extents.extent_of(step, target) if has_others_rows else None
        moved_in = extent.span if extent else None
        return replace(checkpoint, first_scheduled=checkpoint.frontier, ran=ran, moved_in=moved_in)

    def _with_revisions(self, checkpoint: QueryCheckpoint) -> QueryCheckpoint:
        """Makes the windows that have run dirty, from where a new body begins."""
        new = self.query.revisions[checkpoint.revisions :]
        if not new:
            return checkpoint
        first = max(min(each.first_index for each in new), self.first_held)
        again = Box(clip(checkpoint.ran, TimeRange(first, LAST_INDEX)))
        pending = invalidations.disjoint([*checkpoint.pending, again], _MAX_BOXES)
        return replace(checkpoint, pending=pending, revisions=len(self.query.revisions))

    def with_changes(
        self, checkpoint: QueryCheckpoint, journals: Sequence[JournalExcerpt]
    ) -> QueryCheckpoint:
        """Adds what some journals' changes have reached, and counts the rows that come too late."""
        reached: list[_Reached] = []
        for journal in journals:
            if self.step.catalog.tables[journal.table_id].shows_time:
                reached += (
                    found for each in journal.changes for found in self._reached(journal, each)
                )
        offsets = {**checkpoint.offsets, **self.step.offsets}
        if not reached:
            return replace(checkpoint, offsets=offsets)
        moved_in = self.moved_in(union(times for each in reached for times in each.box.times))
        boxes, expired, unapplied, late = list(checkpoint.pending), 0, 0, 0
        counted: set[Change] = set()
        for each in reached:
            lost = clip(each.box.times, TimeRange(FIRST_INDEX, each.first_whole - 1))
            left = union([*lost, *intersect(each.box.times, moved_in)])
            boxes += self._split_at_due(Box(subtract(each.box.times, left), each.box.keys))
            if each.change not in counted:
                counted.add(each.change)
                is_source = each.table_id == self.step.table.source_ids[0]
                expired += each.rows_in(lost) if is_source else 0
                unapplied += each.rows_in(left)
                late += each.rows_in(intersect(subtract(each.box.times, left), self.due))
        pending = [
            Box(CountedRanges.of_ranges(box.times).at_most(_MAX_DIRTY_RANGES).ranges, box.keys)
            for box in invalidations.disjoint(boxes, _MAX_BOXES)
        ]
        return replace(
            checkpoint,
            offsets=offsets,
            pending=invalidations.disjoint(pending, _MAX_BOXES),
            pending_rows=checkpoint.pending_rows + late,
            expired_late_rows=checkpoint.expired_late_rows + expired,
            unapplied_late_rows=checkpoint.unapplied_late_rows + unapplied,
        )

    def _reached(self, journal: JournalExcerpt, change: Change) -> Iterator["_Reached"]:
        first = self.first_held
        if not only_look_back_at(self.bodies, journal.table_id):
            # A change is judged by what had expired when it was logged, since that much was held.
            first = max(first, first_whole(self.bodies, journal.table_id, change.expired_before))
        first = min(first, self.checkpoint.frontier)
        times = change.times.ranges
        for in_force, body in self.bodies:
            scans = body.scans_of(journal.table_id)
            # Most changes are on time. That can be told without their series, and without a query.
            boxes = body.affected(scans, times, None, Probes())
            if any(
                intersect(intersect(body.occurrences_of(box.times), in_force), self.due)
                for box in boxes
            ):
                boxes = body.affected(scans, times, change.series, self.any_sources(body))
            for box in boxes:
                if occurrences := intersect(body.occurrences_of(box.times), in_force):
                    yield _Reached(
                        journal.table_id, change, body, Box(occurrences, box.keys), first
                    )

    def _split_at_due(self, box: Box) -> list[Box]:
        """A window that is yet to fall due will be computed whole, so its keys are not kept."""
        return [Box(intersect(box.times, self.due), box.keys), Box(subtract(box.times, self.due))]


class _Reached(NamedTuple):
    """The occurrences and keys that one change has reached through one body."""

    table_id: int
    change: Change
    body: ContinuousBody
    box: Box
    first_whole: int
    """The first occurrence that had lost no row when the change was logged."""

    def rows_in(self, occurrences: Ranges) -> int:
        """Returns how many rows the change wrote to some windows. A merged range counts whole."""
        if not occurrences:
            return 0
        times, counted = self.body.own_reads(occurrences)[self.table_id], self.change.times
        if not times:
            return 0
        return int(counted.rows[touch(times, counted.firsts, counted.lasts)].sum(dtype=np.int64))
