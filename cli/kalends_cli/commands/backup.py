"""`backup` and `restore`: the commands that copy a whole cluster."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from kalends_cli.commands.connection_flags import FrontendGroup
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


def backup(uri: Uri, endpoint: Endpoint = None, *, frontend: FrontendGroup) -> None:
    """Copy the whole cluster while it runs, reusing the files of earlier backups."""
    from kalends_cli.backup import transfer

    store = _open_store(uri, endpoint)
    address, login = frontend.resolve()
    display.say(transfer.with_retries(address, login, partial(transfer.save, store)))


def restore(
    uri: Uri,
    name: Annotated[
        str | None,
        typer.Option(
            "--backup", metavar="NAME", help="A backup's name or number.", show_default="the newest"
        ),
    ] = None,
    endpoint: Endpoint = None,
    *,
    frontend: FrontendGroup,
) -> None:
    """Fill an empty cluster of any size from a backup. If it stops, run it again."""
    from kalends_cli.backup import layout, transfer

    found = layout.StoredBackup.find(_open_store(uri, endpoint), name)
    found.check_is_complete()
    address, login = frontend.resolve()
    display.say(transfer.with_retries(address, login, partial(transfer.restore, found)))


def _open_store(uri: str, endpoint: str | None) -> "BackupStore":
    from kalends_cli.backup import stores

    try:
        return stores.open_store(uri, endpoint)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="URI") from None
