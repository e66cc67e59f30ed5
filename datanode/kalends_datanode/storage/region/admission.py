"""What a request must meet before any of it is logged, since the log is replayed without checks."""

from collections.abc import Mapping

import pyarrow as pa

from kalends.errors import DataError, LimitError, NotFoundError, SemanticError
from kalends.v1.datanode_pb2 import TableVersion
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import Ranges, contain
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.plan.expressions import Expression, columns_of
from kalends_common.rpc import StaleCatalogError
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.table.store import MAX_NUMBERED_ROWS


def table_to_read(catalog: Catalog, named: TableVersion) -> Table:
    """Returns the table that a request names, and raises if it is dropped or of another version."""
    table = catalog.tables.get(named.id)
    if table is None or table.version != named.version:
        raise StaleCatalogError("The table has changed since the request was planned. Try again.")
    catalog.check_is_whole()
    return table


def table_to_write(catalog: Catalog, named: TableVersion) -> Table:
    """Returns the table that a write or a delete names, and raises if it is stale or derived.

    It also raises if the table has a changelog, which hears only of commits.
    """
    table = table_to_read(catalog, named)
    if table.writer:
        raise SemanticError(
            f"{names.quote(table.name)} is derived, and only {names.quote(table.writer)} writes "
            "to it. Write to its source instead."
        )
    if table.changelog_id:
        raise SemanticError(
            f"{names.quote(table.name)} keeps a history, so each change to it must be a commit. "
            "Send it through a frontend."
        )
    if table.is_hidden:
        raise SemanticError("Only a commit to its table can change a hidden part.")
    return table


def table_to_replace(catalog: Catalog, named: TableVersion, token: int) -> Table:
    """Returns the derived table that a commit names, and raises if it is stale.

    It also raises unless `token` is the table's `writer_token`, which means that the committing
    query has not been dropped. A former target with a changelog, and its parts, take the token 0.
    """
    table = catalog.tables.get(named.id)
    if table is not None and not token and table.writer_token:
        return table_to_write(catalog, named)  # It raises, since the table has a writer again.
    if table is not None and (
        not (table.writer or table.changelog_id or table.is_hidden) or table.writer_token != token
    ):
        raise NotFoundError(f"The query that wrote to {names.quote(table.name)} has been dropped.")
    return table_to_read(catalog, named)


def check_rows(rows: Rows, table: Table) -> None:
    """Refuses rows that do not fit a table's columns and keys, or are too many for one record."""
    check_tags(rows.tags, table)
    _check_columns(rows.fields, table, is_tag=False)
    if len(rows) and not 0 <= rows.series.min() <= rows.series.max() < rows.series_count:
        raise DataError(f"A row for {names.quote(table.name)} names a series that was not sent.")
    if not table.has_time and rows.time.any():
        raise DataError(f"A row for {names.quote(table.name)} has a time, and the table has none.")
    for key in table.keys:
        if len(rows) and (key.name not in rows.fields or rows.fields[key.name].null_count):
            raise DataError(
                f"A row for {names.quote(table.name)} has no {names.quote(key.name)}, which is in "
                "the primary key. Give every row one."
            )
    if table.keeps_every_row and len(rows) > MAX_NUMBERED_ROWS:
        raise LimitError(
            f"One write to {names.quote(table.name)} can have {MAX_NUMBERED_ROWS:,} rows. Split it."
        )


def check_tags(tags: Mapping[str, pa.Array], table: Table) -> None:
    """Refuses any of these columns that is not a tag of the table, with that tag's type."""
    _check_columns(tags, table, is_tag=True)


def check_ranges(windows: Ranges) -> None:
    """Refuses ranges of time unless they ascend and do not overlap."""
    last = None
    for window in windows:
        if window.last < window.first or (last is not None and window.first <= last):
            raise SemanticError("The times to replace or delete must be ascending and disjoint.")
        last = window.last


def check_condition(condition: Expression | None, table: Table, kind: str) -> None:
    """Refuses a delete's condition if it reads a column whose `Column.kind` is not `kind`."""
    for name, type_ in columns_of(condition).items():
        column = table.by_name.get(name)
        if column is None or column.kind != kind or column.type != type_:
            raise SemanticError(
                f"{names.quote(table.name)} has no {kind} {names.quote(name)} that holds {type_}. "
                "Delete by time, key columns and tags alone."
            )


def check_inside(time: Ticks, windows: Ranges, table: Table) -> None:
    """Refuses a commit's rows if any of their times is outside the windows that it replaces."""
    if not contain(windows, time).all():
        raise DataError(
            f"A row for {names.quote(table.name)} lies outside the windows being replaced. "
            "Keep the query's time inside its window."
        )


def _check_columns(arrays: Mapping[str, pa.Array], table: Table, *, is_tag: bool) -> None:
    for name, values in arrays.items():
        column = table.by_name.get(name)
        if column is None or column.is_tag != is_tag or column.type.arrow != values.type:
            raise DataError(
                f"{names.quote(table.name)} has no {'tag' if is_tag else 'field'} "
                f"{names.quote(name)} that holds {values.type}."
            )
