"""Remembers which group each row of a lookup table gave, so that a change can name the old one.

A journal says that a meter's contract has changed, and the table says who its customer is now. A
hidden part of the dynamic table says who it was. Only those two customers are then computed again.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import pyarrow as pa

from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import Column, Table
from kalends_common.plan.expressions import Ref
from kalends_common.writes.rows import Rows
from kalends_frontend.commits import Replacement
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.dynamic import DynamicBody
from kalends_frontend.derived.engine import key_lists
from kalends_frontend.derived.engine.parts import ONE_SHARD_TICKS, part_kind
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.derived.reach.scopes import Demand, Keys
from kalends_frontend.plan import nodes as plans

_Series: TypeAlias = Mapping[str, pa.Array] | None
"""The columns of some series, by name, or None for any series."""


def parts_for(owner: Table, body: DynamicBody) -> Iterator[Table]:
    """Yields a hidden part for each lookup table whose fields decide a row's group."""
    for lookup, columns in body.grouping_lookups:
        yield Table(
            owner.database,
            owner.name,
            tuple(Column(each.name, each.type, each.is_tag) for each in columns),
            ONE_SHARD_TICKS,
            kind=part_kind(owner, PartRole.LOOKUP_ROWS, lookup),
            keeps_every_row=True,
        )


class FormerRows:
    """A dynamic table's copies of its lookup tables, as they were at its last checkpoint."""

    def __init__(self, step: Step, *, are_filled: bool) -> None:
        self._step, self._are_filled = step, are_filled
        self._parts = {
            source.id: part
            for source in step.sources
            if (part := step.catalog.part(step.table, PartRole.LOOKUP_ROWS, source.id))
        }

    @property
    def exist(self) -> bool:
        return bool(self._parts)

    def widened(self, table_id: int, series: _Series) -> _Series:
        """Returns some changed series with the copied fields too, as they were and as they are."""
        part = self._parts.get(table_id)
        if part is None or not self._are_filled or series is None:
            return series
        keys = _keys(part, series)
        old, new = (self._read(t, part, keys) for t in (part, self._step.catalog.tables[table_id]))
        return {name: pa.concat_arrays([old[name], new[name]]) for name in old}

    def replacements(self) -> Iterator[Replacement]:
        """Yields the changes that make the copies equal to the step's snapshot."""
        for table_id, part in self._parts.items():
            lookup = self._step.catalog.tables[table_id]
            for keys in self._changed(lookup, part):
                rows = Rows.from_columns(part, self._read(lookup, part, keys))
                yield Replacement(part, rows, series=Box(keys=keys).series)

    def _changed(self, lookup: Table, part: Table) -> Iterator[Keys]:
        """Yields the keys that are to be copied, in batches that fit in memory."""
        step, keys = self._step, Keys()
        if self._are_filled:
            changes = [c for journal in step.journals_of(lookup.id) for c in journal.changes]
            if not changes:
                return iter([])
            keys = Keys.union([_keys(part, change.series) for change in changes])
        if keys.columns:
            return key_lists.split(keys, key_lists.max_rows_at_once(step.context.limits, part))
        return key_lists.of_copy(step, lookup, part, [tag.name for tag in part.tags])

    def _read(self, table: Table, part: Table, keys: Keys) -> dict[str, pa.Array]:
        """Reads the part's columns, from it or from its lookup table, for some series."""
        scan, refs = scan_of(table, part.by_name)
        series = Box(keys=keys).series
        demand = Demand(values={refs[name]: values for name, values in series.items()})
        condition = demand.condition(plans.names_of(scan))
        rows = plans.Filter(scan, condition) if condition else scan
        columns = dict(zip(refs, self._step.read(rows, scan.outputs), strict=True))
        if not series:
            return columns
        is_wanted = keys.contain([columns[name] for name in series])
        return {name: values.filter(is_wanted) for name, values in columns.items()}


def _keys(part: Table, series: _Series) -> Keys:
    if series is None:
        return Keys()
    return Keys.distinct({Ref(tag.name, tag.type): series[tag.name] for tag in part.tags})
