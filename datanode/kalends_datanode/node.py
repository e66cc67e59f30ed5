"""The datanode role: its store, its background work and its service, started and stopped as one."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from prometheus_client import Metric

from kalends.v1.backup_pb2_grpc import add_CutServiceServicer_to_server
from kalends.v1.datanode_pb2_grpc import DatanodeServiceStub, add_DatanodeServiceServicer_to_server
from kalends.v1.derived_pb2_grpc import DerivedServiceStub, add_DerivedServiceServicer_to_server
from kalends.v1.filters_pb2_grpc import FilterServiceStub
from kalends.v1.polling_pb2_grpc import PollServiceStub, add_PollServiceServicer_to_server
from kalends.v1.replication_pb2_grpc import add_ReplicationServiceServicer_to_server
from kalends_common import rpc
from kalends_common.clock import Clock, SteadyClock
from kalends_common.cluster.member import Member
from kalends_common.files.disk import Disk
from kalends_common.limits import Limits
from kalends_common.rpc import in_process
from kalends_datanode import draining
from kalends_datanode.backup_cut import CutService
from kalends_datanode.derived.committing import Committer
from kalends_datanode.derived.polling import PollService
from kalends_datanode.derived.service import DerivedService
from kalends_datanode.filters import FilterService
from kalends_datanode.metrics import follower_lags, scan_totals, storage_gauges
from kalends_datanode.replication.driver import ReplicationDriver
from kalends_datanode.replication.service import ReplicationService
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.scopes import ScopeReader
from kalends_datanode.service import DatanodeService
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.writes import RegionWriter


class Datanode:
    """One datanode, whose parts are made here and whose services are added to a gRPC server."""

    def __init__(
        self,
        server: rpc.Server,
        member: Member,
        data_dir: Path,
        limits: Limits,
        disk: Disk | None = None,
        clock: Clock | None = None,
    ) -> None:
        cache = ScanCache(limits.memory_bytes // 4)
        self._member = member
        disk = disk or Disk()
        self._store = Store(disk, data_dir, member.node.name, clock or SteadyClock(), cache.forget)
        self._maintenance = Maintenance(self._store, limits)
        self._writer = RegionWriter(self._store, self._maintenance, limits)
        self._filters = FilterService(server, limits)
        self._service = DatanodeService(
            self._store,
            self._maintenance,
            self._writer,
            cache,
            self._filters,
            member.catalog_since,
            limits,
        )
        reader = ScopeReader(cache, self._filters)
        committer = Committer(self._store, self._maintenance, self._writer, reader, limits)
        derived = DerivedService(self._store, committer, self._service.held, self._service.catch_up)
        server.add("DerivedService", add_DerivedServiceServicer_to_server, derived)
        polling = PollService(self._store, self._service.catch_up)
        server.add("PollService", add_PollServiceServicer_to_server, polling)
        self._storage_gauges = partial(storage_gauges, self._store, cache, data_dir, limits)
        self.replication = ReplicationDriver(member, disk, self._store, self._maintenance)
        self._peers = ReplicationService(
            self.replication, disk, self._store, self._service.catch_up
        )
        server.add("ReplicationService", add_ReplicationServiceServicer_to_server, self._peers)
        cuts = CutService(
            self._store, self.replication, committer.commit_lock, self._service.catch_up
        )
        server.add("CutService", add_CutServiceServicer_to_server, cuts)
        member.failed_regions = self.replication.failed_regions
        server.set_health_check(lambda: not member.failed_regions())
        member.on_catalog(self._store.follow)
        member.on_catalog(self.replication.follow)
        member.channels.in_process_stubs[DatanodeServiceStub, member.node.address] = partial(
            in_process.InProcessStub, self._service, ["Write"], ["Pin", "scan"]
        )
        member.channels.in_process_stubs[FilterServiceStub, member.node.address] = partial(
            in_process.InProcessStub, self._filters, ["Push"], []
        )
        member.channels.in_process_stubs[PollServiceStub, member.node.address] = partial(
            in_process.InProcessStub, polling, ["PollChanges"], []
        )
        member.channels.in_process_stubs[DerivedServiceStub, member.node.address] = partial(
            in_process.InProcessStub,
            derived,
            ["ReadJournals", "ReadLedger", "ReadOutcome"],
            ["CommitInSteps"],
        )
        server.add("DatanodeService", add_DatanodeServiceServicer_to_server, self._service)

    def start(self) -> None:
        """Replays every region's log, and then serves. The node must have joined the cluster."""
        self._store.follow(self._member.catalog)
        self.replication.start()
        self._maintenance.start()
        self._filters.start()
        self._service.serving = True

    def metrics(self) -> Iterator[Metric]:
        yield from scan_totals()
        yield follower_lags(self.replication.lags())
        yield from self._storage_gauges()

    def drain(self) -> None:
        """Hands the node's regions to other replicas, and lets requests under way end."""
        if self._service.serving:
            draining.hand_over(self._member)
            self._service.reads.wait_until_idle(draining.READS_TIMEOUT_S)
            self._service.serving = False
            self._service.writes.wait_until_idle(draining.WRITES_TIMEOUT_S)

    def stop(self) -> None:
        """Stops every thread and closes the logs.

        It flushes nothing: all that was acknowledged is logged.
        """
        self._service.serving = False
        self._filters.stop()
        self.replication.stop()
        self._maintenance.stop()
        self._store.close()
        self._peers.close()
