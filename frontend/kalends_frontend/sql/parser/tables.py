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
    parser: QueryParser,
) -> tuple[tuple[syntax.ColumnDefinition, ...], syntax.PrimaryKey | None]:
    """Parses the columns and the primary key between the brackets of CREATE TABLE."""
    columns: list[syntax.ColumnDefinition] = []
    keys: list[syntax.PrimaryKey] = []
    while True:
        if sees_table_constraint(parser):
            keys.append(_primary_key(parser))
        else:
            column = column_definition(parser)
            columns.append(column)
            what = "The number of columns"
            parser.limits.check("max_columns", len(columns), what, "Split the table")
            if column.is_primary_key:
                keys.append(syntax.PrimaryKey(column.at, (syntax.Name(column.at, column.name),)))
        if len(keys) > 1:
            error = SemanticError("A table has one primary key. Write PRIMARY KEY (a, b) once.")
            raise with_location(error, parser.text, keys[1].at)
        if not parser.accept(","):
            return tuple(columns), keys[0] if keys else None


def sees_table_constraint(parser: QueryParser) -> bool:
    """Says whether a table's constraint comes next, and not a column.

    None of a constraint's words is reserved, so a column may be named `primary` or `constraint`.
    """
    ahead = 2 if parser.sees("CONSTRAINT") else 0
    start = (parser.peek(ahead).key, parser.peek(ahead + 1).key)
    return start in (("PRIMARY", "KEY"), ("FOREIGN", "KEY"), ("UNIQUE", "("), ("CHECK", "("))


def column_definition(parser: QueryParser) -> syntax.ColumnDefinition:
    name = parser.column()
    is_bare = parser.token.key in ("DECIMAL", "NUMERIC") and parser.peek().key != "("
    type_ = parser.type()
    column = syntax.ColumnDefinition(
        name.at,
        name.name,
        _BARE_DECIMAL if is_bare else type_,
        is_tag=False,
        is_bare_decimal=is_bare,
    )
    while True:
        _constraint_name(parser)
        if not column.is_tag and parser.accept("TAG"):
            column = replace(column, is_tag=True)
        elif column.is_nullable is None and parser.accept("NOT", "NULL"):
            column = replace(column, is_nullable=False)
        elif column.is_nullable is None and parser.accept("NULL"):
            column = replace(column, is_nullable=True)
        elif column.default is None and parser.accept("DEFAULT"):
            column = replace(column, default=parser.expression(TIGHTER_THAN_NOT))
        elif not column.is_primary_key and parser.accept("PRIMARY", "KEY"):
            column = replace(column, is_primary_key=True)
        else:
            return column


def _primary_key(parser: QueryParser) -> syntax.PrimaryKey:
    at = parser.token.at
    _constraint_name(parser)
    parser.expect("PRIMARY", "KEY")
    return syntax.PrimaryKey(at, parser.in_brackets(lambda: parser.several(parser.column)))


def _constraint_name(parser: QueryParser) -> None:
    """Passes over a constraint's name, and refuses a kind of constraint that is not enforced."""
    if parser.accept("CONSTRAINT"):
        parser.name("a constraint's name")
    if remedy := _UNSUPPORTED.get(parser.token.key):
        parser.unsupported(f"{parser.token.key} constraints", remedy)
