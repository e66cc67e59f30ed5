"""A cluster whose network, disks and clocks a test can break.

Each node listens on one address, and is known to the others by that of its relay.
"""

import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import psutil

import kalends
from kalends_cli.local import layout, ports
from tests.cluster.harness import Cluster, wait_for
from tests.cluster.relay import Relays

_ALTERED_NODE = Path(__file__).with_name("altered_node.py")


def logged_bugs(folder):
    """Yields what a node logged as its own fault, even if a retry hid that from every client."""
    for path in sorted(folder.glob("*.log")):
        if count := path.read_text().count('"event": "internal error"'):
            yield f"{path} holds {count} internal errors"


class Stage(Cluster):
    def __init__(self, folder, confignodes=3, datanodes=3, frontends=2, *, defects=()):
        """Every node has the `defects`, which are keys of `altered_node.DEFECTS`."""
        super().__init__(folder, confignodes, datanodes, frontends)
        self.folder, self._defects = folder, defects
        self._sizes = {"confignode": confignodes, "datanode": datanodes, "frontend": frontends}
        self._looking, self._looked_s, self._callers = threading.Lock(), 0.0, {}
        self.relays = Relays(self._node_calling_from)

    def __enter__(self):
        with ExitStack() as held:
            held.callback(self.relays.close)
            self._lay_out(layout.plan(self._sizes, lambda: ports.claim(held)))
            super().__enter__()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        with self._held:
            super().__exit__()

    def names(self, *roles):
        return [node.name for node in self._local.nodes if node.role in roles]

    def connect(self, database="public"):
        """A client with every frontend's address."""
        addresses = [self.node(name).grpc for name in self.names("frontend")]
        return kalends.connect(addresses, database=database)

    def regions(self, database="public"):
        with self.connect() as db:
            query = "SELECT * FROM system.regions WHERE database = $1 ORDER BY id"
            return db.query(query, [database]).to_pylist()

    def config_leader(self):
        with self.connect() as db:
            return db.query("SELECT name FROM system.nodes WHERE is_leader")["name"][0].as_py()

    def wait_until_sound(self):
        """Until every node is up and every replica is in sync."""
        unsound = (
            "SELECT state FROM system.nodes WHERE state <> 'up' "
            "UNION ALL SELECT state FROM system.regions WHERE state <> 'ready'"
        )

        def is_sound():
            with suppress(kalends.UnavailableError), self.connect() as db:
                return not db.query(unsound)

        wait_for(is_sound, "every replica to be in sync")

    def send(self, name, number):
        self._send([name], number)

    def exit_status(self, name):
        return self._local.exit_status(self.node(name))

    @contextmanager
    def disks_full(self, *names):
        with ExitStack() as flags:
            for flag in (self._switches(name) / "full" for name in names):
                flag.touch()
                flags.callback(flag.unlink)
            yield

    def step_clock(self, name, ahead_s):
        draft = self._switches(name) / "draft"
        draft.write_text(str(ahead_s))
        draft.replace(draft.with_name("clock"))

    def halt(self, name, point, cause=lambda: None):
        """Freezes a frontend at one of `altered_node.HALTS`, to which `cause` may bring it."""
        (self._switches(name) / point).touch()
        cause()
        process = psutil.Process(self.pid(name))
        wait_for(lambda: process.status() == psutil.STATUS_STOPPED, f"{name} to halt {point}")

    def halts(self, point):
        """Returns how often a frontend has frozen there."""
        logs = (self.folder / "switches").glob("*/halted")
        return sum(log.read_text().splitlines().count(point) for log in logs)

    def bugs(self):
        return logged_bugs(self.folder)

    def _switches(self, name):
        return self.folder / "switches" / name

    def _lay_out(self, nodes):
        relayed = {node.name: self.relays.add(node.name, node.grpc) for node in nodes}
        group = {node.name: relayed[node.name] for node in nodes if node.role == "confignode"}
        peers = ["--peers", ",".join(f"{name}={address}" for name, address in group.items())]
        config = ["--config", ",".join(group.values())]
        altered = []
        for node in nodes:
            switches = self._switches(node.name)
            switches.mkdir(parents=True)
            for defect in self._defects:
                (switches / defect).touch()
            flags = peers if node.name in group else [*config, "--advertise", relayed[node.name]]
            program = [sys.executable, "-P", str(_ALTERED_NODE), str(switches)]
            altered.append(replace(node, flags=flags, program=program))
        layout.write(self.folder, altered)

    def _node_calling_from(self, port):
        """One look at the sockets serves all who waited for it.

        A look for each would be so slow, after a cut, that callers gave up and connected again.
        """
        asked_s = time.monotonic()
        with self._looking:
            if self._looked_s < asked_s:
                self._looked_s, self._callers = time.monotonic(), dict(self._ports_of_nodes())
            return self._callers.get(port)

    def _ports_of_nodes(self):
        for node in self._local.nodes:
            with suppress(psutil.Error):
                pid = self.pid(node.name)
                connections = psutil.Process(pid).net_connections("tcp") if pid else ()
                yield from ((each.laddr.port, node.name) for each in connections)
