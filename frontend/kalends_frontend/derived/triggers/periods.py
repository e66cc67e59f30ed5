"""Remembers which window wrote each row, where buckets have anchors of their own.

Such a row's time is its bucket's start, which lies some way before the window that holds its end.
So a window's rows cannot be told by their times. A hidden part has the target's key,
and the start of the window that wrote that key last.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from kalends_common.calendar.ranges import Ranges, TimeRange, contain, hull
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.columnar.arrays import as_array
from kalends_common.plan.expressions import Ref
from kalends_common.writes.rows import Rows
from kalends_frontend.commits import Effect, Replacement
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.continuous import ContinuousBody
from kalends_frontend.derived.engine.parts import part_kind
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.derived.reach.scopes import Demand, Keys, is_within
from kalends_frontend.plan import nodes as plans

_WINDOW = ".window"


def part_for(target: Table) -> Table:
    """Returns the hidden part that says which window wrote each of a target's rows."""
    own = (Column(TIME, TIMESTAMP), Column(_WINDOW, TIMESTAMP))
    tags = (Column(tag.name, tag.type, is_tag=True) for tag in target.tags)
    kind = part_kind(target, PartRole.PERIODS)
    return Table(
        target.database,
        target.name,
        (*own, *tags),
        target.shard_duration,
        target.shard_key,
        kind=kind,
    )


@dataclass
class Periods:
    """The rows that one step writes to a target whose buckets have anchors of their own."""

    step: Step
    closed: Ranges
    """The times of the closed windows."""
    _stale: list[pa.Table] = field(default_factory=list)
    """The periods that their windows no longer give."""
    _taken_over: list[pa.Table] = field(default_factory=list)
    """The periods that another window has written than the one that wrote them before."""

    def replacements(
        self, body: ContinuousBody, piece: Box, rows: Rows, windows: pa.Array
    ) -> Iterator[Replacement]:
        """Yields the changes that write a piece's rows. `windows` has the start of each row's."""
        columns = rows.to_columns(self.step.table)
        new = pa.table({**{name: columns[name] for name in self._key}, _WINDOW: windows})
        old = self._stored(body.stored_times(piece.times), piece, piece.times)
        self._stale.append(old.filter(~self._are_among(old, new)))
        if len(new):
            starts = [TimeRange(int(rows.time.min()), int(rows.time.max()))]
            same = self._stored(starts, Box(keys=self._keys(new, self._key[1:])), None)
            is_others = ~contain(piece.times, same[_WINDOW].to_numpy())
            self._taken_over.append(same.filter(is_others & self._are_among(same, new)))
            yield from self._written(new, rows)
            yield self._at(self._part, new, Rows.from_columns(self._part, _columns(new)))

    def removals(self) -> Iterator[Replacement]:
        """Yields the changes that remove stale periods. Call it after the step's last piece."""
        if not self._stale:
            return
        stale = pa.concat_tables(self._stale)
        if self._taken_over:
            stale = stale.filter(~self._are_among(stale, pa.concat_tables(self._taken_over)))
        yield from self._written(stale, None)
        # A closed row stays in the target, so its window is remembered for when it is reopened.
        if len(gone := stale.filter(~self._are_closed(stale))):
            yield self._at(self._part, gone, None)

    def reopenings(self, body: ContinuousBody, windows: Ranges) -> Iterator[Replacement]:
        """Yields the changes that reopen the rows of the windows at these times."""
        if len(periods := self._stored(body.stored_times(windows), Box(), windows)):
            yield self._at(self.step.table, periods, None, Effect.REOPEN)

    @property
    def _part(self) -> Table:
        part = self.step.catalog.part(self.step.table, PartRole.PERIODS)
        assert part is not None
        return part

    @property
    def _key(self) -> list[str]:
        return [TIME, *(tag.name for tag in self.step.table.tags)]

    def _written(self, periods: pa.Table, rows: Rows | None) -> Iterator[Replacement]:
        is_closed = self._are_closed(periods)
        for effect, is_own in ((Effect.REPLACE, ~is_closed), (Effect.ADJUST, is_closed)):
            if is_own.any():
                own = None if rows is None else rows.take(np.flatnonzero(is_own))
                yield self._at(self.step.table, periods.filter(is_own), own, effect)

    def _at(
        self, table: Table, periods: pa.Table, rows: Rows | None, effect: Effect = Effect.REPLACE
    ) -> Replacement:
        starts = as_array(periods[TIME]).to_numpy()
        series = {name: as_array(periods[name]) for name in self._key[1:]}
        times = [TimeRange(int(starts.min()), int(starts.max()))]
        if not series:
            instants = [TimeRange(start, start) for start in np.unique(starts).tolist()]
            return Replacement(table, rows, instants, effect=effect)
        return Replacement(table, rows, times, series, starts, effect)

    def _stored(self, starts: Ranges, box: Box, windows: Ranges | None) -> pa.Table:
        """Reads the periods of a box's keys that start at some times, and are of some windows."""
        scan, refs = scan_of(self._part, [*self._key, _WINDOW], starts)
        rows: plans.Plan = scan
        values = {refs[name]: each for name, each in box.series.items()}
        if condition := Demand(values=dict(values.items())).condition(plans.names_of(scan)):
            rows = plans.Filter(rows, condition)
        if windows is not None:
            rows = plans.Filter(rows, is_within(refs[_WINDOW], [hull(windows)]))
        found = pa.table(dict(zip(refs, self.step.read(rows, list(refs.values())), strict=True)))
        if windows is not None:
            found = found.filter(contain(windows, found[_WINDOW].to_numpy()))
        if box.series:
            found = found.filter(box.keys.contain([as_array(found[name]) for name in box.series]))
        return found

    def _keys(self, periods: pa.Table, names: list[str]) -> Keys:
        types = self.step.table.by_name
        return Keys({Ref(name, types[name].type): as_array(periods[name]) for name in names})

    def _are_among(self, periods: pa.Table, others: pa.Table) -> np.ndarray:
        return self._keys(others, self._key).contain(
            [as_array(periods[name]) for name in self._key]
        )

    def _are_closed(self, periods: pa.Table) -> np.ndarray:
        return contain(self.closed, periods[_WINDOW].to_numpy())


def _columns(table: pa.Table) -> Mapping[str, pa.Array]:
    return dict(zip(table.column_names, map(as_array, table.columns), strict=True))
