"""Waits, through SQL, for a cluster's regions and nodes to be as an operator's next step needs."""

import time
from collections.abc import Sequence

import kalends
from kalends.errors import SemanticError, UnavailableError
from kalends_cli.local.cluster import LocalCluster
from kalends_cli.local.layout import LocalNode

_POLL_S = 0.2
_REGIONS = "SELECT 'region ' || id::STRING || ' is ' || state FROM system.regions"


def wait_until_ready(db: kalends.Connection, patience_s: float) -> None:
    """Afterwards any one datanode may be stopped, if every database has three replicas."""
    _wait_for_no_rows(db, f"{_REGIONS} WHERE state <> 'ready'", [], patience_s)


def wait_until_whole(db: kalends.Connection, patience_s: float) -> None:
    down = "SELECT name || ' is down' FROM system.nodes WHERE state <> 'up'"
    _wait_for_no_rows(db, down, [], patience_s)
    wait_until_ready(db, patience_s)


def wait_until_vacated(db: kalends.Connection, name: str, patience_s: float) -> None:
    held = f"{_REGIONS} WHERE ',' || replicas || ',' LIKE $1"
    _wait_for_no_rows(db, held, [f"%,{name},%"], patience_s)


def wait_until_down(db: kalends.Connection, name: str, patience_s: float) -> None:
    up = "SELECT name || ' is up' FROM system.nodes WHERE name = $1 AND state = 'up'"
    _wait_for_no_rows(db, up, [name], patience_s)


def _wait_for_no_rows(
    db: kalends.Connection, query: str, parameters: Sequence[object], patience_s: float
) -> None:
    """Each row of the query names an obstacle."""
    deadline = time.monotonic() + patience_s
    while True:
        try:
            if not (obstacles := db.query(query, parameters).column(0).to_pylist()):
                return
        except kalends.UnavailableError as error:
            obstacles = [f"the cluster still says: {error.message.rstrip('.')}"]
        if time.monotonic() > deadline:
            raise kalends.UnavailableError(
                f"After {patience_s:g} s, {obstacles[0]}. Start any node that is down, look at "
                "system.regions, and run the command again."
            )
        time.sleep(_POLL_S)


def check(cluster: LocalCluster, nodes: list[LocalNode]) -> None:
    """Refuses, before any node is stopped, what no waiting would mend."""
    for node in cluster.nodes:
        if not cluster.pid(node):
            raise UnavailableError(
                f"{node.name} is stopped, so the cluster cannot spare another node. "
                f"Run kalends cluster start {node.name} --dir {cluster.folder} first."
            )
        if node.program and node in nodes:
            raise SemanticError(
                f"layout.json gives {node.name} a program of its own, so a restart would not "
                "change its release. Remove that program first."
            )


def restart(
    cluster: LocalCluster, node: LocalNode, db: kalends.Connection, patience_s: float
) -> None:
    """The cluster is whole before the node stops, and again when this returns."""
    wait_until_whole(db, patience_s)
    cluster.stop([node])
    try:
        cluster.start([node])
    except UnavailableError as failure:
        raise UnavailableError(
            f"{failure.message}\n\n{node.name} is stopped, and no later node was touched. "
            f"To bring it back, run kalends cluster start {node.name} --dir {cluster.folder} "
            "with the release that it ran before."
        ) from None
    wait_until_whole(db, patience_s)
