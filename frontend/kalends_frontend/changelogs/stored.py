"""Reads a derived table and its changelog as they are stored."""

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
from kalends_frontend.execution.scanner import pin
from kalends_frontend.plan.changelog import ChangelogView
from kalends_frontend.plan.nodes import Scan

PAGE_ROWS = 16_384


@dataclass(frozen=True)
class ChangelogPage:
    """Rows in the order of their positions."""

    positions: pa.Array
    ops: pa.Array
    committed_ns: pa.Array
    columns: list[pa.Array]

    def __len__(self) -> int:
        return len(self.positions)


class StoredChangelog:
    """One try, on one catalog. Closing it ends its scans."""

    def __init__(
        self, cluster: Cluster, catalog: Catalog, view: ChangelogView, until: Cancellation
    ) -> None:
        table = catalog.tables.get(view.table.id)
        if table is None or table.changelog_id != view.table.changelog_id:
            raise NotFoundError(
                f"The changelog of {names.quote(view.table.name)} has been dropped, with the "
                "query that wrote it."
            )
        self.table, self.log = table, catalog.tables[table.changelog_id]
        self.retention_ns = catalog.databases[table.database].changelog_retention_ms * 1_000_000
        self.shown = view.table.visible
        self.until = until.child()
        self._scanner = Scanner(cluster, catalog, uuid.uuid4().hex, self.until, 0, QueryStats())

    def close(self) -> None:
        self.until.cancel()

    def pin(self) -> None:
        """From now on the table and its changelog are read at one offset."""
        scanner = self._scanner
        pin(scanner.cluster, scanner.catalog, [self.table, self.log], scanner.query_id, self.until)
        scanner.pin_id = scanner.query_id

    def last_position(self) -> int:
        scanner = self._scanner
        ledger = scanner.cluster.read_ledger(scanner.catalog, self.log, scanner.pin_id)
        return ledger.position

    def table_rows(self) -> Iterator[list[pa.Array]]:
        return (batch.columns for batch in self._scan(self.table, [*self.shown], ALL_TIME[0]))

    def page(self, first: int, last: int) -> ChangelogPage | None:
        """None if any of these rows has been trimmed, or is yet to come."""
        copies = [changelog.column_for(name) for name in self.shown]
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
            for name, column in zip(copies, self.shown.values(), strict=True)
        ]
        return ChangelogPage(positions, ops, committed_ns, columns)

    def pages(self, after: int, last: int) -> Iterator[ChangelogPage]:
        for first in range(after + 1, last + 1, PAGE_ROWS):
            if (page := self.page(first, min(first + PAGE_ROWS - 1, last))) is None:
                raise self.too_old()
            yield page

    def too_old(self) -> NotFoundError:
        return NotFoundError(
            f"The cursor is older than the changelog_retention of {names.quote(self.table.name)}. "
            "Read again without since, which begins with the whole table."
        )

    def _scan(
        self, table: Table, columns: Sequence[str], times: TimeRange
    ) -> Iterator[pa.RecordBatch]:
        refs = tuple(Ref(f"c{n}", table.by_name[name].type) for n, name in enumerate(columns))
        return self._scanner.open(Scan(table, refs, Fragment((times,), columns=tuple(columns))))


_ADDED = pa.array([Op.INSERT, Op.UPDATE_NEW])


def snapshot_rows(
    stored: StoredChangelog, position: int, last: int, skipped: int
) -> Iterator[pa.RecordBatch]:
    """`stored` is pinned, with its changelog at `last`."""
    schema = pa.schema([(f"c{n}", each.type.arrow) for n, each in enumerate(stored.shown.values())])

    def batches(rows: Iterable[list[pa.Array]]) -> Iterator[pa.RecordBatch]:
        for columns in rows:
            stored.until.check()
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
    stored.until.on_cancel(cursor.interrupt)
    return cursor.run(f"SELECT * {rows} ORDER BY ALL OFFSET {skipped}", inputs, schema)
