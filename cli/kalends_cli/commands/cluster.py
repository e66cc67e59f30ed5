"""`cluster`: the commands that run a process for each node, on this machine, in the background."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import kalends
from kalends_cli.commands.connection_flags import LoginFlags, User
from kalends_cli.commands.flags import InterruptibleCommand
from kalends_cli.terminal import display, interruption
from kalends_common.catalog import names

if TYPE_CHECKING:
    from kalends_cli.local.cluster import LocalCluster

app = typer.Typer(no_args_is_help=True, help="Run a cluster on this machine, a process per node.")

_DEFAULT_SIZES = {"confignode": 3, "datanode": 3, "frontend": 2}
_TIMEOUT_S = 3_600
_RUNNING_WITHOUT_MAJORITY = "is running, and will serve once a majority of the config nodes is."

Folder = Annotated[Path, typer.Option("--dir", file_okay=False, help="The cluster's directory.")]
Node = Annotated[str, typer.Argument(help="A node's name, such as datanode-2.")]
Nodes = Annotated[list[str] | None, typer.Argument(help="Only these nodes, in this order.")]
Timeout = Annotated[int, typer.Option(min=0, metavar="SECONDS", help="When to give up waiting.")]


def _size_option(role: str) -> object:
    default = str(_DEFAULT_SIZES[role])
    return typer.Option(min=1, max=64, help="How many, for a new cluster.", show_default=default)


@app.command(cls=InterruptibleCommand)
def up(
    folder: Folder,
    confignodes: Annotated[int | None, _size_option("confignode")] = None,
    datanodes: Annotated[int | None, _size_option("datanode")] = None,
    frontends: Annotated[int | None, _size_option("frontend")] = None,
) -> None:
    """Start a new cluster, or whichever nodes of an existing one are not running."""
    from kalends_cli.local.cluster import LocalCluster

    asked = zip(_DEFAULT_SIZES, (confignodes, datanodes, frontends), strict=True)
    sizes = {role: size for role, size in asked if size}
    with LocalCluster(folder, sizes_if_new=_DEFAULT_SIZES | sizes) as cluster:
        for role, size in sizes.items():
            if (actual := len(cluster.of_role(role))) != size:
                raise typer.BadParameter(
                    f"The cluster in {folder} has {display.counted(actual, role)}. "
                    "Leave the flag out, or use a new directory.",
                    param_hint=f"--{role}s",
                )
        with display.waiting("Starting the cluster"):
            cluster.start(cluster.nodes)
        _show(cluster)
        url = cluster.of_role("frontend")[0].http
        display.say(f'\nTry: kalends sql --url http://{url} "SHOW NODES"')


@app.command(cls=InterruptibleCommand)
def status(folder: Folder) -> None:
    """Show each node. Exits 1 unless all are serving."""
    from kalends_cli.local.cluster import LocalCluster

    if not _show(LocalCluster(folder)):
        raise typer.Exit(1)


@app.command(cls=InterruptibleCommand)
def down(folder: Folder) -> None:
    """Stop every node. The data stays, and `up` starts the same cluster again."""
    from kalends_cli.local.cluster import LocalCluster

    with LocalCluster(folder) as cluster, display.waiting("Stopping the cluster"):
        cluster.stop(cluster.nodes)
    display.say("Every node is stopped.")


@app.command(cls=InterruptibleCommand)
def stop(node: Node, folder: Folder) -> None:
    """Stop one node."""
    from kalends_cli.local.cluster import LocalCluster

    with LocalCluster(folder) as cluster, display.waiting("Stopping the node"):
        cluster.stop([cluster.node(node)])
    display.say(f"{node} is stopped.")


@app.command(cls=InterruptibleCommand)
def start(node: Node, folder: Folder) -> None:
    """Start one node again."""
    from kalends_cli.local.cluster import LocalCluster

    with LocalCluster(folder) as cluster, display.waiting("Starting the node"):
        serving = cluster.start([cluster.node(node)])
    display.say(f"{node} {'is serving.' if serving else _RUNNING_WITHOUT_MAJORITY}")


@app.command(cls=InterruptibleCommand)
def add(folder: Folder) -> None:
    """Start one more datanode. Regions then move to it by themselves."""
    from kalends_cli.local.cluster import LocalCluster

    with LocalCluster(folder) as cluster, display.waiting("Starting a datanode"):
        node = cluster.add("datanode")
        serving = cluster.start([node])
    display.say(f"{node.name} {'is serving.' if serving else _RUNNING_WITHOUT_MAJORITY}")


@app.command(cls=InterruptibleCommand)
def retire(node: Node, folder: Folder, timeout: Timeout = _TIMEOUT_S, user: User = None) -> None:
    """Move a datanode's regions to the others, stop it, and take it out of the cluster."""
    from kalends_cli.local import maintenance
    from kalends_cli.local.cluster import LocalCluster

    with LocalCluster(folder) as cluster, _connect(cluster, user) as db:
        retiring = cluster.node(node)
        if retiring.role != "datanode" or len(cluster.of_role("datanode")) == 1:
            raise typer.BadParameter("Name a datanode, and not the last one.", param_hint="NODE")
        with display.waiting("Moving its regions"):
            db.query(f"RETIRE NODE {names.quote(node)}")
            maintenance.wait_until_vacated(db, node, timeout)
        with display.waiting("Stopping the node"):
            cluster.stop([retiring])
            maintenance.wait_until_down(db, node, timeout)
            with interruption.postponed():
                db.query(f"REMOVE NODE {names.quote(node)}")
                cluster.forget(retiring)
    display.say(f"{node} has left the cluster. You may delete {cluster.folder / node}.")


