"""Real nodes on loopback, for tests: start them, talk to them, kill them, pause them."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil

from kalends import errors
from kalends_cli.local.cluster import LocalCluster
from kalends_cli.node import cluster_file, security
from kalends_common.access.secret import ClusterSecret
from kalends_common.access.security import Security

KALENDS = [sys.executable, "-P", "-m", "kalends_cli"]
PATIENCE_S = 90

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, what, patience_s=PATIENCE_S):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Gave up waiting for {what}.")
        time.sleep(0.05)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def run_kalends(*arguments, stdin="", cwd=None, **environment):
    """Runs the command to its end. Whatever it is given, it may not show a traceback."""
    done = subprocess.run(
        [*KALENDS, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
        timeout=2 * PATIENCE_S,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


@dataclass(frozen=True)
class Database:
    """One database through one frontend's HTTP listener. A refusal raises its `kalends.Error`."""

    http: str
    name: str = "public"
    authorization: str | None = None

    def sql(self, text, **settings):
        """The rows of one statement, as lists of JSON values."""
        return self.reply(text, **settings)["rows"]

    def reply(self, text, **settings):
        """The whole answer: `columns`, `rows`, `warnings` and `stats`."""
        return json.loads(self._post("/sql", text, settings))

    def write(self, lines, **parameters):
        """Stores line protocol."""
        self._post("/write", lines, parameters)

    def _post(self, route, text, parameters):
        query = urllib.parse.urlencode({"db": self.name} | parameters)
        request = urllib.request.Request(
            f"http://{self.http}{route}?{query}", text.encode(), {"Content-Type": "text/plain"}
        )
        if self.authorization:
            request.add_header("Authorization", self.authorization)
        try:
            with _OPENER.open(request, timeout=PATIENCE_S) as reply:
                return reply.read()
        except urllib.error.HTTPError as refusal:
            with refusal:
                error = json.load(refusal)["error"]
        raise errors.BY_CODE[error["code"]](error["message"])


def security_of(folder):
    """For `rpc.Channels`, to call the nodes of the cluster or `serve` in that folder as a peer."""
    return Security(ClusterSecret(security.own_secret(folder)))


class Standalone:
    """`kalends serve` on free ports, which differ each time that it starts."""

    def __init__(self, folder: Path, *flags, kalends=KALENDS):
        self.folder, self.log, self._flags = folder / "data", folder / "serve.log", flags
        self._kalends = kalends

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self, grpc="127.0.0.1:0"):
        ports = ["--http", "127.0.0.1:0", "--grpc", grpc, "--pg", "127.0.0.1:0"]
        command = [*self._kalends, "serve", "--data-dir", self.folder, *ports, *self._flags]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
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
    """What `kalends cluster up` starts, with nodes named as in `datanode-2`."""

    def __init__(self, folder: Path, confignodes=1, datanodes=1, frontends=1):
        sizes = {"confignode": confignodes, "datanode": datanodes, "frontend": frontends}
        self.folder, self._local = folder, LocalCluster(folder, sizes)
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
        """Has `.grpc` and `.http`."""
        return self._local.node(name)

    def pid(self, name):
        return self._local.pid(self.node(name))

    def database(self, name="public", through="frontend-1"):
        return Database(self.node(through).http, name)

    def start(self, *names):
        """Here and below, no names means every node."""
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
