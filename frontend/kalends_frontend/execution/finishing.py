"""The last operators of a plan, in Arrow and NumPy, for rows that are few enough to hold.

Once datanodes have aggregated, little is left but to merge, divide and sort, and starting the
engine would cost more than that. The engine is the plain twin, and takes whatever this declines.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import Error
from kalends_common import engine
from kalends_common.catalog.types import DOUBLE
from kalends_common.columnar.arrays import as_array
from kalends_common.columnar.grouping import (
    Numbered,
    are_distinct,
    ascending,
    numbered,
    packed,
    rises,
)
from kalends_common.plan.expressions import Expression, Ref
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, Changes, Plan, SortKey

_Step: TypeAlias = plans.Filter | plans.Compute | plans.Aggregate | plans.Order

_ZERO = pa.scalar(0.0)
_MERGES = {"total": "sum", "sum": "sum", "min": "min", "max": "max", "first": "", "last": ""}
"""The aggregates that can merge partial states here, each with the Arrow function that does so.

With "", Arrow has none. The aggregate then runs here only if each group has one state, which is its
result.
"""


class _Rows(NamedTuple):
    """The columns that pass from one step to the next."""

    columns: Mapping[str, pa.Array]
    length: int
    encoded: Mapping[str, pa.DictionaryArray] = MappingProxyType({})
    """The dictionary encodings of the group keys, kept since a sort by them often follows."""
    rising: str | None = None
    """The name of a column whose values are known to rise from row to row."""

    def take(self, positions: np.ndarray) -> "_Rows":
        indices = pa.array(positions)
        return _Rows({n: each.take(indices) for n, each in self.columns.items()}, len(positions))

    def encode(self, expression: Expression) -> pa.DictionaryArray:
        if isinstance(expression, Ref) and expression.name in self.encoded:
            return self.encoded[expression.name]
        values = engine.evaluate(expression, self.columns, self.length)
        if expression.type == DOUBLE:  # Arrow tells -0.0 from 0.0, and adding makes them one.
            values = pc.add(values, 0.0)
        return pc.dictionary_encode(values, null_encoding="encode")


@dataclass(frozen=True)
class FinishingStage:
    """The operators at the top of a plan that can run in Arrow, and the plan that feeds them."""

    input: Plan
    inputs: tuple[Ref, ...]
    """The columns that `input` gives."""
    steps: Sequence[_Step]
    """The operators in the order in which they run, from the input up."""

    @classmethod
    def of(cls, plan: Plan) -> "FinishingStage | None":
        """Returns the plan's finishing stage, or None if it has none.

        A stage holds all its input in memory and cannot stream. So there is one only over rows that
        are in memory already, over partial states, or over a scan that is to be sorted.
        """
        steps: list[_Step] = []
        while isinstance(plan, _Step):
            if not all(map(engine.suits_arrow, plans.expressions(plan))):
                return None
            steps.insert(0, plan)
            plan = plan.input
        if any(isinstance(step, plans.Aggregate) and not _merges_states(step) for step in steps):
            return None
        is_in_memory = isinstance(plan, plans.Values | plans.Fill) and not isinstance(plan, Changes)
        is_sorted_scan = isinstance(plan, plans.Scan) and any(
            isinstance(step, plans.Order) and step.keys for step in steps
        )
        is_suited = is_in_memory or is_sorted_scan or _gives_states(plan)
        return cls(plan, plans.outputs(plan), steps) if steps and is_suited else None

    def run(
        self, batches: Sequence[pa.RecordBatch], columns: Sequence[Ref]
    ) -> list[pa.Array] | None:
        """Returns the output columns, or None if these rows need the engine after all.

        Rows that raise an error are left to the engine too, which says what is wrong with them.
        """
        if len(batches) == 1:
            whole = batches[0]
        else:
            whole = pa.Table.from_batches(batches, plans.schema_of(self.inputs))
        pairs = zip(self.inputs, whole.columns, strict=True)
        rows = _Rows({ref.name: as_array(column) for ref, column in pairs}, whole.num_rows)
        for step in self.steps:
            try:
                output = _apply(step, rows)
            except Error:
                return None
            if output is None:
                return None
            rows = output
        return [rows.columns[ref.name] for ref in columns]


def _gives_states(plan: Plan) -> bool:
    """Returns whether the plan's rows are partial aggregate states from datanodes."""
    plan = plan.input if isinstance(plan, plans.Bucket) else plan
    return isinstance(plan, plans.Scan) and plan.fragment.aggregation is not None


