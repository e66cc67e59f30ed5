"""The commands that run one node in the foreground, and `health`, which checks on such a node."""

import re
import socket
from pathlib import Path
from typing import Annotated

import typer

from kalends.errors import UnavailableError
from kalends_cli.addresses import Address
from kalends_cli.commands import flags
from kalends_cli.commands.node_flags import CommonGroup
from kalends_cli.node.options import NodeOptions
from kalends_cli.node.security import SecurityOptions

_HTTP, _GRPC, _PG = "127.0.0.1:8086", "127.0.0.1:8087", "127.0.0.1:5433"
_CONFIGNODE_GRPC, _DATANODE_GRPC = "127.0.0.1:8088", "127.0.0.1:8089"
_ANY_PORT = "127.0.0.1:0"
_NODE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


def _address_option(meaning: str) -> object:
    return typer.Option(metavar="HOST:PORT", help=meaning)


DataDir = Annotated[Path, typer.Option(file_okay=False, help="Where the node keeps its data.")]
Name = Annotated[
    str | None,
    typer.Option(help="The node's name, unique in its cluster.", show_default="ROLE-HOSTNAME"),
]
Http = Annotated[str, _address_option("Where to serve HTTP. Port 0 picks a free one.")]
Monitoring = Annotated[str, _address_option("Where to serve /health and /metrics.")]
Grpc = Annotated[str, _address_option("Where to serve gRPC. Port 0 picks a free one.")]
Pg = Annotated[str, _address_option("Where to serve PostgreSQL clients. Port 0 picks a free one.")]
Advertise = Annotated[
    str | None, _address_option("The gRPC address that others use, if it is not --grpc.")
]
Config = Annotated[
    str, typer.Option(metavar="HOST:PORT,...", help="The config nodes' gRPC addresses.")
]
Peers = Annotated[
    str,
    typer.Option(
        metavar="NAME=HOST:PORT,...",
        help="The group of config nodes. A node that is not among them joins them.",
        show_default="a group of one",
    ),
]
MinimumEvery = Annotated[
    str, typer.Option(metavar="DURATION", help="The least EVERY of a continuous query.")
]


def serve(
    data_dir: DataDir,
    http: Http = _HTTP,
    grpc: Grpc = _GRPC,
    pg: Pg = _PG,
    name: Annotated[str, typer.Option(help="The node's name.")] = "standalone",
    advertise: Advertise = None,
    continuous_query_minimum_every_interval: MinimumEvery = "1s",
    *,
    common: CommonGroup,
) -> None:
    """Run a whole database, all three roles, in one process."""
    common.security.use_stored_secret(data_dir)
    options = NodeOptions(
        role="standalone",
        name=_name(name, "standalone"),
        grpc=_listener(grpc, "--grpc", common.security),
        http=_listener(http, "--http", common.security),
        pg=_listener(pg, "--pg", common.security),
        advertise=flags.address(advertise, "--advertise") if advertise else None,
        data_dir=data_dir,
        minimum_every=continuous_query_minimum_every_interval,
        common=common,
    )
    _run(options)


def confignode(
    data_dir: DataDir,
    name: Name = None,
    grpc: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Where to serve gRPC.",
            show_default=f"its address in --peers, or {_CONFIGNODE_GRPC}",
        ),
    ] = None,
    http: Monitoring = _ANY_PORT,
    peers: Peers = "",
    advertise: Advertise = None,
    continuous_query_minimum_every_interval: MinimumEvery = "1s",
    *,
    common: CommonGroup,
) -> None:
    """Run a config node, which keeps the catalog and schedules continuous queries."""
    name, group = _name(name, "confignode"), _peers(peers)
    listener = _listener(grpc or group.get(name, _CONFIGNODE_GRPC), "--grpc", common.security)
    options = NodeOptions(
        role="confignode",
        name=name,
        grpc=listener,
        http=_listener(http, "--http", common.security),
        advertise=_advertised(advertise or group.get(name), listener),
        peers=group,
        data_dir=data_dir,
        minimum_every=continuous_query_minimum_every_interval,
        common=common,
    )
    _run(options)


