"""Walks every route and RPC, as the running application and the descriptors list them.

So one that is added later is covered, and can be left open only by naming it here.
"""

import importlib
import json
import pkgutil
import re
from contextlib import closing

import grpc
import pyarrow as pa
import pytest
from grpc_reflection.v1alpha import reflection_pb2

import kalends.v1
from kalends import ipc
from kalends.errors import UnauthenticatedError
from kalends.v1 import config_pb2, database_pb2
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends_common import rpc
from kalends_common.access.secret import ClusterSecret, Proof, digest_of
from kalends_common.access.security import Security
from tests.access.rig import ADMIN_PASSWORD, account, administrator, request
from tests.cluster import harness
from tests.cluster.harness import TIMEOUT_S, Standalone, security_of

OPEN_ROUTES = re.compile(r"/|/health|/ping|/console/.*")

# With these, a user's call gets as far as their rights. Other RPCs are sent an empty message.
ROWS = ipc.encode(pa.table({"time": ["2024-01-01"], "v": [1]}))
TOUCHING_DATA = {
    "Query": {"sql": "SELECT * FROM meter"},
    "Write": {"table": "meter", "arrow_ipc": ROWS},
    "Subscribe": {"table": "meter"},
}

# `kalends`, which also writes down the routes that its HTTP server is given.
TELLING = """
import json, os
from kalends_cli.main import main
from kalends_common.http.server import HttpServer

def telling(self, address, routes, *rest, make=HttpServer.__init__, **more):
    with open(os.environ["ROUTES"], "w") as file:
        json.dump([(r.path, sorted(r.methods)) for r in routes], file)
    make(self, address, routes, *rest, **more)

HttpServer.__init__ = telling
main()
"""


def rpcs():
    modules = pkgutil.iter_modules(kalends.v1.__path__, "kalends.v1.")
    files = [importlib.import_module(m.name).DESCRIPTOR for m in modules if m.name.endswith("_pb2")]
    services = [service for file in files for service in file.services_by_name.values()]
    return [method for service in services for method in service.methods]


def path_of(method):
    return f"/{method.containing_service.full_name}/{method.name}"


def status_of(channel, method, *metadata):
    message = b""
    if method.containing_service.name == "DatabaseService":
        kind = getattr(database_pb2, method.input_type.name)
        message = kind(**TOUCHING_DATA[method.name]).SerializeToString()
    call = channel.stream_stream(path_of(method))(iter([message]), TIMEOUT_S, metadata)
    try:
        list(call)
    except grpc.RpcError as failure:
        return failure.code().name
    return "OK"


def proof_header(secret, path):
    return Proof.make(secret, path, {}, "", digest_of(b"")).header()


def open_channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


@pytest.fixture(scope="module")
def weak(guarded):
    """Has every right on a database, and none on `public`, which the walks use."""
    admin = administrator(guarded.node("frontend-1").http)
    admin.sql("CREATE DATABASE IF NOT EXISTS theirs")
    return account(admin, "ADMIN ON theirs")


def test_every_route_refuses_strangers_and_users_with_too_few_rights(tmp_path, monkeypatch):
    monkeypatch.setenv("KALENDS_ADMIN_PASSWORD", ADMIN_PASSWORD)
    monkeypatch.setenv("ROUTES", str(tmp_path / "routes.json"))
    with Standalone(tmp_path, kalends=[harness.KALENDS[0], "-P", "-c", TELLING]) as node:
        admin = administrator(node.http)
        admin.sql("CREATE DATABASE theirs")
        admin.write("meter v=1")
        token = f"Bearer {account(admin, 'ADMIN ON theirs').token}"
        routes = json.loads((tmp_path / "routes.json").read_text())
        closed = [(path, methods) for path, methods in routes if not OPEN_ROUTES.fullmatch(path)]
        assert {"/sql", "/write", "/query"} < {path for path, _ in closed}
        bodies = {"/sql": "SELECT * FROM meter", "/query": "q=CREATE DATABASE more"}
        for path, methods in closed:
            target, body = re.sub(r"{.*}", "x", path), bodies.get(path, "meter v=2")
            for method in methods:
                assert request(node.http, method, target, body).status == 401, (method, path)
            method = "POST" if "POST" in methods else "GET"
            assert request(node.http, method, target, body, Authorization=token).status == 403, path
        assert admin.sql("SELECT sum(v) FROM meter") == [[1]]


