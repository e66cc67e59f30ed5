"""Everything that an operator can choose about a node, once its flags have been checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kalends_cli.addresses import Address
from kalends_cli.node.security import SecurityOptions
from kalends_common.limits import Limits


@dataclass(frozen=True)
class CommonOptions:
    """The options that mean the same for a node of any role."""

    max_duration_encoding: int | None = None
    """The newest encoding of durations that the node allows; None for the newest that it reads."""
    max_cluster_version: int | None = None
    """The highest cluster version that the node allows; None for the highest that it knows."""
    log_level: str = "info"
    otlp_endpoint: str | None = None
    """The URL of the collector that receives traces, or None to record no traces."""
    trace_share: float = 1.0
    """The share of queries that are traced, from 0 to 1."""
    security: SecurityOptions = field(default_factory=SecurityOptions)
    limits: Limits = field(default_factory=Limits)


@dataclass(frozen=True)
class NodeOptions:
    """A node's role, addresses and directory, with the options that all roles have."""

    role: str
    """The node's role: `standalone`, `confignode`, `datanode` or `frontend`."""
    name: str
    grpc: Address
    http: Address
    data_dir: Path | None
    """The node's directory. Only a frontend can do without one."""
    common: CommonOptions
    advertise: Address | None = None
    """The gRPC address that other nodes dial, or None if they dial `grpc`."""
    pg: Address | None = None
    """Where the node serves PostgreSQL clients, or None if it is no frontend."""
    config: Sequence[str] = ()
    """The config nodes' gRPC addresses. The list is empty for a node that is a config node."""
    peers: Mapping[str, str] = field(default_factory=dict)
    """The gRPC address of each config node in this one's group, by name; empty if it is alone."""
    minimum_every: str = "1s"
    """The shortest EVERY that a config node accepts for a continuous query."""
