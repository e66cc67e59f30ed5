"""Decides which derived table is brought up to date when, and where.

A table has one visit at a time, and goes after those that it reads. What is heard during a visit
calls for another, so no change is missed. It lives for one term of leadership.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kalends.v1.frontend_pb2 import Standing
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.continuous import cq_id
from kalends_common.catalog.schema import Table
from kalends_confignode.scheduler.runs import SILENCE_NS, Workload
from kalends_confignode.scheduler.task import Now
from kalends_confignode.state.model import QueryRecord
from kalends_confignode.upkeep.charge import FILL_PATIENCE_NS, Charge, News


@dataclass(eq=False, slots=True)
class Visit:
    """One call to a frontend. It is its own identity in the events that report on it."""

    charge: Charge
    frontend: str
    heard_ns: int


@dataclass(frozen=True, slots=True)
class Start:
    visit: Visit


@dataclass(frozen=True, slots=True)
class Cancel:
    visit: Visit


@dataclass(frozen=True, slots=True)
class RaiseHold:
    table: Table
    held_from: int


Instruction = Start | Cancel | RaiseHold


class Planner:
    def __init__(self) -> None:
        self.charges: dict[int, Charge] = {}
        """By table id."""
        self._readers: dict[int, list[Charge]] = {}
        self._watched: set[int] = set()
        """The sources that have been polled. A visit before that would only have to be repeated."""
        self._visits: dict[Charge, Visit] = {}
        self._catalog = Catalog()
        self._workload = Workload()
        self._instructions: list[Instruction] = []

    @property
    def source_ids(self) -> Collection[int]:
        return self._readers.keys()

    def reconcile(self, catalog: Catalog, now: Now) -> None:
        """For each new version of the catalog."""
        self._catalog, tables = catalog, catalog.tables
        before, self.charges = self.charges, {}
        readers: dict[int, list[Charge]] = defaultdict(list)
        for table in (each for each in tables.derived() if each.source_ids):
            sources = [tables[id_] for id_ in table.source_ids]
            charge = before.get(table.id)
            if charge is None or charge.table.writer_token != table.writer_token:
                charge = Charge(table, sources)
                if table.dynamic and not table.dynamic.is_filled:
                    charge.not_before_ns = now.steady_ns + FILL_PATIENCE_NS
            elif _versions(charge.table, *charge.sources) != _versions(table, *sources):
                charge.table, charge.sources, charge.is_wanted = table, sources, True
                charge.not_before_ns = now.steady_ns
            self.charges[table.id] = charge
            for source in sources:
                readers[source.id].append(charge)
        self._readers = dict(readers)
        self._watched = {id_ for id_ in self._watched if id_ in tables}
        for charge, visit in list(self._visits.items()):
            if self.charges.get(charge.table.id) is not charge:
                self._end(visit)
                self._instructions.append(Cancel(visit))

    def follow(self, queries: Mapping[str, QueryRecord]) -> None:
        """Progress moves without the catalog. Call it after `reconcile`, on the same state."""
        for charge in self.charges.values():
            if not charge.table.dynamic:
                charge.query = queries[cq_id(charge.table.database, charge.table.writer)]

    def hear(self, news: Iterable[News]) -> None:
        for each in news:
            self._watched.add(each.table_id)
            for charge in self._readers.get(each.table_id, ()):
                charge.hear(each)

    def tick(self, now: Now, frontends: Sequence[str]) -> list[Instruction]:
        for visit in list(self._visits.values()):
            if now.steady_ns >= visit.heard_ns + SILENCE_NS:
                self._instructions.append(Cancel(visit))
                error = f"The frontend {visit.frontend} went silent. Check that it is up."
                self.visit_unanswered(visit, error, now)
        waiting = []
        for charge in self.charges.values():
            charge.note_wait(now)
            is_watched = self._watched.issuperset(charge.table.source_ids)
            if charge.ready_ns is None and is_watched and charge.is_ready(now):
                charge.ready_ns = now.steady_ns
            if charge.ready_ns is not None and charge not in self._visits:
                waiting.append((charge.ready_ns, charge))
        for ready_ns, charge in sorted(waiting, key=lambda entry: entry[0]):
            frontend = self._workload.frontend_with_room(frontends, now.steady_ns)
            if frontend is None:
                break
            if not self._waits_for_upstream(charge, ready_ns):
                self._start(charge, frontend, now)
        instructions, self._instructions = self._instructions, []
        return instructions

    def visit_heard(self, visit: Visit, standing: Standing | None, now: Now) -> None:
        visit.heard_ns = now.steady_ns
        if standing is not None and self._visits.get(visit.charge) is visit:
            visit.charge.standing = standing

    def visit_succeeded(self, visit: Visit, now: Now) -> None:
        if self._end(visit):
            visit.charge.succeed(now)
            self._raise_holds(visit.charge, now)

    def visit_failed(self, visit: Visit, error: str, now: Now) -> None:
        if self._end(visit):
            visit.charge.fail(error, now)
            self._raise_holds(visit.charge, now)

    def visit_unanswered(self, visit: Visit, error: str, now: Now) -> None:
        """The fault is the frontend's, so the table stays ready for another."""
        if self._end(visit):
            self._workload.back_off(visit.frontend, now.steady_ns)
            visit.charge.last_error = error

    def _waits_for_upstream(self, charge: Charge, ready_ns: int) -> bool:
        """Only for those that were ready no later, so a busy source starves nobody."""
        upstream = (self.charges.get(source.id) for source in charge.sources)
        return any(up and up.ready_ns is not None and up.ready_ns <= ready_ns for up in upstream)

    def _start(self, charge: Charge, frontend: str, now: Now) -> None:
        charge.begin(now)
        visit = self._visits[charge] = Visit(charge, frontend, now.steady_ns)
        self._workload.add(frontend)
        self._instructions.append(Start(visit))

    def _end(self, visit: Visit) -> bool:
        """False if it had ended already."""
        if self._visits.get(visit.charge) is not visit:
            return False
        del self._visits[visit.charge]
        self._workload.remove(visit.frontend)
        return True

    def _raise_holds(self, charge: Charge, now: Now) -> None:
        """In steps, since each is a new version of the table, which every node must fetch."""
        for table in charge.sources:
            if charge.query is None or table.held_from is None:
                continue
            queries = [each for each in self._readers[table.id] if not each.table.dynamic]
            needed = min(each.standing.needed_from.get(table.id, MIN_TICKS) for each in queries)
            calendar = self._catalog.databases[table.database].calendar
            # It falls with the watermark, after a longer ttl or a clock that had been ahead.
            is_known = all(table.id in each.standing.needed_from for each in queries)
            if is_known and table.should_move_hold(
                needed, calendar, calendar.from_nanos(now.wall_ns)
            ):
                self._instructions.append(RaiseHold(table, needed))


def _versions(*tables: Table) -> list[int]:
    return [table.version for table in tables]
