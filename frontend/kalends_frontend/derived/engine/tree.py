"""Partial states in a tree over slices of time, so that a change rescans only its own leaf.

A node has a state for each group with rows in its slice, and always equals the merge of its
children. Nodes are numbered within their level. In their table each level has a band of the time
axis, so one scan reads the siblings of a whole path.
"""

import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration, Grid
from kalends_common.calendar.ranges import (
    ALL_TIME,
    Ranges,
    TimeRange,
    clip,
    contain,
    hull,
    subtract,
    union,
)
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.columnar.arrays import as_array
from kalends_common.plan.expressions import Expression, Literal, Ref
from kalends_common.plan.fragments import Fragment
from kalends_frontend.commits import Replacement
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.dynamic import DynamicBody
from kalends_frontend.derived.bodies.states import NODE
from kalends_frontend.derived.engine import key_lists
from kalends_frontend.derived.engine.extents import extent_of
from kalends_frontend.derived.engine.key_lists import KeyedRows
from kalends_frontend.derived.engine.pieces import Pieces
from kalends_frontend.derived.engine.sources import Sources
from kalends_frontend.derived.engine.step import Step
from kalends_frontend.derived.reach.clocks import Binning
from kalends_frontend.derived.reach.scopes import MAX_LISTED_VALUES, Demand, Keys
from kalends_frontend.derived.reach.windows import count_of
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Aggregate, Plan, Values
from kalends_frontend.plan.time_calls import date_bin

_BAND = 1 << 56
"""The width of each level's band: over twice the seconds that ticks of any precision can count."""

_PARENT = Ref("parent", TIMESTAMP)
_MAX_ALIGNED_BUCKETS = 1_000_000
_MAX_UNCOUNTED_LEAVES = 16
_PIECES_OF_STATES = 8
"""An update holds as many states as so many pieces have rows. It copies only a piece at a time."""


