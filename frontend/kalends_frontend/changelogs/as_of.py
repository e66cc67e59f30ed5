"""Scans the rows that a changelog has gained since an instant, for `FOR SYSTEM_TIME AS OF`.

The plan that undoes them is made in `kalends_frontend/sql/binder/queries/history.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from kalends.errors import NotFoundError
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog import names
from kalends_common.plan.expressions import conjoin, conjuncts
from kalends_frontend.changelogs.stored import LogExtent, StoredLog
from kalends_frontend.execution import Scanner
from kalends_frontend.plan.nodes import Scan


def scan_later_changes(scanner: Scanner, scan: Scan) -> Iterator[pa.RecordBatch]:
    """Returns, in no order, the rows of a changelog's scan that follow `scan.committed_after_ns`.

    The scanner must have pinned the changelog with its table. Rows that the table's ttl has passed
    are left out. It raises `NotFoundError` at once if the history does not reach back that far.
    """
    instant_ns = scan.committed_after_ns
    assert instant_ns is not None
    stored = StoredLog(scanner, scan.table)
    extents = stored.extents()
    positions = [stored.position_at(extent, instant_ns) for extent in extents]
    # A changelog that does not say when it began is known to have begun by its first commit.
    has_begun = instant_ns >= stored.log.began_ns if stored.log.began_ns else any(positions)
    if not has_begun or not all(map(LogExtent.is_whole_after, extents, positions)):
        raise _too_early(stored, extents)
    return _rows(stored, scan, extents, positions)


def _rows(
    stored: StoredLog, scan: Scan, extents: Sequence[LogExtent], positions: Sequence[int]
) -> Iterator[pa.RecordBatch]:
    scanner = stored.scanner
    reports = scanner.reports.setdefault(scan, [])
    for extent, position in zip(extents, positions, strict=True):
        if position == extent.last:
            continue
        conditions = [*stored.unexpired(extent, position), *conjuncts(scan.fragment.row_condition)]
        fragment = replace(
            scan.fragment,
            time_ranges=(TimeRange(position + 1, extent.last),),
            row_condition=conjoin(conditions),
        )
        part = replace(scan, fragment=fragment, region_ids=frozenset([extent.region.id]))
        yield from scanner.open(part)
        reports += scanner.reports.pop(part)


def _too_early(stored: StoredLog, extents: Sequence[LogExtent]) -> NotFoundError:
    name = names.quote(stored.owner.name)
    lost_ns = [extent.trimmed_by_ns for extent in extents if extent.has_lost_rows]
    begins_ns = max(lost_ns, default=stored.log.began_ns)
    if not begins_ns:
        begins_ns = min(filter(None, (stored.committed_ns(each, 1) for each in extents)), default=0)
    if not begins_ns:
        return NotFoundError(f"The history of {name} begins with its next change. Leave out AS OF.")
    calendar = stored.scanner.catalog.databases[stored.log.database].calendar
    return NotFoundError(
        f"The history of {name} begins at {calendar.format(calendar.from_nanos(begins_ns))}. "
        "Give AS OF a later time. To keep more history, raise changelog_retention."
    )
