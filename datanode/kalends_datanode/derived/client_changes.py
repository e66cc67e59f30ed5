"""Carries out a client's write or delete within a commit, so that a changelog hears of it.

Only a former target of a continuous query, which keeps its changelog, is changed in this way. The
rows end up exactly as a plain write or delete would leave them.
"""

from kalends.v1.datanode_pb2 import DeleteRequest
from kalends_datanode.derived.editing import TableEditor
from kalends_datanode.scan.scopes import RowScope
from kalends_datanode.storage.index.matching import matching
from kalends_datanode.storage.rows.deletions import Deletion, without
from kalends_datanode.storage.rows.instants import Instants
from kalends_datanode.storage.writes import Rewrite, delete_targets


def write(editor: TableEditor, rewrite: Rewrite) -> None:
    """Stages a plain write, whose NULLs keep the values that its deletions leave."""
    deleted, batch = rewrite
    if not editor.schema.is_keyed:
        editor.append(batch)
        return
    scope = RowScope.at(Instants.of(batch.row_series, batch.time))
    stored = editor.merged(without(run, deleted) for run in editor.stored(scope))
    editor.replace(scope, editor.merged([stored, batch]))


def deletions_of(request: DeleteRequest, editor: TableEditor) -> list[Deletion]:
    """Returns what a request deletes from its table, or from a part that has the table's key."""
    deletions = []
    for ranges, on_series, on_keys in delete_targets(request, editor.schema):
        series = None if on_series is None else matching(editor.snapshot.series, on_series)
        deletions.append(Deletion(ranges, series, on_keys))
    return deletions
