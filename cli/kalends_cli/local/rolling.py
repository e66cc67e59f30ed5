"""Restarts a local cluster's nodes under this release. No two are ever out of service at once."""

import kalends
from kalends.errors import SemanticError, UnavailableError
from kalends_cli.local import regions
from kalends_cli.local.cluster import LocalCluster
from kalends_cli.local.layout import Node


def check(cluster: LocalCluster, nodes: list[Node]) -> None:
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


def restart(cluster: LocalCluster, node: Node, db: kalends.Connection, patience_s: float) -> None:
    """The cluster is whole before the node stops, and again when this returns."""
    regions.wait_until_whole(db, patience_s)
    cluster.stop([node])
    try:
        cluster.start([node])
    except UnavailableError as failure:
        raise UnavailableError(
            f"{failure.message}\n\n{node.name} is stopped, and no later node was touched. "
            f"To bring it back, run kalends cluster start {node.name} --dir {cluster.folder} "
            "with the release that it ran before."
        ) from None
    regions.wait_until_whole(db, patience_s)
