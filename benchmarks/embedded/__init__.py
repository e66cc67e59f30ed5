"""The least HTTP server that gives an embedded engine a process and a port, as the others have.

`POST /` takes SQL and answers with a line of JSON for each row. `POST /table` takes an Arrow stream
to insert. Each connection has its own thread and session.
"""

import signal
import socketserver
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Protocol


class Session(Protocol):
    """One connection to an embedded engine."""

    def query(self, text: str) -> bytes: ...

    def insert(self, table: str, arrow: bytes) -> None: ...

    def close(self) -> None: ...


def serve(open_session: Callable[[], Session]) -> None:
    """Serves on a free loopback port until SIGTERM, with a new session for each connection."""

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            with closing(open_session()) as session:
                while first_line := self.rfile.readline():
                    length = 0
                    while header := self.rfile.readline().strip():
                        if header.lower().startswith(b"content-length:"):
                            length = int(header.partition(b":")[2])
                    table = first_line.split()[1].decode().removeprefix("/")
                    status, body = _respond(session, table, self.rfile.read(length))
                    self.wfile.write(
                        b"HTTP/1.1 %d \r\nContent-Length: %d\r\n\r\n" % (status, len(body))
                    )
                    self.wfile.write(body)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server,
        suppress(KeyboardInterrupt),
    ):
        server.serve_forever()


def _respond(session: Session, table: str, body: bytes) -> tuple[int, bytes]:
    try:
        if not table:
            return 200, session.query(body.decode())
        session.insert(table, body)
    except Exception as error:  # Whatever the engine raises is the client's to report.
        return 500, str(error).encode()
    return 200, b""
