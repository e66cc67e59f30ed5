"""Finds the windows of other continuous queries that a window reads, through dynamic tables too."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, clip
from kalends_common.catalog.schema import Table
from kalends_frontend.derived.bodies import dynamic, stored
from kalends_frontend.derived.bodies.body import Body
from kalends_frontend.derived.bodies.continuous import ContinuousBody
from kalends_frontend.derived.bodies.stored import StoredQuery
from kalends_frontend.derived.engine.step import Step
from kalends_frontend.derived.reach.probes import OwnTimes, Probes
from kalends_frontend.derived.reach.windows import FIRST_INDEX


class UpstreamWindows(NamedTuple):
    """Some occurrences of a continuous query whose rows a later one reads."""

    query: StoredQuery
    occurrences: Ranges


@dataclass
class Upstream:
    """The continuous queries that one step's query reads from."""

    step: Step
    _queries: dict[int, StoredQuery] = field(default_factory=dict)

    def windows(self, body: ContinuousBody, occurrences: Ranges) -> Iterator[UpstreamWindows]:
        """Yields the upstream windows whose rows these windows read."""
        if any(source.writer for source in body.sources):
            end = body.windows.last_instant(occurrences[-1].last)
            yield from self._read_by(body, body.all_times_of(occurrences), end)

    def due_at(self, body: ContinuousBody, index: int) -> int:
        """Returns when the last of the upstream windows that a window needs falls due."""
        due_at = MIN_TICKS
        for query, occurrences in self.windows(body, [TimeRange(index, index)]):
            last, theirs = occurrences[-1].last, self._body_of(query, occurrences[-1].last)
            with suppress(OutOfRangeError):
                own = theirs.windows.schedule.execution_time(last) + query.definition.delay
                due_at = max(due_at, own, self.due_at(theirs, last))
        return due_at

    def _read_by(self, body: Body, times: Ranges, end: int) -> Iterator[UpstreamWindows]:
        """Yields the windows behind a body's rows. Rows ahead of them count only up to `end`."""
        derived = [source for source in body.sources if source.writer and source.shows_time]
        if not derived:
            return
        needed, own = body.reads(times, Probes()), body.reads(times, OwnTimes())
        for table in derived:
            last = own[table.id][-1].last if own[table.id] else MIN_TICKS
            read = clip(needed[table.id], TimeRange(MIN_TICKS, end if last == MAX_TICKS else last))
            if read and table.dynamic:
                yield from self._read_by(
                    dynamic.stored_body(self.step.context, table), read, read[-1].last
                )
            elif read:
                yield from self._written_at(table, read)

    def _written_at(self, target: Table, times: Ranges) -> Iterator[UpstreamWindows]:
        if target.id not in self._queries:
            member = self.step.request.cluster.member
            self._queries[target.id] = stored.writer_of(member, self.step.catalog, target)
        query = self._queries[target.id]
        body = query.bodies(self.step.context)[-1].body
        last = body.last_writer(times[-1].last)
        if body.is_anchored:
            times = [TimeRange(times[0].first, MAX_TICKS)]
        if occurrences := clip(body.windows.holding(times), TimeRange(FIRST_INDEX, last)):
            yield UpstreamWindows(query, occurrences)

    def _body_of(self, query: StoredQuery, index: int) -> ContinuousBody:
        bodies = query.bodies(self.step.context)
        return next(body for own, body in reversed(bodies) if own[0].first <= index)
