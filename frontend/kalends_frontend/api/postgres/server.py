"""The PostgreSQL listener. Each connection has a thread, on which its statements run."""

import hmac
import itertools
import secrets
import select
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from kalends_common.catalog.catalog import DEFAULT_DATABASE
from kalends_common.listening import listen
from kalends_common.logs import presentable
from kalends_frontend.api.postgres.connection import PgConnection
from kalends_frontend.api.postgres.protocol import handshake, messages, replies
from kalends_frontend.api.postgres.protocol.channel import PgChannel
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.session import PgServices, PgSession

_LOGIN_TIMEOUT_S = 30
_POLL_S = 0.25
# Beyond the limit, so that a cancel request gets through, and a client can be told why it cannot.
_SPARE_CONNECTIONS = 64
_MAX_ID = 2**31 - 1


@dataclass(eq=False)
class _Client:
    """An accepted socket.

    `key` authorises a cancel request, and `connection` is None until login.
    """

    channel: PgChannel
    id: int
    key: bytes
    connection: PgConnection | None = None

    def cancel(self, reason: str) -> None:
        if self.connection:
            self.connection.runner.cancel(reason)


class PgServer:
    """The PostgreSQL listener, which binds its address when made and accepts from `start` on."""

    def __init__(self, address: str, shared: PgServices) -> None:
        self._shared, self._limits = shared, shared.services.limits
        self._member = shared.services.cluster.member
        tls = self._member.security.tls
        self._tls = tls.server_context() if tls else None
        self._socket, self.address = listen(address)
        self._socket.setblocking(False)
        self._lock = threading.Lock()
        self._clients: set[_Client] = set()
        self._ids = itertools.count()
        self._is_stopping = False
        self._thread = threading.Thread(target=self._listen, name="pg", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._is_stopping = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._thread.is_alive():
            self._thread.join()
        self._socket.close()
        for client in self._connected_clients():
            client.channel.interrupt()
            client.cancel("This frontend is stopping.")

    def _connected_clients(self) -> list[_Client]:
        with self._lock:
            return list(self._clients)

    def _listen(self) -> None:
        """Accepts clients, and cancels the statements of those that have hung up.

        A connection's own thread cannot notice a hang-up while it is running a statement.
        """
        arrivals, watched_at = select.poll(), time.monotonic()
        arrivals.register(self._socket, select.POLLIN)
        while not self._is_stopping:
            if arrivals.poll(_POLL_S * 1_000) and not self._is_stopping:
                try:
                    self._accept()
                except (OSError, RuntimeError):  # No file or thread is to be had for now.
                    time.sleep(_POLL_S)
            if time.monotonic() >= watched_at + _POLL_S:
                watched_at = time.monotonic()
                for client in self._connected_clients():
                    if client.channel.has_hung_up():
                        client.cancel("The client has gone.")

    def _accept(self) -> None:
        connected, _ = self._socket.accept()
        if len(self._clients) >= self._limits.max_pg_connections + _SPARE_CONNECTIONS:
            with connected:
                return connected.sendall(replies.fatal(self._too_many()))
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        id_ = next(self._ids) % _MAX_ID + 1
        key = id_.to_bytes(4) + secrets.token_bytes(4)
        client = _Client(PgChannel(connected, self._limits), id_, key)
        with self._lock:
            threading.Thread(target=self._serve, args=(client,), name="pg", daemon=True).start()
            self._clients.add(client)
        return None

    def _serve(self, client: _Client) -> None:
        try:
            if connection := self._admit(client):
                connection.serve()
        except OSError:
            pass
        except Exception as raised:
            client.channel.send(replies.fatal(presentable(raised)))
        finally:
            client.connection = None
            client.channel.close()
            with self._lock:
                self._clients.remove(client)

    def _admit(self, client: _Client) -> PgConnection | None:
        """Logs a client in and returns its connection, or serves a cancel request and
        returns None.
        """
        channel = client.channel
        channel.deadline = time.monotonic() + _LOGIN_TIMEOUT_S
        first = handshake.greet(channel, self._tls)
        if isinstance(first, messages.CancelRequest):
            for other in self._connected_clients():
                if hmac.compare_digest(other.key, first.key):
                    other.cancel("The query was cancelled by its client.")
            return None
        self._shared.admission.check_open()
        user = first.parameters.get("user", "")
        principal = handshake.authenticate(channel, self._member.authenticator, user)
        session = PgSession(self._shared, client.id, user, principal, self._database(first))
        session.apply_startup_settings(handshake.settings_of(first))
        with self._lock:
            logged_in = [each for each in self._clients if each.connection]
            if len(logged_in) >= self._limits.max_pg_connections:
                raise self._too_many()
            stalls = self._shared.admission.stalls
            client.connection = PgConnection(channel, session, self._limits, stalls)
        channel.deadline = None
        channel.send(replies.backend_key(client.key))
        return client.connection

    def _database(self, startup: messages.Startup) -> str:
        """Returns the name of the database that a new connection uses.

        A client whose user chose no database asks for "", `postgres` or the user's name. These mean
        the default database, unless one really has that name.
        """
        name = startup.parameters.get("database", "")
        is_a_guess = name in ("", "postgres", startup.parameters.get("user"))
        is_known = name in self._member.catalog.databases
        if is_a_guess and not (is_known or (name and name in self._member.refresh().databases)):
            return DEFAULT_DATABASE
        return name

    def _too_many(self) -> PgError:
        what = "The number of PostgreSQL connections to this frontend"
        refusal = self._limits.refusal("max_pg_connections", what, "Close some")
        return PgError(SqlState.TOO_MANY_CONNECTIONS, refusal.message)
