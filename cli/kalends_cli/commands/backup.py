"""`backup` and `restore`: the commands that copy a whole cluster."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from kalends_cli import terminal
from kalends_cli.commands import flags
from kalends_cli.commands.connecting import DEFAULT_URL, Url

if TYPE_CHECKING:
    from kalends_cli.backup.shelf import Shelf

Uri = Annotated[str, typer.Argument(metavar="URI", help="A directory, or s3://BUCKET/FOLDER.")]
Endpoint = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="An S3-compatible store.", show_default="AWS_ENDPOINT_URL, or Amazon's"
    ),
]


def backup(
    uri: Uri,
    endpoint: Endpoint = None,
    url: Url = DEFAULT_URL,
    user: flags.User = None,
    tls_ca: flags.TlsCa = None,
) -> None:
    """Copy the whole cluster while it runs, reusing the files of earlier backups."""
    from kalends_cli.backup import link, saving

    work = partial(saving.save, _shelf(uri, endpoint))
    terminal.say(link.attempt(*flags.frontend(url, user, tls_ca), work))


def restore(
    uri: Uri,
    name: Annotated[
        str | None,
        typer.Option(
            "--backup", metavar="NAME", help="A backup's name or number.", show_default="the newest"
        ),
    ] = None,
    endpoint: Endpoint = None,
    url: Url = DEFAULT_URL,
    user: flags.User = None,
    tls_ca: flags.TlsCa = None,
) -> None:
    """Fill an empty cluster of any size from a backup. If it stops, run it again."""
    from kalends_cli.backup import layout, link, restoring

    found = layout.Backup.find(_shelf(uri, endpoint), name)
    found.check_is_complete()
    work = partial(restoring.restore, found)
    terminal.say(link.attempt(*flags.frontend(url, user, tls_ca), work))


def _shelf(uri: str, endpoint: str | None) -> "Shelf":
    from kalends_cli.backup import shelf

    try:
        return shelf.at(uri, endpoint)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="URI") from None
