"""The bounds on the HTTP connections of a config node or a datanode."""

import http.client
import json
import socket
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace

import pytest

from kalends_cli.addresses import Address
from kalends_common.access.authenticator import Authenticator
from kalends_common.access.security import UNGUARDED
from kalends_common.catalog.catalog import Catalog
from kalends_common.http import protocol
from kalends_common.http.monitoring import monitoring_server
from tests.cluster.harness import TIMEOUT_S, wait_for


@pytest.fixture
def address():
    catalog = Catalog(version=1)
    member = SimpleNamespace(
        authenticator=Authenticator(lambda: catalog),
        catalog=catalog,
        check_health=lambda: None,
        is_starting=False,
        node=SimpleNamespace(role=SimpleNamespace(value="datanode")),
        security=UNGUARDED,
    )
    server = monitoring_server("127.0.0.1:0", member)
    server.start()
    yield Address.parse(server.address)
    server.stop()


def ask(address, path, method="GET", **headers):
    """Returns the response's status and body, or None if the connection was dropped."""
    connection = http.client.HTTPConnection(*address, timeout=TIMEOUT_S)
    with closing(connection), suppress(ConnectionError):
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


def test_a_connection_past_the_limit_is_dropped_until_others_close(address, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(protocol, "CLIENT_TIMEOUT_S", 3_600)
    with ExitStack() as idlers:
        for _ in range(2):
            idlers.enter_context(socket.create_connection(address))
        assert ask(address, "/health") is None
    assert wait_for(lambda: ask(address, "/health"), "room for a connection")[0] == 200


def test_a_client_that_never_finishes_its_request_is_dropped(address, monkeypatch):
    monkeypatch.setattr(protocol, "CLIENT_TIMEOUT_S", 0.05)
    with socket.create_connection(address, TIMEOUT_S) as idler, suppress(ConnectionError):
        idler.sendall(b"GET /health HTTP/1.1\r\n")
        assert idler.recv(1) == b""


def test_an_oversized_request_is_dropped(address):
    assert ask(address, "/health", Padding="x" * protocol.MAX_REQUEST_BYTES) is None
