"""Every command, under one name."""

from typing import Annotated

import typer

from kalends_cli.commands import backup, client, cluster, importing, nodes
from kalends_cli.commands.flags import Command, InterruptibleCommand

# Plain help, since Rich's tables cut long flags short.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for _command in (client.demo, client.sql, client.shell, importing.import_, client.tail):
    app.command(_command.__name__.rstrip("_"), cls=InterruptibleCommand)(_command)
for _node in (nodes.serve, nodes.confignode, nodes.datanode, nodes.frontend):
    app.command(cls=Command)(_node)
for _tool in (backup.backup, backup.restore, nodes.health):
    app.command(cls=InterruptibleCommand)(_tool)
app.add_typer(cluster.app, name="cluster")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kalends {version('kalends')}")
        raise typer.Exit


@app.callback()
def _kalends(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """A time-series SQL database for metering, billing and monitoring by the calendar."""
