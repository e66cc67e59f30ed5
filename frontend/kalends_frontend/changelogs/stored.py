"""Finds what each region holds of a log, and scans its rows by position.

A row never changes once it is committed. So a reader needs a pin only to learn where the log ends
in every region, and can read up to there afterwards, checking that no row has been trimmed.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends.errors import NotFoundError
from kalends.v1.derived_pb2 import ReadJournalsRequest, ReadLedgerRequest
from kalends_common.calendar import MIN_TICKS
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Region
from kalends_common.catalog.changelog import COMMITTED_NS, OWNER_TIME, POSITION
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import BIGINT, BOOLEAN, TIMESTAMP
from kalends_common.derived.ledger import ChangelogMark, Ledger
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, conjoin
from kalends_common.plan.fragments import Fragment, Head, HeadOrder
from kalends_frontend.cluster.client import table_version
from kalends_frontend.cluster.failover import calling_datanode
from kalends_frontend.execution import Scanner
from kalends_frontend.plan.nodes import Scan

_TIMEOUT_S = 10.0
_STAMP = Ref(COMMITTED_NS, BIGINT)
_IS_STAMPED = Call("not", (Call("is null", (_STAMP,), BOOLEAN),), BOOLEAN)


@dataclass(frozen=True)
class LogExtent:
    """The positions of a log that one region holds."""

    region: Region
    place: int
    """The region's place among the log's regions, which orders the rows of one commit."""
    trimmed: int
    """The last position that has been trimmed, or 0 if none has."""
    marks: tuple[ChangelogMark, ...]
    oldest_kept: int
    """The time before which the ttl of the log's owner hides its rows in this region."""
    has_lost_rows: bool
    """Whether a row was trimmed that a reader would otherwise still be given."""

    @property
    def last(self) -> int:
        """The position of the newest row, or 0 if there has been none."""
        return self.marks[-1].position if self.marks else 0

    @property
    def trimmed_by_ns(self) -> int:
        """A time by which every trimmed row had been committed."""
        return _mark_from(self.marks, self.trimmed).committed_by_ns if self.trimmed else 0

    def is_whole_after(self, position: int) -> bool:
        """Returns whether a reader at this position has missed nothing."""
        return position >= self.trimmed or not self.has_lost_rows


@dataclass(frozen=True)
class _Stamp:
    """A row of a log that has the time of its commit."""

    position: int
    committed_ns: int


