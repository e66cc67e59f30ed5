"""Brings a dynamic table up to date: one step computes all that changes have reached."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from kalends.errors import OutOfRangeError
from kalends.v1 import dynamic_pb2
from kalends.v1.frontend_pb2 import Standing
from kalends_common.access.principal import Principal
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, clip, subtract
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.ledger import Offsets
from kalends_frontend.commits import DerivedCommit, Replacement
from kalends_frontend.derived.bodies.body import Body, Box
from kalends_frontend.derived.bodies.dynamic import DynamicBody, stored_body
from kalends_frontend.derived.engine import (
    expired_rows,
    former_rows,
    invalidations,
    key_lists,
    slices,
)
from kalends_frontend.derived.engine.expired_rows import Deletion, ExpiredRows
from kalends_frontend.derived.engine.extents import earliest_time
from kalends_frontend.derived.engine.former_rows import FormerRows
from kalends_frontend.derived.engine.parts import with_parts
from kalends_frontend.derived.engine.pieces import Pieces
from kalends_frontend.derived.engine.sources import RowsLostError, Sources
from kalends_frontend.derived.engine.step import Step, SupersededError, attempted, current
from kalends_frontend.derived.engine.tree import Tree, unused_bands
from kalends_frontend.derived.reach.clocks import Clock
from kalends_frontend.derived.triggers.checkpoints import DynamicCheckpoint, covers
from kalends_frontend.plan.nodes import Aggregate, operators
from kalends_frontend.runtime.request import Request
from kalends_frontend.settings import Settings

_MAX_CHANGES = 4
"""About how many changes a step takes from each journal. A datanode merges any more."""
_MAX_BOXES = 4


def refresh(request: Request, table: Table) -> Standing:
    """Returns once the table reflects every change that its sources had acknowledged before."""
    assert table.dynamic is not None
    request = as_creator(request, table)
    standing = attempted(request, table.name, _Refresher(request, table).attempt)
    if not table.dynamic.is_filled:
        change = dynamic_pb2.DynamicTableRequest(table_id=table.id)
        request.cluster.change(lambda stub: stub.PublishDynamicTable, change)
    return standing


def delete_copies(
    request: Request, table: Table, source: Table, deletions: Sequence[Deletion]
) -> None:
    """Deletes the table's copies of a source's expired rows, and leaves it to be computed again."""
    request = as_creator(request, table)

    def attempt(catalog: Catalog) -> None:
        with closing(Step(request, catalog, current(catalog, table))) as step:
            last = DynamicCheckpoint.decode(step.ledger.checkpoint)
            step.read_journals(None, _MAX_CHANGES)
            deleted = ExpiredRows(step, last.copied).deleted(source, deletions)
            if deleted is None:
                return
            needs_fill = last.needs_fill or bool(deleted.changes) or not step.ledger.sequence
            change = DerivedCommit(
                step.table,
                deleted.replacements,
                checkpoint=replace(last, needs_fill=needs_fill).encode(),
                expected_sequence=step.ledger.sequence,
                is_unfinished=needs_fill,
            )
            step.commit(change)

    attempted(request, table.name, attempt)


def as_creator(request: Request, table: Table) -> Request:
    """Returns the request under which a dynamic table is computed, with its owner's rights."""
    assert table.dynamic is not None
    settings = Settings(table.database, principal=Principal.creator(table.dynamic.creator))
    return replace(request, settings=settings, parameters=())


