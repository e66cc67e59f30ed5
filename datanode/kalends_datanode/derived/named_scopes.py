"""A scope as a commit names it, by tags, which each table resolves to its own series ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from kalends.errors import SemanticError
from kalends.v1.derived_pb2 import CommitRequest
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, contain, joined
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import decode_columns
from kalends_common.writes.rows import Rows
from kalends_datanode.scan.scopes import RowScope, series_with
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.instants import Instants
from kalends_datanode.storage.table.store import TableStore


@dataclass(frozen=True, eq=False)
class NamedScope:
    """Some series and times, or some exact pairs of them. See `Scope` in derived.proto."""

    times: Ranges
    tags: Mapping[str, pa.Array]
    """Values of some or all of the table's tags. With none, every series is in scope."""
    instants: Ticks | None = None
    """A time for each row of `tags`, if only those pairs are in scope."""

    @classmethod
    def from_proto(cls, message: CommitRequest.Scope, table: Table) -> Self:
        """Decodes a scope of this table, and refuses one that is malformed."""
        times = [TimeRange.from_proto(each) for each in message.times]
        admission.check_ranges(times)
        tags = decode_columns(message.series) if message.HasField("series") else {}
        admission.check_tags(tags, table)
        if not message.HasField("instants"):
            return cls(joined(times), tags)
        instants = np.frombuffer(message.instants, "<i8")
        if len(tags) < len(table.tags) or any(len(each) != len(instants) for each in tags.values()):
            raise SemanticError("A scope of instants must give every tag for each of them.")
        if not contain(times, instants).all():
            raise SemanticError("A scope's instants must lie within its times.")
        return cls(joined(times), tags, instants)

    @classmethod
    def of_rows(cls, rows: Rows) -> Self:
        """Returns the scope of the series and time of each of these rows."""
        series = pa.array(rows.series)
        return cls(ALL_TIME, {name: tag.take(series) for name, tag in rows.tags.items()}, rows.time)

    def in_table(self, table: TableStore) -> RowScope:
        """Returns the scope under a table's series ids, less the series that it has never had."""
        if self.instants is None:
            return RowScope(self.times, series_with(table, self.tags) if self.tags else None)
        ids = table.series.find(self.tags, len(self.instants))
        return RowScope.at(Instants.of(ids[ids >= 0], self.instants[ids >= 0]))

    def deletions_in(self, table: TableStore) -> list[Deletion]:
        """Returns the deletion of the scope from a table, or none if it can have no row there."""
        scope = self.in_table(table)
        return [] if scope.is_empty else [scope.deletion()]
