"""Two threads for each other datanode: one renews the lease, and one ships log records.

They are separate so that a lease cannot run out while a large call with records is under way.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kalends.errors import Error, UnavailableError
from kalends.v1 import replication_pb2 as pb
from kalends_common import rpc
from kalends_common.clock import monotonic_ms
from kalends_common.files.records import DamagedError
from kalends_common.limits import MIB
from kalends_common.logs import log
from kalends_datanode.replication import wire
from kalends_datanode.replication.context import ReplicationContext
from kalends_datanode.replication.protocol.messages import (
    AppendRequest,
    AppendResponse,
    FollowerStatus,
)
from kalends_datanode.replication.protocol.primary import RETRY_MS, Primary
from kalends_datanode.replication.replica import RegionReplica

RENEW_INTERVAL_S = 0.4
MAX_CALL_BYTES = 8 * MIB
"""The most bytes of records, of all regions together, in one call. One record may go past it."""

_LEASE_TIMEOUT_S = 1.5
_SHIP_TIMEOUT_S = 20.0


class PeerLink:
    """This node's outgoing replication calls to one other datanode."""

    def __init__(
        self, peer: str, context: ReplicationContext, replica: Callable[[int], RegionReplica]
    ) -> None:
        self._peer = peer
        self._context, self._core = context, context.core
        self._replica = replica
        self._must_renew = threading.Event()
        self._has_due = context.wakeups[peer]
        self._is_closed = False
        self._refusal = ""
        for work in (self._renew, self._ship):
            threading.Thread(target=work, name=f"link-{peer}", daemon=True).start()

    def renew_now(self) -> None:
        """Renews the lease at once, which also tells the peer of this node's catalog version."""
        self._must_renew.set()

    def close(self) -> None:
        self._is_closed = True
        self._must_renew.set()
        self._has_due.set()

    def _renew(self) -> None:
        while not self._is_closed:
            self._must_renew.clear()
            with self._context.lock:
                asked, asked_ms = self._core.lease_request(), monotonic_ms()
            request = pb.LeaseRequest(sender=asked.sender, catalog_version=asked.catalog_version)
            answer = self._call("Lease", request, _LEASE_TIMEOUT_S)
            if answer is not None and answer.sender == self._peer:
                grant = wire.grant_from_proto(answer)
                with self._context.lock:
                    self._core.granted(self._peer, grant, asked_ms, monotonic_ms())
                    self._context.wake_links()
            self._must_renew.wait(RENEW_INTERVAL_S)

    def _ship(self) -> None:
        while not self._is_closed:
            self._has_due.clear()
            with self._context.lock:
                append_requests = self._core.append_requests(self._peer, monotonic_ms())
                is_held_back = self._core.has_due(self._peer)
            if append_requests:
                self._deliver(append_requests)
            else:
                self._has_due.wait(RETRY_MS / 1_000 if is_held_back else None)

    def _deliver(self, append_requests: list[tuple[Primary, AppendRequest]]) -> None:
        request, room = pb.ShipRequest(receiver=self._peer), MAX_CALL_BYTES
        for primary, append_request in append_requests:
            filled, records = self._fill(primary, append_request, room)
            wire.add_append_request(request, filled, records)
            room -= sum(map(len, records))
        answer = self._call("Ship", request, _SHIP_TIMEOUT_S)
        responses = [AppendResponse(FollowerStatus.BUSY)] * len(append_requests)
        if answer is not None:
            responses = [wire.append_response_from_proto(each) for each in answer.receipts]
        waiting = [self._replica(each.region_id).quorum.changed for _, each in append_requests]
        with self._context.lock:
            at_ms = monotonic_ms()
            for (primary, sent), response, changed in zip(
                append_requests, responses, waiting, strict=True
            ):
                before = primary.committed
                self._core.receive(self._peer, primary, sent, response, at_ms)
                if primary.committed > before:
                    changed.notify_all()

    def _fill(
        self, primary: Primary, empty: AppendRequest, room: int
    ) -> tuple[AppendRequest, list[bytes]]:
        """Returns the request `empty`, and about `room` bytes of log records from its `first` on.

        If those records are trimmed, none come, and the request's `first` is raised to the earliest
        offset that the log has. That makes the follower copy an image.
        """
        replica = self._replica(empty.region_id)
        if not empty.first or (found := replica.log()) is None:
            return empty, []
        try:
            first, records = found.read(empty.first, room)
        except (DamagedError, OSError) as error:
            if not primary.is_deposed:
                replica.quorum.report(error)
            return empty, []
        # Once it is deposed, the log may hold another primary's records.
        return (empty, []) if primary.is_deposed else (replace(empty, first=first), records)

    def _call(self, method: str, request: Any, timeout_s: float) -> Any:
        """Calls the peer, and returns None if it refuses or does not answer."""
        try:
            with rpc.calling(self._peer):
                return getattr(self._context.stub(self._peer), method)(request, timeout=timeout_s)
        except Error as error:
            if not (isinstance(error, UnavailableError) or error.message == self._refusal):
                log.warning("a peer refuses replication", peer=self._peer, cause=error.message)
            self._refusal = error.message
            return None
        except ValueError:  # The channel is closed, as the node stops.
            if not self._is_closed:
                raise
            return None
