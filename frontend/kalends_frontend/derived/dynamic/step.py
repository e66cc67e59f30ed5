"""From one checkpoint to the next: the rows and states that must be replaced."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, clip, contain
from kalends_common.catalog.schema import Table
from kalends_common.derived.journals import JournalExcerpt
from kalends_frontend.commits import Replacement
from kalends_frontend.derived.dynamic import slices
from kalends_frontend.derived.dynamic.body import Body
from kalends_frontend.derived.dynamic.checkpoint import Checkpoint
from kalends_frontend.derived.dynamic.dirt import Dirt, Keys, dirt_in
from kalends_frontend.derived.dynamic.source import Source, compute, earliest_time
from kalends_frontend.derived.dynamic.tree import Tree, unused_bands
from kalends_frontend.execution import Execution
from kalends_frontend.plan.nodes import Plan

# A piece of the source is so many slices, unless its cells would take too much of the memory.
_PIECE_SLICES = 16
_MEMORY_PER_CELL_BYTES = 128


class Step:
    def __init__(
        self, execution: Execution, body: Body, table: Table, journals: Sequence[JournalExcerpt]
    ) -> None:
        """The journals list the changes since the last checkpoint, as the execution is pinned."""
        assert table.dynamic is not None
        self._execution, self._body, self._table, self._journals = execution, body, table, journals
        self._shape, self._source = body.shape, Source(execution, body.shape)
        self._part = body.context.catalog.tables.get(table.dynamic.states_id)
        limits = body.context.limits
        cells = limits.memory_bytes // _MEMORY_PER_CELL_BYTES
        self._piece_rows = min(_PIECE_SLICES * limits.slice_rows, cells // len(table.columns))

    def fill(self, last: Checkpoint | None) -> tuple[Checkpoint, Iterator[Replacement]]:
        """Computes everything. `last` is a checkpoint whose offsets cannot be followed."""
        sources = (source for source in self._body.sources if source.has_time)
        checkpoint = Checkpoint(
            earliest={source.id: earliest_time(self._execution, source) for source in sources},
            expired_before=max(last.expired_before, self._watermark) if last else MIN_TICKS,
        )
        checkpoint = self._surveyed(checkpoint)
        return checkpoint, self._replace(Dirt(), checkpoint, is_new=True)

    def after(self, last: Checkpoint) -> tuple[Checkpoint, Iterator[Replacement]] | None:
        """None if there is nothing to commit."""
        shape, journals = self._shape, self._journals
        if shape.is_bucketed and not any(journal.changes for journal in journals):
            return None
        checkpoint, expired = self._expiry(last)
        checkpoint = self._surveyed(checkpoint)
        if shape.is_bucketed and not checkpoint.leaf_width:
            expired = ()  # It has no states to delete.
        series = sum(self._execution.sizes.series[source.id] for source in self._body.sources)
        dirt, is_new = (
            dirt_in(shape, journals, expired, series),
            checkpoint.leaf_width != last.leaf_width,
        )
        return checkpoint, self._replace(dirt, checkpoint, is_new=is_new)

    @property
    def _watermark(self) -> int:
        return max((journal.expired_before for journal in self._journals), default=MIN_TICKS)

    def _expiry(self, last: Checkpoint) -> tuple[Checkpoint, Ranges]:
        """Also gives times that hold every row which has expired since."""
        earliest, expired = dict(last.earliest), []
        for source in (each for each in self._body.sources if each.has_time):
            own = [journal for journal in self._journals if journal.table_id == source.id]
            changed = (change.times for journal in own for change in journal.changes)
            written = (times.firsts[times.rows > 0].min(initial=MAX_TICKS) for times in changed)
            first = earliest[source.id] = min([earliest[source.id], *map(int, written)])
            if any(journal.hidden_before > first for journal in own):
                earliest[source.id] = earliest_time(self._execution, source)
                expired.append(TimeRange(first, max(first, earliest[source.id] - 1)))
        watermark = max(last.expired_before, self._watermark) if expired else last.expired_before
        return replace(last, earliest=earliest, expired_before=watermark), expired

    def _surveyed(self, checkpoint: Checkpoint) -> Checkpoint:
        """With the width that the leaves are to have."""
        states, context = self._body.states, self._body.context
        if states is None:
            return replace(checkpoint, leaf_width=0)
        rows = self._execution.sizes.rows[self._source.scan.table.id]
        if rows <= max(context.limits.slice_rows, 2 * checkpoint.surveyed_rows):
            return checkpoint
        precision, held = context.database.precision, checkpoint.leaf_width
        width = slices.leaf_width(self._source, states, precision, context.limits.slice_rows)
        # A new tree costs a scan of everything, so leaves are only ever made narrower.
        width = min(width, held) if width and held else width or held
        return replace(checkpoint, leaf_width=width, surveyed_rows=rows)

    def _replace(
        self, dirt: Dirt, checkpoint: Checkpoint, *, is_new: bool
    ) -> Iterator[Replacement]:
        """`is_new` says to build every state afresh."""
        scope = self._shape.periods.touched(dirt.times) if self._shape.clock else ALL_TIME
        if self._shape.is_bucketed:  # A bucket that has lost rows to expiry stays as it is.
            scope = clip(scope, TimeRange(checkpoint.expired_before, MAX_TICKS))
        widths = slices.widths_for(self._shape, self._body.context.database.precision)
        widths = [width for width in widths if 0 < checkpoint.leaf_width <= width]
        if is_new and self._part is not None:
            yield Replacement(self._part, None, unused_bands(widths))
        if self._part is not None and widths:
            tree = Tree(self._body, self._source, self._part, widths)
            states, keys = yield from tree.update(
                Dirt() if is_new else dirt, scope, self._piece_rows
            )
            keys = dirt.keys if is_new else keys
            if scope:
                yield self._rows(tree.plan(states, keys), scope, keys)
        elif scope:
            yield from self._rescan(scope, dirt.keys)

    def _rescan(self, scope: Ranges, keys: Keys) -> Iterator[Replacement]:
        shape, source, plan = self._shape, self._source, self._shape.query.plan
        if shape.scan is None:
            yield self._rows(plan, scope, keys)
        elif shape.clock is None:
            yield self._rows(source.restricted(plan, ALL_TIME, keys), scope, keys)
        else:
            for piece in source.pieces(scope, shape.periods, self._piece_rows):
                rows = source.restricted(plan, shape.periods.reach(piece.times), keys)
                yield self._rows(rows, piece.times, keys)

    def _rows(self, plan: Plan, scope: Ranges, keys: Keys) -> Replacement:
        """The plan may also give rows at other times, made of only part of their buckets."""
        layout, clock = self._body.layout, self._shape.clock
        values = compute(self._execution, plan, layout.refs)
        if clock is not None and self._shape.is_bucketed:
            values = values.filter(contain(scope, values[clock.name].to_numpy()))
        rows = layout.rows(self._table, values)
        return Replacement(self._table, rows, scope, keys.series(layout.tags))
