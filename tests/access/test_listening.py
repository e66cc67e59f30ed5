"""Where a node agrees to listen, where its first user comes from, and TLS."""

import http.client
import ssl
import subprocess
from dataclasses import replace

import psycopg
import pytest

import kalends
from kalends.errors import SemanticError, UnauthenticatedError
from kalends_cli.addresses import Address
from kalends_cli.node import cluster_file
from tests.access.rig import ADMIN_PASSWORD, administrator, basic, request
from tests.cluster.harness import Standalone, run_kalends
from tests.programs import program

# Only the resolver knows that this is loopback, so a node treats it as any host on a network.
ELSEWHERE = "127.1:0"


def certificate(folder, name, host, signed_by=None):
    """The paths of a new certificate and its key."""
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    command = [program("openssl"), "req", "-x509", "-noenc", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-addext", f"subjectAltName={host}", "-out", paths[0], "-keyout", paths[1]]
    if signed_by:
        command += ["-CA", signed_by[0], "-CAkey", signed_by[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths


def test_a_node_listens_beyond_loopback_only_once_it_has_users(tmp_path, monkeypatch):
    serve = ["serve", "--data-dir", tmp_path / "data", "--http", ELSEWHERE]
    serve += ["--grpc", "127.0.0.1:0", "--pg", "127.0.0.1:0"]
    new = run_kalends(*serve)
    assert (new.returncode, "--insecure" in new.stderr) == (2, True)
    with Standalone(tmp_path, "--http", ELSEWHERE, "--insecure") as node:
        port = node.http.rpartition(":")[2]
        named = {"Host": f"kalends.test:{port}"}
        assert request(node.http, "POST", "/sql", "SELECT 1", **named).status == 200
        page = {"Origin": f"http://kalends.test:{port}", **named}
        assert request(node.http, "POST", "/sql", "SELECT 1", **page).status == 403
    used = run_kalends(*serve)
    assert (used.returncode, "has no users" in used.stderr) == (1, True)

    with Standalone(tmp_path) as node:
        with pytest.raises(SemanticError, match="needs a PASSWORD"):
            node.database().sql("CREATE USER first")
        (warning,) = node.database().reply("CREATE USER first PASSWORD 'lost'")["warnings"]
        assert "administrator" in warning
        with pytest.raises(UnauthenticatedError):
            node.database().sql("SELECT 1")
    monkeypatch.setenv("KALENDS_ADMIN_PASSWORD", ADMIN_PASSWORD)
    with Standalone(tmp_path, "--http", ELSEWHERE) as node:
        first = replace(node.database(), authorization=basic("first", "lost"))
        assert first.sql("SHOW USERS") == [["first", True, True, 0]]
    with Standalone(tmp_path, "--admin-reset", "--admin-user", "first") as node:
        first = replace(node.database(), authorization=basic("first", ADMIN_PASSWORD))
        assert first.sql("SHOW GRANTS") == [["first", "*", "ADMIN"]]


@pytest.mark.parametrize(
    ("environment", "complaint"),
    [
        ({"KALENDS_ADMIN_PASSWORD": "p"}, "--cluster-secret-file"),
        ({"KALENDS_CLUSTER_SECRET": "short"}, "16 characters"),
    ],
)
def test_users_need_a_cluster_secret_that_cannot_be_guessed(environment, complaint, tmp_path):
    done = run_kalends("confignode", "--data-dir", tmp_path, "--grpc", "127.0.0.1:0", **environment)
    assert (done.returncode, complaint in done.stderr) == (1, True)


def test_a_certificate_that_peers_would_refuse_stops_the_node_at_once(tmp_path):
    pem, key = certificate(tmp_path, "node", "DNS:kalends.test")
    _, other_key = certificate(tmp_path, "other", "IP:127.0.0.1")
    node = ["confignode", "--data-dir", tmp_path / "data", "--grpc", "127.0.0.1:0"]
    for given, complaint in ((key, "--advertise"), (other_key, "its own key")):
        done = run_kalends(*node, "--tls-cert", pem, "--tls-key", given)
        assert (done.returncode, complaint in done.stderr) == (1, True)


def test_a_cluster_speaks_only_tls_to_its_clients_and_among_its_nodes(tmp_path):
    authority = certificate(tmp_path, "authority", "DNS:authority.test")
    pem, key = certificate(tmp_path, "node", "IP:127.0.0.1", signed_by=authority)
    stranger, _ = certificate(tmp_path, "stranger", "IP:127.0.0.1")
    environment = {
        "KALENDS_TLS_CERT": str(pem),
        "KALENDS_TLS_KEY": str(key),
        "KALENDS_TLS_CA": str(authority[0]),
        "KALENDS_ADMIN_PASSWORD": ADMIN_PASSWORD,
    }
    folder, sizes = tmp_path / "cluster", ["--confignodes", 2, "--datanodes", 1, "--frontends", 1]
    try:
        up = run_kalends("cluster", "up", "--dir", folder, *sizes, **environment)
        assert up.returncode == 0, up.stderr
        nodes = cluster_file.read(folder)
        (frontend,) = [node for node in nodes if node.role == "frontend"]
        trust = ssl.create_default_context(cafile=authority[0])
        signed = {"Authorization": administrator("").authorization}
        assert request(frontend.http, "POST", "/write", "m v=7", trust, **signed).status == 204
        for node in nodes:
            assert request(node.http, "GET", "/health", tls=trust).status == 200
            with pytest.raises((OSError, http.client.HTTPException)):
                request(node.http, "GET", "/health")

        login = {"user": "admin", "password": ADMIN_PASSWORD}
        with kalends.connect(frontend.grpc, tls_ca=authority[0], **login) as db:
            assert db.query("SELECT v FROM m").to_pylist() == [{"v": 7}]
        for wrong, hint in (({}, "without TLS"), ({"tls_ca": stranger}, "certificate")):
            refused = pytest.raises(kalends.UnavailableError, match=hint)
            with kalends.connect(frontend.grpc, **wrong, **login) as db, refused:
                db.query("SELECT 1")

        where = Address.parse(frontend.pg)._asdict() | login | {"dbname": "public"}
        with psycopg.connect(**where, sslmode="verify-full", sslrootcert=authority[0]) as session:
            assert session.execute("SELECT v FROM m").fetchall() == [(7,)]
        with pytest.raises(psycopg.OperationalError, match="only TLS"):
            psycopg.connect(**where, sslmode="disable")

        sql = ["sql", "SELECT v FROM m", "--format", "csv", "--user", "admin", "--url"]
        for url in (f"https://{frontend.http}", frontend.grpc):
            done = run_kalends(*sql, url, "--tls-ca", authority[0], KALENDS_PASSWORD=ADMIN_PASSWORD)
            assert done.stdout.split() == ["v", "7.0"], done.stderr
        untrusted = run_kalends(*sql, f"https://{frontend.http}", KALENDS_PASSWORD=ADMIN_PASSWORD)
        assert (untrusted.returncode, "--tls-ca" in untrusted.stderr) == (1, True)
    finally:
        run_kalends("cluster", "down", "--dir", folder)
