"""A derived table as it was at some position of its changelog, in an order that never varies.

It is the table now, with the later changes undone. So a reader can stop partway through a snapshot
and resume it days later, on any frontend, though nothing was kept for it.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kalends_common import engine
from kalends_common.catalog.changelog import Op
from kalends_frontend.changelogs.stored import StoredChangelog

_ADDED = pa.array([Op.INSERT, Op.UPDATE_NEW])


def rows_at(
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