class StoredLog:
    """A changelog or a target's adjustments, as the scanner's catalog describes it."""

    def __init__(self, scanner: Scanner, log: Table) -> None:
        self.scanner, self.log = scanner, log
        self.owner = scanner.catalog.owner_of(log)
        self._database = scanner.catalog.databases[log.database]
        self._regions = self._database.regions_of(log)
        self._follows_ttl = scanner.catalog.log_retention_ms(log) is None
        self._last_stamps: dict[int, tuple[TimeRange, int]] = {}
        """By region, the latest run of rows whose commit time was looked up, with that time."""

    @property
    def is_in_time_order(self) -> bool:
        """Whether commit times never fall. They can in a changelog from cluster version 1."""
        return bool(self.log.began_ns) or self.log.id != self.owner.changelog_id

    def extents(self) -> list[LogExtent]:
        """Returns what each region holds. Under a pin, they all hold the same commits."""
        return self._extents(range(len(self._regions)))

    def pages(
        self,
        extent: LogExtent,
        after: int,
        columns: Sequence[str],
        conditions: Sequence[Expression],
        page_rows: int,
    ) -> Iterator[pa.Table]:
        """Yields in order a region's rows past position `after` that meet the conditions.

        Each page has from 1 to `page_rows` rows, with their positions, their commit times and
        `columns`. It raises `NotFoundError` if a row has been lost to trimming.
        """
        if self._follows_ttl and after < extent.last:
            conditions = [*conditions, *self.unexpired(extent, after)]
        if not extent.is_whole_after(after):
            raise self.too_old()
        after, read = max(after, extent.trimmed), (POSITION, COMMITTED_NS, *columns)
        while after < extent.last:
            last = extent.last if conditions else min(extent.last, after + page_rows)
            head = Head(page_rows, HeadOrder.EARLIEST) if conditions else None
            page = self._scan(extent, TimeRange(after + 1, last), read, conditions, head)
            page = page.sort_by(POSITION).slice(0, page_rows)
            reached = page[POSITION][-1].as_py() if len(page) == page_rows else last
            if reached - after != len(page) or page[COMMITTED_NS].null_count:
                times = pa.array(self._commit_times(extent, page))
                page = page.set_column(read.index(COMMITTED_NS), COMMITTED_NS, times)
                # Trimming may have caused a gap, or taken the row that had a commit's time.
                (latest,) = self._extents([extent.place])
                if not latest.is_whole_after(after):
                    raise self.too_old()
                page = page.filter(page[POSITION].to_numpy() > latest.trimmed)
            if len(page):
                yield page
            after = reached

    def unexpired(self, extent: LogExtent, after: int) -> list[Expression]:
        """Returns conditions that keep a row past position `after` only if it has not expired.

        It has if the ttl of the log's owner has passed its time, or an earlier, shorter ttl did.
        """
        conditions = []
        if extent.oldest_kept > MIN_TICKS:
            conditions.append(_is_from(OWNER_TIME, extent.oldest_kept))
        expired_before = self.owner.retention.expired_before
        if self.owner.expired_at_ns and expired_before > extent.oldest_kept:
            last_expired = self.position_at(extent, self.owner.expired_at_ns)
            if last_expired > after:
                either = _is_from(OWNER_TIME, expired_before), _is_from(POSITION, last_expired + 1)
                conditions.append(Call("or", either, BOOLEAN))
        return conditions

    def committed_ns(self, extent: LogExtent, position: int) -> int:
        """Returns when the row at a position was committed, or 0 if that is no longer known."""
        for mark in extent.marks:
            if mark.position == position and mark.committed_ns:
                return mark.committed_ns
        stamp = self._next_stamp(extent, position) if position > extent.trimmed else None
        return stamp.committed_ns if stamp else 0

    def position_at(self, extent: LogExtent, committed_ns: int) -> int:
        """Returns the position that a region had reached with the commits up to this time.

        If that is among the trimmed rows and not their last, it returns 0.
        """
        if not extent.marks or extent.marks[-1].committed_by_ns <= committed_ns:
            return extent.last
        if extent.trimmed < extent.last:
            was_committed = Call("<=", (_STAMP, Literal(committed_ns, BIGINT)), BOOLEAN)
            stored = TimeRange(extent.trimmed + 1, extent.last)
            rows = self._scan(
                extent, stored, [POSITION], [was_committed], Head(1, HeadOrder.LATEST)
            )
            if len(rows):
                return int(rows[POSITION].to_numpy().max())
        return extent.trimmed if extent.trimmed_by_ns <= committed_ns else 0

    def too_old(self) -> NotFoundError:
        """Returns the error for a reader that has missed rows which were trimmed."""
        return NotFoundError(
            "Changes after the cursor are older than the changelog_retention of "
            f"{names.quote(self.owner.name)}, and are gone. Read again without since, which begins "
            "with the whole table."
        )

    def _commit_times(self, extent: LogExtent, page: pa.Table) -> NDArray[np.int64]:
        """Returns when each row of a sorted page was committed. Trimming may falsify that."""
        positions = page[POSITION].to_numpy()
        times: NDArray[np.int64] = page[COMMITTED_NS].fill_null(0).to_numpy().copy()
        unstamped = np.flatnonzero(times == 0)
        while len(unstamped) and (stamp := self._next_stamp(extent, int(positions[unstamped[0]]))):
            count = positions[unstamped].searchsorted(stamp.position)
            times[unstamped[:count]] = stamp.committed_ns
            unstamped = unstamped[count:]
        return times

    def _next_stamp(self, extent: LogExtent, position: int) -> _Stamp | None:
        """Returns the first row from a position on that has the time of its commit."""
        if known := self._last_stamps.get(extent.place):
            positions, committed_ns = known
            if positions.first <= position <= positions.last:
                return _Stamp(positions.last, committed_ns)
        later, head = TimeRange(position, extent.last), Head(1, HeadOrder.EARLIEST)
        rows = self._scan(extent, later, [POSITION, COMMITTED_NS], [_IS_STAMPED], head)
        if not len(rows):
            return None
        first = rows.sort_by(POSITION).slice(0, 1).to_pylist()[0]
        stamp = _Stamp(first[POSITION], first[COMMITTED_NS])
        self._last_stamps[extent.place] = (TimeRange(position, stamp.position), stamp.committed_ns)
        return stamp

    def _scan(
        self,
        extent: LogExtent,
        positions: TimeRange,
        columns: Sequence[str],
        conditions: Sequence[Expression],
        head: Head | None,
    ) -> pa.Table:
        refs = tuple(Ref(name, self.log.by_name[name].type) for name in columns)
        fragment = Fragment(
            (positions,), row_condition=conjoin(conditions), columns=tuple(columns), head=head
        )
        scan = Scan(self.log, refs, fragment, region_ids=frozenset([extent.region.id]))
        schema = pa.schema([(ref.name, ref.type.arrow) for ref in refs])
        # A scanner keeps each call until it is cancelled, and a long log takes many.
        with closing(self.scanner.cancellation.child()) as cancellation:
            scanner = replace(self.scanner, cancellation=cancellation, reports={})
            return pa.Table.from_batches(list(scanner.open(scan)), schema)

    def _extents(self, places: Sequence[int]) -> list[LogExtent]:
        """Asks the primaries of the regions at these places, all at once."""
        scanner, calls = self.scanner, []
        for place in places:
            region = self._regions[place]
            service = scanner.cluster.derived_service(scanner.catalog, region)
            watermarks = ReadJournalsRequest(pin_id=scanner.pin_id)
            for table in (self.log, self.owner):
                watermarks.parts.add(table=table_version(table), region_id=region.id)
            marks = ReadLedgerRequest(
                table=table_version(self.log), region_id=region.id, pin_id=scanner.pin_id
            )
            calls.append(
                (
                    service.ReadJournals.future(watermarks, timeout=_TIMEOUT_S),
                    service.ReadLedger.future(marks, timeout=_TIMEOUT_S),
                )
            )
        extents = []
        for place, (journals_call, ledger_call) in zip(places, calls, strict=True):
            region = self._regions[place]
            with calling_datanode(region.primary, [region.id]):
                of_log, of_owner = journals_call.result().journals
                ledger = Ledger.from_proto(ledger_call.result())
            trimmed = min(max(of_log.expired_before - 1, 0), ledger.position)
            is_expiring = of_owner.HasField("expired_before")
            oldest_kept = of_owner.expired_before if is_expiring else MIN_TICKS
            expired_before = max(oldest_kept, self.owner.retention.expired_before)
            has_lost_rows = trimmed > 0 and not self._have_expired(
                _mark_from(ledger.marks, trimmed), expired_before
            )
            extents.append(
                LogExtent(region, place, trimmed, ledger.marks, oldest_kept, has_lost_rows)
            )
        return extents

    def _have_expired(self, mark: ChangelogMark, expired_before: int) -> bool:
        """Returns whether the rows up to a mark have all ended by the ttl of the log's owner."""
        if self.log.id != self.owner.changelog_id:  # Nothing else trims adjustments.
            return True
        return self._follows_ttl and mark.time_bound(self._database.precision) < expired_before


def _is_from(column: str, first: int) -> Expression:
    return Call(">=", (Ref(column, TIMESTAMP), Literal(first, TIMESTAMP)), BOOLEAN)


def _mark_from(marks: Sequence[ChangelogMark], position: int) -> ChangelogMark:
    """Returns the first mark at or after a position that the log has reached."""
    return next(mark for mark in marks if mark.position >= position)