def datanode(
    data_dir: DataDir,
    config: Config = _CONFIGNODE_GRPC,
    name: Name = None,
    grpc: Grpc = _DATANODE_GRPC,
    http: Monitoring = _ANY_PORT,
    advertise: Advertise = None,
    *,
    common: CommonGroup,
) -> None:
    """Run a datanode, which stores and scans regions."""
    listener = _listener(grpc, "--grpc", common.security)
    options = NodeOptions(
        role="datanode",
        name=_name(name, "datanode"),
        grpc=listener,
        http=_listener(http, "--http", common.security),
        advertise=_advertised(advertise, listener),
        config=_config(config),
        data_dir=data_dir,
        common=common,
    )
    _run(options)


def frontend(
    config: Config = _CONFIGNODE_GRPC,
    name: Name = None,
    http: Http = _HTTP,
    grpc: Grpc = _GRPC,
    pg: Pg = _PG,
    advertise: Advertise = None,
    data_dir: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Where to write cluster.json. No data is kept."),
    ] = None,
    *,
    common: CommonGroup,
) -> None:
    """Run a frontend, which takes writes and queries."""
    listener = _listener(grpc, "--grpc", common.security)
    options = NodeOptions(
        role="frontend",
        name=_name(name, "frontend"),
        grpc=listener,
        http=_listener(http, "--http", common.security),
        pg=_listener(pg, "--pg", common.security),
        advertise=_advertised(advertise, listener),
        config=_config(config),
        data_dir=data_dir,
        common=common,
    )
    _run(options)


def health(
    grpc: Annotated[str, _address_option("Where the node serves gRPC.")] = _GRPC,
    advertise: Annotated[
        str | None, _address_option("Ask here instead, as other nodes do.")
    ] = None,
) -> None:
    """Exit 0 if a node serves. In the node's own environment it needs no flags."""
    from kalends_cli.client.health import is_serving

    given = flags.address(advertise, "--advertise") if advertise else flags.address(grpc, "--grpc")
    address = str(given.on_this_machine())
    answer = is_serving(address)
    if not answer:
        state = "does not answer" if answer is None else "is starting or stopping"
        raise UnavailableError(f"The node at {address} {state}. Check its log.")
    print("serving")


def _run(options: NodeOptions) -> None:
    from kalends_cli.node import process

    process.run(options)


def _name(given: str | None, role: str) -> str:
    name = f"{role}-{socket.gethostname()}" if given is None else given
    if not _NODE_NAME.fullmatch(name):
        raise typer.BadParameter(
            f"{name!r} cannot name a node. Use up to 100 letters, digits, dots and hyphens.",
            param_hint="--name",
        )
    return name


def _listener(text: str, flag: str, security: SecurityOptions) -> Address:
    """Parses the address to listen on that `flag` was given.

    Without `--insecure`, an address that is not loopback needs a cluster secret or an
    administrator, and sets `security.is_exposed`. Whether the cluster has users is known only once
    the node has joined, and is checked then.
    """
    address = flags.address(text, flag)
    if not (address.is_loopback or security.is_insecure):
        if not (security.secret or security.administrator):
            raise typer.BadParameter(
                f"{address} is not loopback, and anyone who reaches it could read and change all "
                "data. Set KALENDS_ADMIN_PASSWORD and, in a cluster, --cluster-secret-file. Or "
                "use 127.0.0.1, or add --insecure on a network that you trust.",
                param_hint=flag,
            )
        security.is_exposed = True
    return address


def _advertised(text: str | None, listener: Address) -> Address | None:
    """Parses `--advertise`, which is required of a node that listens on every interface."""
    if not text and listener.is_wildcard:
        raise typer.BadParameter(
            f"Other nodes cannot dial {listener}. Give the address that they use in --advertise.",
            param_hint="--grpc",
        )
    return flags.address(text, "--advertise") if text else None


def _config(text: str) -> list[str]:
    """Parses `--config`. A list with no items is reported as one bad address."""
    return [str(flags.address(item, "--config")) for item in flags.items(text) or [text]]


def _peers(text: str) -> dict[str, str]:
    """Parses `--peers` into each config node's address, by name."""
    peers: dict[str, str] = {}
    for item in flags.items(text):
        name, equals, rest = (part.strip() for part in item.partition("="))
        if not (equals and _NODE_NAME.fullmatch(name)):
            problem = f"{item!r} is not a peer. Give name=host:port, as in a=127.0.0.1:8088."
            raise typer.BadParameter(problem, param_hint="--peers")
        address = str(flags.address(rest, "--peers"))
        if name in peers or address in peers.values():
            problem = f"{item!r} repeats a name or an address. Give each config node once."
            raise typer.BadParameter(problem, param_hint="--peers")
        peers[name] = address
    return peers
