"""A config node: Raft, the state that it replicates, the scheduler and the service."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from prometheus_client import Metric

from common import rpc
from common.limits import Limits
from common.member import Member
from confignode import wire
from confignode.frontends import Frontends
from confignode.leader import Leader
from confignode.liveness import Liveness
from confignode.monitoring.cluster import cluster_state, raft_state
from confignode.monitoring.rollups import rollups
from confignode.placement.driver import Placement
from confignode.raft import Raft
from confignode.replica import Replica
from confignode.roster import Roster
from confignode.scheduler.driver import Driver
from confignode.service import ConfigService
from confignode.upkeep.driver import Upkeep
from confignode.versioning import Versioning
from kalends.v1.config_pb2_grpc import add_ConfigServiceServicer_to_server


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
