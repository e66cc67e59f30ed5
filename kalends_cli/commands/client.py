"""`sql`, `shell`, `import` and `demo`: the commands that use a database."""

import os
import re
import sys
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import kalends
from kalends_cli.commands import flags

if TYPE_CHECKING:
    from common.types import Type

_URL = "127.0.0.1:8086"
_FILE_FORMATS = ("csv", "json", "parquet")
_TYPE_NAMES = {"INT": "BIGINT", "FLOAT": "DOUBLE", "TEXT": "STRING", "VARCHAR": "STRING"}
_TYPE = re.compile(
    r"(?P<name>.+)=\s*(?:DECIMAL\s*\(\s*(?P<digits>\d{1,3})\s*(?:,\s*(?P<scale>\d{1,3})\s*)?\)"
    r"|(?P<plain>BOOLEAN|U?BIGINT|INT|DOUBLE|FLOAT|STRING|TEXT|VARCHAR|TIMESTAMP))",
    re.IGNORECASE,
)

Url = Annotated[str, typer.Option(metavar="ADDRESS", help="A frontend's HTTP or gRPC address.")]
Database = Annotated[str, typer.Option(metavar="NAME", help="The database.")]
TimeZone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE", help="For times without an offset.", show_default="the database's"
    ),
]


def _option(metavar: str, meaning: str, default: str | bool = False) -> object:
    return typer.Option(metavar=metavar, help=meaning, show_default=default)


def sql(
    statements: Annotated[
        str | None, typer.Argument(help="SQL. Without it, --file or standard input is read.")
    ] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", dir_okay=False, help="A file of statements.")
    ] = None,
    style: Annotated[
        Literal["table", "csv", "json", "parquet"] | None,
        typer.Option("--format", help="How to write rows.", show_default="table, or by --output"),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="A file for the rows."),
    ] = None,
    escape_formulas: Annotated[
        bool, typer.Option(help="In CSV, put ' before text that a spreadsheet would run.")
    ] = True,
    url: Url = _URL,
    db: Database = "public",
    tz: TimeZone = None,
) -> None:
    """Run statements in order, and stop at the first that fails."""
    from kalends_cli import script
    from kalends_cli.output import Printer, into_file
    from kalends_cli.session import Session

    suffix = output.suffix.lower().removeprefix(".") if output else ""
    printer = Printer(style or (suffix if suffix in _FILE_FORMATS else "table"), escape_formulas)
    if printer.style == "parquet" and not output and sys.stdout.isatty():
        raise typer.BadParameter("Parquet is not text. Name a file for it.", param_hint="--output")
    found = list(script.split(_script(statements, file)))
    session = Session(lambda database: _connect(url, database, tz), db)
    with closing(session), into_file(output) if output else nullcontext():
        for statement in found:
            try:
                printer.show(session.run(statement))
            except kalends.Error as error:
                if len(found) == 1 and statement.line == 1:
                    raise
                place = f"That is in the statement that begins on line {statement.line}."
                raise type(error)(f"{error.message}\n{place}") from None


def shell(
    history: Annotated[
        Path | None,
        typer.Option(help="Where to keep history.", show_default="~/.local/state/kalends/history"),
    ] = None,
    url: Url = _URL,
    db: Database = "public",
    tz: TimeZone = None,
) -> None:
    """Type statements, with history and completion."""
    from kalends_cli.output import Printer
    from kalends_cli.session import Session
    from kalends_cli.shell.loop import Shell

    if not sys.stdin.isatty():
        raise typer.BadParameter("The shell needs a terminal. Give a script to kalends sql.")
    with closing(Session(lambda database: _connect(url, database, tz), db)) as session:
        Shell(session, Printer("table"), history).run()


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
    skip_bad_rows: Annotated[
        bool, typer.Option("--skip-bad-rows", help="Store the good rows, and write out the bad.")
    ] = False,
    bad_rows: Annotated[
        Path | None, _option("FILE", "Where --skip-bad-rows writes them.", "./NAME.bad.csv")
    ] = None,
    url: Url = _URL,
    db: Database = "public",
    tz: TimeZone = None,
) -> None:
    """Load a file. It is checked whole before any of it is stored."""
    from kalends_cli.importing.run import import_file
    from kalends_cli.importing.wishes import Wishes

    wishes = Wishes(
        time=time,
        tags=None if tags is None else flags.items(tags),
        types=_types(types),
        precision=precision,
        time_format=time_format,
        ambiguous=ambiguous,
        decimal=decimal,
        null=flags.items(null),
        header_line=header_line,
        encoding=encoding and _encoding(encoding),
        on_duplicate=on_duplicate,
        skip_bad_rows=skip_bad_rows,
        bad_rows=bad_rows,
    )
    with _connect(url, db, tz) as connection:
        import_file(connection, file, table, wishes)


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the cluster running.")] = False,
) -> None:
    """Start a cluster, load meter readings, and roll them up by the calendar."""
    from kalends_cli.demo import run

    run(keep)


def _connect(url: str, db: str, tz: str | None) -> AbstractContextManager["kalends.Connection"]:
    from kalends_cli import frontend_link

    address = flags.address(re.sub(r"^(http|grpc)://|/$", "", url), "--url")
    return frontend_link.connect(address, db, tz)


def _script(statements: str | None, file: Path | None) -> str:
    if statements is not None and file:
        raise typer.BadParameter("Give statements or --file, not both.")
    if file:
        data = file.read_bytes()
    elif statements is not None and statements != "-":
        # No statement is a single word that ends like this.
        is_file = re.fullmatch(r"\S+\.sql", statements)
        data = Path(statements).read_bytes() if is_file else os.fsencode(statements)
    elif statements is None and sys.stdin.isatty():
        raise typer.BadParameter('Give a statement, as in kalends sql "SHOW TABLES", or --file.')
    else:
        data = sys.stdin.buffer.read()
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = 1 + data.count(b"\n", 0, error.start)
        raise kalends.DataError(f"Line {line} is not UTF-8. Save the SQL as UTF-8.") from None


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise typer.BadParameter(
            f"{name!r} is not an encoding. Give one such as utf-8, cp1250 or shift_jis.",
            param_hint="--encoding",
        ) from None
    return name


def _types(text: str) -> dict[str, "Type"]:
    from common.types import Kind, Type, decimal

    found = {}
    for item in filter(None, map(str.strip, re.split(r",(?!\s*\d+\s*\))", text))):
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
