"""A continuous query's checkpoint, brought up to date with the journals of what it reads.

A run begins with a survey, so it reads every change that the survey saw. It commits its rows with
that dirt, less its own windows. A change that lands meanwhile is left for the next survey.
"""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from kalends.errors import Error
from kalends.v1.config_pb2 import ContinuousQueryStatus
from kalends.v1.frontend_pb2 import Standing
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Schedule
from kalends_common.calendar.ranges import Ranges
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Retention, Table
from kalends_common.derived.journals import JournalExcerpt, offsets_of, read_journals
from kalends_common.derived.ledger import Ledger, Offsets
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.derived.continuous.body import Body
from kalends_frontend.derived.continuous.dirt import Dirt, first_whole
from kalends_frontend.derived.continuous.stored import StoredQuery
from kalends_frontend.sql.binder import Context

_COUNTING_S = 1.0


@dataclass(frozen=True, eq=False)
class Survey:
    cluster: Cluster
    catalog: Catalog
    query: StoredQuery
    body: Body
    schedule: Schedule
    target: Table
    ledger: Ledger
    journals: Sequence[JournalExcerpt]
    dirt: Dirt

    @classmethod
    def take(cls, cluster: Cluster, query: StoredQuery, body: Body) -> Self:
        catalog = body.context.catalog
        target = query.target(catalog)
        schedule = query.definition.schedule(catalog.databases[target.database].precision)
        ledger = cluster.read_ledger(catalog, target)
        frontier = schedule.frontier(query.next_index, time.time_ns())
        dirt = Dirt(query.source_offsets, frontier)
        if ledger.checkpoint:
            dirt = Dirt.decode(ledger.checkpoint)
            dirt = replace(dirt, frontier=max(dirt.frontier, frontier))
        journals = _journals(cluster, catalog, query, dirt.offsets)
        dirt = dirt.after(journals, schedule, target.source_ids[0], body.joined_ids)
        return cls(cluster, catalog, query, body, schedule, target, ledger, journals, dirt)

    def again(self) -> "Survey":
        return Survey.take(self.cluster, self.query, self.body)

    def dirtied_since(self) -> Ranges:
        """The occurrences that later changes have touched, up to this call."""
        journals = _journals(self.cluster, self.catalog, self.query, self.offsets)
        clean, source_id = Dirt(self.offsets, self.dirt.frontier), self.target.source_ids[0]
        return clean.after(journals, self.schedule, source_id, self.body.joined_ids).occurrences

    @property
    def offsets(self) -> Offsets:
        return offsets_of(self.journals)

    @property
    def can_expire(self) -> bool:
        tables = (self.catalog.tables[id_] for id_ in self.target.source_ids)
        return any(table.retention != Retention() for table in tables)

    @property
    def first_unexpired(self) -> int:
        """The first occurrence whose rows any query can still see."""
        return first_whole(self.schedule, max(each.expired_before for each in self.journals))

    @property
    def first_held(self) -> int:
        """The first occurrence whose rows a scan of held rows can still see."""
        return first_whole(self.schedule, max(each.purged_before for each in self.journals))

    def standing(self) -> Standing:
        dirt = self.dirt
        pending = [each.first for each in dirt.occurrences]
        needed = self.schedule.starts.at(min([self.query.next_index, *pending]))
        expired_before: dict[int, int] = {}
        for each in self.journals:
            known = expired_before.get(each.table_id, MIN_TICKS)
            expired_before[each.table_id] = max(known, each.expired_before)
        return Standing(
            dirty_windows=min(sum(last - first + 1 for first, last in dirt.due()), MAX_TICKS),
            expired_late_rows=dirt.expired_late_rows,
            first_dirty=min(pending, default=None),
            # A change that is yet to come dirties only windows that have lost nothing by then.
            needed_from={
                id_: max(MIN_TICKS, min(needed, at)) for id_, at in expired_before.items()
            },
        )


def late_counts(
    cluster: Cluster, context: Context, statuses: Iterable[ContinuousQueryStatus]
) -> Iterator[tuple[int, int]]:
    """Each query's dirty windows and expired late rows.

    Past a second in all, or if a datanode fails, they are those that the leader last heard.
    """
    deadline = time.monotonic() + _COUNTING_S
    for status in statuses:
        known: ContinuousQueryStatus | Standing = status
        catalog, query = cluster.member.catalog, StoredQuery.from_proto(status.query)
        with suppress(Error):
            if time.monotonic() < deadline and query.target(catalog).home_region is not None:
                body = query.body(replace(context, catalog=catalog))
                known = Survey.take(cluster, query, body).standing()
        yield known.dirty_windows, known.expired_late_rows


def _journals(
    cluster: Cluster, catalog: Catalog, query: StoredQuery, since: Offsets
) -> list[JournalExcerpt]:
    """A change to a lookup table dirties nothing, so those are left out."""
    tables = (catalog.tables[id_] for id_ in query.target(catalog).source_ids)
    return read_journals(
        cluster.member.channels,
        catalog,
        [table for table in tables if table.shows_time],
        None if query.definition.ignore_late_data else since,
    )
