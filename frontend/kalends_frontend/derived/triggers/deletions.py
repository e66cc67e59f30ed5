"""Applies a DELETE to the copies that derived tables keep of a source's last expired rows.

A source's journal tells only of the rows that it still has, so the statement does this itself,
after its own delete. It commits even if no copy is affected. That supersedes any step which began
before the delete, and would copy a deleted row.
"""

from collections.abc import Sequence

from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import Retention, Table
from kalends_frontend.derived.bodies import stored
from kalends_frontend.derived.engine.expired_rows import Deletion
from kalends_frontend.derived.triggers import freshness
from kalends_frontend.derived.triggers.schedule import Runs
from kalends_frontend.runtime.request import Request


def delete_copies(
    request: Request, catalog: Catalog, source: Table, deletions: Sequence[Deletion]
) -> None:
    """Deletes the copied rows that some deletions cover, and has what used them computed again."""
    if source.retention == Retention() or not deletions:
        return
    for table in catalog.tables.readers_of(source.id):
        if catalog.part(table, PartRole.LAST_EXPIRED_ROWS, source.id) is None:
            continue
        if table.dynamic:
            freshness.delete_copies(request, table, source, deletions)
        else:
            query = stored.writer_of(request.cluster.member, catalog, table)
            Runs(request, query).delete_copies(source, deletions)
