"""Computes the target's rows for some windows of a continuous query.

Computing many at once gives what running them in order would, with one scan of the source.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from kalends.errors import DataError
from kalends_common.calendar import Buckets
from kalends_common.calendar.ranges import hull, union
from kalends_common.catalog.schema import TIME, Table
from kalends_common.writes.rows import Rows
from kalends_frontend.derived.continuous.body import Body
from kalends_frontend.derived.continuous.shared_scan import SharedScan
from kalends_frontend.derived.continuous.windows import Windows
from kalends_frontend.execution import Execution
from kalends_frontend.ingest import query_output
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Query

_Columns: TypeAlias = dict[str, pa.Array]

_MAX_LISTED_BUCKETS = 100_000


class Computation:
    def __init__(self, execution: Execution, body: Body, target: Table) -> None:
        self._execution, self._body, self._target = execution, body, target

    def rows(self, stretches: Iterable[Windows]) -> Rows | None:
        stretches = [windows for windows in stretches if windows.replaced()]
        parts = self._together(stretches) if len(stretches) > 1 else []
        if not parts:
            for windows in stretches:
                parts += self._together([windows]) or self._one_by_one(windows)
        if not parts:
            return None
        size = sum(values.nbytes for part in parts for values in part.values())
        what = "Four times the size of the windows' rows"
        self._body.context.limits.check("memory_bytes", 4 * size, what, "Use shorter windows")
        columns = {name: pa.concat_arrays([part[name] for part in parts]) for name in parts[0]}
        return query_output.checked_rows(self._body.context, self._target, columns, unique=True)

    def _together(self, stretches: Sequence[Windows]) -> list[_Columns]:
        """One query for all the windows, if each row depends on its own bucket alone; else none."""
        if not self._body.is_bucketwise:
            return []
        listed = [self._buckets(windows, only_kept=True) for windows in stretches]
        if len(parts := [each for each in listed if each is not None]) < len(listed):
            return []
        starts = np.concatenate([part.starts for part in parts])
        buckets = Buckets(starts, np.concatenate([part.ends for part in parts]))
        if (np.diff(buckets.ends) < 0).any():
            return []
        reaches = union([windows.reach for windows in stretches])
        query = self._body.bind(hull(reaches), buckets)
        scan = _source(query)
        assert scan is not None
        narrowed = replace(scan, fragment=replace(scan.fragment, time_ranges=tuple(reaches)))
        query = replace(query, plan=plans.swapped(query.plan, scan, narrowed))
        return [self._compute(self._execution.plan(query))]

    def _one_by_one(self, windows: Windows) -> Iterator[_Columns]:
        shared = self._share(windows) if len(windows) > 1 else None
        # Only these can make of no rows something that depends on the window.
        operators = plans.operators(self._body.sample().plan)
        varies = any(isinstance(op, plans.Fill | plans.Join | plans.Combine) for op in operators)
        nothing_gives_nothing = False
        for position in np.flatnonzero(windows.starts < windows.kept_ends).tolist():
            window = windows.part(position, position + 1)
            is_empty = shared is not None and not shared.has_rows_in(window.reach)
            if is_empty and nothing_gives_nothing:
                continue
            query = self._plan(window, self._buckets(window, only_kept=False))
            if shared and (scan := _source(query)) and shared.serves(scan):
                rows = shared.values(window.reach)
                query = replace(query, plan=plans.swapped(query.plan, scan, rows))
            columns = self._compute(query)
            nothing_gives_nothing |= is_empty and not varies and not len(columns[TIME])
            yield self._kept(columns, window)

    def _share(self, windows: Windows) -> SharedScan | None:
        first = int(np.argmax(windows.starts < windows.kept_ends))
        window = windows.part(first, first + 1)
        scan = _source(self._plan(window, self._buckets(window, only_kept=False)))
        buckets = self._buckets(windows, only_kept=False)
        cuts = [] if buckets is None else [buckets.starts, buckets.ends]
        return SharedScan(self._execution, scan, windows, cuts) if scan else None

    def _buckets(self, windows: Windows, *, only_kept: bool) -> Buckets | None:
        body, limit = self._body, self._body.context.limits.max_buckets
        if body.interval is None:
            return None
        first, last = windows.reach
        is_even = body.interval.is_fixed and body.step is None and len(windows) == 1
        if is_even and (last - first) // body.interval.ticks > _MAX_LISTED_BUCKETS:
            return None
        return windows.buckets(body.interval, body.step, limit, only_kept=only_kept)

    def _plan(self, windows: Windows, buckets: Buckets | None) -> Query:
        return self._execution.plan(self._body.bind(windows.reach, buckets))

    def _compute(self, query: Query) -> _Columns:
        """The target's columns, without the rows whose values are all NULL."""
        targets = query_output.target_columns(self._target, query.columns)
        rows = self._execution.table(query)
        columns = query_output.convert(self._body.context, query.columns, rows, targets)
        values = [columns[field.name] for field in self._target.fields if field.name in columns]
        if not values:
            return columns
        return _filtered(columns, np.logical_or.reduce([np.asarray(v.is_valid()) for v in values]))

    def _kept(self, columns: _Columns, window: Windows) -> _Columns:
        if columns[TIME].null_count:
            raise DataError("The body gave a row whose time is NULL. Leave such rows out.")
        times, (first, last) = columns[TIME].to_numpy(), window.reach
        outside = times[(times < first) | (times > last)]
        if len(outside):
            instants = (int(outside[0]), first, last + 1)
            row, start, end = map(self._body.context.calendar.format, instants)
            raise DataError(
                f"The body gave a row at {row}, outside its window [{start}, {end}). "
                "Let time be the bucket's start, or leave it out."
            )
        return _filtered(columns, times < window.kept_ends[0])


def _source(query: Query) -> plans.Scan | None:
    return next((scan for scan in plans.scans(query.plan) if scan.is_windowed), None)


def _filtered(columns: _Columns, keep: np.ndarray) -> _Columns:
    return {name: values.filter(keep) for name, values in columns.items()}
