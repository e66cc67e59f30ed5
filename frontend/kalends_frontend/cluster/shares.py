"""Keeps readers of a spread table to whole commits, and ends the shares that a writer left behind.

A commit prepares a *share* in each region, is decided in the table's lead region, and is then
applied region by region. So snapshots of several regions may disagree about it. Each says which
commits it has and which it knows the others to need, so that costs no call to find out.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from kalends.errors import Error
from kalends.v1.datanode_pb2 import CommitProgress
from kalends.v1.derived_pb2 import ReadOutcomeRequest, ReadOutcomeResponse, ResolveSharesRequest
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.rpc import StaleCatalogError
from kalends_frontend.cluster.client import Cluster, by_datanode
from kalends_frontend.cluster.failover import calling_datanode

_TIMEOUT_S = 30.0
"""How long a call may take. It is longer than a backup can hold commits back."""


def check_whole(
    cluster: Cluster,
    catalog: Catalog,
    table: Table,
    region_ids: Collection[int],
    reports: Iterable[CommitProgress],
) -> None:
    """Raises `StaleCatalogError` unless snapshots of some regions are all at one commit to a table.

    That commit must also be no earlier than any which was decided before the snapshots were asked
    for. Any share that is in the way is first applied, so that another try finds it in effect.
    """
    applied: dict[int, int] = {}
    needed: list[Mapping[int, int]] = []
    prepared: dict[int, int] = {}
    for report in reports:
        applied.update(report.applied)
        needed.append(report.needed)
        prepared.update(report.prepared)

    def is_behind() -> bool:
        return any(each.get(id_, 0) > applied.get(id_, 0) for each in needed for id_ in region_ids)

    if prepared:
        lead = catalog.databases[table.database].lead_region(table)
        if lead.id in region_ids and not is_behind():
            with suppress(Error):  # The snapshots are good whatever becomes of the shares.
                resolve(
                    cluster, catalog, table, prepared, _outcome(cluster, catalog, table, prepared)
                )
            return
        outcome = _outcome(cluster, catalog, table, prepared)
        needed.append({id_: outcome.region_commits.get(id_, 0) for id_ in prepared})
        if is_behind():
            resolve(cluster, catalog, table, prepared, outcome)
    if is_behind():
        raise StaleCatalogError(
            f"A commit to {names.quote(table.name)} took effect during the read. Try again."
        )


def clear(cluster: Cluster, catalog: Catalog, table: Table, region_ids: Collection[int]) -> None:
    """Applies or voids the shares in some regions whose commits have ended."""
    if prepared := resolve(cluster, catalog, table, region_ids, ReadOutcomeResponse()):
        resolve(cluster, catalog, table, prepared, _outcome(cluster, catalog, table, prepared))


def resolve(
    cluster: Cluster,
    catalog: Catalog,
    table: Table,
    region_ids: Collection[int],
    outcome: ReadOutcomeResponse,
) -> dict[int, int]:
    """Has some regions apply or void their shares, as far as the lead's `outcome` says.

    Returns the commit of each share that stays prepared, by region id.
    """
    region_ids_of, calls = by_datanode(catalog.regions[id_] for id_ in region_ids), {}
    for name, ids in region_ids_of.items():
        request = ResolveSharesRequest(table_id=table.id, region_ids=ids, outcome=outcome)
        service = cluster.derived_service(catalog, catalog.regions[ids[0]])
        calls[name] = service.ResolveShares.future(request, timeout=_TIMEOUT_S)
    prepared: dict[int, int] = {}
    for name, call in calls.items():
        with calling_datanode(name, region_ids_of[name]):
            prepared.update(call.result().prepared)
    return prepared


def _outcome(
    cluster: Cluster, catalog: Catalog, table: Table, prepared: Mapping[int, int]
) -> ReadOutcomeResponse:
    lead = catalog.databases[table.database].lead_region(table)
    request = ReadOutcomeRequest(
        table_id=table.id, lead_region_id=lead.id, commit_ids=set(prepared.values())
    )
    with calling_datanode(lead.primary, [lead.id]):
        service = cluster.derived_service(catalog, lead)
        outcome: ReadOutcomeResponse = service.ReadOutcome(request, timeout=_TIMEOUT_S)
    return outcome
