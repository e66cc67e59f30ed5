"""Runs a continuous query's windows: one that is due, a backfill, or those that need repair.

Each goes step by step, and a step commits whole windows. A window's first run, and its ranged
REFRESH, compute every key with today's lookup rows. A repair computes only the keys that a change
has reached, with the lookup rows that the window keeps.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import TypeVar

from kalends.errors import DataError, Error, OutOfRangeError
from kalends.v1.frontend_pb2 import Standing
from kalends_common.access.principal import Principal
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, intersect, subtract, union
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.kinds import PartRole, QueryTarget
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.derived.bodies import stored
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.stored import StoredQuery
from kalends_frontend.derived.engine import expired_rows, lookups
from kalends_frontend.derived.engine.parts import with_parts
from kalends_frontend.derived.engine.step import Step, SupersededError, attempted
from kalends_frontend.derived.reach.windows import (
    EVERY_OCCURRENCE,
    FIRST_INDEX,
    LAST_INDEX,
    count_of,
    first_few,
)
from kalends_frontend.derived.triggers import batches, freshness, periods
from kalends_frontend.derived.triggers.batches import Batch
from kalends_frontend.derived.triggers.checkpoints import QueryCheckpoint, covers
from kalends_frontend.derived.triggers.progress import Progress
from kalends_frontend.derived.triggers.upstream import Upstream, UpstreamWindows
from kalends_frontend.derived.triggers.window_rows import WindowRows
from kalends_frontend.runtime.request import Request

_T = TypeVar("_T")

_MAX_WINDOWS_AT_ONCE = 16_384
_PIECES_AT_ONCE = 48
"""About how many pieces one commit has, unless one window has more."""


class NotDueError(Exception):
    """A window cannot run yet, because it reads an upstream one that has yet to fall due."""

    def __init__(self, until: int) -> None:
        super().__init__()
        self.until = until


class Runs:
    """The runs of one continuous query, on behalf of one request."""

    def __init__(
        self,
        request: Request,
        query: StoredQuery,
        report: Callable[[Standing], None] = lambda _: None,
    ) -> None:
        """`report` is told of the query's standing as each step begins and ends."""
        self._request, self._query = as_creator(request, query.definition), query
        self._report = report
        self._seen_sequence: int | None = None
        self._upstream_run: dict[int, Ranges] = {}
        """By each upstream target's id, the occurrences that have run, or hold no rows."""
        self._first_waiting = LAST_INDEX
        """The first occurrence that was put off for an upstream window."""
        self.left_windows = 0
        """How many windows a backfill has left as they are, because of expiry."""
        self.waits_until: int | None = None
        """When a window that was put off for an upstream one can run, or None if none was."""
        self.standing = Standing()

    def look(self) -> Standing:
        """Returns the query's standing, and changes nothing."""
        self._attempt(lambda progress: None, self._request.cluster.member.catalog)
        return self.standing

    def add_parts(self) -> None:
        """Has the config nodes create the hidden parts that the query needs."""
        self._request.cluster.with_catalog(self._with_parts)

    def note_progress(self) -> None:
        """Commits what the journals and the clock have brought, and computes nothing."""
        self._step(lambda progress: self._commit(progress, Batch(progress.checkpoint)))

    def run_scheduled(self, index: int) -> None:
        """Runs an occurrence that has fallen due, unless that has been done."""
        only = [TimeRange(index, index)]

        def run(progress: Progress) -> None:
            checkpoint = progress.checkpoint
            if index < max(checkpoint.frontier, progress.first_held):
                return
            if not self._ready(progress, only):
                assert self.waits_until is not None
                raise NotDueError(self.waits_until)
            checkpoint = replace(checkpoint, frontier=index + 1)
            if intersect(only, checkpoint.ran):
                self._commit(progress, Batch(checkpoint, again=[Box(only)], settled=only))
            else:
                self._commit(progress, Batch(checkpoint, afresh=only, settled=only))

        self._step(run)

    def backfill(self, occurrences: TimeRange) -> None:
        """Runs some occurrences in order. Once begun, it goes on even if this call does not."""

        def change(edit: Callable[[Ranges], Ranges], progress: Progress) -> None:
            noted = edit(progress.checkpoint.backfill)
            self._commit(progress, Batch(replace(progress.checkpoint, backfill=noted)))

        self._step(partial(change, lambda noted: union([*noted, occurrences])))
        try:
            self._in_steps(partial(self._backfill_some, [occurrences]))
        except (DataError, OutOfRangeError):
            with suppress(Error):  # The caller is told why it failed, and it would only fail again.
                self._step(partial(change, lambda noted: subtract(noted, [occurrences])))
            raise

    def repair(self) -> None:
        """Repairs every change that was acknowledged before the call."""
        self._in_steps(partial(self._repair_some, ()))

    def keep_up(self) -> None:
        """Repairs, and then takes an interrupted backfill one step further."""
        self.repair()
        if self.standing.dirty_windows:
            self._step(partial(self._backfill_some, EVERY_OCCURRENCE, FIRST_INDEX))

    def run_missing(self, occurrences: Ranges) -> None:
        """Runs those of some due occurrences that have never run, and hold rows."""
        self._in_steps(partial(self._repair_some, occurrences))

    def close(self, until: int) -> int:
        """Closes the finished windows that end by an instant, and returns the last one's end.

        They are first repaired, and any that has never run and holds rows is run. One that must
        wait for an upstream window is not finished.
        """

        def last_finished(progress: Progress) -> int:
            return min(progress.windows.schedule.ends.last_up_to(until), progress.due[0].last)

        last = self._step(last_finished)
        self._in_steps(partial(self._backfill_some, EVERY_OCCURRENCE))
        self.run_missing([TimeRange(FIRST_INDEX, last)])
        last = min(last, self._first_waiting - 1)

        def close(progress: Progress) -> int:
            times = TimeRange(MIN_TICKS, progress.windows.last_instant(last))
            self._commit(progress, Batch(progress.checkpoint, to_close=[times]))
            return times.last + 1

        return self._step(close)

    def reopen(self, since: int) -> None:
        """Reopens the closed windows that end after an instant, and applies their adjustments."""

        def reopen(progress: Progress) -> None:
            checkpoint, windows = progress.checkpoint, progress.windows
            first = windows.schedule.ends.last_up_to(since) + 1
            reopened = clip(progress.closed, TimeRange(windows.start(first), MAX_TICKS))
            if reopened:
                ran = intersect(windows.holding(reopened), checkpoint.ran)
                computed_at = progress.closing.after_computing(checkpoint, ran)
                checkpoint = replace(checkpoint, computed_at=computed_at)
                self._commit(progress, Batch(checkpoint, to_reopen=reopened))

        self._step(reopen)
        self.repair()

    def delete_copies(self, source: Table, deletions: Sequence[expired_rows.Deletion]) -> None:
        """Deletes the copies of a source's expired rows, and dirties the windows that used them."""

        def delete(progress: Progress) -> None:
            if (deleted := progress.expired.deleted(source, deletions)) is None:
                return
            checkpoint = progress.checkpoint
            if not self._query.definition.ignore_late_data:
                journal = progress.step.journals_of(source.id)[0]
                told = replace(journal, changes=tuple(deleted.changes))
                checkpoint = progress.with_changes(checkpoint, [told])
            self._commit(progress, Batch(checkpoint, deleted=deleted))

        self._step(delete)

    # Choosing what a step computes

    def _backfill_some(self, wanted: Ranges, first: int, progress: Progress) -> int | None:
        checkpoint = progress.checkpoint
        left = clip(intersect(checkpoint.backfill, wanted), TimeRange(first, LAST_INDEX))
        held = clip(left, TimeRange(progress.first_held, LAST_INDEX))
        taken = self._ready(progress, self._fitting(progress, Box(held)))
        settled = union([*subtract(left, held), *taken])
        if not settled:
            return None
        rows = WindowRows(progress, checkpoint.frontier - 1)
        afresh = subtract(taken, rows.lacking_rows(Box(taken)))
        checkpoint = replace(checkpoint, backfill=subtract(checkpoint.backfill, settled))
        self._commit(progress, Batch(checkpoint, afresh, settled=settled))
        self.left_windows += count_of(settled) - count_of(afresh)
        return settled[-1].last + 1 if subtract(left, settled) else None

    def _repair_some(self, missing: Ranges, first: int, progress: Progress) -> int | None:
        """Repairs the next dirty windows from `first` on, and `missing` ones that never ran."""
        checkpoint, onward = progress.checkpoint, TimeRange(first, LAST_INDEX)
        dirty = _within(checkpoint.pending, clip(progress.due, onward))
        held = clip([onward], TimeRange(progress.first_held, LAST_INDEX))
        held_ran, held_never_ran = intersect(held, checkpoint.ran), subtract(held, checkpoint.ran)
        again, never_ran = _within(dirty, held_ran), _within(dirty, held_never_ran)
        if missing := intersect(missing, held_never_ran):
            # Whether they hold rows shows only once their own upstream windows have run.
            runnable = self._ready(progress, subtract(missing, progress.moved_in(missing)))
            never_ran += _within([Box(missing)], runnable)
        limit = _MAX_WINDOWS_AT_ONCE + 1
        afresh = union(each for box in never_ran for each in progress.holding_rows(box, limit))

        # All keys of a window go in one commit, so the boxes are cut at the same occurrence.
        last = LAST_INDEX
        for box in (Box(afresh), *again):
            if box.times and (taken := self._fitting(progress, box)) != list(box.times):
                last = min(last, taken[-1].last)
        now = TimeRange(first, last)
        afresh, again = clip(afresh, now), _within(again, [now])
        ready = self._ready(progress, afresh)

        rows = WindowRows(progress, checkpoint.frontier - 1)
        lacking = union(each for box in (Box(ready), *again) for each in rows.lacking_rows(box))
        if lacking or any(box.times[0].first < progress.first_held for box in dirty):
            unapplied = checkpoint.unapplied_late_rows + checkpoint.pending_rows
            checkpoint = replace(checkpoint, unapplied_late_rows=unapplied, pending_rows=0)
        whole = subtract([now], lacking)
        batch = Batch(
            checkpoint,
            afresh=intersect(ready, whole),
            again=_within(again, whole),
            settled=subtract(clip(progress.due, now), subtract(afresh, ready)),
        )
        self._commit(progress, replace(batch, is_optional=not (dirty or batch.afresh)))
        return None if last == LAST_INDEX else last + 1

    def _fitting(self, progress: Progress, box: Box) -> list[TimeRange]:
        """Returns as many of a box's earliest occurrences as one commit should have."""
        needs_list = any(
            body.window or not body.windows.tile for _, body in progress.by_body(box.times)
        )
        taken = first_few(box.times, _MAX_WINDOWS_AT_ONCE) if needs_list else list(box.times)
        count = count_of(taken)
        if count <= 1:
            return taken
        pieces = WindowRows(progress, LAST_INDEX).piece_count(Box(taken, box.keys))
        if pieces <= _PIECES_AT_ONCE:
            return taken
        return first_few(taken, max(1, int(count * _PIECES_AT_ONCE / pieces)))

    def _ready(self, progress: Progress, occurrences: Ranges) -> Ranges:
        """Returns those of some occurrences whose upstream windows are due, once these have run."""
        upstream, now = Upstream(progress.step), progress.step.context.now
        ready: list[TimeRange] = []
        needed: list[UpstreamWindows] = []
        for own, body in progress.by_body(occurrences):
            due_at = partial(upstream.due_at, body)
            if due_at(own[-1].last) > now:
                span = range(own[0].first, own[-1].last + 1)
                first_waiting = span[bisect_right(span, now, key=due_at)]
                self.waits_until = min(due_at(first_waiting), self.waits_until or MAX_TICKS)
                self._first_waiting = min(first_waiting, self._first_waiting)
                own = clip(own, TimeRange(FIRST_INDEX, first_waiting - 1))
            ready += own
            if own:
                needed += upstream.windows(body, own)
        self._run_upstream(progress.step, needed)
        return ready

    def _run_upstream(self, step: Step, needed: Iterable[UpstreamWindows]) -> None:
        """Runs the upstream windows that never have, and has the step begin again after them.

        It does so even if it finds none, since another run may have computed them after the step
        took its snapshot.
        """
        is_stale = False
        for query, occurrences in needed:
            known = self._upstream_run.get(query.target_id, ())
            if unknown := subtract(occurrences, known):
                Runs(self._request, query).run_missing(unknown)
                self._upstream_run[query.target_id] = union([*known, *unknown])
                is_stale = True
        if is_stale:
            refresh_upstream(self._request, step.catalog, step.table)
            raise SupersededError

    # Steps

    def _in_steps(self, some: Callable[[int, Progress], int | None]) -> None:
        """Takes steps through the occurrences in order, each from where the last one says."""
        first: int | None = FIRST_INDEX
        while first is not None:
            first = self._step(partial(some, first))

    def _step(self, work: Callable[[Progress], _T]) -> _T:
        name = self._query.definition.name
        return attempted(self._request, name, lambda c: self._attempt(work, self._with_parts(c)))

    def _attempt(self, work: Callable[[Progress], _T], catalog: Catalog) -> _T:
        with closing(Step(self._request, catalog, self._target(catalog))) as step:
            progress = Progress(step, self._query)
            # Regions are not pinned at one instant, so the checkpoint may be newer than one.
            was_seen = self._seen_sequence == step.ledger.sequence
            self._seen_sequence = step.ledger.sequence
            if not (was_seen or covers(progress.checkpoint.offsets, progress.stored.offsets)):
                raise SupersededError
            self._tell(progress, progress.checkpoint, progress.closed)
            return work(progress)

    def _target(self, catalog: Catalog) -> Table:
        """Returns the query's target, and fetches the query again if it has a newer body."""
        target = self._query.target(catalog)
        assert isinstance(target.kind, QueryTarget)
        if target.kind.revision > len(self._query.revisions):
            latest = stored.writer_of(self._request.cluster.member, catalog, target)
            self._query = latest if latest.token == self._query.token else self._query
        if target.kind.revision != len(self._query.revisions):
            self._request.cluster.member.refresh()
            raise SupersededError
        if not target.changelog_id:
            what = f"Writing INTO {names.quote(target.name)}, which existed before its query,"
            catalog.require(ClusterVersion.DECLARED_KEYS, what)
        return target

    def _with_parts(self, catalog: Catalog) -> Catalog:
        target = self._target(catalog)
        return with_parts(self._request, catalog, target, self._parts(catalog, target))

    def _parts(self, catalog: Catalog, target: Table) -> Iterator[Table]:
        """Yields the hidden parts that the query's bodies need."""
        bodies = [body for _, body in self._query.bodies(self._request.context(catalog))]
        for source in {each.id: each for body in bodies for each in body.looks_back_at}.values():
            yield expired_rows.part_for(target, source)
        for source in (catalog.tables[id_] for id_ in target.source_ids):
            if not source.shows_time:
                existing = catalog.part(target, PartRole.LOOKUP_ROWS, source.id)
                yield lookups.part_for(target, source, existing)
        if bodies[0].is_anchored:
            catalog.require(ClusterVersion.DECLARED_KEYS, "A date_bin by a column's origin or zone")
            yield periods.part_for(target)

    def _commit(self, progress: Progress, batch: Batch) -> None:
        checkpoint = batches.commit(progress, batch, is_waiting=self.waits_until is not None)
        if checkpoint is not None:
            self._tell(progress, checkpoint, batch.closed_after(progress))

    def _tell(self, progress: Progress, checkpoint: QueryCheckpoint, closed: Ranges) -> None:
        self.standing = progress.standing(checkpoint, closed, self.waits_until)
        self._report(self.standing)


def refresh_upstream(request: Request, catalog: Catalog, table: Table) -> None:
    """Brings up to date each derived table that a table derives from, sources before readers."""
    for each in catalog.tables.upstream_first([table])[:-1]:
        if each.dynamic:
            freshness.refresh(request, each)
        else:
            Runs(request, stored.writer_of(request.cluster.member, catalog, each)).repair()


def as_creator(request: Request, definition: ContinuousQuery) -> Request:
    """Returns the request under which a continuous query runs, with its owner's rights."""
    principal = Principal.creator(definition.username)
    settings = replace(request.settings, database=definition.database, principal=principal)
    return replace(request, settings=settings)


def _within(boxes: Iterable[Box], occurrences: Ranges) -> list[Box]:
    """Returns the parts of the boxes that lie in some occurrences, without empty ones."""
    parts = (Box(intersect(box.times, occurrences), box.keys) for box in boxes)
    return [box for box in parts if box.times]
