"""Converts the column definitions of CREATE TABLE to a table's columns, and back again."""

from dataclasses import replace

import pyarrow as pa

from kalends.errors import SemanticError
from kalends_common.calendar import Calendar, Duration, Precision
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.engine.dialect import quote_string
from kalends_frontend.ingest.schema import constraints
from kalends_frontend.plan.safety import is_volatile
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context, ExpressionBinder
from kalends_frontend.statements.literals import column_of_values


def columns_of(context: Context, statement: syntax.CreateTable) -> tuple[Column, ...]:
    """Returns the columns that a CREATE TABLE defines, with its PRIMARY KEY applied.

    If the table declares no TAG, the primary key's columns other than `time` become tags. If it
    declares any, the rest of them become key columns.
    """
    columns = [column_of(context, definition) for definition in statement.columns]
    if statement.primary_key is None:
        return tuple(columns)
    key = _key_names(context, statement.primary_key, columns)
    has_tags = any(column.is_tag for column in columns)
    for position, definition in enumerate(statement.columns):
        column = columns[position]
        if column.name not in key or column.name == TIME:
            continue
        if definition.is_nullable and not column.is_tag:
            with context.at(definition.at):
                raise SemanticError(
                    f"{names.quote(column.name)} is in the primary key, where only a TAG can be "
                    "NULL. Leave out NULL."
                )
        is_tag = column.is_tag or not has_tags
        columns[position] = replace(
            column, is_tag=is_tag, is_key=not is_tag, is_required=not definition.is_nullable
        )
    return tuple(columns)


def column_of(context: Context, definition: syntax.ColumnDefinition) -> Column:
    """Returns the column that one definition declares, without regard to the primary key."""
    name = TIME if definition.name.casefold() == TIME else definition.name
    column = Column(
        name,
        definition.type,
        definition.is_tag,
        is_required=definition.is_nullable is False and name != TIME,
        refuses_rounding=definition.is_bare_decimal,
    )
    if definition.default is None:
        return column
    with context.at(definition.default.at):
        return _with_default(context, column, definition.default)


def statement_for(table: Table, calendar: Calendar) -> str:
    """Returns the CREATE TABLE that makes a table with the same columns, key and options."""
    elements = [_column_sql(column, calendar) for column in table.columns]
    if table.primary_key:
        elements.append(
            f"PRIMARY KEY ({', '.join(names.quote(c.name) for c in table.primary_key)})"
        )
    duration = Duration(ticks=table.shard_duration).format(calendar.precision)
    options = [f"shard_duration = {duration}"] if table.has_time else []
    if table.retention.ttl:
        options.append(f"ttl = {table.retention.ttl.format(calendar.precision)}")
    if table.shard_key:
        options.append(f"shard_key = {quote_string(','.join(table.shard_key))}")
    if table.changelog_retention_ms:
        options.append(changelog_retention_option(table.changelog_retention_ms))
    text = "CREATE TABLE {} (\n  {}\n)".format(names.quote(table.name), ",\n  ".join(elements))
    return f"{text} WITH ({', '.join(options)})" if options else text


def changelog_retention_option(retention_ms: int) -> str:
    """Returns the option as WITH and SET take it, such as `changelog_retention = 30d`."""
    return f"changelog_retention = {Duration(ticks=retention_ms).format(Precision.MS)}"


def _key_names(context: Context, key: syntax.PrimaryKey, columns: list[Column]) -> set[str]:
    known, found = [column.name for column in columns], set()
    for given in key.columns:
        with context.at(given.at):
            if (name := names.match(given.name, known)) is None:
                remedy = names.suggest(given.name, known, "Declare it, or leave it out.")
                raise SemanticError(
                    f"The primary key names {names.quote(given.name)}, which is not a column. "
                    f"{remedy}"
                )
            if name in found:
                raise SemanticError(f"{names.quote(name)} is listed twice. Remove one.")
        found.add(name)
    needed = [column.name for column in columns if column.is_tag or column.name == TIME]
    if missing := [names.quote(name) for name in needed if name not in found]:
        with context.at(key.at):
            raise SemanticError(
                "A primary key must hold the table's time and every TAG. "
                f"Add {' and '.join(missing)} to it."
            )
    return found


def _with_default(context: Context, column: Column, node: syntax.Node) -> Column:
    if isinstance(node, syntax.FunctionCall) and node.name == "now" and not node.arguments:
        if column.type != TIMESTAMP:
            raise SemanticError(f"now() is not a {column.type}. Make the column a TIMESTAMP.")
        return replace(column, defaults_to_now=True)
    value = column_of_values(context, column, [node])
    is_constant = isinstance(node, syntax.Constant)
    is_random = not is_constant and is_volatile(ExpressionBinder(context).bind(node))
    if is_random or not context.is_repeatable:
        raise SemanticError(
            "A DEFAULT is a constant or now(). Compute any other value in the INSERT."
        )
    return replace(column, default_value=value.cast(pa.string())[0].as_py())


def _column_sql(column: Column, calendar: Calendar) -> str:
    words = [names.quote(column.name), "DECIMAL" if column.refuses_rounding else str(column.type)]
    if column.is_tag:
        words.append("TAG")
    if column.is_required:
        words.append("NOT NULL")
    elif column.is_tag:
        words.append("NULL")  # Or else the primary key would forbid it.
    if column.has_default:
        words.append(f"DEFAULT {constraints.spelled_default(column, calendar)}")
    return " ".join(words)
