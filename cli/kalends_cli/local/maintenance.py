"""Restarts a local cluster's nodes one at a time, and waits through SQL until a step is safe.

Each wait raises `UnavailableError` after its timeout, and names what is still in the way.
"""

import time
from collections.abc import Sequence

import kalends
from kalends.errors import SemanticError, UnavailableError
from kalends_cli.local.cluster import LocalCluster
from kalends_cli.local.layout import LocalNode

_POLL_S = 0.2
_REGIONS = "SELECT 'region ' || id::STRING || ' is ' || state FROM system.regions"


def wait_until_ready(db: kalends.Connection, timeout_s: float) -> None:
    """Waits until every replica of every region is up and in sync.

    With three replicas, any one datanode may then stop.
    """
    _wait_for_no_rows(db, f"{_REGIONS} WHERE state <> 'ready'", [], timeout_s)


def wait_until_healthy(db: kalends.Connection, timeout_s: float) -> None:
    """Waits until every node is up and every region is ready."""
    down = "SELECT name || ' is down' FROM system.nodes WHERE state <> 'up'"
    _wait_for_no_rows(db, down, [], timeout_s)
    wait_until_ready(db, timeout_s)


def wait_until_vacated(db: kalends.Connection, name: str, timeout_s: float) -> None:
    """Waits until the named datanode holds no replica."""
    held = f"{_REGIONS} WHERE ',' || replicas || ',' LIKE $1"
    _wait_for_no_rows(db, held, [f"%,{name},%"], timeout_s)


def wait_until_down(db: kalends.Connection, name: str, timeout_s: float) -> None:
    """Waits until the cluster has noticed that the named node is down."""
    up = "SELECT name || ' is up' FROM system.nodes WHERE name = $1 AND state = 'up'"
    _wait_for_no_rows(db, up, [name], timeout_s)


def check_restartable(cluster: LocalCluster, nodes: list[LocalNode]) -> None:
    """Refuses a rolling restart of `nodes` that cannot succeed, before any node is stopped.

    That is so if some node of the cluster is stopped already, or if one of `nodes` has its own
    `program`, which would keep it on its present release.
    """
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
    cluster: LocalCluster, node: LocalNode, db: kalends.Connection, timeout_s: float
) -> None:
    """Restarts a node under the release of Kalends that runs this command.

    Before and afterwards, it waits until every node is up and every region is ready.
    """
    wait_until_healthy(db, timeout_s)
    cluster.stop([node])
    try:
        cluster.start([node])
    except UnavailableError as failure:
        raise UnavailableError(
            f"{failure.message}\n\n{node.name} is stopped, and no later node was touched. "
            f"To bring it back, run kalends cluster start {node.name} --dir {cluster.folder} "
            "with the release that it ran before."
        ) from None
    wait_until_healthy(db, timeout_s)


def _wait_for_no_rows(
    db: kalends.Connection, query: str, parameters: Sequence[object], timeout_s: float
) -> None:
    """Polls a query until it returns no rows. Each of its rows describes an obstacle."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            obstacles = db.query(query, parameters).column(0).to_pylist()
        except kalends.UnavailableError as error:
            obstacles = [f"the cluster still says: {error.message.rstrip('.')}"]
        if not obstacles:
            return
        if time.monotonic() > deadline:
            raise kalends.UnavailableError(
                f"After {timeout_s:g} s, {obstacles[0]}. Start any node that is down, look at "
                "system.regions, and run the command again."
            )
        time.sleep(_POLL_S)
