"""Which nodes a local cluster has, kept in `layout.json` so that it starts the same way again."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kalends.errors import DataError
from kalends_common.files.disk import Disk

ROLES = ("confignode", "datanode", "frontend")

_NAME = "layout.json"


@dataclass(frozen=True)
class LocalNode:
    """One node of a local cluster, as `layout.json` describes it."""

    name: str
    role: str
    grpc: str
    http: str
    flags: list[str]
    """The flags by which the node finds the others, and any that an operator adds."""
    pg: str | None = None
    program: list[str] | None = None
    """What stands for `kalends` in the node's command line; None for this installation."""


def plan(sizes: Mapping[str, int], free_address: Callable[[], str]) -> list[LocalNode]:
    """Lays out a new cluster that has `sizes[role]` nodes of each role."""
    addresses = {
        role: {f"{role}-{number + 1}": free_address() for number in range(sizes[role])}
        for role in ROLES
    }
    group = addresses["confignode"]
    peers = ["--peers", ",".join(f"{name}={address}" for name, address in group.items())]
    config = ["--config", ",".join(group.values())]
    return [
        LocalNode(
            name,
            role,
            grpc,
            http=free_address(),
            flags=peers if role == "confignode" else config,
            pg=free_address() if role == "frontend" else None,
        )
        for role in ROLES
        for name, grpc in addresses[role].items()
    ]


def sibling(node: LocalNode, name: str, free_address: Callable[[], str]) -> LocalNode:
    """Returns a node like the given one, with a name and addresses of its own."""
    pg = node.pg and free_address()
    return replace(node, name=name, grpc=free_address(), http=free_address(), pg=pg)


def write(folder: Path, nodes: Sequence[LocalNode]) -> None:
    text = json.dumps({"nodes": [asdict(node) for node in nodes]}, indent=2)
    Disk().replace(folder / _NAME, text.encode(), b"\n")


def read(folder: Path) -> list[LocalNode]:
    """Returns the nodes of the cluster in a folder, or none if there is no cluster there."""
    path = folder / _NAME
    try:
        return [LocalNode(**node) for node in json.loads(path.read_bytes())["nodes"]]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError, KeyError) as error:
        raise DataError(f"{path} does not describe a cluster: {error}. Correct it.") from None
