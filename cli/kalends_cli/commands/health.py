"""`health`: what a container or a service manager runs beside a node."""

from typing import Annotated

import typer

from kalends.errors import UnavailableError
from kalends_cli.commands import flags


def health(
    grpc: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the node serves gRPC.")
    ] = "127.0.0.1:8087",
    advertise: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Ask here instead, as other nodes do.")
    ] = None,
) -> None:
    """Exit 0 if a node serves. In the node's own environment it needs no flags."""
    from kalends_cli.health import is_serving

    given = flags.address(advertise, "--advertise") if advertise else flags.address(grpc, "--grpc")
    address = str(given.on_this_machine())
    if not (answer := is_serving(address)):
        state = "does not answer" if answer is None else "is starting or stopping"
        raise UnavailableError(f"The node at {address} {state}. Check its log.")
    print("serving")
