import subprocess
from contextlib import ExitStack
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.cluster.harness import KALENDS, TIMEOUT_S, Cluster, wait_for


def test_a_config_node_that_replaces_another_counts_towards_the_majority(tmp_path):
    with ExitStack() as held:
        cluster = held.enter_context(Cluster(tmp_path / "cluster", confignodes=3))
        flags = ["--data-dir", tmp_path / "d", "--name", "d", "--grpc", "127.0.0.1:0"]
        peers = [*cluster.node("confignode-1").flags, *cluster.secret_flags]
        newcomer = held.enter_context(subprocess.Popen([*KALENDS, "confignode", *flags, *peers]))
        held.callback(newcomer.kill)
        wait_for((tmp_path / "d" / "cluster.json").exists, "the new config node to join")

        db = cluster.database()
        cluster.stop("confignode-1")
        db.sql('REMOVE NODE "confignode-1"')
        cluster.kill("confignode-2")
        db.sql("CREATE TABLE after (v BIGINT)")
        names = db.sql("SELECT name FROM system.nodes WHERE role = 'confignode' ORDER BY name")
        assert names == [["confignode-2"], ["confignode-3"], ["d"]]

        # Without a majority, a collector is told to keep the batch that needs a new table.
        db.write("known v=1 1")
        cluster.kill("confignode-3")
        with pytest.raises(HTTPError) as refusal:
            build_opener(ProxyHandler({})).open(f"http://{db.http}/write", b"new v=1 1", TIMEOUT_S)
        with refusal.value as answer:
            assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
