"""Puts a config node together: Raft, the replicated state, the leader's duties and the service."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from prometheus_client import Metric

from kalends.v1.config_pb2_grpc import ConfigServiceStub, add_ConfigServiceServicer_to_server
from kalends_common import rpc
from kalends_common.cluster.member import Member
from kalends_common.limits import Limits
from kalends_common.rpc.in_process import InProcessStub
from kalends_confignode.cluster.frontends import FrontendDirectory
from kalends_confignode.cluster.leader import Leader, ReplicatedState
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.cluster.membership import Membership
from kalends_confignode.cluster.versioning import VersionNegotiator
from kalends_confignode.metrics import cluster_state, raft_state, rollups
from kalends_confignode.placement.driver import PlacementDriver
from kalends_confignode.raft import Raft
from kalends_confignode.scheduler.driver import SchedulerDriver
from kalends_confignode.service import query_checks
from kalends_confignode.service.config_service import ConfigService


class ConfigNode:
    """The config node role of a process.

    `peers` gives the founding config nodes' addresses by name. Any other joins by registering.
    """

    def __init__(
        self,
        server: rpc.Server,
        member: Member,
        data_dir: Path,
        peers: Mapping[str, str],
        limits: Limits,
        minimum_every: str = "1s",
    ) -> None:
        minimum_every_ns = query_checks.parse_minimum_every(minimum_every)
        name, replicated = member.node.name, ReplicatedState()
        # Not the member's channels: it leaves, and closes those, before this node stops.
        self._channels = rpc.Channels(member.security)
        self._channels.in_process_stubs = member.channels.in_process_stubs
        self._raft = raft = Raft(
            name, peers, data_dir / "raft", replicated, server, self._channels, self._on_change
        )
        leader = Leader(raft, replicated, member.max_cluster_version)
        liveness = Liveness(lambda: raft.leader_term)
        membership = Membership(raft, set(peers), leader, liveness)
        frontends = FrontendDirectory(replicated, liveness, self._channels)
        self._scheduler = SchedulerDriver(
            lambda: raft.leader_term, replicated, leader, liveness, frontends, self._channels
        )
        self._placement = PlacementDriver(
            lambda: raft.leader_term, replicated, leader, self._channels
        )
        service = ConfigService(
            name,
            leader,
            membership,
            liveness,
            VersionNegotiator(raft, leader, liveness),
            self._placement,
            frontends,
            self._scheduler,
            limits,
            minimum_every_ns,
            member.security,
        )
        self._cluster_state = partial(cluster_state, name, replicated, liveness)
        self._rollups = partial(rollups, self._scheduler)
        server.add("ConfigService", add_ConfigServiceServicer_to_server, service)
        member.channels.in_process_stubs[ConfigServiceStub, member.node.address] = partial(
            InProcessStub, service, ["GetCatalog", "ListContinuousQueries"], []
        )

    def start(self) -> None:
        self._raft.start()
        self._scheduler.start()
        self._placement.start()

    def stop(self) -> None:
        self._placement.stop()
        self._scheduler.stop()
        self._raft.resign()
        self._raft.stop()
        self._channels.close()

    def metrics(self) -> Iterator[Metric]:
        """Yields this node's Raft metrics and, while it leads, those of the whole cluster."""
        yield from raft_state(self._raft)
        if self._raft.leader_term is not None:
            yield from self._cluster_state()
            yield from self._rollups()

    def _on_change(self) -> None:
        self._scheduler.wake()
