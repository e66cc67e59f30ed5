"""Sends rows to the regions that hold them."""

import time
from collections.abc import Sequence

import numpy as np

from common import names
from common.catalog import Catalog, Database
from common.rows import Rows
from common.schema import Retention, Table
from frontend.cluster import Cluster, table_version
from frontend.ingest.courier import Courier
from frontend.ingest.sharding import Sharding
from frontend.monitoring.writes import counting_write
from kalends.errors import SemanticError
from kalends.v1 import datanode_pb2


class Writer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sharding = Sharding()
        self._courier = Courier(cluster)

    def write(self, catalog: Catalog, table: Table, rows: Rows, request_id: str) -> list[str]:
        """Returns any warnings, once every row is durable.

        A region ignores a repeat of `request_id` for this table, so a caller that makes several
        writes to one table derives an id for each.
        """
        check_writable(table)
        database = catalog.databases[table.database]
        split = self._sharding.split(table, database.regions_of(table), rows)
        parts = {region.id: part for region, part in split}

        def request(region_ids: Sequence[int]) -> datanode_pb2.WriteRowsRequest:
            message = datanode_pb2.WriteRowsRequest(
                table=table_version(table), request_id=request_id
            )
            for region_id in region_ids:
                message.regions.add(region_id=region_id, rows=parts[region_id].to_proto())
            return message

        with counting_write(len(rows)):
            self._courier.deliver(catalog, table, list(parts), request, request_id)
        return _expiry_warnings(database, table, rows)

    def delete(
        self,
        catalog: Catalog,
        table: Table,
        deletions: Sequence[datanode_pb2.Deletion],
        request_id: str,
    ) -> None:
        check_writable(table)

        def request(region_ids: Sequence[int]) -> datanode_pb2.DeleteRequest:
            return datanode_pb2.DeleteRequest(
                table=table_version(table),
                request_id=request_id,
                region_ids=region_ids,
                deletions=deletions,
            )

        regions = catalog.databases[table.database].regions_of(table)
        self._courier.deliver(catalog, table, [each.id for each in regions], request, request_id)


def check_writable(table: Table) -> None:
    if table.dynamic:
        raise SemanticError(
            f"The dynamic table {names.quote(table.name)} always equals its query, so nothing "
            "else can change it. Change its source instead."
        )
    if table.writer:
        raise SemanticError(
            f"Only the continuous query {names.quote(table.writer)} writes "
            f"{names.quote(table.name)}. Write to its source, or drop the continuous query."
        )


def _expiry_warnings(database: Database, table: Table, rows: Rows) -> list[str]:
    if table.retention == Retention():
        return []
    calendar = database.calendar
    oldest_kept = table.retention.oldest_kept(calendar, calendar.from_nanos(time.time_ns()))
    if not (count := np.count_nonzero(rows.time < oldest_kept)):
        return []
    return [
        f"{count:,} of the rows are from before {calendar.format(oldest_kept)}, so the ttl of "
        f"{names.quote(table.name)} has already expired them."
    ]