class _Refresher:
    """The attempts of one refresh, which end once any step has covered what the first one saw."""

    def __init__(self, request: Request, table: Table) -> None:
        self._request, self._table = request, table
        self._goal: Offsets | None = None
        """The offsets that the sources had reached at the first attempt."""
        self._seen_sequence = 0

    def attempt(self, catalog: Catalog) -> Standing:
        request, table = self._request, current(catalog, self._table)
        body = stored_body(request.context(catalog), table)
        parts = [expired_rows.part_for(table, source) for source in body.looks_back_at]
        parts += former_rows.parts_for(table, body)
        catalog = with_parts(request, catalog, table, parts)
        taken_ns = time.time_ns()
        with closing(Step(request, catalog, current(catalog, table))) as step:
            sequence, last = step.ledger.sequence, DynamicCheckpoint.decode(step.ledger.checkpoint)
            # Without a clock every change reaches all times, so merging them loses nothing.
            max_changes = 1 if body.clock is None else _MAX_CHANGES
            step.read_journals(last.offsets if sequence else None, max_changes)
            was_seen, self._seen_sequence = self._seen_sequence == sequence, sequence
            update = _Update(step, stored_body(step.context, step.table), last)
            if self._goal is None:
                self._goal = step.offsets
            elif not was_seen and covers(last.offsets, self._goal) and not update.is_behind:
                return update.standing(last)
            # Regions are not pinned at one instant, so the checkpoint may be newer than a snapshot.
            # If it was there before these were taken, a source has gone back, as in a restore.
            is_ahead = not covers(step.offsets, last.offsets)
            if is_ahead and not was_seen:
                raise SupersededError
            is_fill = is_ahead or not sequence or last.source_ids != table.source_ids
            return update.commit(taken_ns, is_fill=is_fill or last.needs_fill)