@app.command(cls=InterruptibleCommand)
def wait(folder: Folder, timeout: Timeout = _TIMEOUT_S, user: User = None) -> None:
    """Wait until every replica of every region is in sync, and none is moving."""
    from kalends_cli.local import maintenance
    from kalends_cli.local.cluster import LocalCluster

    with _connect(LocalCluster(folder), user) as db, display.waiting("Waiting for the regions"):
        maintenance.wait_until_ready(db, timeout)
    display.say("Every region is ready.")


@app.command(cls=InterruptibleCommand)
def upgrade(
    folder: Folder, nodes: Nodes = None, timeout: Timeout = _TIMEOUT_S, user: User = None
) -> None:
    """Restart the nodes one at a time under this release, be it newer or older than theirs."""
    from kalends_cli.local import maintenance
    from kalends_cli.local.cluster import LocalCluster

    with LocalCluster(folder) as cluster, _connect(cluster, user) as db:
        chosen = [cluster.node(name) for name in nodes or ()] or cluster.nodes
        maintenance.check_restartable(cluster, chosen)
        for node in chosen:
            with display.waiting(f"Restarting {node.name}"):
                maintenance.restart(cluster, node, db, timeout)
            display.say(f"{node.name} runs this release.")


def _connect(cluster: "LocalCluster", user: str | None) -> "kalends.Connection":
    """Connects to all of the cluster's frontends, so that any one of them may be restarted."""
    addresses = [node.grpc for node in cluster.of_role("frontend")]
    # The nodes were given these, if any.
    authority = os.environ.get("KALENDS_TLS_CA") or os.environ.get("KALENDS_TLS_CERT")
    login = LoginFlags(user=user, tls_ca=Path(authority) if authority else None).resolve()
    return kalends.connect(addresses, **asdict(login))


def _show(cluster: "LocalCluster") -> bool:
    """Prints a table of the nodes, and returns whether all of them are serving."""
    from kalends_cli.local.processes import ProcessState

    states = [cluster.state(node) for node in cluster.nodes]
    rows = [
        [node.name, state.value, str(cluster.pid(node) or ""), node.grpc, node.http, node.pg or ""]
        for node, state in zip(cluster.nodes, states, strict=True)
    ]
    display.table(["node", "state", "pid", "grpc", "http", "pg"], rows)
    return all(state is ProcessState.SERVING for state in states)
