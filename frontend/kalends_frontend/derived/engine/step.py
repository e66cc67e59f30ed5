"""One step of a derived table: a snapshot of its sources, what has changed in them, and a commit.

A commit names the checkpoint that it follows, so of two steps at once only one takes effect.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TypeVar

import pyarrow as pa

from kalends.errors import NotFoundError, UnavailableError
from kalends_common.calendar import MIN_TICKS
from kalends_common.calendar.ranges import ALL_TIME, Ranges
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.kinds import HiddenPart, PartRole
from kalends_common.catalog.schema import Table
from kalends_common.catalog.users import Right
from kalends_common.columnar.arrays import as_array
from kalends_common.derived.journals import JournalExcerpt, read_journals
from kalends_common.derived.ledger import Offsets
from kalends_common.plan.expressions import Expression, Ref
from kalends_common.plan.fragments import Fragment
from kalends_frontend import commits
from kalends_frontend.plan.nodes import Compute, OutputColumn, Plan, Query, Scan
from kalends_frontend.runtime.request import Request

_T = TypeVar("_T")

_MAX_SUPERSEDED = 100


class SupersededError(Exception):
    """Another step has changed what this one began from, so it must begin again."""


class Step:
    """A pinned snapshot of a derived table, its parts and its sources. Close it when done."""

    def __init__(self, request: Request, catalog: Catalog, table: Table) -> None:
        self.request, self.catalog, self.table = request, catalog, table
        self.context = request.context(catalog)
        self.sources = [catalog.tables[id_] for id_ in table.source_ids]
        self.journals: Sequence[JournalExcerpt] = ()
        """The sources' journals, once `read_journals` has been called."""
        self._execution = request.execution(catalog)
        parts = [part for part in catalog.parts_of(table) if _is_read(part, table)]
        try:
            self._pin_id = self._execution.pin([*self.sources, table, *parts])
            self.ledger = request.cluster.read_ledger(catalog, table, self._pin_id)
        except Exception:
            self.close()
            raise
        self.sizes = self._execution.sizes

    def close(self) -> None:
        self._execution.close()

    def unpin(self) -> None:
        """Has later queries read the latest rows, so that they can read any table."""
        self._pin_id = ""

    def read_journals(self, since: Offsets | None, max_changes: int) -> None:
        """Sets `journals`, with the changes after these offsets, or with none."""
        self.journals = read_journals(
            self.request.cluster.member.channels,
            self.catalog,
            self.sources,
            since,
            pin_id=self._pin_id,
            with_series=True,
            max_changes=max_changes,
        )

    @property
    def offsets(self) -> dict[int, int]:
        """The log offset of the snapshot in each of the sources' regions."""
        return {journal.region_id: journal.offset for journal in self.journals}

    def journals_of(self, table_id: int) -> list[JournalExcerpt]:
        return [journal for journal in self.journals if journal.table_id == table_id]

    def expired_before(self, table_id: int) -> int:
        """Returns the time before which a source may lack rows that it once had."""
        return max((each.expired_before for each in self.journals_of(table_id)), default=MIN_TICKS)

    def stream(self, plan: Plan, columns: Sequence[Ref]) -> Iterator[pa.RecordBatch]:
        """Runs a plan on the snapshot, and yields some of its columns under their own names."""
        # Each query has an execution of its own, so that what it holds goes when it ends.
        with closing(self.request.execution(self.catalog)) as execution:
            execution.scanner.pin_id, execution.sizes = self._pin_id, self.sizes
            query = Query(plan, tuple(OutputColumn("", ref) for ref in columns))
            yield from execution.stream(execution.plan(query))

    def gather(self, batches: Iterable[pa.RecordBatch], columns: Sequence[Ref]) -> pa.Table:
        """Collects the batches of `stream`, and raises `LimitError` if they are too large."""
        return self._execution.gather(batches, columns)

    def read(self, plan: Plan, values: Sequence[Expression]) -> list[pa.Array]:
        """Runs a plan on the snapshot, and returns a whole column for each of the values."""
        refs = {
            value: value if isinstance(value, Ref) else Ref(f"read{position}", value.type)
            for position, value in enumerate(values)
        }
        if computed := {ref: value for value, ref in refs.items() if ref != value}:
            plan = Compute(plan, computed)
        columns = list(refs.values())
        rows = self.gather(self.stream(plan, columns), columns)
        return [as_array(rows[refs[value].name]) for value in values]

    def commit(self, change: commits.DerivedCommit) -> None:
        """Makes a commit durable, or raises `SupersededError` if it follows an older checkpoint."""
        self.context.principal.check(self.catalog, Right.WRITE, self.context.database)
        cancellation = self._execution.scanner.cancellation
        if not commits.commit(self.request.cluster, self.catalog, change, cancellation):
            raise SupersededError


def attempted(request: Request, name: str, attempt: Callable[[Catalog], _T]) -> _T:
    """Calls `attempt` until it is not superseded, and retries it as any statement would be."""
    for _ in range(_MAX_SUPERSEDED):
        request.cancellation.check()
        try:
            return request.cluster.with_catalog(attempt)
        except SupersededError:
            continue
    raise UnavailableError(
        f"Other refreshes of {names.quote(name)} keep committing first. Try again."
    )


def current(catalog: Catalog, table: Table) -> Table:
    """Returns a dynamic table as this catalog has it, or raises if it has been dropped."""
    found = catalog.tables.get(table.id)
    if found is None:
        raise NotFoundError(f"The dynamic table {names.quote(table.name)} has been dropped.")
    return found


def scan_of(
    table: Table, columns: Iterable[str], times: Ranges = ALL_TIME, prefix: str = "stored"
) -> tuple[Scan, Mapping[str, Ref]]:
    """Returns a scan of some stored columns, and its output for each, whose name has the prefix."""
    refs = {
        name: Ref(f"{prefix}{position}", table.stored[name].type)
        for position, name in enumerate(columns)
    }
    return Scan(table, tuple(refs.values()), Fragment(tuple(times), columns=tuple(refs))), refs


def _is_read(part: Table, owner: Table) -> bool:
    """Returns whether a step reads a hidden part. It reads all but the logs."""
    assert isinstance(part.kind, HiddenPart)
    return part.id != owner.changelog_id and part.kind.role is not PartRole.ADJUSTMENTS
