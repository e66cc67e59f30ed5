"""TCP relays on loopback between nodes, which a test can cut as a network fails: in silence."""

import socket
import threading
from contextlib import suppress

from kalends_cli.addresses import Address


class Relays:
    """`caller_at(port)` names the node whose connection comes from a port; None for any other."""

    def __init__(self, caller_at):
        self._caller_at = caller_at
        self._listeners = []
        self._lock = threading.Lock()
        self._links = {}
        """For each open connection, its sockets and the two nodes that it joins."""
        self._cuts = frozenset()
        self.bytes_lost = 0

    def add(self, name, target):
        """The address of a new relay to the node `name`, which listens at `target`."""
        listener = socket.create_server(("127.0.0.1", 0))
        self._listeners.append(listener)
        _in_background(self._accept, listener, name, Address.parse(target))
        return f"127.0.0.1:{listener.getsockname()[1]}"

    def cut(self, name, others):
        """Its connections with those nodes stay open, and what is sent on them is lost."""
        self._cuts |= {frozenset([name, other]) for other in others if other != name}

    def heal(self):
        """Connections that may have lost bytes are broken, and new ones work."""
        with self._lock:
            for ends, nodes in self._links.items():
                if nodes in self._cuts:
                    _shut(*ends)
            self._cuts = frozenset()

    def close(self):
        with self._lock:
            _shut(*self._listeners, *(end for ends in self._links for end in ends))
        for listener in self._listeners:
            listener.close()

    def _accept(self, listener, name, target):
        with suppress(OSError):
            while True:
                near, (_, port) = listener.accept()
                _in_background(self._relay, near, port, name, target)

    def _relay(self, near, port, name, target):
        with near, suppress(OSError), socket.create_connection(target) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            nodes = frozenset([self._caller_at(port), name])
            with self._lock:
                self._links[near, far] = nodes
            back = _in_background(self._copy, far, near, nodes)
            self._copy(near, far, nodes)
            back.join()
            with self._lock:
                del self._links[near, far]

    def _copy(self, source, sink, nodes):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if nodes in self._cuts:
                    self.bytes_lost += len(data)
                else:
                    sink.sendall(data)
        _shut(source, sink)


def _shut(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
