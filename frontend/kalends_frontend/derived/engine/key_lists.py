"""Lists the keys of more rows than fit in memory, in ascending batches that do.

A batch is a narrow range of keys, so a scan can skip most other series without a list of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from kalends_common import memory
from kalends_common.calendar.ranges import ALL_TIME, Ranges
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import as_array
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Expression, Ref
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.derived.reach.scopes import Keys
from kalends_frontend.execution.spool import Spool
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan, SortKey

_MEMORY_PER_CELL_BYTES = 1_024
"""The share of `memory_bytes` that each value of a piece is allowed, for all its copies."""
_MOST_SLICES_IN_A_PIECE = 16
_SPOOL_DIVISOR = 64


class KeyedRows(NamedTuple):
    """A plan, and those of its outputs that are a row's key."""

    plan: Plan
    key: Sequence[Ref]


def max_rows_at_once(limits: Limits, table: Table) -> int:
    """Returns about the most rows of a table that a step computes or compares at a time."""
    by_memory = limits.memory_bytes // _MEMORY_PER_CELL_BYTES // len(table.columns)
    return max(1, min(by_memory, _MOST_SLICES_IN_A_PIECE * limits.slice_rows))


def stored(table: Table, tags: Iterable[str], times: Ranges = ALL_TIME) -> KeyedRows:
    """Returns a table's rows at some times, keyed by some of its columns."""
    scan, refs = scan_of(table, tags, times, prefix=f"stored{table.id}_")
    return KeyedRows(scan, list(refs.values()))


def found_in(
    step: Step, sides: Sequence[KeyedRows], names: Sequence[Expression], size: int
) -> Iterator[Keys]:
    """Yields the keys that any of some rows have, `size` at a time, under these column names."""
    plan, key = _distinct(sides[0])
    for number, (other, theirs) in enumerate(map(_distinct, sides[1:])):
        merged = [Ref(f"key{number}_{position}", ref.type) for position, ref in enumerate(key)]
        pairs = dict(zip(merged, zip(key, theirs, strict=True), strict=True))
        plan, key = plans.Combine(plan, other, "UNION", pairs), merged
    budget_bytes = step.context.limits.memory_bytes
    ordered = step.stream(plans.Order(plan, tuple(map(SortKey, key)), None, 0), key)
    # The query ends before the first batch is used, so that its memory is free for the pieces.
    spool = Spool(ordered, budget_bytes // _SPOOL_DIVISOR)
    memory.keep_within(budget_bytes)
    return _in_batches(spool, names, size)


def split(keys: Keys, size: int) -> Iterator[Keys]:
    """Yields keys that are already listed, `size` at a time."""
    listed = pa.table({str(n): values for n, values in enumerate(keys.columns.values())})
    listed = listed.sort_by([(name, "ascending") for name in listed.column_names])
    return _in_batches(listed.to_batches(), list(keys.columns), size)


def narrowed(batch: Keys, keys: Keys) -> Keys:
    """Returns those of a batch's keys that are in a set. The batch has all its columns, or none."""
    if not (batch.columns and keys.columns):
        return batch if batch.columns else keys
    is_wanted = keys.contain([batch.columns[name] for name in keys.columns])
    return Keys({name: values.filter(is_wanted) for name, values in batch.columns.items()})


def of_copy(step: Step, lookup: Table, part: Table, tags: Sequence[str]) -> Iterator[Keys]:
    """Yields the keys of a lookup table and of the part that copies it, named as the part's tags.

    `tags` has the lookup's name for each of those. If all rows fit at once, it yields every key.
    """
    size = max_rows_at_once(step.context.limits, part)
    if not tags or max(step.sizes.rows[lookup.id], step.sizes.rows[part.id]) <= size:
        return iter([Keys()])
    sides = [stored(lookup, tags), stored(part, (tag.name for tag in part.tags))]
    return found_in(step, sides, [Ref(tag.name, tag.type) for tag in part.tags], size)


def _distinct(rows: KeyedRows) -> KeyedRows:
    return KeyedRows(plans.Aggregate(rows.plan, {ref: ref for ref in rows.key}, {}), rows.key)


def _in_batches(
    batches: Iterable[pa.RecordBatch], names: Sequence[Expression], size: int
) -> Iterator[Keys]:
    def keys_of(rows: pa.Table) -> Keys:
        return Keys(dict(zip(names, map(as_array, rows.columns), strict=True)))

    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        while sum(map(len, held)) >= size:
            rows = pa.Table.from_batches(held)
            yield keys_of(rows.slice(0, size))
            held = rows.slice(size).to_batches()
    if sum(map(len, held)):
        yield keys_of(pa.Table.from_batches(held))