class _Update:
    """From one checkpoint to the next: the rows and states that must be replaced."""

    def __init__(self, step: Step, body: DynamicBody, last: DynamicCheckpoint) -> None:
        assert step.table.dynamic is not None
        self._step, self._body, self._last = step, body, last
        self._expired = ExpiredRows(step, last.copied)
        self._part = step.catalog.tables.get(step.table.dynamic.states_id)
        self._hidden_before = {
            source.id: max(each.hidden_before for each in step.journals_of(source.id))
            for source in step.sources
        }

    @property
    def is_behind(self) -> bool:
        """Whether there is work to do of which the journals' changes do not tell."""
        return self._last.needs_fill or self._has_expired

    @property
    def _has_expired(self) -> bool:
        """Whether rows have expired since the last checkpoint, or have come back."""
        earliest = self._last.earliest
        hidden = self._hidden_before.items()
        return self._has_receded or any(at > earliest.get(id_, MAX_TICKS) for id_, at in hidden)

    def commit(self, taken_ns: int, *, is_fill: bool) -> Standing:
        """Computes and commits what has changed, or with `is_fill` everything, if there is need."""
        step, body, last = self._step, self._body, self._last
        orders_ties = step.catalog.has_reached(ClusterVersion.DECLARED_KEYS)
        is_fill |= self._has_receded or (orders_ties and not last.orders_ties and body.picks_rows)
        is_written = any(journal.changes for journal in step.journals)
        # Expiry changes no bucket, so it is enough to note it with the next change.
        is_deleted = self._has_expired and not body.shape.periods.is_bucketed
        copied, copies = self._expired.copy(needed_from={})
        if not (is_fill or is_written or is_deleted or copies or step.ledger.is_unfinished):
            return self.standing(last)
        checkpoint, expired = (self._afresh(), {}) if is_fill else self._after_expiry()
        former = FormerRows(step, are_filled=checkpoint.has_former_rows)
        checkpoint = replace(
            self._surveyed(checkpoint),
            offsets=step.offsets,
            source_ids=step.table.source_ids,
            taken_ns=taken_ns,
            orders_ties=orders_ties,
            hidden_before=self._hidden_before,
            copied=copied,
            has_former_rows=former.exist,
        )
        rows = self._replacements(checkpoint, expired, is_fill=is_fill)
        replacements = chain(copies, former.replacements(), rows)
        sequence = step.ledger.sequence
        step.commit(
            DerivedCommit(
                step.table, replacements, checkpoint=checkpoint.encode(), expected_sequence=sequence
            )
        )
        return self.standing(checkpoint)

    def standing(self, checkpoint: DynamicCheckpoint) -> Standing:
        """Returns what the leader must know: which rows to hold, and when the next one expires."""
        calendar, expiries = self._step.context.database.calendar, []
        for source in self._step.sources:
            if source.retention.ttl and not self._body.shape.periods.is_bucketed:
                with suppress(OutOfRangeError):
                    earliest = checkpoint.earliest.get(source.id, MAX_TICKS)
                    expiries.append(calendar.apply(earliest, source.retention.ttl) + 1)
        wake_ns = min(expiries) * calendar.precision.nanos_per_tick if expiries else None
        return Standing(
            needed_from=self._expired.needed_from({}, checkpoint.copied),
            wake_ns=None if wake_ns is None or wake_ns > MAX_TICKS else max(wake_ns, 0),
        )

    @property
    def _has_receded(self) -> bool:
        """Whether a watermark has fallen, after a longer ttl or because a clock had been ahead."""
        last = self._last
        return bool(self._step.ledger.sequence) and any(
            each.reopened_offset > last.offsets.get(each.region_id, 0)
            or self._hidden_before[each.table_id] < last.hidden_before.get(each.table_id, MIN_TICKS)
            for each in self._step.journals
        )

    @property
    def _watermark(self) -> int:
        """The time before which a bucket may have lost rows."""
        step, expired, looked_at = self._step, self._expired, self._body.only_looks_back_at
        watermarks = (
            expired.untraced_before(each) if each.id in looked_at else step.expired_before(each.id)
            for each in step.sources
        )
        return max(watermarks, default=MIN_TICKS)

    def _afresh(self) -> DynamicCheckpoint:
        """Returns the checkpoint from which everything is computed again."""
        step, expired_before = self._step, MIN_TICKS
        if self._last.taken_ns:
            kept = MIN_TICKS if self._has_receded else self._last.expired_before
            expired_before = max(kept, self._watermark)
        earliest = {each.id: earliest_time(step, each) for each in step.sources if each.has_time}
        return DynamicCheckpoint(earliest=earliest, expired_before=expired_before)

    def _after_expiry(self) -> tuple[DynamicCheckpoint, dict[int, TimeRange]]:
        """Returns the next checkpoint, and by source id the times of the rows that have expired."""
        step, last = self._step, self._last
        earliest, expired = dict(last.earliest), {}
        for source in (each for each in step.sources if each.has_time):
            changed = (c.times for journal in step.journals_of(source.id) for c in journal.changes)
            written = (times.firsts[times.rows > 0].min(initial=MAX_TICKS) for times in changed)
            first = earliest[source.id] = min([earliest[source.id], *map(int, written)])
            if self._hidden_before[source.id] > first:
                earliest[source.id] = earliest_time(step, source)
                expired[source.id] = TimeRange(first, max(first, earliest[source.id] - 1))
        watermark = max(last.expired_before, self._watermark) if expired else last.expired_before
        return replace(last, earliest=earliest, expired_before=watermark), expired

    def _surveyed(self, checkpoint: DynamicCheckpoint) -> DynamicCheckpoint:
        """Returns a checkpoint with the width that the leaves of the tree are to have."""
        body, held = self._body, checkpoint.leaf_width
        if body.states is None or body.shape.scan is None or self._part is None:
            return replace(checkpoint, leaf_width=0)
        rows = self._step.sizes.rows[body.shape.scan.table.id]
        if rows <= max(body.limits.slice_rows, 2 * checkpoint.surveyed_rows):
            return checkpoint
        width = slices.leaf_width(self._step, body, self._sources(body.aggregated_rows))
        # A new tree costs a scan of everything, so leaves are only ever made narrower.
        width = min(width, held) if width and held else width or held
        return replace(checkpoint, leaf_width=width, surveyed_rows=rows)

    def _replacements(
        self, checkpoint: DynamicCheckpoint, expired: dict[int, TimeRange], *, is_fill: bool
    ) -> Iterator[Replacement]:
        body = self._body
        widths = [width for width in slices.widths_for(body) if 0 < checkpoint.leaf_width <= width]
        is_new_tree = is_fill or checkpoint.leaf_width != self._last.leaf_width
        if self._part is not None and is_new_tree:
            yield Replacement(self._part, None, unused_bands(widths))
        if self._part is not None and widths:
            rows = body.aggregated_rows
            changed = [Box()] if is_fill else [*self._written(rows), *self._deleted(rows, expired)]
            if changed or is_new_tree:
                tree = Tree(self._step, body, self._sources(rows), self._part, widths)
                yield from self._by_tree(tree, changed, checkpoint, is_new=is_new_tree)
            return
        changed = [Box()] if is_fill else self._written(body)
        boxes = [Box(self._unfrozen(box, checkpoint), box.keys) for box in changed]
        if not body.shape.periods.is_bucketed:
            boxes += self._deleted(body, expired)
        for box in self._to_compute([box for box in boxes if box.times]):
            yield from self._computed(box)

    def _to_compute(self, boxes: Sequence[Box]) -> list[Box]:
        """Returns disjoint boxes that cover these. Each costs a query, so they are few.

        Rows that are computed one by one come out the same again, so a few more do no harm.
        """
        shape = self._body.shape
        has_groups = any(isinstance(each, Aggregate) for each in operators(shape.query.plan))
        if len(boxes) > 1 and shape.scan is not None and not has_groups:
            whole = invalidations.joined(boxes)
            if invalidations.adds_little(whole, boxes):
                return [whole]
        return invalidations.disjoint(boxes, _MAX_BOXES)

    def _written(self, body: Body) -> list[Box]:
        """Returns the rows of a body that the writes and deletes in the journals have reached."""
        sources, boxes = self._sources(body), []
        former = FormerRows(self._step, are_filled=self._last.has_former_rows)
        for journal in self._step.journals:
            scans = body.scans_of(journal.table_id)
            for change in journal.changes:
                series = former.widened(journal.table_id, change.series)
                boxes += body.affected(scans, change.times.ranges, series, sources)
        return boxes

    def _deleted(self, body: Body, expired: dict[int, TimeRange]) -> list[Box]:
        """Returns the rows of a body that expiry has reached. A match of ASOF JOIN outlives it."""
        boxes = []
        for id_, times in expired.items():
            scans = (scan for scan in body.scans_of(id_) if scan not in self._body.scans_of_matches)
            boxes += body.affected(scans, [times], None, self._sources(body))
        return boxes

    def _unfrozen(self, box: Box, checkpoint: DynamicCheckpoint) -> Ranges:
        """Returns a box's times, less those whose rows stay since what they need has expired."""
        body = self._body
        first = checkpoint.expired_before if body.shape.periods.is_bucketed else MIN_TICKS
        times = clip(box.times, TimeRange(first, MAX_TICKS))
        copies = (self._last.copied.get(scan.table.id) for scan in body.scans_of_matches)
        latest = [each.latest for each in copies if each and each.latest is not None]
        if body.clock is None or not latest:
            return times
        in_doubt = clip(times, TimeRange(MIN_TICKS, max(latest) - 1))
        return subtract(times, self._lacking(Box(in_doubt, box.keys)))

    def _lacking(self, box: Box) -> Ranges:
        """Returns those of a box's ranges in which a row needs a match that is lost."""
        if not box.times:
            return []
        try:
            self._body.restricted(
                box, Sources(self._step, self._body, self._expired, checks_losses=True)
            )
        except RowsLostError:
            half = len(box.times) // 2
            if not half:
                return box.times
            halves = (Box(box.times[:half], box.keys), Box(box.times[half:], box.keys))
            return [times for each in halves for times in self._lacking(each)]
        return []

    def _computed(self, box: Box) -> Iterator[Replacement]:
        body, sources = self._body, self._sources(self._body)
        pieces = Pieces(self._step, body, sources)
        for piece, rows in pieces.computed(box, lambda each: body.restricted(each, sources)):
            yield self._replacement(piece, rows)

    def _by_tree(
        self, tree: Tree, changed: Sequence[Box], checkpoint: DynamicCheckpoint, *, is_new: bool
    ) -> Iterator[Replacement]:
        """Replaces the states of some changed source rows, and then the rows that they merge to."""
        body = self._body
        box = invalidations.joined(changed) if changed else Box([])
        times: Ranges = ALL_TIME if changed else []
        if body.clock is not None:
            clock = body.timeline.clock(body.clock)
            buckets = Clock(clock.root).converted(box.times, clock)
            times = self._unfrozen(Box(clock.converted(buckets, Clock(clock.root))), checkpoint)
        pieces, stale = Pieces(self._step, body, self._sources(body)), Box() if is_new else box
        for batch in tree.key_batches(stale, times):
            states, keys = yield from tree.update(Box(stale.times, batch), times)
            piece = Box(times, key_lists.narrowed(batch, box.keys) if is_new else keys)
            if times and piece.keys.count != 0:
                yield self._replacement(piece, pieces.rows(piece, tree.plan(states)))

    def _replacement(self, piece: Box, values: pa.Table) -> Replacement:
        table = self._step.table
        return Replacement(table, self._body.layout.rows(table, values), piece.times, piece.series)

    def _sources(self, body: Body) -> Sources:
        return Sources(self._step, body, self._expired)
