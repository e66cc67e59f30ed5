"""Describes tables to a program that has no catalog, and checks a file's columns against them.

A table from this module has the right columns and key. Its id and its database are placeholders.
"""

import sys
from collections.abc import Sequence
from dataclasses import replace

from kalends.errors import DataError, SemanticError
from kalends_common.calendar import Calendar
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.schema import Column, Table
from kalends_common.limits import Limits
from kalends_frontend.ingest.schema import constraints, declared_keys, evolution
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.parser import parse
from kalends_frontend.statements.ddl import definitions

# The server has accepted the table under its own limits, which may be higher than the defaults.
_LIMITS = Limits(max_columns=sys.maxsize, max_sql_bytes=sys.maxsize)


def draft(name: str, columns: Sequence[Column], calendar: Calendar) -> Table:
    """Returns the table that a write of these columns would create."""
    return evolution.draft(_placeholder_database(calendar), name, columns)


def from_definition(name: str, definition: str, calendar: Calendar) -> Table | None:
    """Reads the text that `SHOW CREATE TABLE` gives. Returns None for a dynamic table."""
    statement = parse(definition, _LIMITS)
    if not isinstance(statement, syntax.CreateTable):
        return None
    context = Context(definition, Catalog(), _placeholder_database(calendar), calendar, 0, _LIMITS)
    table = draft(name, definitions.columns_of(context, statement), calendar)
    has_no_key = statement.primary_key is None and not table.tags
    return replace(table, keeps_every_row=table.has_time and has_no_key)


def check_file_columns(table: Table, columns: Sequence[Column]) -> None:
    """Refuses a file that lacks a required column, or adds a tag that the table cannot take."""
    given = {column.name for column in columns}
    for column in table.columns:
        if column.is_required and not column.has_default and column.name not in given:
            raise DataError(f"The file leaves out {constraints.requirement(column, table)}")
    for column in columns:
        is_new_tag = column.is_tag and column.name not in table.by_name
        if is_new_tag and (why := declared_keys.why_no_new_tag(table)):
            raise SemanticError(f"{names.quote(column.name)} {why}")


def _placeholder_database(calendar: Calendar) -> Database:
    return Database("", calendar.precision)
