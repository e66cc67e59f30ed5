"""The flags that send a node's traces to a collector."""

from typing import Annotated

import typer

from kalends_cli.commands import flags


def _endpoint(text: str | None) -> str | None:
    if not text:
        return None
    scheme, _, address = text.partition("://")
    if scheme not in ("http", "https"):
        raise typer.BadParameter("Give http://HOST:PORT or, for TLS, https://HOST:PORT.")
    return f"{scheme}://{flags.address(address.removesuffix('/'), '--otlp-endpoint')}"


Endpoint = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="Send traces to this collector, by OTLP over gRPC, as in http://127.0.0.1:4317.",
        callback=_endpoint,
    ),
]
Share = Annotated[
    float, typer.Option(min=0, max=1, help="The share of queries to trace, the same on all nodes.")
]
