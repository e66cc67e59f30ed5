"""What a node's monitoring does with TLS and users, with no collector, and with a dead one."""

import socket
import ssl
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from kalends_cli.addresses import Address
from kalends_cli.node import cluster_file
from kalends_common.http.bounded import MAX_CONNECTIONS
from tests.access.rig import ADMIN_PASSWORD, account, administrator, basic
from tests.access.test_listening import certificate
from tests.cluster.harness import KALENDS, TIMEOUT_S, Standalone, run_kalends, wait_for
from tests.monitoring.collector import Collector
from tests.monitoring.scraping import get


@contextmanager
def running(role, folder, *flags):
    command = [*KALENDS, role, "--data-dir", folder, "--grpc", "127.0.0.1:0", *flags]
    with subprocess.Popen(command) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_config_nodes_listener_takes_tls_asks_for_a_user_and_outlasts_idlers(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("KALENDS_ADMIN_PASSWORD", ADMIN_PASSWORD)
    monkeypatch.setenv("KALENDS_CLUSTER_SECRET", "the nodes of this test share this secret")
    pem, key = certificate(tmp_path, "node", "IP:127.0.0.1")
    trusting, folder = ssl.create_default_context(cafile=pem), tmp_path / "data"
    with running("confignode", folder, "--tls-cert", pem, "--tls-key", key):
        (node,) = wait_for(lambda: cluster_file.read(folder), "the node")

        def ask(path, password=None):
            headers = {"Authorization": basic("admin", password)} if password else {}
            return get(f"https://{node.http}{path}", headers, trusting)

        with ExitStack() as idlers:
            for _ in range(MAX_CONNECTIONS // 2):
                idlers.enter_context(socket.create_connection(Address.parse(node.http)))
            assert ask("/health")[0] == 200
        assert [ask("/metrics", password)[0] for password in (None, "wrong")] == [401, 401]
        assert "kalends_raft_is_leader 1.0" in ask("/metrics", ADMIN_PASSWORD)[1]
        with pytest.raises(OSError):  # noqa: PT011 (a reset, or an end with no answer)
            get(f"http://{node.http}/health")


def test_a_datanode_that_cannot_join_is_not_healthy(tmp_path):
    with socket.socket() as silent, socket.socket() as claim:
        silent.bind(("127.0.0.1", 0))
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        claim.bind(("127.0.0.1", 0))
        config, http = (str(Address(*each.getsockname())) for each in (silent, claim))
        with running("datanode", tmp_path, "--config", config, "--http", http):

            def listens():
                with socket.socket() as probe:
                    return probe.connect_ex(claim.getsockname()) == 0

            wait_for(listens, "its listener")
            assert [get(f"http://{http}{path}")[0] for path in ("/health", "/metrics")] == [
                503,
                503,
            ]


def test_metrics_need_read_on_all_and_without_an_endpoint_nothing_is_traced(tmp_path, monkeypatch):
    monkeypatch.setenv("KALENDS_ADMIN_PASSWORD", ADMIN_PASSWORD)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    with Standalone(tmp_path) as node:
        admin = administrator(node.http)
        admin.write("m v=1")
        admin.sql("SELECT * FROM m")
        tokens = [account(admin, grant).token for grant in ("READ", "READ ON *")]
        url = f"http://{node.http}/metrics"
        assert [get(url, {"Authorization": f"Bearer {token}"})[0] for token in tokens] == [403, 200]
        assert get(url)[0] == 401
    imports = node.log.read_text()
    assert "prometheus_client" in imports
    assert "opentelemetry" not in imports


def test_a_share_of_queries_is_traced_whole_and_a_lost_collector_harms_none(tmp_path):
    with ExitStack() as collecting:
        collector = collecting.enter_context(Collector())
        with Standalone(tmp_path, "--otlp-endpoint", collector.url, "--trace-share", "0.5") as node:
            db = node.database()
            db.write("m v=1")
            for _ in range(60):
                db.sql("SELECT v FROM m")
            wait_for(lambda: db.sql("SELECT 1") and collector.root_of("SELECT 1"), "a later span")
            roots = [
                s for s in collector.spans if s.attributes.get("kalends.sql") == "SELECT v FROM m"
            ]
            assert 0 < len(roots) < 60
            assert [s.parent_id for s in collector.spans if s.name == "scan"] == [
                s.id for s in roots
            ]

            collecting.close()
            wait_for(
                lambda: db.sql("SELECT v FROM m") and "not being delivered" in node.log.read_text(),
                "the node to complain",
            )
            node.process.terminate()
            assert node.process.wait(TIMEOUT_S) == 0


def test_an_endpoint_must_say_whether_it_takes_tls(tmp_path):
    done = run_kalends("serve", "--data-dir", tmp_path, "--otlp-endpoint", "127.0.0.1:4317")
    assert (done.returncode, "https://" in done.stderr) == (2, True)
