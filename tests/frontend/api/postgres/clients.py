"""Ways to reach the PostgreSQL port, down to a bare socket for what no driver would send."""

import os
import socket
import struct
import subprocess

from tests.cluster.harness import TIMEOUT_S
from tests.programs import program

SYNC = b"S\0\0\0\4"


def conninfo(address, database, user="analyst"):
    host, port = address.rsplit(":", 1)
    return f"host={host} port={port} dbname={database} user={user} gssencmode=disable"


def psql(connect_to, *commands):
    """What it prints, with | between cells."""
    done = subprocess.run(
        [program("psql"), "-XAw", connect_to, *(f"--command={each}" for each in commands)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"LC_ALL": "C.UTF-8"},
        timeout=TIMEOUT_S,
    )
    return done.stdout


def message(kind, *fields):
    """A str ends in a NUL, and an int has 16 bits."""
    body = b"".join(
        f.encode() + b"\0" if isinstance(f, str) else struct.pack("!h", f) if type(f) is int else f
        for f in fields
    )
    return kind + struct.pack("!i", len(body) + 4) + body


def startup(version=3 << 16, **parameters):
    pairs = (text for pair in parameters.items() for text in pair)
    return message(b"", struct.pack("!i", version), *pairs, "")


def parse(text, *oids, name=""):
    return message(b"P", name, text, len(oids), struct.pack(f"!{len(oids)}i", *oids))


def bind(*values, portal="", statement="", is_binary=False):
    sized = (struct.pack("!i", len(value)) + value for value in values)
    return message(b"B", portal, statement, 1, int(is_binary), len(values), *sized, 0)


def execute(portal="", rows=0):
    return message(b"E", portal, struct.pack("!i", rows))


def report(body):
    """The fields of an error, by their letters."""
    return {field[:1]: field[1:] for field in body.decode().split("\0") if field}


class Wire:
    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), TIMEOUT_S)
        self._file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()
        self.socket.close()

    def ask(self, *messages):
        """Each answer's kind and body, up to ReadyForQuery or the end of the connection."""
        self.socket.sendall(b"".join(messages))
        answers = []
        while head := self._file.read(5):
            answers.append((chr(head[0]), self._file.read(int.from_bytes(head[1:]) - 4)))
            if head[:1] == b"Z":
                break
        return answers

    def kinds(self, *messages):
        return "".join(kind for kind, _ in self.ask(*messages))

    def states(self, *messages):
        return [report(body)["C"] for kind, body in self.ask(*messages) if kind == "E"]
