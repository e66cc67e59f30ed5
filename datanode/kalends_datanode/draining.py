"""Before a datanode stops, its regions go to their other replicas, and its requests end."""

import threading
import time

from kalends.errors import Error
from kalends.v1 import placement_pb2
from kalends_common.catalog.catalog import Catalog
from kalends_common.cluster.member import Member
from kalends_common.logs import log

_HANDOVER_TIMEOUT_S = 8.0
# The config nodes may be stopping too.
_CONFIG_TIMEOUT_S = 3.0
READS_TIMEOUT_S = 20.0
WRITES_TIMEOUT_S = 5.0
_POLL_S = 0.02


class InFlight:
    """Counts the requests that are under way, so that a stopping node can wait for them.

    Each `with` block counts as one request.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # The collector may end a query while this is held.
        self._became_idle = threading.Condition(self._lock)
        self._count, self._is_awaited = 0, False

    def __enter__(self) -> None:
        with self._lock:
            self._count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._count -= 1
            if self._is_awaited:
                self._became_idle.notify_all()

    def wait_until_idle(self, timeout_s: float) -> None:
        with self._lock:
            self._is_awaited = True
            self._became_idle.wait_for(lambda: not self._count, timeout_s)


def hand_over(member: Member) -> None:
    """Asks the config nodes to move this node's regions away, and waits a few seconds for that.

    It waits only for regions in which a majority of the replicas are on other nodes that are alive
    and not draining.
    """
    name = member.node.name
    if not _regions_to_hand_over(member.catalog, name, member.dead):
        return
    deadline = time.monotonic() + _HANDOVER_TIMEOUT_S
    request = placement_pb2.DrainNodeRequest(name=name)
    try:
        # To ask twice does no harm, so it may be asked as a read is.
        member.config.read(lambda stub: stub.DrainNode, request, _CONFIG_TIMEOUT_S)
    except Error as error:
        log.warning("stopping without handing over", cause=error.message)
        return
    while regions := _regions_to_hand_over(member.catalog, name, member.dead):
        if time.monotonic() > deadline or not member.is_connected:
            log.warning("stopping without handing over", regions=regions)
            return
        time.sleep(_POLL_S)


def _regions_to_hand_over(catalog: Catalog, name: str, dead: frozenset[str]) -> list[int]:
    gone = {name, *dead, *(node.name for node in catalog.nodes.values() if node.is_draining)}
    return [
        region.id
        for database in catalog.databases.values()
        for region in database.regions
        if name in region.in_sync and len(region.replicas - gone) >= database.majority
    ]
