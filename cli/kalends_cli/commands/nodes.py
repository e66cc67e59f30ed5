"""`serve`, `confignode`, `datanode` and `frontend`: one node, in the foreground."""

import re
import socket
from pathlib import Path
from typing import Annotated, Literal

import typer

from kalends.errors import UnavailableError
from kalends_cli.addresses import Address
from kalends_cli.commands import flags, node_flags
from kalends_cli.node import process
from kalends_cli.node.options import NodeOptions
from kalends_cli.node.security import SecurityOptions
from kalends_common.limits import Limits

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
Encoding = Annotated[
    int | None,
    typer.Option(
        min=0,
        help="Hold continuous queries to this encoding version, to be able to roll back.",
        show_default="the newest",
    ),
]
MaxClusterVersion = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="Keep the cluster version from rising past this, so that nodes can go back.",
        show_default="the newest",
    ),
]
MinimumEvery = Annotated[
    str, typer.Option(metavar="DURATION", help="The least EVERY of a continuous query.")
]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"], typer.Option(help="What to log, to stderr.")
]


@node_flags.with_guard
@flags.with_limits
def serve(
    guard: SecurityOptions,
    data_dir: DataDir,
    http: Http = _HTTP,
    grpc: Grpc = _GRPC,
    pg: Pg = _PG,
    name: Annotated[str, typer.Option(help="The node's name.")] = "standalone",
    advertise: Advertise = None,
    continuous_query_minimum_every_interval: MinimumEvery = "1s",
    max_duration_encoding: Encoding = None,
    max_cluster_version: MaxClusterVersion = None,
    log_level: LogLevel = "info",
    otlp_endpoint: node_flags.Endpoint = None,
    trace_share: node_flags.Share = 1.0,
    **limits: int,
) -> None:
    """Run a whole database, all three roles, in one process."""
    node_flags.recall_secret(guard, data_dir)
    options = NodeOptions(
        role="standalone",
        name=_name(name, "standalone"),
        grpc=node_flags.listener(grpc, "--grpc", guard),
        http=node_flags.listener(http, "--http", guard),
        pg=node_flags.listener(pg, "--pg", guard),
        advertise=flags.address(advertise, "--advertise") if advertise else None,
        data_dir=data_dir,
        minimum_every=continuous_query_minimum_every_interval,
        max_duration_encoding=max_duration_encoding,
        max_cluster_version=max_cluster_version,
        log_level=log_level,
        otlp_endpoint=otlp_endpoint,
        trace_share=trace_share,
        limits=Limits(**limits),
        guard=guard,
    )
    process.run(options)


@node_flags.with_guard
@flags.with_limits
def confignode(
    guard: SecurityOptions,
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
    max_duration_encoding: Encoding = None,
    max_cluster_version: MaxClusterVersion = None,
    log_level: LogLevel = "info",
    otlp_endpoint: node_flags.Endpoint = None,
    trace_share: node_flags.Share = 1.0,
    **limits: int,
) -> None:
    """Run a config node, which keeps the catalog and schedules continuous queries."""
    name, group = _name(name, "confignode"), _peers(peers)
    listener = node_flags.listener(grpc or group.get(name, _CONFIGNODE_GRPC), "--grpc", guard)
    options = NodeOptions(
        role="confignode",
        name=name,
        grpc=listener,
        http=node_flags.listener(http, "--http", guard),
        advertise=_advertised(advertise or group.get(name), listener),
        peers=group,
        data_dir=data_dir,
        minimum_every=continuous_query_minimum_every_interval,
        max_duration_encoding=max_duration_encoding,
        max_cluster_version=max_cluster_version,
        log_level=log_level,
        otlp_endpoint=otlp_endpoint,
        trace_share=trace_share,
        limits=Limits(**limits),
        guard=guard,
    )
    process.run(options)


@node_flags.with_guard
@flags.with_limits
def datanode(
    guard: SecurityOptions,
    data_dir: DataDir,
    config: Config = _CONFIGNODE_GRPC,
    name: Name = None,
    grpc: Grpc = _DATANODE_GRPC,
    http: Monitoring = _ANY_PORT,
    advertise: Advertise = None,
    max_duration_encoding: Encoding = None,
    max_cluster_version: MaxClusterVersion = None,
    log_level: LogLevel = "info",
    otlp_endpoint: node_flags.Endpoint = None,
    trace_share: node_flags.Share = 1.0,
    **limits: int,
) -> None:
    """Run a datanode, which stores and scans regions."""
    listener = node_flags.listener(grpc, "--grpc", guard)
    options = NodeOptions(
        role="datanode",
        name=_name(name, "datanode"),
        grpc=listener,
        http=node_flags.listener(http, "--http", guard),
        advertise=_advertised(advertise, listener),
        config=_config(config),
        data_dir=data_dir,
        max_duration_encoding=max_duration_encoding,
        max_cluster_version=max_cluster_version,
        log_level=log_level,
        otlp_endpoint=otlp_endpoint,
        trace_share=trace_share,
        limits=Limits(**limits),
        guard=guard,
    )
    process.run(options)


@node_flags.with_guard
@flags.with_limits
def frontend(
    guard: SecurityOptions,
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
    max_duration_encoding: Encoding = None,
    max_cluster_version: MaxClusterVersion = None,
    log_level: LogLevel = "info",
    otlp_endpoint: node_flags.Endpoint = None,
    trace_share: node_flags.Share = 1.0,
    **limits: int,
) -> None:
    """Run a frontend, which takes writes and queries."""
    listener = node_flags.listener(grpc, "--grpc", guard)
    options = NodeOptions(
        role="frontend",
        name=_name(name, "frontend"),
        grpc=listener,
        http=node_flags.listener(http, "--http", guard),
        pg=node_flags.listener(pg, "--pg", guard),
        advertise=_advertised(advertise, listener),
        config=_config(config),
        data_dir=data_dir,
        max_duration_encoding=max_duration_encoding,
        max_cluster_version=max_cluster_version,
        log_level=log_level,
        otlp_endpoint=otlp_endpoint,
        trace_share=trace_share,
        limits=Limits(**limits),
        guard=guard,
    )
    process.run(options)


def _name(given: str | None, role: str) -> str:
    name = f"{role}-{socket.gethostname()}" if given is None else given
    if not _NODE_NAME.fullmatch(name):
        raise typer.BadParameter(
            f"{name!r} cannot name a node. Use up to 100 letters, digits, dots and hyphens.",
            param_hint="--name",
        )
    return name


def _advertised(text: str | None, listener: Address) -> Address | None:
    if not text and listener.is_wildcard:
        raise typer.BadParameter(
            f"Other nodes cannot dial {listener}. Give the address that they use in --advertise.",
            param_hint="--grpc",
        )
    return flags.address(text, "--advertise") if text else None


def _config(text: str) -> list[str]:
    return [str(flags.address(item, "--config")) for item in flags.items(text) or [text]]


def _peers(text: str) -> dict[str, str]:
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


def health(
    grpc: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="Where the node serves gRPC.")
    ] = "127.0.0.1:8087",
    advertise: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Ask here instead, as other nodes do.")
    ] = None,
) -> None:
    """Exit 0 if a node serves. In the node's own environment it needs no flags."""
    from kalends_cli.client.health import is_serving

    given = flags.address(advertise, "--advertise") if advertise else flags.address(grpc, "--grpc")
    address = str(given.on_this_machine())
    if not (answer := is_serving(address)):
        state = "does not answer" if answer is None else "is starting or stopping"
        raise UnavailableError(f"The node at {address} {state}. Check its log.")
    print("serving")
