"""`system.regions`: where each region is, and in one word how it fares."""

from collections.abc import Iterator

from kalends.v1 import config_pb2
from kalends_common.catalog.catalog import Catalog, Database, Region
from kalends_common.catalog.types import BIGINT, STRING
from kalends_frontend.cluster.cluster import Cluster

COLUMNS = {
    "id": BIGINT,
    "database": STRING,
    "primary": STRING,
    "epoch": BIGINT,
    "replicas": STRING,
    "in_sync": STRING,
    "state": STRING,
}


def rows(cluster: Cluster) -> Iterator[tuple[int | str, ...]]:
    listing = cluster.member.config.read(lambda s: s.ListNodes, config_pb2.ListNodesRequest())
    up = {each.node.name for each in listing.nodes if each.is_up and not each.node.is_draining}
    failed = {each.node.name: set(each.failed_region_ids) for each in listing.nodes}
    failed[cluster.member.node.name] = set(cluster.member.failed_regions())  # With no delay.
    catalog = cluster.member.refresh()
    for database in catalog.databases.values():
        for region in database.regions:
            sound = {name for name in up if region.id not in failed[name]}
            yield (
                *(region.id, database.name, region.primary, region.epoch),
                *(",".join(sorted(region.replicas)), ",".join(sorted(region.in_sync))),
                _state(catalog, database, region, sound),
            )


def _state(catalog: Catalog, database: Database, region: Region, up: set[str]) -> str:
    if region.primary not in up or len(region.in_sync & up) < database.majority:
        return "unavailable"
    if len(region.replicas & up) < database.replicas:
        return "degraded"
    is_leaving = any(catalog.nodes[name].is_retiring for name in region.replicas)
    if is_leaving or len(region.replicas) > database.replicas:
        return "moving"
    return "ready" if region.in_sync == region.replicas else "catching_up"
