"""`backup` and `restore`: the commands that copy a whole cluster."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from kalends_cli.commands import flags
from kalends_cli.commands.connection_flags import DEFAULT_URL, Url
from kalends_cli.terminal import display

if TYPE_CHECKING:
    from kalends_cli.backup.stores import BackupStore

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
    from kalends_cli.backup import transfer

    work = partial(transfer.save, _shelf(uri, endpoint))
    display.say(transfer.with_retries(*flags.frontend(url, user, tls_ca), work))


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
    from kalends_cli.backup import layout, transfer

    found = layout.StoredBackup.find(_shelf(uri, endpoint), name)
    found.check_is_complete()
    work = partial(transfer.restore, found)
    display.say(transfer.with_retries(*flags.frontend(url, user, tls_ca), work))


def _shelf(uri: str, endpoint: str | None) -> "BackupStore":
    from kalends_cli.backup import stores

    try:
        return stores.open_store(uri, endpoint)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="URI") from None
