"""Ends the calls to a datanode that is paused or cut off, which would otherwise hang.

Two signs are needed, so that a datanode that is only busy is left to finish. The config nodes must
report it dead. It must also have been replaced as a region's primary, or have left this frontend's
health check unanswered.
"""

import threading
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from kalends_common.catalog.catalog import Catalog
from kalends_common.cluster.member import Member

_TICK_S = 0.2
_PROBE_TIMEOUT_S = 1.0


class CallMonitor:
    """A thread that sends health checks to the nodes reported dead, and ends the calls to them.

    It ends a node's calls if a check times out, or if the node is replaced as a region's primary.
    """

    def __init__(self, member: Member) -> None:
        self._member = member
        self._probes: dict[str, Any] = {}
        """The health check under way to each node that is reported dead, by node name."""
        self._silent: set[str] = set()
        """The nodes that are reported dead, and whose latest health check timed out."""
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="call-monitor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        if self._thread.is_alive():
            self._thread.join()

    def is_silent(self, name: str) -> bool:
        """Returns whether the node is reported dead and its latest health check timed out.

        A call to it would most likely hang, and so is not worth making.
        """
        return name in self._silent and name in self._member.dead

    def _watch(self) -> None:
        before = self._member.catalog
        while not self._stopped.wait(_TICK_S):
            catalog = self._member.catalog
            suspects = self._member.dead & catalog.nodes.keys() - {self._member.node.name}
            self._silent &= suspects
            self._probes = {name: call for name, call in self._probes.items() if name in suspects}
            for name in suspects:
                address = catalog.nodes[name].address
                if self._probe_timed_out(name) or _lost_a_region(name, before, catalog):
                    self._member.channels.disconnect(address)
                    self._probes.pop(name, None)
                if name not in self._probes:
                    check = self._member.channels.stub(health_pb2_grpc.HealthStub, address).Check
                    request = health_pb2.HealthCheckRequest()
                    self._probes[name] = check.future(request, timeout=_PROBE_TIMEOUT_S)
            before = catalog

    def _probe_timed_out(self, name: str) -> bool:
        """Collects the node's health check if that has ended, and returns whether it timed out."""
        if name not in self._probes or not self._probes[name].done():
            return False
        if self._probes.pop(name).code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            self._silent.add(name)
        else:
            self._silent.discard(name)
        return name in self._silent


def _lost_a_region(name: str, before: Catalog, after: Catalog) -> bool:
    """Returns whether the node is the primary of some region in `before`, but not in `after`.

    A region that was dropped does not count.
    """
    if before is after:
        return False
    return any(
        old.primary == name and after.regions.get(old.id, old).primary != name
        for old in before.regions.values()
    )
