"""The hidden table that holds a derived table's changelog, in the same region.

Its `time` is a row's position, which counts from 1 with no gap. So it is stored, pruned, copied and
trimmed like any other table, and a reader can tell at once whether it has missed a row.
"""

import enum

from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.schema import TIME, Column, Retention, Table
from kalends_common.catalog.types import BIGINT, TIMESTAMP

POSITION = TIME
OP = "op"
COMMITTED_NS = "committed_ns"
"""It gives a row's age, and tells it from one that had its position before a restore."""

_SHARD_POSITIONS = 1 << 22


class Op(enum.IntEnum):
    INSERT = 0
    UPDATE_OLD = 1
    UPDATE_NEW = 2
    DELETE = 3


def column_for(name: str) -> str:
    """Where the changelog keeps a column of its table."""
    return f".{name}"


def table_for(table: Table, *, is_new: bool) -> Table:
    """For a table that may have rows already, the log begins as if those had been trimmed."""
    own = (Column(POSITION, TIMESTAMP), Column(OP, BIGINT), Column(COMMITTED_NS, BIGINT))
    copies = (Column(column_for(column.name), column.type) for column in table.columns)
    retention = Retention(expired_before=MIN_TICKS if is_new else 1)
    return Table(table.database, table.name, (*own, *copies), _SHARD_POSITIONS, retention=retention)


def starts_empty(log: Table) -> bool:
    """Whether its table had no rows before position 1."""
    return log.retention.expired_before == MIN_TICKS
