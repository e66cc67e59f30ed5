"""`cluster.json`, which tells scripts where nodes are. It exists, whole, only once they serve."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from kalends_common.files.disk import Disk

_NAME = "cluster.json"


@dataclass(frozen=True)
class NodeEntry:
    """One node as `cluster.json` lists it: its addresses, its command line and its process."""

    name: str
    role: str
    grpc: str
    argv: list[str]
    pid: int | None = None
    """The id of the node's process, or None for a node that is stopped."""
    http: str | None = None
    log: str | None = None
    """The path of the node's log, if `kalends cluster` started it."""
    pg: str | None = None


def write(folder: Path, entries: Iterable[NodeEntry]) -> None:
    """Replaces the folder's `cluster.json` atomically."""
    nodes = [
        {key: value for key, value in asdict(entry).items() if value is not None or key == "pid"}
        for entry in entries
    ]
    Disk().replace(folder / _NAME, json.dumps({"nodes": nodes}, indent=2).encode(), b"\n")


def read(folder: Path) -> list[NodeEntry]:
    """Returns the entries of the folder's `cluster.json`, or none if nothing is ready there."""
    try:
        return [NodeEntry(**node) for node in json.loads((folder / _NAME).read_bytes())["nodes"]]
    except FileNotFoundError:
        return []


def remove(folder: Path) -> None:
    (folder / _NAME).unlink(missing_ok=True)
