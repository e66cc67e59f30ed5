"""Fills the one-region copy of a target that existed before its continuous query.

The target is frozen, so copying can be repeated, by any number of frontends at once.
"""

from contextlib import closing

from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import as_array
from kalends_common.writes.rows import Rows
from kalends_frontend import commits
from kalends_frontend.derived.continuous.extents import select_within
from kalends_frontend.runtime.request import Request


def fill(request: Request, catalog: Catalog, target: Table, copy: Table) -> None:
    request.cluster.fence(catalog, target)
    context, pending = request.context(catalog), [*ALL_TIME]
    max_cells = request.limits.max_write_cells // 4
    while pending:
        with closing(request.execution(catalog)) as execution:
            execution.scanner.reads_held = True
            items = "count(*), min(time), max(time)"
            extent = select_within(execution, context, items, target, pending.pop())
            count, first, last = (column[0].as_py() for column in extent.columns)
            if count * len(target.columns) > max_cells and first < last:
                middle = (first + last) // 2
                pending += [TimeRange(middle + 1, last), TimeRange(first, middle)]
            elif count:
                times = TimeRange(first, last)
                found = select_within(execution, context, "*", target, times)
                columns = dict(zip(target.by_name, map(as_array, found.columns), strict=True))
                part = commits.Replacement(copy, Rows.from_columns(copy, columns), [times])
                change = commits.DerivedCommit(copy, [part])
                commits.commit(request.cluster, catalog, change, execution.scanner.cancellation)
