"""The bounds on the HTTP connections of a config node or a datanode."""

import http.client
import json
import socket
import ssl
from contextlib import ExitStack, closing, contextmanager, suppress
from types import SimpleNamespace

import pytest

from kalends_cli.addresses import Address
from kalends_common.access.authenticator import Authenticator
from kalends_common.access.security import UNGUARDED, Security, Tls
from kalends_common.catalog.catalog import Catalog
from kalends_common.http import bounded
from kalends_common.http.monitoring import monitoring_server
from tests.access.test_listening import certificate
from tests.cluster.harness import TIMEOUT_S, wait_for


@contextmanager
def serving(security):
    catalog = Catalog(version=1)
    member = SimpleNamespace(
        authenticator=Authenticator(lambda: catalog),
        catalog=catalog,
        check_health=lambda: None,
        is_starting=False,
        node=SimpleNamespace(role=SimpleNamespace(value="datanode")),
        security=security,
    )
    server = monitoring_server("127.0.0.1:0", member)
    server.start()
    try:
        yield Address.parse(server.address)
    finally:
        server.stop()


@pytest.fixture
def address():
    with serving(UNGUARDED) as address:
        yield address


@pytest.fixture
def tls(tmp_path):
    """Gives the address of a server that takes TLS, and a context that trusts it."""
    pem, key = certificate(tmp_path, "node", "IP:127.0.0.1")
    with serving(Security(tls=Tls(pem, key))) as address:
        yield address, ssl.create_default_context(cafile=pem)


def ask(address, path, method="GET", context=None, **headers):
    """Returns the response's status and body, or None if the connection was dropped."""
    if context:
        connection = http.client.HTTPSConnection(*address, timeout=TIMEOUT_S, context=context)
    else:
        connection = http.client.HTTPConnection(*address, timeout=TIMEOUT_S)
    with closing(connection), suppress(ConnectionError, ssl.SSLEOFError):
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        assert response.will_close
        return response.status, response.read()
    return None


def test_a_datanode_serves_two_routes_and_sends_the_rest_to_a_frontend(address):
    assert ask(address, "/health", "HEAD") == (200, b"")
    assert ask(address, "/metrics")[0] == 200
    assert ask(address, "/metrics", Host="other.example")[0] == 403
    status, body = ask(address, "/sql", "POST")
    assert status == 404
    assert "Send SQL and writes to a frontend" in json.loads(body)["error"]["message"]


def test_another_method_or_origin_is_refused_in_json(address):
    status, body = ask(address, "/health", "POST")
    assert (status, json.loads(body)["error"]["code"]) == (405, "SEMANTIC")
    status, body = ask(address, "/health", Origin="http://other.example")
    assert (status, json.loads(body)["error"]["code"]) == (403, "FORBIDDEN")


def test_a_connection_past_the_limit_is_dropped_until_others_close(address, monkeypatch):
    monkeypatch.setattr(bounded, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(bounded, "CLIENT_TIMEOUT_S", 3_600)
    with ExitStack() as idlers:
        for _ in range(2):
            idlers.enter_context(socket.create_connection(address))
        assert ask(address, "/health") is None
    assert wait_for(lambda: ask(address, "/health"), "room for a connection")[0] == 200


def test_a_client_that_never_finishes_its_request_is_dropped(address, monkeypatch):
    monkeypatch.setattr(bounded, "CLIENT_TIMEOUT_S", 0.05)
    with socket.create_connection(address, TIMEOUT_S) as idler, suppress(ConnectionError):
        idler.sendall(b"GET /health HTTP/1.1\r\n")
        assert idler.recv(1) == b""


def test_unfinished_handshakes_count_against_the_limit(tls, monkeypatch):
    address, context = tls
    monkeypatch.setattr(bounded, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(bounded, "CLIENT_TIMEOUT_S", 3_600)
    with ExitStack() as idlers:
        for _ in range(2):
            idlers.enter_context(socket.create_connection(address))
        assert ask(address, "/health", context=context) is None
    for _ in range(3):  # Each answered connection gives its place back too.
        assert wait_for(lambda: ask(address, "/health", context=context), "room")[0] == 200


def test_a_client_that_never_finishes_its_handshake_is_dropped(tls, monkeypatch):
    address, _ = tls
    monkeypatch.setattr(bounded, "CLIENT_TIMEOUT_S", 0.05)
    with socket.create_connection(address, TIMEOUT_S) as idler, suppress(ConnectionError):
        assert idler.recv(1) == b""


def test_a_client_that_never_sends_its_body_is_dropped(address, monkeypatch):
    monkeypatch.setattr(bounded, "CLIENT_TIMEOUT_S", 0.05)
    monkeypatch.setattr("kalends_common.http.server._LINGER_S", 3_600)
    with socket.create_connection(address, TIMEOUT_S) as idler, suppress(ConnectionError):
        idler.sendall(b"GET /health HTTP/1.1\r\nConnection: close\r\nContent-Length: 1\r\n\r\n")
        with idler.makefile("rb") as response:
            response.read()
        assert idler.recv(1) == b""


def test_an_oversized_request_is_dropped(address):
    assert ask(address, "/health", Padding="x" * bounded.MAX_REQUEST_BYTES) is None
