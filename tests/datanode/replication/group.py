"""Whole datanodes over real gRPC and real files. The test plays the config nodes."""

import errno
import threading
from dataclasses import replace
from types import SimpleNamespace

from kalends.errors import UnavailableError
from kalends.v1 import datanode_pb2 as pb
from kalends.v1.datanode_pb2_grpc import DatanodeServiceStub
from kalends.v1.derived_pb2_grpc import DerivedServiceStub
from kalends.v1.replication_pb2_grpc import ReplicationServiceStub
from kalends_common import rpc
from kalends_common.calendar import Precision
from kalends_common.catalog.catalog import Catalog, Database, Node, Region, Role
from kalends_common.catalog.tables import Tables
from kalends_common.files.disk import AppendFile, Disk, room_for
from kalends_common.limits import Limits
from kalends_datanode.node import Datanode
from tests.cluster.harness import wait_for
from tests.datanode.rig import METER, REGION, ROLLUP, rows_in, scan_request, write_request


class FaultyDisk(Disk):
    def __init__(self):
        self.is_full = self.fails_to_sync = False

    def open(self, path):
        disk = self

        class File(AppendFile):
            def append(self, data):
                with room_for(path):
                    if disk.is_full:
                        raise OSError(errno.ENOSPC, "No space left on device")
                super().append(data)

            def sync(self):
                if disk.fails_to_sync:
                    raise OSError(errno.EIO, "Input/output error")
                super().sync()

        return File(path)


class Member:
    """One datanode's view of the group."""

    dead = frozenset()

    def __init__(self, group, name):
        self.node, self.catalog = SimpleNamespace(name=name, address=""), Catalog()
        self.in_process_stubs = {}
        self.config = self.channels = self
        self._group, self._listeners, self._lock = group, [], threading.Lock()

    def on_catalog(self, listener):
        self._listeners.append(listener)

    def refresh(self):
        if self._group.is_cut(self.node.name, "config"):
            raise UnavailableError("The config nodes do not answer.")
        with self._lock:
            catalog = self._group.catalog
            for listener in self._listeners:
                listener(catalog)
            self.catalog = catalog
        return catalog

    def catalog_since(self, version):
        return self.catalog if self.catalog.version >= version else self.refresh()

    def change(self, _, request):
        for change in request.changes:
            self._group.decide(change)
        return SimpleNamespace(catalog_version=self._group.catalog.version)

    def stub(self, kind, address):
        nodes = self._group.catalog.nodes.values()
        names = [node.name for node in nodes if node.address == address]
        if any(self._group.is_cut(self.node.name, name) for name in names):
            raise rpc.NoAnswerError("The network is cut.")
        return self._group.channels.stub(kind, address)


class Group:
    """One region, whose first primary is `a`."""

    def __init__(self, folder, names="abc", replicas="abc", **limits):
        self.folder, self.limits = folder, Limits(**limits)
        self.channels, self.running, self.cut = rpc.Channels(), {}, set()
        self.disks = {name: FaultyDisk() for name in names}
        self.now_ms = dict.fromkeys(names, 1_000_000)
        self.catalog = Catalog(tables=Tables([METER, ROLLUP]))
        self._replicas = len(replicas)
        self._lock = threading.Lock()
        nodes = {name: Node(name, Role.DATANODE, "127.0.0.1:0", "", "", 1) for name in names}
        self.publish(Region(REGION, "a", 1, frozenset(replicas), frozenset(replicas)), nodes=nodes)

    def __enter__(self):
        for name in self.disks:
            self.start(name, is_first=True)
        return self

    def __exit__(self, *_):
        for name in list(self.running):
            self.stop(name)
        self.channels.close()

    @property
    def region(self):
        return self.catalog.regions[REGION]

    def start(self, name, is_first=False):
        server, member = rpc.Server("127.0.0.1:0"), Member(self, name)
        disk, clock = self.disks[name], lambda: self.now_ms[name]
        node = Datanode(server, member, self.folder / name, self.limits, disk, clock)
        server.start()
        moved = replace(self.catalog.nodes[name], address=server.address)
        is_restart = self.region.primary == name and not is_first
        self.change(epoch=self.region.epoch + is_restart, nodes={**self.catalog.nodes, name: moved})
        member.refresh()
        node.start()
        self.running[name] = SimpleNamespace(server=server, member=member, node=node)
        member.refresh()

    def stop(self, name):
        running = self.running.pop(name)
        running.server.stop(0)
        running.node.stop()

    def is_cut(self, one, other):
        return one in self.cut or other in self.cut or frozenset([one, other]) in self.cut

    def publish(self, region, **changes):
        version = self.catalog.version + 1
        regions = (replace(region, version=version),)
        database = Database("public", Precision.MS, regions=regions, replicas=self._replicas)
        databases = {"public": database}
        self.catalog = replace(self.catalog, version=version, databases=databases, **changes)

    def change(self, nodes=None, tables=None, **changes):
        """Sets of datanodes are given as strings of their names."""
        sets = {key: frozenset(changes[key]) for key in changes.keys() & {"in_sync", "replicas"}}
        with self._lock:
            nodes, tables = nodes or self.catalog.nodes, tables or self.catalog.tables
            self.publish(replace(self.region, **changes | sets), nodes=nodes, tables=tables)
        self.spread()

    def spread(self):
        for name, running in list(self.running.items()):
            if not self.is_cut(name, "config"):
                running.member.refresh()

    def promote(self, name, **changes):
        self.change(primary=name, epoch=self.region.epoch + 1, **changes)

    def decide(self, change):
        with self._lock:
            region = self.region
            if (change.epoch, change.version) == (region.epoch, region.version):
                if change.successor:
                    region = replace(region, primary=change.successor, epoch=region.epoch + 1)
                self.publish(replace(region, in_sync=frozenset(change.in_sync)))
        self.spread()

    def wait_until_in_sync(self, names):
        wait_for(lambda: self.region.in_sync == frozenset(names), f"{names} to be in sync")

    def store(self, name):
        return self.running[name].node._store

    def log(self, name):
        return self.store(name).replica(REGION).region.log

    def files(self, name, pattern):
        return sorted((self.folder / name / "regions").rglob(pattern))

    def ask(self, name, call):
        """One try. `call` is given an object with a stub for each service."""
        address = self.catalog.nodes[name].address
        stubs = SimpleNamespace(
            data=self.channels.stub(DatanodeServiceStub, address),
            derived=self.channels.stub(DerivedServiceStub, address),
            replication=self.channels.stub(ReplicationServiceStub, address),
        )
        with rpc.calling(name):
            return call(stubs)

    def insist(self, call):
        """Asks the primary until it no longer refuses, as a frontend does."""

        def attempt():
            try:
                return [self.ask(self.region.primary, call)]
            except rpc.StaleCatalogError:
                return None

        return wait_for(attempt, "the primary to serve")[0]

    def write(self, rows, request_id="", table=METER):
        self.insist(writing(rows, request_id, table))

    def rows(self, table=METER):
        return self.insist(reading(table))

    def flush(self):
        self.insist(lambda stubs: stubs.data.Flush(pb.FlushRequest(region_ids=[REGION])))


def writing(rows, request_id="", table=METER):
    return lambda stubs: stubs.data.Write(write_request(table, {REGION: rows}, request_id))


def reading(table=METER):
    request = scan_request(table, regions=[REGION])
    return lambda stubs: sorted(rows_in(stubs.data.Scan(request), table))
