"""Gives the failure detector its clock, and replicates what the plan decides, on the leader."""

import threading
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from kalends.v1 import datanode_pb2, placement_pb2
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends.v1.datanode_pb2_grpc import DatanodeServiceStub
from kalends_common import rpc
from kalends_common.catalog.catalog import Region, Role
from kalends_common.logs import log, presentable
from kalends_confignode.cluster.leader import Leader, ReplicatedState
from kalends_confignode.placement.failure_detector import FailureDetector, Health
from kalends_confignode.placement.plan import plan, reassignments

_TICK_S = 0.1
_MAX_REGIONS_PER_COMMAND = 200
_NOTIFY_TIMEOUT_S = 2.0


class PlacementDriver:
    """The thread that checks the datanodes' health ten times a second, and reassigns regions."""

    def __init__(
        self,
        term: Callable[[], int | None],
        replicated: ReplicatedState,
        leader: Leader,
        channels: rpc.Channels,
    ) -> None:
        self._current_term, self._replicated, self._leader = term, replicated, leader
        self._channels = channels
        self._lock = threading.Lock()
        self._term: int | None = None
        self._detector, self._health = FailureDetector(), Health()
        self._settled: tuple[int, Health] | None = None
        """The catalog version and the `Health` for which the plan last had nothing to do."""
        self._notifications: list[Any] = []
        self._stopped = threading.Event()
        self._ticker = threading.Thread(target=self._tick_forever, name="placement", daemon=True)

    @property
    def dead(self) -> frozenset[str]:
        """The names of the datanodes that the failure detector takes for dead."""
        return self._health.dead

    def start(self) -> None:
        self._ticker.start()

    def stop(self) -> None:
        """Ends the thread without waiting for it. A proposal under way ends when Raft stops."""
        self._stopped.set()

    def hear(self, name: str) -> None:
        """Records a heartbeat from a datanode that is serving."""
        with self._lock:
            self._detector.hear(name)

    def note_step_down(self, request: placement_pb2.ChangeInSyncRequest) -> None:
        """Tells the failure detector of each primary that asks in `request` for a successor.

        Balancing then does not give that datanode its region straight back.
        """
        if region_ids := [change.region_id for change in request.changes if change.successor]:
            with self._replicated.reading() as state, self._lock:
                regions = state.catalog().regions
                for name in {regions[id_].primary for id_ in region_ids if id_ in regions}:
                    self._detector.suspect(name)

    def _tick_forever(self) -> None:
        before_s = time.monotonic()
        while not self._stopped.wait(_TICK_S):
            now_s = time.monotonic()
            try:
                if decisions := self._decide(now_s - before_s):
                    self._carry_out(decisions)
            except Exception as error:
                if not self._stopped.is_set():
                    log.warning("regions were not reassigned", cause=presentable(error).message)
            before_s = now_s

    def _decide(self, elapsed_s: float) -> list[Region]:
        term = self._current_term()
        with self._replicated.reading() as state:
            datanodes = [n.name for n in state.nodes.values() if n.role.plays(Role.DATANODE)]
            with self._lock:
                if term is None or term != self._term:
                    self._term, self._detector = term, FailureDetector()
                self._detector.pass_time(elapsed_s)
                self._health = self._detector.health(datanodes)
            if term is None or self._settled == (state.version, self._health):
                return []
            decisions = list(islice(plan(state.catalog(), self._health), _MAX_REGIONS_PER_COMMAND))
            self._settled = None if decisions else (state.version, self._health)
            return decisions

    def _carry_out(self, decisions: list[Region]) -> None:
        for region in decisions:
            log.info(
                "reassigning",
                region=region.id,
                primary=region.primary,
                replicas=sorted(region.replicas),
                in_sync=sorted(region.in_sync),
            )
        command = ConfigCommand(reassignments=reassignments(decisions))
        self._notify_datanodes(self._leader.propose(command).catalog_version)

    def _notify_datanodes(self, version: int) -> None:
        """Asks the live datanodes to fetch this version of the catalog, and does not wait.

        A call that fails does no harm, since a datanode's next heartbeat tells it too.
        """
        with self._replicated.reading() as state:
            addresses = [n.address for n in state.nodes.values() if n.name in self._health.live]
        request = datanode_pb2.SyncCatalogRequest(version=version)
        # A call lasts only while it is referred to.
        self._notifications = [
            self._channels.stub(DatanodeServiceStub, address).SyncCatalog.future(
                request, timeout=_NOTIFY_TIMEOUT_S
            )
            for address in addresses
        ]
