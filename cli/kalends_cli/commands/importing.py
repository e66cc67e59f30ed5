"""`import`: the command that loads a CSV, line protocol or Parquet file."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from kalends_cli.commands import flags
from kalends_cli.commands.connection_flags import DatabaseGroup

if TYPE_CHECKING:
    from kalends_common.catalog.types import Type

_TYPE_NAMES = {"INT": "BIGINT", "FLOAT": "DOUBLE", "TEXT": "STRING", "VARCHAR": "STRING"}
_COMMA_BETWEEN_ITEMS = re.compile(r",(?!\s*\d+\s*\))")  # not the one in DECIMAL(12,3)
_TYPE = re.compile(
    r"(?P<name>.+)=\s*(?:DECIMAL\s*\(\s*(?P<digits>\d{1,3})\s*(?:,\s*(?P<scale>\d{1,3})\s*)?\)"
    r"|(?P<plain>BOOLEAN|U?BIGINT|INT|DOUBLE|FLOAT|STRING|TEXT|VARCHAR|TIMESTAMP))",
    re.IGNORECASE,
)


def _option(metavar: str, meaning: str, default: str | bool = False) -> object:
    return typer.Option(metavar=metavar, help=meaning, show_default=default)


def import_(
    file: Annotated[
        Path, typer.Argument(help="CSV, line protocol or Parquet, gzip too; - for stdin.")
    ],
    table: Annotated[
        str | None, _option("NAME", "For CSV and Parquet. It is created if it is missing.")
    ] = None,
    time: Annotated[
        str | None, _option("COLUMN", "The clock; or DATE,TIME.", "the column of times")
    ] = None,
    tags: Annotated[str | None, _option("A,B", "What names a series.", "the text columns")] = None,
    types: Annotated[str, _option("A=TYPE,...", "New columns' types: 'kwh=DECIMAL(12,3)'.")] = "",
    time_format: Annotated[
        str | None,
        _option("FORMAT", "day-first, month-first, year-first, excel, or like '%d/%m/%Y %H:%M'."),
    ] = None,
    precision: Annotated[
        Literal["s", "ms", "us", "ns"] | None,
        typer.Option(help="The unit of times given as numbers.", show_default="by their size"),
    ] = None,
    ambiguous: Annotated[
        Literal["earlier", "later"] | None,
        typer.Option(help="For a time in a repeated hour, where the rows' order does not tell."),
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, typer.Option(help="What stands before a fraction.")
    ] = None,
    null: Annotated[str, _option("A,B", "Cells that stand for no value, such as 'NA,-'.")] = "",
    header_line: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The line that names the columns.")
    ] = None,
    encoding: Annotated[
        str | None, _option("NAME", "Such as cp1250.", "UTF-8, UTF-16 or Windows-1252")
    ] = None,
    on_duplicate: Annotated[
        Literal["refuse", "last"], typer.Option(help="For rows with one key and different values.")
    ] = "refuse",
    escape_formulas: Annotated[
        bool, typer.Option(help="In CSV that Kalends wrote, take the ' off escaped formulas.")
    ] = True,
    append: Annotated[
        bool, typer.Option("--append", help="Add to stored times, in a table that keeps every row.")
    ] = False,
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Store the good rows, and write out the bad.")
    ] = False,
    bad_rows: Annotated[
        Path | None, _option("FILE", "Where --skip-bad-rows writes them.", "./NAME.bad.csv")
    ] = None,
    *,
    database: DatabaseGroup,
) -> None:
    """Load a file. It is checked whole before any of it is stored."""
    from kalends_cli.importing.options import ImportOptions
    from kalends_cli.importing.run import import_file

    options = ImportOptions(
        time=time,
        tags=None if tags is None else flags.items(tags),
        types=_types(types),
        precision=precision,
        time_format=time_format,
        has_zone=database.tz is not None,
        ambiguous=ambiguous,
        decimal=decimal,
        null=tuple(flags.items(null)),
        escape_formulas=escape_formulas,
        header_line=header_line,
        encoding=encoding and _encoding(encoding),
        on_duplicate=on_duplicate,
        append=append,
        skip_bad_rows=skip_bad_rows,
        bad_rows=bad_rows,
    )
    with database.connect() as connection:
        import_file(connection, file, table, options)


def _encoding(name: str) -> str:
    """Returns the name, once Python has shown that it is a text encoding."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise typer.BadParameter(
            f"{name!r} is not an encoding. Give one such as utf-8, cp1250 or shift_jis.",
            param_hint="--encoding",
        ) from None
    return name


def _types(text: str) -> dict[str, "Type"]:
    """Parses `--types`, such as `site=TEXT,kwh=DECIMAL(12,3)`, into types by column name."""
    from kalends_common.catalog.types import Kind, Type, decimal

    found = {}
    for item in filter(None, map(str.strip, _COMMA_BETWEEN_ITEMS.split(text))):
        if not (match := _TYPE.fullmatch(item)):
            raise typer.BadParameter(
                f"{item!r} is not column=TYPE. Use BOOLEAN, BIGINT, UBIGINT, DOUBLE, "
                "DECIMAL(digits,scale), STRING or TIMESTAMP.",
                param_hint="--types",
            )
        if plain := (match["plain"] or "").upper():
            found[match["name"].strip()] = Type(Kind[_TYPE_NAMES.get(plain, plain)])
        else:
            found[match["name"].strip()] = decimal(int(match["digits"]), int(match["scale"] or 0))
    return found