def _merges_states(aggregate: plans.Aggregate) -> bool:
    """Returns whether an aggregate only merges datanodes' partial states, as `_MERGES` can.

    Arrow does not report an overflow. Partial sums have digits to spare, but a sum of a table's own
    values could overflow, and so is left to the engine.
    """
    below = aggregate.input
    while isinstance(below, plans.Filter | plans.Compute):
        below = below.input
    return (
        _gives_states(below)
        and all(key.type != DOUBLE for key in aggregate.keys)
        and all(call.function in _MERGES and not call.distinct for call in aggregate.calls.values())
    )


def _apply(step: _Step, rows: _Rows) -> _Rows | None:
    """Returns the rows after one operator, or None to leave them to the engine."""
    columns, count = rows.columns, rows.length
    match step:
        case plans.Filter(_, condition):
            return rows.take(np.flatnonzero(engine.mask(condition, columns, count)))
        case plans.Compute(_, values):
            added = {ref.name: engine.evaluate(v, columns, count) for ref, v in values.items()}
            return _Rows({**columns, **added}, count, rows.encoded, rows.rising)
        case plans.Aggregate(_, keys, calls):
            named = {ref.name: engine.evaluate(key, columns, count) for ref, key in keys.items()}
            return _merged(named, calls, rows)
        case plans.Order(_, (SortKey(Ref(name), False), *_), None, 0) if (
            name == rows.rising or rises(columns[name])
        ):
            return rows
        case plans.Order(_, sort_keys, limit, offset):
            order = _order(sort_keys, rows)
            return None if order is None else rows.take(order[min(offset, count) :][:limit])


def _merged(
    keys: Mapping[str, pa.Array], calls: Mapping[Ref, AggregateCall], rows: _Rows
) -> _Rows | None:
    """Merges the partial states that have the same keys, or returns None if Arrow cannot."""
    states = {ref.name: _states(call, rows) for ref, call in calls.items()}
    if not keys and not rows.length:
        return None
    for name, key in keys.items():
        if rises(key):
            return _Rows({**keys, **states}, rows.length, rising=name)
    encoded = {
        name: pc.dictionary_encode(key, null_encoding="encode") for name, key in keys.items()
    }
    groups = packed(map(numbered, encoded.values()), rows.length)
    if are_distinct(groups):
        return _Rows({**keys, **states}, rows.length, encoded)
    merges = [(ref.name, _MERGES[call.function]) for ref, call in calls.items()]
    if not all(merge and not _has_nan(states[name]) for name, merge in merges):
        return None
    table = pa.table({"group": groups.numbers, "row": np.arange(rows.length), **states})
    table = table.group_by("group", use_threads=False).aggregate([("row", "min"), *merges])
    merged = {name: as_array(table[f"{name}_{merge}"]) for name, merge in merges}
    firsts = _Rows(keys, rows.length).take(table["row_min"].to_numpy())
    return _Rows({**firsts.columns, **merged}, len(table))


def _states(call: AggregateCall, rows: _Rows) -> pa.Array:
    states = engine.evaluate(call.arguments[0], rows.columns, rows.length)
    if call.function in ("sum", "first", "last") and call.type == DOUBLE:
        return pc.add(states, _ZERO)  # From the engine, these never give -0.0.
    return states


def _order(keys: Sequence[SortKey], rows: _Rows) -> np.ndarray | None:
    """Returns the rows' positions in sorted order, or None if a key holds NaN.

    Each key is replaced by its rank among its few distinct values, which sorts far faster.
    """
    ranked = []
    for key in keys:
        encoded = rows.encode(key.value)
        if _has_nan(encoded.dictionary):
            return None
        order = pc.array_sort_indices(
            encoded.dictionary,
            order="descending" if key.descending else "ascending",
            null_placement="at_start" if key.nulls_first else "at_end",
        ).to_numpy()
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        ranked.append(Numbered(ranks.take(encoded.indices.to_numpy()), len(order)))
    return ascending(packed(ranked, rows.length))


def _has_nan(values: pa.Array) -> bool:
    return bool(values.type == pa.float64() and pc.is_nan(values).true_count)
