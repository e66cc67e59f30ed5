"""Splits a table's rows among its regions, and has the dispatcher send them."""

from collections.abc import Sequence

from kalends.errors import DataError, SemanticError
from kalends.v1 import datanode_pb2
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Retention, Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.clock import SteadyClock
from kalends_common.columnar.arrays import encode_columns
from kalends_common.rpc import ExpiredError
from kalends_common.writes.rows import Rows, describe_expired_row
from kalends_frontend.cluster import sharding
from kalends_frontend.cluster.client import Cluster, table_version
from kalends_frontend.ingest.delivery.dispatcher import WriteContext, WriteDispatcher
from kalends_frontend.ingest.metrics import counting_write
from kalends_frontend.ingest.schema import evolution

_RETRY_MARGIN_MS = 1_000
"""Added to the earliest time that a datanode accepts, after it refuses expired rows.

Without it, more rows could expire before the next try arrived, and that would be refused too.
"""


class RowWriter:
    """Sends checked rows, or deletions, to a table's regions. Every write and delete ends here."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._dispatcher = WriteDispatcher(cluster)
        self.clock = SteadyClock()

    def oldest_kept(self, catalog: Catalog, table: Table, context: WriteContext) -> int:
        """Returns the earliest time, in ticks, that a row may have and not be expired already.

        That is `MIN_TICKS` if the table's rows do not expire.
        """
        retention = table.retention
        if retention == Retention():
            return MIN_TICKS
        database = catalog.databases[table.database]
        now = self.clock() * database.precision.ticks_per_ms
        oldest = retention.oldest_kept(database.calendar, now)
        if not catalog.has_reached(ClusterVersion.DECLARED_KEYS):  # No watermark can fall yet.
            oldest = max(oldest, retention.expired_before)
        return max(oldest, context.oldest_kept.get(table.id, MIN_TICKS))

    def check_unexpired(
        self, catalog: Catalog, table: Table, rows: Rows, context: WriteContext
    ) -> None:
        """Raises `DataError` if any row is older than `oldest_kept`."""
        oldest = self.oldest_kept(catalog, table, context)
        if oldest == MIN_TICKS:
            return
        is_expired = rows.time < oldest
        if is_expired.any():
            evolution.check_current(self._cluster, [table])
            row, calendar = int(is_expired.argmax()), catalog.databases[table.database].calendar
            cause = describe_expired_row(table.name, calendar, int(rows.time[row]), oldest)
            raise DataError(f"In row {row + 1}, the time {cause}")

    def write(
        self,
        catalog: Catalog,
        table: Table,
        rows: Rows,
        context: WriteContext,
        *,
        nulls_replace: bool = False,
    ) -> None:
        """Sends the rows, and returns once all are durable. A NULL keeps the stored value, unless
        `nulls_replace`.

        The caller first deals with expired rows, by `check_unexpired` or by leaving out those
        before `oldest_kept`. One context may write to each table only once.
        """
        check_writable(table)
        database = catalog.databases[table.database]
        parts: dict[int, datanode_pb2.Rows] = {}
        may_compress = catalog.has_reached(ClusterVersion.DECLARED_KEYS)

        def request(region_ids: Sequence[int]) -> datanode_pb2.WriteRowsRequest:
            message = datanode_pb2.WriteRowsRequest(
                table=table_version(table),
                request_id=context.id,
                fingerprint=context.fingerprint.to_proto(),
                nulls_replace=nulls_replace,
                defaults=encode_columns(rows.defaults) if rows.defaults else b"",
            )
            for region_id in region_ids:
                message.regions.add(region_id=region_id, rows=parts[region_id])
            return message

        try:
            with counting_write(len(rows)):
                if table.changelog_id:
                    self._dispatcher.commit(catalog, table, request([]), rows, context)
                else:
                    for region, part in sharding.split(table, database.regions_of(table), rows):
                        parts[region.id] = part.to_proto(is_compressed=may_compress)
                        del part  # The next share then reuses its memory.
                    self._dispatcher.deliver(catalog, table, list(parts), request, context)
        except ExpiredError as refusal:
            margin = _RETRY_MARGIN_MS * database.precision.ticks_per_ms
            context.oldest_kept[table.id] = refusal.oldest_kept + margin
            raise

    def delete(
        self,
        catalog: Catalog,
        table: Table,
        deletions: Sequence[datanode_pb2.Deletion],
        context: WriteContext,
    ) -> None:
        """Sends the deletions to every region of the table, and returns once they are durable."""
        check_writable(table)

        def request(region_ids: Sequence[int]) -> datanode_pb2.DeleteRequest:
            return datanode_pb2.DeleteRequest(
                table=table_version(table),
                request_id=context.id,
                fingerprint=context.fingerprint.to_proto(),
                region_ids=region_ids,
                deletions=deletions,
            )

        if table.changelog_id:
            self._dispatcher.commit(catalog, table, request([]), None, context)
            return
        regions = catalog.databases[table.database].regions_of(table)
        self._dispatcher.deliver(catalog, table, [each.id for each in regions], request, context)


def check_writable(table: Table) -> None:
    """Refuses a table that only its continuous query or its refresh may change."""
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
