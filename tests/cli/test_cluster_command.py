import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from kalends_cli.addresses import Address
from kalends_cli.local import layout, ports
from tests.cluster.harness import Database, is_alive, run_kalends

SMALL = {"confignode": 1, "datanode": 1, "frontend": 1}


@pytest.fixture
def cluster(tmp_path):
    """Runs `kalends cluster`, in a folder whose modules must not be imported."""
    for name in ("common", "kalends_common"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported from the working folder')")

    def run(*arguments, status=0):
        done = run_kalends("cluster", *arguments, "--dir", ".", cwd=tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    yield run
    run_kalends("cluster", "down", "--dir", tmp_path)


def described(folder):
    return {n["name"]: n for n in json.loads((folder / "cluster.json").read_text())["nodes"]}


def test_a_cluster_is_started_mended_and_stopped_by_its_directory(cluster, tmp_path):
    cluster("up", "--confignodes", 1, "--datanodes", 1, "--frontends", 1)
    first = described(tmp_path)
    db = Database(first["frontend-1"]["http"])
    assert db.sql("SELECT name FROM system.nodes WHERE state = 'up' ORDER BY name") == [
        [name] for name in first
    ]
    db.write("m v=1 1")

    cluster("stop", "frontend-1")
    assert described(tmp_path)["frontend-1"]["pid"] is None
    assert "stopped" in cluster("status", status=1)
    cluster("start", "frontend-1")

    os.kill(first["datanode-1"]["pid"], signal.SIGKILL)
    cluster("up")
    second = described(tmp_path)
    assert [name for name in first if first[name] == second[name]] == ["confignode-1"]
    assert db.sql("SELECT v FROM m") == [[1]]
    assert "has 1 datanode" in cluster("up", "--datanodes", 2, status=2)

    cluster("down")
    assert not any(is_alive(node["pid"]) for node in second.values())
    assert not (tmp_path / "cluster.json").exists()


def test_an_upgrade_restarts_each_node_and_stops_at_one_that_is_refused(cluster, tmp_path):
    cluster("up", "--confignodes", 1, "--datanodes", 1, "--frontends", 1)
    first = described(tmp_path)
    db = Database(first["frontend-1"]["http"])
    db.write("m v=1 1")
    db.sql("CREATE CQ bill BEGIN SELECT sum(v) AS v INTO monthly FROM m GROUP BY(1mo) END")

    cluster("upgrade")
    second = described(tmp_path)
    assert not any(is_alive(node["pid"]) for node in first.values())
    assert db.sql("SELECT v FROM m") == [[1]]

    nodes = layout.read(tmp_path)
    nodes[-1].flags.extend(["--max-duration-encoding", "0"])
    layout.write(tmp_path, nodes)
    said = " ".join(cluster("upgrade", "frontend-1", "datanode-1", status=1).split())
    assert "frontend-1 reads duration encoding 0" in said
    assert "frontend-1 is stopped" in cluster("upgrade", status=1)
    assert [is_alive(node["pid"]) for node in second.values()] == [True, True, False]


def test_a_node_that_cannot_start_is_reported_and_nothing_is_left_running(cluster, tmp_path):
    with ExitStack() as held:
        nodes = layout.plan(SMALL, lambda: ports.claim(held))
        layout.write(tmp_path, nodes)
        held.enter_context(socket.create_server(Address.parse(nodes[1].grpc)))
        said = cluster("up", status=1)
    assert "datanode-1 stopped as it was starting" in said
    assert f"Cannot listen on {nodes[1].grpc}" in said
    assert [is_alive(int(path.read_text())) for path in tmp_path.glob("*.pid")] == [False] * 3
    assert not (tmp_path / "cluster.json").exists()


def test_a_pid_that_has_passed_to_another_process_is_not_signalled(cluster, tmp_path):
    with ExitStack() as held:
        layout.write(tmp_path, layout.plan(SMALL, lambda: ports.claim(held)))
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        (tmp_path / "datanode-1.pid").write_text(str(bystander.pid))
        cluster("down")
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


def test_a_port_that_one_cluster_has_claimed_is_not_given_to_another(monkeypatch):
    with ExitStack() as held:
        with ExitStack() as briefly:
            taken, *free = (Address.parse(ports.claim(s)).port for s in (held, briefly, briefly))
        monkeypatch.setattr(ports.random.SystemRandom, "choices", lambda *_, k: [taken, *free])
        assert Address.parse(ports.claim(held)).port in free
