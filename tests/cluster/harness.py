"""Runs real nodes on loopback for tests, which can query, stop, kill and pause them."""

import json
import os
import signal
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from kalends import errors
from kalends_cli.local.cluster import LocalCluster
from kalends_cli.node import cluster_file, security
from kalends_common.access.secret import ClusterSecret
from kalends_common.access.security import Security
from tests.cluster import processes

KALENDS = [*processes.PYTHON, "-m", "kalends_cli"]
TIMEOUT_S = 90
"""How long a test waits for anything. It is generous, since only a failure takes that long."""

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, what, timeout_s=TIMEOUT_S):
    """Calls `condition` until it returns a true value, and returns that. `what` names the wait."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what}.")
        time.sleep(0.05)
    return value


def is_alive(pid):
    """Says whether a process exists and has not exited."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run_kalends(*arguments, stdin="", cwd=None, **environment):
    """Runs `kalends` to its end, and fails if it shows a traceback, whatever it was given."""
    done = processes.run(
        [*KALENDS, *map(str, arguments)],
        stdin_text=stdin,
        cwd=cwd,
        env=os.environ | environment,
        timeout_s=2 * TIMEOUT_S,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


@dataclass(frozen=True)
class Database:
    """An HTTP client of one database on one frontend. A refusal raises its `kalends.Error`."""

    http: str
    name: str = "public"
    authorization: str | None = None

    def sql(self, text, **settings):
        """Runs one statement, and returns its rows as lists of JSON values."""
        return self.reply(text, **settings)["rows"]

    def reply(self, text, **settings):
        """Runs one statement, and returns its `columns`, `rows`, `warnings` and `stats`."""
        return json.loads(self._post("/sql", text, settings))

    def write(self, lines, **parameters):
        """Writes rows in line protocol."""
        self._post("/write", lines, parameters)

    def _post(self, route, text, parameters):
        query = urllib.parse.urlencode({"db": self.name} | parameters)
        request = urllib.request.Request(
            f"http://{self.http}{route}?{query}", text.encode(), {"Content-Type": "text/plain"}
        )
        if self.authorization:
            request.add_header("Authorization", self.authorization)
        try:
            with _OPENER.open(request, timeout=TIMEOUT_S) as reply:
                return reply.read()
        except urllib.error.HTTPError as refusal:
            with refusal:
                error = json.load(refusal)["error"]
        raise errors.BY_CODE[error["code"]](error["message"])


@contextmanager
def new_database(node):
    """Creates a database with a new name on a standalone node, and drops it afterwards."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    node.database().sql(f"CREATE DATABASE {name}")
    yield node.database(name)
    node.database().sql(f"DROP DATABASE IF EXISTS {name}")


def security_of(folder):
    """Returns what `rpc.Channels` needs to call the nodes of that folder as their peer."""
    return Security(ClusterSecret(security.own_secret(folder)))


class Standalone:
    """A `kalends serve` process on free ports, which differ each time that it starts.

    Once started, it has `.http`, `.grpc` and `.pg` as host:port. `kalends` is the command to run.
    The process is forked, unless `is_fresh` asks for a new interpreter, as measuring memory does.
    """

    def __init__(self, folder: Path, *flags, kalends=KALENDS, is_fresh=False):
        self.folder, self.log, self._flags = folder / "data", folder / "serve.log", flags
        self._kalends = kalends
        self._popen = subprocess.Popen if is_fresh else processes.start

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self, grpc="127.0.0.1:0"):
        ports = ["--http", "127.0.0.1:0", "--grpc", grpc, "--pg", "127.0.0.1:0"]
        command = [*self._kalends, "serve", "--data-dir", self.folder, *ports, *self._flags]
        with self.log.open("ab") as log:
            self.process = self._popen(command, stdout=log, stderr=log)
        try:
            (entry,) = wait_for(self._entries, "kalends serve")
        except BaseException:
            self.kill()
            raise
        self.http, self.grpc, self.pg = entry.http, entry.grpc, entry.pg

    def kill(self):
        self.process.kill()
        self.process.wait()

    def database(self, name="public"):
        return Database(self.http, name)

    def _entries(self):
        assert self.process.poll() is None, self.log.read_text()[-4_000:]
        return [e for e in cluster_file.read(self.folder) if e.pid == self.process.pid]


class Cluster:
    """The processes that `kalends cluster up` starts, with names such as `datanode-2`.

    A method that takes the names of nodes acts on every node if it is given none.
    """

    def __init__(self, folder: Path, confignodes=1, datanodes=1, frontends=1):
        sizes = {"confignode": confignodes, "datanode": datanodes, "frontend": frontends}
        self.folder, self._local = folder, LocalCluster(folder, sizes, processes.start)
        self.secret_flags = ["--cluster-secret-file", folder / security.SECRET_FILE]

    def __enter__(self):
        self._local.__enter__()
        try:
            self.start()
        except BaseException:
            self._local.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self._local.__exit__()

    def node(self, name):
        """Returns a node's place in the cluster, which has `.grpc`, `.http` and `.flags`."""
        return self._local.node(name)

    def pid(self, name):
        return self._local.pid(self.node(name))

    def database(self, name="public", through="frontend-1"):
        return Database(self.node(through).http, name)

    def start(self, *names):
        self._local.start(self._nodes(names))

    def stop(self, *names):
        self._local.stop(self._nodes(names))

    def kill(self, *names):
        self._send(names, signal.SIGKILL)
        wait_for(lambda: not any(map(self._local.pid, self._nodes(names))), "the nodes to die")

    def pause(self, *names):
        self._send(names, signal.SIGSTOP)

    def resume(self, *names):
        self._send(names, signal.SIGCONT)

    def _send(self, names, number):
        for node in self._nodes(names):
            self._local.send(node, number)

    def _nodes(self, names):
        return [self.node(name) for name in names] or self._local.nodes
