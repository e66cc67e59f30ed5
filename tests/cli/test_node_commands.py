import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from kalends.errors import LimitError, SemanticError
from kalends_cli.local import ports
from tests.cluster.harness import KALENDS, TIMEOUT_S, Standalone, run_kalends, wait_for


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    """A node in a process of its own, whose stack, umask and lock these tests are about."""
    with Standalone(tmp_path_factory.mktemp("standalone"), is_fresh=True) as node:
        yield node


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["serve", "--http", "nowhere"], "host:port"),
        (["serve", "--max-depth", "0"], "--max-depth"),
        (["confignode", "--peers", "127.0.0.1:1"], "name=host:port"),
        (["datanode", "--name", "../up"], "cannot name a node"),
    ],
)
def test_bad_usage_exits_2_and_touches_nothing(arguments, complaint, tmp_path):
    done = run_kalends(*arguments, "--data-dir", tmp_path / "data")
    assert done.returncode == 2
    assert complaint in done.stderr
    assert not (tmp_path / "data").exists()


def test_listening_beyond_loopback_needs_insecure(tmp_path):
    # The second mistake keeps the node from listening even if the first went unnoticed.
    done = run_kalends("datanode", "--data-dir", tmp_path, "--grpc", "0.0.0.0:0", "--config", "")
    assert done.returncode == 2
    assert "--insecure" in done.stderr


def test_a_directory_in_use_is_refused_and_left_alone(standalone):
    before = (standalone.folder / "cluster.json").read_text()
    anywhere = {"KALENDS_HTTP": "127.0.0.1:0", "KALENDS_GRPC": "127.0.0.1:0"}
    done = run_kalends("serve", KALENDS_DATA_DIR=str(standalone.folder), **anywhere)
    assert done.returncode == 1
    assert "Another process is using" in done.stderr
    assert (standalone.folder / "cluster.json").read_text() == before


def test_serve_describes_itself_obeys_its_flags_and_exits_0_on_sigterm(tmp_path, monkeypatch):
    monkeypatch.setenv("KALENDS_MAX_SQL_BYTES", "200")
    flags = ["--continuous-query-minimum-every-interval", "1m", "--max-duration-encoding", "0"]
    with Standalone(tmp_path, "--pg", "127.0.0.1:0", *flags, is_fresh=True) as node:
        (entry,) = json.loads((node.folder / "cluster.json").read_text())["nodes"]
        assert entry.keys() == {"name", "role", "pid", "argv", "grpc", "http", "pg"}
        assert (entry["role"], entry["argv"]) == ("standalone", list(map(str, node.process.args)))
        db = node.database()
        assert db.sql("SELECT max_duration_encoding FROM system.nodes") == [[0]]
        with pytest.raises(LimitError, match="max_sql_bytes = 200"):
            db.sql("SELECT 1" + " + 1" * 100)
        db.write("m v=1 1")
        with pytest.raises(SemanticError, match="1m"):
            db.sql("CREATE CQ q BEGIN SELECT sum(v) INTO u FROM m GROUP BY(1s) END")
        node.process.terminate()
        assert node.process.wait() == 0
        assert not (node.folder / "cluster.json").exists()


def test_the_deepest_expression_allowed_does_not_exhaust_the_stack(database):
    assert database.sql("SELECT " + "abs(" * 190 + "-1" + ")" * 190) == [[1]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_node_waiting_to_join_is_not_called_ready_and_exits_0_on_a_signal(number, tmp_path):
    stale = tmp_path / "cluster.json"
    stale.write_text("{}")
    with ExitStack() as held:
        flags = ["--data-dir", tmp_path, "--grpc", "127.0.0.1:0", "--config", ports.claim(held)]
        node = held.enter_context(subprocess.Popen([*KALENDS, "datanode", *flags]))
        held.callback(node.kill)
        wait_for((tmp_path / "identity").exists, "the node to start joining")
        assert not stale.exists()
        node.send_signal(number)
        assert node.wait() == 0


def test_a_thread_that_never_ends_does_not_keep_a_stopped_node_alive(tmp_path):
    script = (
        "import threading; from kalends_cli.main import main; "
        "threading.Thread(target=threading.Event().wait).start(); main()"
    )
    flags = [
        "--data-dir",
        tmp_path,
        "--http",
        "127.0.0.1:0",
        "--grpc",
        "127.0.0.1:0",
        "--pg",
        "127.0.0.1:0",
    ]
    with subprocess.Popen([sys.executable, "-P", "-c", script, "serve", *flags]) as node:
        try:
            wait_for((tmp_path / "cluster.json").exists, "kalends serve")
            node.terminate()
            assert node.wait(TIMEOUT_S) == 0
        finally:
            node.kill()


def test_a_new_data_directory_is_closed_to_other_users(standalone):
    assert standalone.folder.stat().st_mode & 0o077 == 0
