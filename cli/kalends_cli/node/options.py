"""What an operator has asked of a node, once the flags and the environment have been checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kalends_cli.addresses import Address
from kalends_cli.node.security import SecurityOptions
from kalends_common.limits import Limits


@dataclass(frozen=True)
class NodeOptions:
    """The settings of one node. `role` is one of the three roles, or `standalone` for them all."""

    role: str
    name: str
    grpc: Address
    http: Address
    data_dir: Path | None
    """The node's data directory. Only a frontend may have none."""
    limits: Limits
    log_level: str
    max_duration_encoding: int | None
    """The newest duration encoding that the node allows, or None for the newest that it reads."""
    max_cluster_version: int | None
    """The highest cluster version that the node allows, or None for the highest that it knows."""
    guard: SecurityOptions
    advertise: Address | None = None
    """The gRPC address that other nodes dial, or None if they dial the one that is bound."""
    pg: Address | None = None
    otlp_endpoint: str | None = None
    trace_share: float = 1.0
    config: Sequence[str] = ()
    """The config nodes' addresses. It is empty for a node that is itself a config node."""
    peers: Mapping[str, str] = field(default_factory=dict)
    """The founding config nodes' addresses, by name. It is empty for a group of one."""
    minimum_every: str = "1s"
    """The shortest EVERY that a continuous query may have."""
