"""Takes a write or a delete to each region's primary, whichever datanode that comes to be.

A failure is UNAVAILABLE only if no row can have been stored; otherwise it gives the request id
under which sending everything again is safe.
"""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import grpc

from common import rpc
from common.catalog import Catalog
from common.schema import Table
from frontend import failover
from frontend.cluster import Cluster, by_datanode
from kalends.delivery import never_sent
from kalends.errors import Error, OutcomeUnknownError, UnavailableError
from kalends.v1.datanode_pb2 import DeleteRequest, WriteRowsRequest

_TIMEOUT_S = 60.0
_MAX_INTERRUPTED = 1_024

_Request = WriteRowsRequest | DeleteRequest
_MakeRequest = Callable[[Sequence[int]], _Request]


@dataclass
class _Delivery:
    """One datanode's share of one try, and what became of it."""

    datanode: str
    region_ids: list[int]
    error: Error | None = None
    maybe_stored: bool = False


class Courier:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._doubtful: set[str] = set()
        """The datanodes that did not answer their last write."""
        self._interrupted: deque[str] = deque(maxlen=_MAX_INTERRUPTED)
        """The ids of failed writes that may have stored rows, and may be planned again."""

    def deliver(
        self,
        catalog: Catalog,
        table: Table,
        region_ids: Sequence[int],
        request_for: _MakeRequest,
        request_id: str,
    ) -> None:
        """Raises `StaleCatalogError` only if the table has changed."""
        patience, maybe_stored = failover.Patience(self._cluster.member), False
        while region_ids:
            shares = by_datanode(catalog.regions[region_id] for region_id in region_ids)
            deliveries = [_Delivery(*share) for share in shares.items()]
            # Those that seem to be down go first, so that if they are, nothing is stored.
            deliveries = [d for d in deliveries if d.datanode in self._doubtful] or deliveries
            self._attempt(catalog, deliveries, request_for)
            maybe_stored |= any(delivery.maybe_stored for delivery in deliveries)
            done = {id_ for each in deliveries if not each.error for id_ in each.region_ids}
            region_ids = [region_id for region_id in region_ids if region_id not in done]
            if errors := [delivery.error for delivery in deliveries if delivery.error]:
                try:
                    catalog = _outlast(min(errors, key=_hope), patience, catalog, table)
                except Error as error:
                    if maybe_stored:
                        self._interrupted.append(request_id)
                    raise verdict(error, request_id in self._interrupted, request_id) from None

    def _attempt(
        self, catalog: Catalog, deliveries: Sequence[_Delivery], request_for: _MakeRequest
    ) -> None:
        calls = []
        for delivery in deliveries:
            if self._cluster.lookout.is_silent(delivery.datanode):
                delivery.error = failover.silence_of(delivery.datanode, delivery.region_ids)
                self._doubtful.add(delivery.datanode)
                continue
            request = request_for(delivery.region_ids)
            stub = self._cluster.datanode(catalog, delivery.datanode)
            method = getattr(stub, "Delete" if isinstance(request, DeleteRequest) else "Write")
            if delivery is not deliveries[-1]:
                calls.append((delivery, method.future(request, timeout=_TIMEOUT_S)))
                continue
            # A future costs a thread, which one call can do without.
            try:
                method(request, timeout=_TIMEOUT_S)
            except grpc.RpcError as failure:
                self._record(delivery, failure)
            else:
                self._record(delivery, None)
        for delivery, call in calls:
            self._record(delivery, call.exception())

    def _record(self, delivery: _Delivery, failure: grpc.RpcError | None) -> None:
        self._doubtful.discard(delivery.datanode)
        if failure is None:
            delivery.maybe_stored = True
            return
        try:
            with failover.calling_datanode(delivery.datanode, delivery.region_ids):
                raise failure
        except Error as error:
            delivery.error = error
        match delivery.error:
            case rpc.NoAnswerError():
                self._doubtful.add(delivery.datanode)
                delivery.maybe_stored = not never_sent(failure)
            case UnavailableError():  # One region refused, perhaps after others took theirs.
                delivery.maybe_stored = len(delivery.region_ids) > 1
            case OutcomeUnknownError():
                delivery.maybe_stored = True


def verdict(error: Error, maybe_stored: bool, request_id: str) -> Error:
    """The error for a write of which a part failed with `error`."""
    advice = f"Some rows may have been stored: send the write again with request_id = {request_id}."
    if not maybe_stored or isinstance(error, rpc.StaleCatalogError) or advice in error.message:
        return error
    kind = OutcomeUnknownError if isinstance(error, UnavailableError) else type(error)
    return kind(f"{error.message} {advice}")


def _hope(error: Error) -> tuple[bool, bool]:
    """Least for a refusal that will stand, and then for a datanode that may be gone."""
    return isinstance(error, failover.PASSING), not isinstance(error, rpc.NoAnswerError)


def _outlast(error: Error, patience: failover.Patience, catalog: Catalog, table: Table) -> Catalog:
    """The catalog to route by next, if the same rows are worth sending again."""
    newer = patience.wait(catalog, error) if isinstance(error, failover.PASSING) else None
    if newer is None:
        raise failover.final(error)
    if table.id not in newer.tables or newer.tables[table.id].version != table.version:
        raise rpc.StaleCatalogError("The table keeps changing under this write. Try again.")
    return newer