class Tree:
    """The partial states of one dynamic table, as a step finds them and replaces them."""

    def __init__(
        self, step: Step, body: DynamicBody, sources: Sources, part: Table, widths: Sequence[int]
    ) -> None:
        """`sources` are those of the body's `aggregated_rows`. `widths` ascend from the leaves."""
        assert body.states is not None
        assert body.states_layout is not None
        assert body.shape.aggregate is not None
        assert body.shape.scan is not None
        self._step, self._sources, self._table, self._widths = step, sources, part, widths
        self._states, self._layout = body.states, body.states_layout
        self._shape, self._aggregate, self._scan = body.shape, body.shape.aggregate, body.shape.scan
        self._rows, self._calendar, self._refs = (
            body.aggregated_rows,
            body.calendar,
            self._layout.refs,
        )

    def key_batches(self, changed: Box, wanted: Ranges) -> Iterator[Keys]:
        """Yields the keys of some changed rows, in batches for which `update` holds few states."""
        step, tags, source = self._step, self._rows.tags, self._scan.table
        all_series = max(1, step.sizes.series[source.id])
        count, per_key = changed.keys.count or all_series, step.sizes.rows[source.id] / all_series
        max_states = _PIECES_OF_STATES * key_lists.max_rows_at_once(self._rows.limits, step.table)
        if not tags or count == 1 or count * min(per_key, self._most_held(wanted)) <= max_states:
            return iter([changed.keys])
        extent = extent_of(step, source, wanted)
        per_key = min(per_key, self._most_held(clip(wanted, extent.span) if extent else []))
        size = max(1, int(max_states / max(1, per_key)))
        if count <= size:
            return iter([changed.keys])
        if changed.keys.columns:
            return key_lists.split(changed.keys, size)
        rows = self._sources.runnable(self._rows.plan, self._rows.demand_for(changed), list(tags))
        nodes = (_nodes(changed.times, width) for width in self._widths)
        bands = [each for level, own in enumerate(nodes) for each in _in_band(level, own)]
        sides = [
            KeyedRows(rows, list(tags)),
            key_lists.stored(self._table, (self._layout.tags[ref] for ref in tags), bands),
            key_lists.stored(step.table, tags.values(), wanted),
        ]
        names = [Ref(name, ref.type) for ref, name in tags.items()]
        return key_lists.found_in(step, sides, names, size)

    def _most_held(self, wanted: Ranges) -> int:
        """Returns the most states of one key that `update` holds: the top's, and siblings below."""
        siblings = sum(parent // child for child, parent in pairwise(self._widths))
        return count_of(_nodes(wanted, self._widths[-1])) + siblings

    def update(
        self, changed: Box, wanted: Ranges
    ) -> Generator[Replacement, None, tuple[pa.Table, Keys]]:
        """Replaces the paths from the leaves of some changed source rows.

        It returns the top level's states, at least over the times `wanted`, for the keys that may
        have changed, and then those keys.
        """
        widths, keys = self._widths, changed.keys
        dirty = [_nodes(changed.times, width) for width in widths]
        covered = [*map(_times, dirty[1:], widths[1:]), wanted]
        siblings = list(map(subtract, map(_nodes, covered, widths), dirty))
        leaf_start = Binning(self._grid(widths[0])).start_of
        cutter = Pieces(self._step, self._rows, self._sources, period_start=leaf_start)
        series = keys.count or self._step.sizes.series[self._scan.table.id]
        pieces = list(cutter.by_time(_times(dirty[0], widths[0]), series))
        levels: list[pa.Table] = []
        for piece, following in pairwise([*pieces, None]):
            assert piece is not None
            states = self._leaves(piece, changed.keys)
            yield self._replacement(0, _nodes(piece, widths[0]), changed.keys, states)
            if not levels:
                if following is None and tuple(changed.times) != ALL_TIME:
                    keys = self._keys_in(dirty[0], keys, states)
                levels = self._read(siblings, keys)
            levels[0] = pa.concat_tables([levels[0], states])
            for level, width in enumerate(widths[1:], 1):
                # Only nodes that no later piece reaches are merged, so that few states are held.
                last = following[0].first // width - 1 if following else MAX_TICKS
                if ready := clip(dirty[level], TimeRange(MIN_TICKS, last)):
                    dirty[level] = subtract(dirty[level], ready)
                    levels[level - 1], merged = self._merge(level, levels[level - 1], ready)
                    levels[level] = pa.concat_tables([levels[level], merged])
                    yield self._replacement(level, ready, keys, merged)
        return levels[-1], keys

    def plan(self, states: pa.Table) -> Plan:
        """Returns the whole query over states of the top level."""
        groups = {ref: ref for ref in self._aggregate.keys}
        merged = Aggregate(Values((*self._refs,), states), groups, self._states.results)
        return plans.swapped(self._shape.query.plan, self._aggregate, merged)

    def _leaves(self, times: Ranges, keys: Keys) -> pa.Table:
        """Computes the states of the leaves at these times, from the source."""
        width, span = self._widths[0], hull(times)
        if count_of(_nodes(times, width)) > _MAX_UNCOUNTED_LEAVES:
            # Buckets are listed over the span, so a tight one is worth a count.
            if (extent := extent_of(self._step, self._scan.table, times)) is None:
                return pa.schema([(ref.name, ref.type.arrow) for ref in self._refs]).empty_table()
            span = extent.span
        first, last = span.first // width, span.last // width
        if first * width < MIN_TICKS and first < last:  # That leaf has no start to be binned to.
            edge = (first + 1) * width
            halves = (TimeRange(span.first, edge - 1), TimeRange(edge, span.last))
            return pa.concat_tables(self._leaves(clip(times, half), keys) for half in halves)
        groups = {**self._states.keys, NODE: Literal(first, TIMESTAMP)}
        groups |= self._sliced(span) if first < last else {}
        rows = self._rows.restricted(Box(times, keys), self._sources)
        states = self._of_keys(self._computed(Aggregate(rows, groups, self._states.of_rows)), keys)
        return _renumbered(states, _numbers(states) // width) if first < last else states

    def _sliced(self, span: TimeRange) -> dict[Ref, Expression]:
        """Returns the group keys for the start of each row's leaf, and for its bucket.

        Datanodes aggregate by one grid, so both are taken from one that has the edges of either.
        """
        time, width = self._scan.time, self._widths[0]
        clock, grid = self._shape.clock, self._shape.periods.grid
        assert time is not None
        if clock is None or grid is None:
            return {NODE: date_bin(self._grid(width), time)}
        if grid.width.is_fixed:
            common = math.gcd(width, grid.origin, grid.width.ticks)
        elif span.first > MIN_TICKS and grid.count_between(*span) <= _MAX_ALIGNED_BUCKETS:
            common = math.gcd(width, int(np.gcd.reduce(grid.starts_between(*span))))
        else:
            common = 1
        start = date_bin(self._grid(common), time)
        return {NODE: date_bin(self._grid(width), start), clock: date_bin(grid, start)}

    def _keys_in(self, leaves: Ranges, keys: Keys, states: pa.Table) -> Keys:
        """Returns the keys in some leaves, as they were and as they are, if those are few.

        A journal names only a source's tags, so this is how any other group key is learnt.
        """
        tags = self._rows.tags
        if len(keys.columns) == len(tags):
            return keys
        both = pa.concat_tables([self._read([leaves], keys)[0], states])
        found = Keys.distinct(
            {Ref(name, r.type): as_array(both[r.name]) for r, name in tags.items()}
        )
        return found if 0 < (found.count or 0) <= MAX_LISTED_VALUES else keys

    def _by_column(self, keys: Keys) -> Mapping[Expression, pa.Array]:
        """Returns the columns of some keys by the plan's names for them, and not the table's."""
        return self._rows.demand_for(Box(keys=keys)).values

    def _of_keys(self, states: pa.Table, keys: Keys) -> pa.Table:
        own = Keys(self._by_column(keys))
        columns = [as_array(states[ref.name]) for ref in own.columns if isinstance(ref, Ref)]
        return states.filter(own.contain(columns)) if columns else states

    def _computed(self, plan: Plan, refs: Sequence[Ref] = ()) -> pa.Table:
        refs = refs or self._refs
        return self._step.gather(self._step.stream(plan, refs), refs)

    def _merge(self, level: int, children: pa.Table, nodes: Ranges) -> tuple[pa.Table, pa.Table]:
        """Returns the children of other nodes than these, and then the states of these."""
        parents = _numbers(children) // (self._widths[level] // self._widths[level - 1])
        is_own = contain(nodes, parents)
        own = children.append_column(_PARENT.name, pa.array(parents)).filter(is_own)
        groups = {ref: ref for ref in (_PARENT, *self._states.keys)}
        plan = Aggregate(Values((*self._refs, _PARENT), own), groups, self._states.of_states)
        refs = [_PARENT if ref == NODE else ref for ref in self._refs]
        merged = self._computed(plan, refs)
        return children.filter(~is_own), merged.rename_columns(children.column_names)

    def _read(self, nodes: Sequence[Ranges], keys: Keys) -> list[pa.Table]:
        """Returns the stored states of these nodes of each level."""
        times = tuple(each for level, own in enumerate(nodes) for each in _in_band(level, own))
        fragment = Fragment(times, columns=tuple(self._layout.names))
        rows: Plan = plans.Scan(self._table, tuple(self._refs), fragment)
        if condition := Demand(values=self._by_column(keys)).condition(plans.names_of(rows)):
            rows = plans.Filter(rows, condition)
        states = self._of_keys(self._computed(rows), keys)
        levels, numbers = np.divmod(_numbers(states), _BAND)
        states = _renumbered(states, numbers - _BAND // 2)
        return [states.filter(levels == level) for level in range(len(nodes))]

    def _replacement(self, level: int, nodes: Ranges, keys: Keys, states: pa.Table) -> Replacement:
        states = _renumbered(states, _numbers(states) + _offset(level))
        listed = self._by_column(keys)
        series = {name: listed[ref] for ref, name in self._layout.tags.items() if ref in listed}
        rows = self._layout.rows(self._table, states)
        return Replacement(self._table, rows, _in_band(level, nodes), series)

    def _grid(self, width: int) -> Grid:
        return Grid(self._calendar, 0, Duration(ticks=width))


def unused_bands(widths: Sequence[int]) -> Ranges:
    """Returns the times at which a tree of these levels has no node, and an older one may."""
    used = [_in_band(level, _nodes(ALL_TIME, width))[0] for level, width in enumerate(widths)]
    return subtract(ALL_TIME, used)


def _nodes(times: Ranges, width: int) -> Ranges:
    return union(TimeRange(first // width, last // width) for first, last in times)


def _times(nodes: Ranges, width: int) -> Ranges:
    spans = [TimeRange(first * width, (last + 1) * width - 1) for first, last in nodes]
    return clip(spans, ALL_TIME[0])


def _offset(level: int) -> int:
    return level * _BAND + _BAND // 2


def _in_band(level: int, nodes: Ranges) -> Ranges:
    return [TimeRange(first + _offset(level), last + _offset(level)) for first, last in nodes]


def _numbers(states: pa.Table) -> np.ndarray:
    numbers: np.ndarray = states[NODE.name].to_numpy()
    return numbers


def _renumbered(states: pa.Table, numbers: np.ndarray) -> pa.Table:
    position = states.column_names.index(NODE.name)
    return states.set_column(position, NODE.name, pa.array(numbers))
