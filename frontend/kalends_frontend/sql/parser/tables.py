"""The grammar of a table's columns and constraints."""

from dataclasses import replace

from kalends.errors import SemanticError
from kalends_common.catalog import types
from kalends_frontend.sql import syntax
from kalends_frontend.sql.locations import with_location
from kalends_frontend.sql.parser.expressions import TIGHTER_THAN_NOT
from kalends_frontend.sql.parser.queries import QueryParser

_BARE_DECIMAL = types.decimal(18, 6)

_UNSUPPORTED = {
    "UNIQUE": "Declare a PRIMARY KEY instead.",
    "CHECK": "Leave it out.",
    "FOREIGN": "Leave it out.",
    "REFERENCES": "Leave it out.",
}


def table_elements(
    reader: QueryParser,
) -> tuple[tuple[syntax.ColumnDefinition, ...], syntax.PrimaryKey | None]:
    """What stands between the brackets of CREATE TABLE."""
    columns: list[syntax.ColumnDefinition] = []
    keys: list[syntax.PrimaryKey] = []
    while True:
        if sees_table_constraint(reader):
            keys.append(_primary_key(reader))
        else:
            columns.append(column := column_definition(reader))
            what = "The number of columns"
            reader.limits.check("max_columns", len(columns), what, "Split the table")
            if column.is_primary_key:
                keys.append(syntax.PrimaryKey(column.at, (syntax.Name(column.at, column.name),)))
        if len(keys) > 1:
            error = SemanticError("A table has one primary key. Write PRIMARY KEY (a, b) once.")
            raise with_location(error, reader.text, keys[1].at)
        if not reader.accept(","):
            return tuple(columns), keys[0] if keys else None


def sees_table_constraint(reader: QueryParser) -> bool:
    """None of its words is reserved, so a column may be named `primary` or `constraint`."""
    ahead = 2 if reader.sees("CONSTRAINT") else 0
    start = (reader.peek(ahead).key, reader.peek(ahead + 1).key)
    return start in (("PRIMARY", "KEY"), ("FOREIGN", "KEY"), ("UNIQUE", "("), ("CHECK", "("))


def column_definition(reader: QueryParser) -> syntax.ColumnDefinition:
    name = reader.column()
    is_bare = reader.token.key in ("DECIMAL", "NUMERIC") and reader.peek().key != "("
    type_ = reader.type()
    column = syntax.ColumnDefinition(
        name.at, name.name, _BARE_DECIMAL if is_bare else type_, False, is_bare
    )
    while True:
        _constraint_name(reader)
        if not column.is_tag and reader.accept("TAG"):
            column = replace(column, is_tag=True)
        elif column.is_nullable is None and reader.accept("NOT", "NULL"):
            column = replace(column, is_nullable=False)
        elif column.is_nullable is None and reader.accept("NULL"):
            column = replace(column, is_nullable=True)
        elif column.default is None and reader.accept("DEFAULT"):
            column = replace(column, default=reader.expression(TIGHTER_THAN_NOT))
        elif not column.is_primary_key and reader.accept("PRIMARY", "KEY"):
            column = replace(column, is_primary_key=True)
        else:
            return column


def _primary_key(reader: QueryParser) -> syntax.PrimaryKey:
    at = reader.token.at
    _constraint_name(reader)
    reader.expect("PRIMARY", "KEY")
    return syntax.PrimaryKey(at, reader.in_brackets(lambda: reader.several(reader.column)))


def _constraint_name(reader: QueryParser) -> None:
    """Passes over a constraint's name, and refuses a kind of constraint that is not enforced."""
    if reader.accept("CONSTRAINT"):
        reader.name("a constraint's name")
    if remedy := _UNSUPPORTED.get(reader.token.key):
        reader.unsupported(f"{reader.token.key} constraints", remedy)
