"""Scans a derived table and its changelog on their datanode."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import NotFoundError
from kalends_common import engine
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog import changelog, names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.changelog import Op
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import as_array
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import Fragment
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution import Cancellation, Scanner
from kalends_frontend.execution.result import QueryStats
from kalends_frontend.plan.changelog import ChangelogView
from kalends_frontend.plan.nodes import Scan

PAGE_ROWS = 16_384
_ADDED = pa.array([Op.INSERT, Op.UPDATE_NEW])


@dataclass(frozen=True)
class ChangelogPage:
    """Consecutive rows of a changelog, in the order of their positions."""

    positions: pa.Array
    ops: pa.Array
    committed_ns: pa.Array
    columns: list[pa.Array]
    """The values of the table's visible columns."""

    def __len__(self) -> int:
        return len(self.positions)


class StoredChangelog:
    """Scans a changelog and its derived table, as one version of the catalog describes them.

    Each retry of a read makes a new one.
    """

    def __init__(
        self, cluster: Cluster, catalog: Catalog, view: ChangelogView, cancellation: Cancellation
    ) -> None:
        table = catalog.tables.get(view.table.id)
        if table is None or table.changelog_id != view.table.changelog_id:
            raise NotFoundError(
                f"The changelog of {names.quote(view.table.name)} has been dropped, with the "
                "query that wrote it."
            )
        self.table, self.log = table, catalog.tables[table.changelog_id]
        self.retention_ns = catalog.databases[table.database].changelog_retention_ms * 1_000_000
        self.visible_columns = view.table.visible
        self.cancellation = cancellation.child()
        self._scanner = Scanner(
            cluster,
            catalog,
            uuid.uuid4().hex,
            self.cancellation,
            dynamic_filter_wait_ms=0,
            stats=QueryStats(),
        )

    def close(self) -> None:
        """Ends the scans, and releases the pinned snapshot."""
        self.cancellation.cancel()

    def pin(self) -> None:
        """Makes every later scan read the table and its changelog at one log offset."""
        self._scanner.pin([self.table, self.log])

    def last_position(self) -> int:
        """Returns the position of the changelog's newest row, or 0 if it has had none."""
        scanner = self._scanner
        ledger = scanner.cluster.read_ledger(scanner.catalog, self.log, scanner.pin_id)
        return ledger.position

    def table_rows(self) -> Iterator[list[pa.Array]]:
        """Yields the table's present rows in batches, each as a list of its visible columns."""
        return (
            batch.columns for batch in self._scan(self.table, [*self.visible_columns], ALL_TIME[0])
        )

    def page(self, first: int, last: int) -> ChangelogPage | None:
        """Returns the rows from position `first` to `last`.

        It is None if any of them has expired or is yet to come.
        """
        copies = [changelog.column_for(name) for name in self.visible_columns]
        kept = [name for name in copies if name in self.log.by_name]
        own = [changelog.POSITION, changelog.OP, changelog.COMMITTED_NS]
        batches = list(self._scan(self.log, [*own, *kept], TimeRange(first, last)))
        if sum(map(len, batches)) != last - first + 1:
            return None
        rows = pa.Table.from_batches(batches)
        rows = rows.sort_by(rows.column_names[0])
        positions, ops, committed_ns, *values = map(as_array, rows.columns)
        found = dict(zip(kept, values, strict=True))
        # A column that was added to the table later has never been written.
        columns = [
            found[name] if name in found else pa.nulls(len(rows), column.type.arrow)
            for name, column in zip(copies, self.visible_columns.values(), strict=True)
        ]
        return ChangelogPage(positions, ops, committed_ns, columns)

    def pages(self, after: int, last: int) -> Iterator[ChangelogPage]:
        """Yields the rows past position `after` and up to `last`, or raises if any has expired."""
        for first in range(after + 1, last + 1, PAGE_ROWS):
            if (page := self.page(first, min(first + PAGE_ROWS - 1, last))) is None:
                raise self.too_old()
            yield page

    def too_old(self) -> NotFoundError:
        """Returns the error for a cursor that is past the changelog's retention."""
        return NotFoundError(
            f"The cursor is older than the changelog_retention of {names.quote(self.table.name)}. "
            "Read again without since, which begins with the whole table."
        )

    def _scan(
        self, table: Table, columns: Sequence[str], times: TimeRange
    ) -> Iterator[pa.RecordBatch]:
        refs = tuple(Ref(f"c{n}", table.by_name[name].type) for n, name in enumerate(columns))
        return self._scanner.open(Scan(table, refs, Fragment((times,), columns=tuple(columns))))


def snapshot_rows(
    stored: StoredChangelog, position: int, last: int, skipped: int
) -> Iterator[pa.RecordBatch]:
    """Yields the table as it was at a position of its changelog, without its first `skipped` rows.

    The rows are the present table's with the later changes undone, sorted by all their columns.
    They are therefore the same each time, so a reader can stop partway and resume days later, on
    any frontend, though nothing was kept for it. `stored` must be pinned, and `last` must be the
    newest position in its changelog.
    """
    schema = pa.schema(
        [(f"c{n}", each.type.arrow) for n, each in enumerate(stored.visible_columns.values())]
    )

    def batches(rows: Iterable[list[pa.Array]]) -> Iterator[pa.RecordBatch]:
        for columns in rows:
            stored.cancellation.check()
            yield pa.record_batch(columns, schema=schema)

    def changed(*, added: bool) -> Iterator[list[pa.Array]]:
        for page in stored.pages(position, last):
            wanted = pc.equal(pc.is_in(page.ops, _ADDED), added)
            yield [values.filter(wanted) for values in page.columns]

    inputs = {"present": (schema, batches(stored.table_rows()))}
    rows = "FROM present"
    if position < last:
        inputs["removed"] = (schema, batches(changed(added=False)))
        inputs["added"] = (schema, batches(changed(added=True)))
        rows = "FROM ((FROM present UNION ALL FROM removed) EXCEPT ALL FROM added)"
    cursor = engine.EngineCursor()
    stored.cancellation.on_cancel(cursor.interrupt)
    return cursor.run(f"SELECT * {rows} ORDER BY ALL OFFSET {skipped}", inputs, schema)