@pytest.mark.parametrize("name", ["confignode-1", "datanode-1", "frontend-1"])
def test_every_role_keeps_its_metrics_for_those_who_read_every_database(name, guarded, weak):
    scraper = account(administrator(weak.db.http), "READ ON *")
    headers = (None, f"Bearer {weak.token}", f"Bearer {scraper.token}")
    replies = [
        request(guarded.node(name).http, "GET", "/metrics", Authorization=h) for h in headers
    ]
    assert [reply.status for reply in replies] == [401, 403, 200]


def test_every_rpc_refuses_strangers_and_users_with_too_few_rights(guarded, weak):
    guess = ClusterSecret("not this cluster's secret")
    secret, served = security_of(guarded.folder).secret, set()
    for name in ("confignode-1", "datanode-1", "frontend-1"):
        with open_channel(guarded.node(name).grpc) as channel:
            for method in rpcs():
                if (unnamed := status_of(channel, method)) == "UNIMPLEMENTED":
                    continue
                served.add(path_of(method))
                answers = [
                    unnamed,
                    status_of(channel, method, proof_header(guess, path_of(method))),
                    status_of(channel, method, proof_header(secret, "/another/Method")),
                    status_of(channel, method, ("authorization", f"Bearer {weak.token}")),
                ]
                assert answers == [*["UNAUTHENTICATED"] * 3, "PERMISSION_DENIED"], path_of(method)
                if method.name in ("Query", "GetCatalog", "Scan"):  # Many would be slowed.
                    wrong = status_of(channel, method, ("authorization", "Bearer wrong"))
                    assert wrong == "UNAUTHENTICATED"
            reflect = channel.stream_stream(
                f"/{reflection_pb2.DESCRIPTOR.package}.ServerReflection/ServerReflectionInfo"
            )
            assert reflect(iter([b""]), TIMEOUT_S).code().name == "UNAUTHENTICATED"
    assert served == set(map(path_of, rpcs()))
    assert "/kalends.v1.RaftService/Exchange" in served


def test_internal_rpcs_need_the_secret_with_no_users_and_from_administrators(standalone, guarded):
    outer = ("BackupService", "ConfigService", "DatabaseService")
    inner = [m for m in rpcs() if m.containing_service.name not in outer]
    inner += [m for m in rpcs() if m.name in ("RegisterNode", "Heartbeat")]
    with open_channel(standalone.grpc) as channel:
        assert {status_of(channel, method) for method in inner} == {"UNAUTHENTICATED"}
        assert ConfigServiceStub(channel).ListNodes(config_pb2.ListNodesRequest()).nodes
    signed = ("authorization", administrator("").authorization)
    with open_channel(guarded.node("confignode-1").grpc) as channel:
        answers = {status_of(channel, method, signed) for method in inner}
        assert answers == {"PERMISSION_DENIED", "UNIMPLEMENTED"}
        stub = ConfigServiceStub(channel)
        assert stub.ListNodes(config_pb2.ListNodesRequest(), metadata=[signed]).nodes


def test_a_node_with_another_secret_is_told_so(guarded):
    with closing(rpc.Channels(Security(ClusterSecret("x" * 16)))) as channels:
        stub = channels.stub(ConfigServiceStub, guarded.node("confignode-1").grpc)
        with pytest.raises(UnauthenticatedError, match="another cluster secret"), rpc.calling(""):
            stub.Heartbeat(config_pb2.HeartbeatRequest(name="datanode-1"))
