"""The flags of every command that uses a database, and the connection that they describe."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kalends_cli.commands import flags

if TYPE_CHECKING:
    from kalends_cli.client.session import Connect

DEFAULT_URL = "127.0.0.1:8086"

Url = Annotated[str, typer.Option(metavar="ADDRESS", help="A frontend's HTTP or gRPC address.")]
Database = Annotated[str, typer.Option(metavar="NAME", help="The database.")]
TimeZone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE", help="For times without an offset.", show_default="the database's"
    ),
]


def connector(url: str, tz: str | None, user: str | None, tls_ca: Path | None) -> "Connect":
    """Any password is asked for here, once."""
    from kalends_cli.client import connections

    address, login = flags.frontend(url, user, tls_ca)
    return lambda database: connections.connect(address, database, tz, login)
