"""Partial states in a tree over slices of time, so that a change rescans only its own leaf.

A node has a state for each group with rows in its slice, and always equals the merge of its
children. Nodes are numbered within their level. In their table each level has a band of the time
axis, so one scan reads the siblings of a whole path.
"""

import math
from collections.abc import Generator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from kalends_common import engine
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration, Grid
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, clip, contain, subtract
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.columnar.arrays import as_array
from kalends_common.plan.expressions import Expression, Literal, Ref
from kalends_common.plan.fragments import Fragment
from kalends_frontend.commits import Replacement
from kalends_frontend.derived.dynamic.body import Body
from kalends_frontend.derived.dynamic.dirt import Dirt, Keys
from kalends_frontend.derived.dynamic.periods import Binned
from kalends_frontend.derived.dynamic.source import Piece, Source, compute, read
from kalends_frontend.derived.dynamic.states import NODE
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Aggregate, Plan, Values
from kalends_frontend.plan.time_calls import date_bin
from kalends_frontend.plan.time_ranges import union

_BAND = 1 << 56
"""More than twice the number of seconds that ticks of any precision can count."""

_PARENT = Ref("parent", TIMESTAMP)
_MAX_ALIGNED_BUCKETS = 1_000_000


class Tree:
    def __init__(self, body: Body, source: Source, table: Table, widths: Sequence[int]) -> None:
        """`widths` are those of its levels, from the leaves up."""
        assert body.states is not None
        assert body.states_layout is not None
        assert body.shape.aggregate is not None
        self._source, self._table, self._widths = source, table, widths
        self._states, self._layout = body.states, body.states_layout
        self._shape, self._aggregate = body.shape, body.shape.aggregate
        self._calendar, self._refs = body.context.calendar, self._layout.refs

    def update(
        self, dirt: Dirt, wanted: Ranges, max_rows: int
    ) -> Generator[Replacement, None, tuple[pa.Table, Keys]]:
        """Replaces the dirty paths. Returns the top level's states, at least over the times
        `wanted`, of the keys that may have changed, and those keys.
        """
        widths = self._widths
        dirty = [_nodes(dirt.times, width) for width in widths]
        covered = [*map(_times, dirty[1:], widths[1:]), wanted]
        siblings = list(map(subtract, map(_nodes, covered, widths), dirty))
        leaves = Binned(self._grid(widths[0]))
        pieces = list(self._source.pieces(_times(dirty[0], widths[0]), leaves, max_rows))
        keys = dirt.keys
        levels: list[pa.Table] = []
        for piece, following in pairwise([*pieces, None]):
            assert piece is not None
            states = self._leaves(piece, dirt.keys)
            yield self._replacement(0, _nodes(piece.times, widths[0]), dirt.keys, states)
            if not levels:
                if following is None and dirt.times != ALL_TIME:
                    keys = self._keys_in(dirty[0], keys, states)
                levels = self._read(siblings, keys)
            levels[0] = pa.concat_tables([levels[0], states])
            for level, width in enumerate(widths[1:], 1):
                # Only nodes that no later piece reaches are merged, so that few states are held.
                last = following.times[0].first // width - 1 if following else MAX_TICKS
                if ready := clip(dirty[level], TimeRange(MIN_TICKS, last)):
                    dirty[level] = subtract(dirty[level], ready)
                    levels[level - 1], merged = self._merge(level, levels[level - 1], ready)
                    levels[level] = pa.concat_tables([levels[level], merged])
                    yield self._replacement(level, ready, keys, merged)
        return levels[-1], keys

    def plan(self, states: pa.Table, keys: Keys) -> Plan:
        """The whole query, for those keys, over states of the top level."""
        if condition := keys.condition({ref: ref for ref in keys.values}):
            columns = {name: as_array(states[name]) for name in states.column_names}
            states = states.filter(engine.mask(condition, columns, len(states)))
        groups = {ref: ref for ref in self._aggregate.keys}
        merged = Aggregate(Values((*self._refs,), states), groups, self._states.results)
        return plans.swapped(self._shape.query.plan, self._aggregate, merged)

    def _leaves(self, piece: Piece, keys: Keys) -> pa.Table:
        width, span = self._widths[0], piece.span
        if span is None:
            return pa.schema([(ref.name, ref.type.arrow) for ref in self._refs]).empty_table()
        first, last = span.first // width, span.last // width
        if first * width < MIN_TICKS and first < last:  # That leaf has no start to be binned to.
            edge = (first + 1) * width
            halves = (TimeRange(span.first, edge - 1), TimeRange(edge, span.last))
            return pa.concat_tables(
                self._leaves(Piece(clip(piece.times, half), half), keys) for half in halves
            )
        groups = {**self._states.keys, NODE: Literal(first, TIMESTAMP)}
        groups |= self._sliced(span) if first < last else {}
        rows = self._source.restricted(self._aggregate.input, piece.times, keys)
        plan = Aggregate(rows, groups, self._states.of_rows)
        states = compute(self._source.execution, plan, self._refs)
        return _renumbered(states, _numbers(states) // width) if first < last else states

    def _sliced(self, span: TimeRange) -> dict[Ref, Expression]:
        """The start of each row's leaf, and its bucket.

        Datanodes aggregate by one grid, so both are taken from one that has the edges of either.
        """
        time, width = self._source.scan.time, self._widths[0]
        clock, periods = self._shape.clock, self._shape.periods
        assert time is not None
        if clock is None or not isinstance(periods, Binned):
            return {NODE: date_bin(self._grid(width), time)}
        grid = periods.grid
        if grid.width.is_fixed:
            common = math.gcd(width, grid.origin, grid.width.ticks)
        elif periods.count(span) <= _MAX_ALIGNED_BUCKETS and span.first > MIN_TICKS:
            common = math.gcd(width, int(np.gcd.reduce(grid.starts_between(*span))))
        else:
            common = 1
        start = date_bin(self._grid(common), time)
        return {NODE: date_bin(self._grid(width), start), clock: date_bin(grid, start)}

    def _keys_in(self, leaves: Ranges, keys: Keys, states: pa.Table) -> Keys:
        """A journal names only tags. Other keys are found in the leaves, as they were and are."""
        tags, shape = self._layout.tags, self._shape
        others = [r for r in self._aggregate.keys if r in tags and r != shape.clock]
        if shape.series_keys.keys() >= set(others):
            return keys
        both = pa.concat_tables([self._read([leaves], keys)[0], states])
        return keys.narrowed({ref: as_array(both[ref.name]) for ref in others})

    def _merge(self, level: int, children: pa.Table, nodes: Ranges) -> tuple[pa.Table, pa.Table]:
        """The children of other nodes than these, and the states of these."""
        parents = _numbers(children) // (self._widths[level] // self._widths[level - 1])
        is_own = contain(nodes, parents)
        own = children.append_column(_PARENT.name, pa.array(parents)).filter(is_own)
        groups = {ref: ref for ref in (_PARENT, *self._states.keys)}
        plan = Aggregate(Values((*self._refs, _PARENT), own), groups, self._states.of_states)
        refs = [_PARENT if ref == NODE else ref for ref in self._refs]
        merged = compute(self._source.execution, plan, refs)
        return children.filter(~is_own), merged.rename_columns(children.column_names)

    def _read(self, nodes: Sequence[Ranges], keys: Keys) -> list[pa.Table]:
        """The stored states of these nodes of each level."""
        layout = self._layout
        fragment = Fragment(
            tuple(each for level, own in enumerate(nodes) for each in _in_band(level, own)),
            keys.condition({ref: Ref(name, ref.type) for ref, name in layout.tags.items()}),
            columns=tuple(layout.names),
        )
        states = read(self._source.execution, self._table, fragment, self._refs)
        levels, numbers = np.divmod(_numbers(states), _BAND)
        states = _renumbered(states, numbers - _BAND // 2)
        return [states.filter(levels == level) for level in range(len(nodes))]

    def _replacement(self, level: int, nodes: Ranges, keys: Keys, states: pa.Table) -> Replacement:
        states = _renumbered(states, _numbers(states) + _offset(level))
        rows, series = self._layout.rows(self._table, states), keys.series(self._layout.tags)
        return Replacement(self._table, rows, _in_band(level, nodes), series)

    def _grid(self, width: int) -> Grid:
        return Grid(self._calendar, 0, Duration(ticks=width))


def unused_bands(widths: Sequence[int]) -> Ranges:
    """Where a tree of these levels has no node, and an earlier one may have."""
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
