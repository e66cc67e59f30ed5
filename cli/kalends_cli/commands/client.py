"""`sql`, `shell`, `tail` and `demo`: the commands that query a database."""

import os
import re
import sys
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

import kalends
from kalends_cli.commands.connection_flags import DatabaseGroup
from kalends_cli.terminal.interruption import Interrupted

_FILE_FORMATS = ("csv", "json", "parquet")

EscapeFormulas = Annotated[
    bool, typer.Option(help="In CSV, put ' before text that a spreadsheet would run.")
]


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
    escape_formulas: EscapeFormulas = True,
    *,
    database: DatabaseGroup,
) -> None:
    """Run statements in order, and stop at the first that fails."""
    from kalends_cli.client import script
    from kalends_cli.client.session import ClientSession
    from kalends_cli.terminal.results import ResultPrinter, into_file

    printer = ResultPrinter(style or _style_for(output), escape_formulas)
    if printer.style == "parquet" and not output and sys.stdout.isatty():
        raise typer.BadParameter("Parquet is not text. Name a file for it.", param_hint="--output")
    found = list(script.split(_read_script(statements, file)))
    session = ClientSession(database.connector(), database.db)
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
    *,
    database: DatabaseGroup,
) -> None:
    """Type statements, with history and completion."""
    from kalends_cli.client.session import ClientSession
    from kalends_cli.shell.loop import Shell
    from kalends_cli.terminal.results import ResultPrinter

    if not sys.stdin.isatty():
        raise typer.BadParameter("The shell needs a terminal. Give a script to kalends sql.")
    with closing(ClientSession(database.connector(), database.db)) as session:
        Shell(session, ResultPrinter("table"), history).run()


def tail(
    table: Annotated[str, typer.Argument(help="A dynamic table, or a continuous query's target.")],
    since: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on just after this row.")
    ] = None,
    mode: Annotated[
        Literal["retract", "upsert", "append", "adjustments"],
        typer.Option(help="How a changed row is told. adjustments follows closed windows."),
    ] = "retract",
    style: Annotated[
        Literal["table", "csv", "json"],
        typer.Option("--format", help="How to write rows; json is an object a line."),
    ] = "table",
    escape_formulas: EscapeFormulas = True,
    *,
    database: DatabaseGroup,
) -> None:
    """Print each change to a derived table as it happens, until interrupted."""
    from kalends_cli.terminal.results import ResultPrinter

    with database.connect() as connection, suppress(Interrupted):
        try:
            ResultPrinter(style, escape_formulas).follow(connection.subscribe(table, since, mode))
        except BrokenPipeError:  # The reader has had enough, and Python would flush again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the cluster running.")] = False,
) -> None:
    """Start a cluster, load meter readings, and roll them up by the calendar."""
    from kalends_cli.demo import run

    run(keep)


def _style_for(output: Path | None) -> str:
    """Returns the format that the output file's suffix names, or else `table`."""
    suffix = output.suffix.lower().removeprefix(".") if output else ""
    return suffix if suffix in _FILE_FORMATS else "table"


def _read_script(statements: str | None, file: Path | None) -> str:
    """Returns the SQL to run: the argument, a file that a flag or the argument names, or stdin."""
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
