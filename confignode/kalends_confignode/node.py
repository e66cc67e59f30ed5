"""A config node: Raft, the state that it replicates, the scheduler and the service."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from prometheus_client import Metric

from kalends.v1.config_pb2_grpc import add_ConfigServiceServicer_to_server
from kalends_common import rpc
from kalends_common.cluster.member import Member
from kalends_common.limits import Limits
from kalends_confignode import wire
from kalends_confignode.frontends import Frontends
from kalends_confignode.leader import Leader
from kalends_confignode.liveness import Liveness
from kalends_confignode.monitoring.cluster import cluster_state, raft_state
from kalends_confignode.monitoring.rollups import rollups
from kalends_confignode.placement.driver import Placement
from kalends_confignode.raft import Raft
from kalends_confignode.replica import Replica
from kalends_confignode.roster import Roster
from kalends_confignode.scheduler.driver import Driver
from kalends_confignode.service import ConfigService
from kalends_confignode.upkeep.driver import Upkeep
from kalends_confignode.versioning import Versioning


class ConfigNode:
    """`peers` are the founding config nodes. Any other joins by registering."""

    def __init__(
        self,
        server: rpc.Server,
        member: Member,
        data_dir: Path,
        peers: Mapping[str, str],
        limits: Limits,
        minimum_every: str = "1s",
    ) -> None:
        minimum_every_ns = wire.parse_minimum_every(minimum_every)
        name, replica = member.node.name, Replica()
        # Not the member's channels: it leaves, and closes those, before this node stops.
        self._channels = rpc.Channels(member.security)
        self._raft = raft = Raft(
            name, peers, data_dir / "raft", replica, server, self._channels, self._on_change
        )
        leader = Leader(raft, replica, member.max_cluster_version)
        liveness = Liveness(lambda: raft.leader_term)
        roster = Roster(raft, set(peers), leader, liveness)
        frontends = Frontends(replica, liveness, self._channels)
        self._scheduler = Driver(lambda: raft.leader_term, replica, leader, frontends)
        self._upkeep = Upkeep(
            lambda: raft.leader_term, replica, leader, liveness, frontends, self._channels
        )
        self._placement = Placement(lambda: raft.leader_term, replica, leader, self._channels)
        service = ConfigService(
            name,
            leader,
            roster,
            liveness,
            Versioning(raft, leader, liveness),
            self._placement,
            frontends,
            self._scheduler,
            self._upkeep,
            limits,
            minimum_every_ns,
            member.security,
        )
        self._cluster_state = partial(cluster_state, name, replica, liveness)
        self._rollups = partial(rollups, replica, self._scheduler, self._upkeep)
        server.add("ConfigService", add_ConfigServiceServicer_to_server, service)

    def start(self) -> None:
        self._raft.start()
        self._scheduler.start()
        self._upkeep.start()
        self._placement.start()

    def stop(self) -> None:
        self._placement.stop()
        self._upkeep.stop()
        self._scheduler.stop()
        self._raft.resign()
        self._raft.stop()
        self._channels.close()

    def metrics(self) -> Iterator[Metric]:
        yield from raft_state(self._raft)
        if self._raft.leader_term is not None:
            yield from self._cluster_state()
            yield from self._rollups()

    def _on_change(self) -> None:
        self._scheduler.wake()
