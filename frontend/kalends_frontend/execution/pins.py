"""Holds one snapshot of each region for a query with several scans."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from kalends.v1 import datanode_pb2
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_frontend.cluster.cluster import Cluster, by_datanode, table_version
from kalends_frontend.cluster.failover import calling_datanode
from kalends_frontend.execution.cancellation import Cancellation


@dataclass(frozen=True)
class TableSizes:
    """About how large each table is, by its id."""

    rows: Counter[int] = field(default_factory=Counter)
    series: Counter[int] = field(default_factory=Counter)


def pin(
    cluster: Cluster, catalog: Catalog, tables: Collection[Table], pin_id: str, until: Cancellation
) -> TableSizes:
    requests: dict[str, datanode_pb2.PinRequest] = {}
    for table in tables:
        for name, ids in by_datanode(catalog.databases[table.database].regions_of(table)).items():
            request = requests.setdefault(name, datanode_pb2.PinRequest(pin_id=pin_id))
            request.parts.add(table=table_version(table), region_ids=ids)
    calls: dict[str, Any] = {}
    for name, request in requests.items():
        calls[name] = cluster.datanode(catalog, name).Pin(request)
        until.on_cancel(calls[name].cancel)
    sizes = TableSizes()
    for name, call in calls.items():
        region_ids = sorted({id_ for part in requests[name].parts for id_ in part.region_ids})
        with until, calling_datanode(name, region_ids):
            response = next(call)
        sizes.rows.update(dict(response.rows))
        sizes.series.update(dict(response.series))
    return sizes
