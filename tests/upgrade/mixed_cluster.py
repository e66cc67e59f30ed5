"""A cluster of two releases, which only their own `kalends cluster` commands start and stop."""

import re

import psutil
import pyarrow as pa

import kalends
from kalends_cli.local import layout
from kalends_cli.local.cluster import LocalCluster
from tests.faults.stage import logged_bugs
from tests.upgrade.stored_rollups import SLICE_ROWS

_LINE = re.compile(r"readings,site=(\w+) batch=(\d+)i,v=(\d+)i (\d+)")


class MixedCluster:
    """Three config nodes, three datanodes and two frontends. It stands in for a fault `Stage`."""

    def __init__(self, folder, first):
        self.folder, self._first = folder, first
        self.errors = []
        """Whatever a client with both frontends' addresses was refused with."""
        self._clients = []

    def __enter__(self):
        self.command(self._first, "up")
        self._nodes = layout.read(self.folder)
        self.releases = {node.name: self._first for node in self._nodes}
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.close()
        self.command(self._first, "down")

    def names(self, *roles):
        return [node.name for node in self._nodes if node.role in roles]

    def addresses(self, role):
        return {node.name: node.grpc for node in self._nodes if node.role == role}

    def connect(self, through="frontend-1"):
        """A client with both frontends' addresses, which tries that one first."""
        addresses = self.addresses("frontend")
        self._clients.append(Client([addresses.pop(through), *addresses.values()], self.errors))
        return self._clients[-1]

    database = connect

    def command(self, release, *arguments, **environment):
        environment["KALENDS_SLICE_ROWS"] = str(SLICE_ROWS)
        done = release.run("cluster", *arguments, "--dir", self.folder, **environment)
        assert done.returncode == 0, done.stderr

    def replace(self, name, release, **environment):
        self.command(release, "upgrade", name, **environment)
        self.releases[name] = release
        assert self.interpreter(name) == str(release.python), f"{name} runs another release"

    def bugs(self):
        return logged_bugs(self.folder)

    def interpreter(self, name):
        """None if the node is stopped."""
        local = LocalCluster(self.folder)
        pid = local.pid(local.node(name))
        return pid and psutil.Process(pid).cmdline()[0]


class Client:
    """The Python client, with the calls of the fault run's workload. It notes every error."""

    def __init__(self, addresses, errors):
        self._db, self._errors = kalends.connect(addresses), errors
        self.close = self._db.close

    def query(self, text):
        return self._noting(self._db.query, text)

    def sql(self, text):
        return [list(row.values()) for row in self.query(text).to_pylist()]

    def write(self, lines, **settings):
        sites, *numbers = zip(*_LINE.findall(lines), strict=True)
        batch, v, time = (pa.array(column).cast(pa.int64()) for column in numbers)
        rows = {"time": time.cast(pa.timestamp("ns", "UTC")), "site": sites, "batch": batch, "v": v}
        self._noting(self._db.write, "readings", pa.table(rows), **settings)

    def subscribe(self, table, since, mode):
        batches = self._db.subscribe(table, since, mode)
        while True:
            yield self._noting(next, batches)

    def _noting(self, call, *arguments, **settings):
        try:
            return call(*arguments, **settings)
        except Exception as error:  # The fault run's clients would excuse an OSError too.
            self._errors.append(f"a client saw {error!r}")
            raise
