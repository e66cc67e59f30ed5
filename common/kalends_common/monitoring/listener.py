"""`GET /health` and `GET /metrics`, for the roles that serve no other HTTP."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from kalends.errors import NotFoundError, UnauthenticatedError, UnavailableError
from kalends_common.access.authenticator import Caller, Credentials
from kalends_common.access.principal import ANONYMOUS
from kalends_common.access.security import check_host
from kalends_common.cluster.member import VERSION, Member
from kalends_common.logs import presentable
from kalends_common.monitoring.metrics import MEDIA_TYPE, scrape

MAX_CONNECTIONS = 64
_SILENCE_S = 5
_POLL_S = 0.1
_JSON = "application/json"


class Listener(ThreadingTCPServer):
    """Binds when made, and accepts from `start`. Each connection carries one request."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, host: str, port: int, member: Member) -> None:
        self.member = member
        self._tls = member.security.tls.server_context() if member.security.tls else None
        self._room = threading.BoundedSemaphore(MAX_CONNECTIONS)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Exchange)
        except OSError:
            raise UnavailableError(
                f"Cannot listen on {host}:{port}. Stop what is using it, or choose another address."
            ) from None
        self.port: int = self.server_address[1]
        self._thread = threading.Thread(
            target=self.serve_forever, args=(_POLL_S,), name="http", daemon=True
        )

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._thread.is_alive():
            self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        """On the connection's own thread, so that a slow handshake holds up no other."""
        try:
            request.settimeout(_SILENCE_S)
            with self._tls.wrap_socket(request, server_side=True) if self._tls else request as peer:
                _Exchange(peer, client_address, self)
        except OSError:
            pass  # The client went away, fell silent, or does not speak TLS.
        finally:
            self._room.release()


class _Exchange(BaseHTTPRequestHandler):
    server: Listener

    def do_GET(self) -> None:
        try:
            status, media_type, body = 200, *self._answer(self.path.partition("?")[0])
        except Exception as raised:
            error = presentable(raised)
            document = {"error": {"code": error.code, "message": error.message}}
            status, media_type, body = error.http_status, _JSON, _encoded(document)
        self.send_response_only(status)
        self.send_header("Content-Type", media_type)
        self.send_header("Content-Length", str(len(body)))
        if status == UnauthenticatedError.http_status:
            self.send_header("WWW-Authenticate", 'Basic realm="Kalends", charset="UTF-8"')
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_HEAD(self) -> None:
        self.do_GET()

    def log_message(self, format: str, *arguments: object) -> None:
        """Requests are not logged."""

    def _answer(self, path: str) -> tuple[str, bytes]:
        member = self.server.member
        if path == "/health":
            if member.is_starting:
                raise UnavailableError("This node is starting. Try again.")
            member.check_health()
            return _JSON, _encoded({"name": "kalends", "status": "pass", "version": VERSION})
        if path == "/metrics":
            given = Credentials.from_header(self.headers.get("Authorization", ""))
            principal = member.authenticator.authenticate(
                given, Caller(self.client_address[0], "http")
            )
            if principal == ANONYMOUS:
                host, is_insecure = self.headers.get("Host", ""), member.security.is_insecure
                check_host(host, is_insecure=is_insecure, has_origin="Origin" in self.headers)
            return MEDIA_TYPE, scrape(principal, member.catalog)
        raise NotFoundError(
            f"A {member.node.role.value} serves only /health and /metrics. "
            "Send SQL and writes to a frontend."
        )


def _encoded(document: object) -> bytes:
    return json.dumps(document).encode() + b"\n"
