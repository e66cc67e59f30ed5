"""Asks the config nodes for the hidden parts in which the engine keeps its own rows."""

from collections.abc import Iterable

from kalends.v1 import config_pb2
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.kinds import HiddenPart, PartRole
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.runtime.request import Request

ONE_SHARD_TICKS = 1 << 62
"""The shard duration of a part that is small, or whose times are not those of a calendar."""


def with_parts(
    request: Request, catalog: Catalog, table: Table, wanted: Iterable[Table]
) -> Catalog:
    """Returns a catalog in which a derived table has these hidden parts, with all their columns.

    At the first cluster version there can be none, and the table is kept as that release kept it.
    """

    def is_missing(draft: Table) -> bool:
        assert isinstance(draft.kind, HiddenPart)
        part = catalog.part(table, draft.kind.role, draft.kind.copied_table_id)
        return part is None or not part.by_name.keys() >= draft.by_name.keys()

    missing = [draft.to_proto() for draft in wanted if is_missing(draft)]
    if not missing or not catalog.has_reached(ClusterVersion.DECLARED_KEYS):
        return catalog
    change = config_pb2.AddPartsRequest(table_id=table.id, token=table.writer_token, parts=missing)
    return request.cluster.change(lambda stub: stub.AddParts, change)


def part_kind(owner: Table, role: PartRole, copied: Table | None = None) -> HiddenPart:
    """Returns the kind of a hidden part that `with_parts` is to ask for."""
    return HiddenPart(owner.id, owner.writer, owner.writer_token, role, copied.id if copied else 0)
