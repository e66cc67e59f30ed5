"""The Typer application, which gathers every command under the name `kalends`."""

from typing import Annotated

import typer

from kalends_cli.commands import backup, client, cluster, importing, nodes
from kalends_cli.commands.flags import EnvironmentCommand, InterruptibleCommand, expand_groups

# Plain help, since Rich's tables cut long flags short.
app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# Help lists the commands in this order.
for _name, _function, _class in (
    ("demo", client.demo, InterruptibleCommand),
    ("sql", client.sql, InterruptibleCommand),
    ("shell", client.shell, InterruptibleCommand),
    ("import", importing.import_, InterruptibleCommand),
    ("tail", client.tail, InterruptibleCommand),
    ("serve", nodes.serve, EnvironmentCommand),
    ("confignode", nodes.confignode, EnvironmentCommand),
    ("datanode", nodes.datanode, EnvironmentCommand),
    ("frontend", nodes.frontend, EnvironmentCommand),
    ("backup", backup.backup, InterruptibleCommand),
    ("restore", backup.restore, InterruptibleCommand),
    ("health", nodes.health, InterruptibleCommand),
):
    app.command(_name, cls=_class)(expand_groups(_function))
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
