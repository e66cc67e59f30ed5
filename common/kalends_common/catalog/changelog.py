"""The hidden table that holds a derived table's changelog, in the same regions.

The changelog's column `time` holds a row's position, which in each region counts from 1 with no
gap. So a changelog is stored, pruned, copied and trimmed like any other table, and a reader can
tell at once whether it has missed a row. A **log** is a changelog or a target's adjustments, which
are laid out alike.
"""

import enum

from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.schema import TIME, Column, Retention, Table
from kalends_common.catalog.types import BIGINT, TIMESTAMP

POSITION = TIME
"""The name of the column that holds a changelog row's position."""
OP = "op"
"""The name of the column that holds a changelog row's `Op`."""
COMMITTED_NS = "committed_ns"
"""The name of the column that holds when a changelog row was committed.

Where it is NULL, that time is in the next row that has one. After a restore from a backup,
positions are used again, and this time tells a new row from the lost one that had its position.
"""

OWNER_TIME = f".{TIME}"
"""The name of the column that holds the `time` of the row that a log's row tells of."""

TABLE_RETENTION = "A table's changelog_retention"
"""How an error names that option, which needs cluster version 2."""

SHARD_POSITIONS = 1 << 22
"""How many rows of a log one shard holds."""


class Op(enum.IntEnum):
    """What happened to a row of a derived table. An update is logged as its old and new rows."""

    INSERT = 0
    UPDATE_OLD = 1
    UPDATE_NEW = 2
    DELETE = 3


def column_for(name: str) -> str:
    """Returns the name under which a changelog keeps this column of its table."""
    return f".{name}"


def table_for(table: Table, *, is_new: bool) -> Table:
    """Returns the changelog table for a derived table, which has no id until it is created.

    Unless the table `is_new`, it may have rows already, so the changelog begins as if the changes
    that made them had been trimmed.
    """
    own = (Column(POSITION, TIMESTAMP), Column(OP, BIGINT), Column(COMMITTED_NS, BIGINT))
    copies = (Column(column_for(column.name), column.type) for column in table.columns)
    retention = Retention(expired_before=MIN_TICKS if is_new else 1)
    log = Table(table.database, table.name, (), SHARD_POSITIONS, retention=retention)
    return log.with_new_columns((*own, *copies))


def starts_empty(log: Table) -> bool:
    """Returns whether the changelog's table had no rows before position 1."""
    return log.retention.expired_before == MIN_TICKS
