"""Two threads for each other datanode: one renews the lease, and one ships records.

They are apart so that a large shipment cannot cost a lease.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kalends.errors import Error, UnavailableError
from kalends.v1 import replication_pb2 as pb
from kalends_common import rpc
from kalends_common.files.records import DamagedError
from kalends_common.limits import MIB
from kalends_common.logs import log
from kalends_datanode.replication import wire
from kalends_datanode.replication.context import ReplicationContext, now_ms
from kalends_datanode.replication.protocol.messages import (
    AppendRequest,
    AppendResponse,
    FollowerStatus,
)
from kalends_datanode.replication.protocol.primary import RETRY_MS, Primary
from kalends_datanode.replication.replica import RegionReplica

RENEW_INTERVAL_S = 0.4
MAX_CALL_BYTES = 8 * MIB
"""Of all the regions in one call, which may go past it by one record."""

_BEAT_TIMEOUT_S = 1.5
_SHIP_TIMEOUT_S = 20.0


class PeerLink:
    def __init__(
        self, peer: str, shared: ReplicationContext, replica: Callable[[int], RegionReplica]
    ) -> None:
        self._peer = peer
        self._shared, self._core = shared, shared.core
        self._replica = replica
        self._has_news = threading.Event()
        self._has_shipments = shared.has_shipments[peer]
        self._is_closed = False
        self._refusal = ""
        for work in (self._beat, self._ship):
            threading.Thread(target=work, name=f"link-{peer}", daemon=True).start()

    def beat_now(self) -> None:
        self._has_news.set()

    def close(self) -> None:
        self._is_closed = True
        self._has_news.set()
        self._has_shipments.set()

    def _beat(self) -> None:
        while not self._is_closed:
            self._has_news.clear()
            with self._shared.lock:
                beat, asked_ms = self._core.beat(), now_ms()
            request = pb.LeaseRequest(sender=beat.sender, catalog_version=beat.catalog_version)
            answer = self._call("Lease", request, _BEAT_TIMEOUT_S)
            if answer is not None and answer.sender == self._peer:
                grant = wire.grant_from_proto(answer)
                with self._shared.lock:
                    self._core.granted(self._peer, grant, asked_ms, now_ms())
                    self._shared.wake_links()
            self._has_news.wait(RENEW_INTERVAL_S)

    def _ship(self) -> None:
        while not self._is_closed:
            self._has_shipments.clear()
            with self._shared.lock:
                shipments = self._core.shipments(self._peer, now_ms())
                is_held_back = self._core.has_due(self._peer)
            if shipments:
                self._deliver(shipments)
            else:
                self._has_shipments.wait(RETRY_MS / 1_000 if is_held_back else None)

    def _deliver(self, shipments: list[tuple[Primary, AppendRequest]]) -> None:
        request, room = pb.ShipRequest(receiver=self._peer), MAX_CALL_BYTES
        for primary, shipment in shipments:
            filled, records = self._fill(primary, shipment, room)
            wire.add_shipment(request, filled, records)
            room -= sum(map(len, records))
        answer = self._call("Ship", request, _SHIP_TIMEOUT_S)
        receipts = [AppendResponse(FollowerStatus.BUSY)] * len(shipments)
        if answer is not None:
            receipts = [wire.receipt_from_proto(each) for each in answer.receipts]
        waiting = [self._replica(each.region_id).leading.changed for _, each in shipments]
        with self._shared.lock:
            at_ms = now_ms()
            for (primary, sent), receipt, changed in zip(shipments, receipts, waiting, strict=True):
                before = primary.committed
                self._core.receive(self._peer, primary, sent, receipt, at_ms)
                if primary.committed > before:
                    changed.notify_all()

    def _fill(
        self, primary: Primary, empty: AppendRequest, room: int
    ) -> tuple[AppendRequest, list[bytes]]:
        replica = self._replica(empty.region_id)
        if not empty.first or (found := replica.log()) is None:
            return empty, []
        try:
            first, records = found.read(empty.first, room)
        except (DamagedError, OSError) as error:
            if not primary.is_deposed:
                replica.leading.report(error)
            return empty, []
        # Once it is deposed, the log may hold another primary's records.
        return (empty, []) if primary.is_deposed else (replace(empty, first=first), records)

    def _call(self, method: str, request: Any, timeout_s: float) -> Any:
        """None if there is no answer."""
        try:
            with rpc.calling(self._peer):
                return getattr(self._shared.stub(self._peer), method)(request, timeout=timeout_s)
        except Error as error:
            if not (isinstance(error, UnavailableError) or error.message == self._refusal):
                log.warning("a peer refuses replication", peer=self._peer, cause=error.message)
            self._refusal = error.message
            return None
        except ValueError:  # The channel is closed, as the node stops.
            if not self._is_closed:
                raise
            return None
