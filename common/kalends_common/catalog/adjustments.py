"""The two hidden tables in which a continuous query's target keeps what closed windows lack.

The **adjustments** are a log, laid out as a changelog is: `time` holds a row's position, and the
target's own columns have a dot before their names. The **restated rows** have the target's key,
and hold each adjusted row as it would be if its window were open. So the next adjustment is the
difference from the restated row or, if there is none, from the closed one.
"""

from kalends_common.catalog import changelog
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import (
    BIGINT,
    BOOLEAN,
    MAX_DIGITS,
    TIMESTAMP,
    UBIGINT,
    Kind,
    Type,
    decimal,
)

EXISTS = ".exists"
"""The name of a restated row's field that is false if an open window would not have the row."""

_UBIGINT_DIGITS = 20


def is_summed(column: Column) -> bool:
    """Returns whether an adjustment holds a difference in this column, rather than a new value."""
    return column.kind == "field" and column.type.is_numeric


def type_in_log(column: Column) -> Type:
    """Returns the type that adjustments have in one of the target's columns.

    A difference can be negative, and can need one more digit than either value.
    """
    type_ = column.type
    if is_summed(column) and type_ == UBIGINT:
        return decimal(_UBIGINT_DIGITS, 0)
    if is_summed(column) and type_.kind is Kind.DECIMAL:
        return decimal(min(type_.digits + 1, MAX_DIGITS), type_.scale)
    return type_


def log_for(target: Table) -> Table:
    """Returns the table for a target's adjustments, which has no id until it is created."""
    own = (Column(changelog.POSITION, TIMESTAMP), Column(changelog.COMMITTED_NS, BIGINT))
    copies = (Column(changelog.column_for(each.name), type_in_log(each)) for each in target.columns)
    log = Table(target.database, target.name, (), changelog.SHARD_POSITIONS)
    return log.with_new_columns((*own, *copies))


def restated_rows_for(target: Table) -> Table:
    """Returns the table for a target's restated rows, which has no id until it is created.

    It has the target's shard key, so each of its rows is in the region of the row that it restates.
    """
    assert TIME in target.by_name
    copies = (Column(each.name, each.type, each.is_tag, each.is_key) for each in target.columns)
    table = Table(target.database, target.name, (), target.shard_duration, target.shard_key)
    return table.with_new_columns((Column(EXISTS, BOOLEAN), *copies))
