"""Sends a write or a delete to each region's primary, and sends it again after a failover.

Whenever a region may have stored its share, that is noted in the `WriteContext`, so that a failure
is never taken to mean that nothing was done.
"""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
from cachetools import TTLCache

from kalends.delivery import never_sent
from kalends.errors import BusyError, Error, OutcomeUnknownError, UnavailableError
from kalends.v1.datanode_pb2 import DeleteRequest, WriteRowsRequest
from kalends_common import rpc
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.clock import monotonic_ms
from kalends_common.writes.fingerprint import REMEMBER_MS, Fingerprint
from kalends_common.writes.rows import Rows
from kalends_frontend import commits
from kalends_frontend.cluster import failover
from kalends_frontend.cluster.client import Cluster, by_datanode
from kalends_frontend.commits import DerivedCommit, Replacement
from kalends_frontend.execution import Cancellation

_TIMEOUT_S = 60.0
_MAX_REMEMBERED_IDS = 16_384

_Request = WriteRowsRequest | DeleteRequest
_MakeRequest = Callable[[Sequence[int]], _Request]
_Key = tuple[int, type[_Request], str]
"""A database's id, a kind of request and a request id, which together identify a request."""


class WriteContext:
    """The state of one client's write or delete, across all its tables, regions and retries."""

    def __init__(self, request_id: str | None, fingerprint: Fingerprint) -> None:
        self.id = request_id or uuid.uuid4().hex
        """The request id, under which the write takes effect once however often it is sent."""
        self.fingerprint = fingerprint
        self.maybe_stored = False
        """Whether some region may have stored its share."""
        self.oldest_kept: dict[int, int] = {}
        """By table id, the earliest time that the next try may write.

        A table is here only after a datanode has refused some of its rows as expired.
        """

    @contextmanager
    def reporting_unknown_outcome(self) -> Iterator[None]:
        """Turns an error in the `with` block into `OutcomeUnknownError` if rows may be stored.

        Its message gives the request id under which the client can safely send the write again.
        """
        try:
            yield
        except Error as error:
            if not self.maybe_stored:
                raise
            raise OutcomeUnknownError(
                f"{error.message} Some regions may have taken their rows: send it again with "
                f"request_id = {self.id}."
            ) from None


@dataclass
class _Delivery:
    """The regions that one datanode is sent in one try of a write, and how that call ended."""

    datanode: str
    region_ids: list[int]
    error: Error | None = None
    maybe_stored: bool = False


@dataclass
class _RecentRequest:
    """A request id's fingerprint, and the ids of the tables that it has been wholly
    delivered to.
    """

    fingerprint: Fingerprint
    finished_tables: set[int] = field(default_factory=set)


class _RecentIds:
    """The recent requests that may have stored rows through this frontend, by request id.

    It catches an id that is reused for other rows. Datanodes check that too, but each knows only
    the ids that reached its own regions, and the other rows may go to a different datanode.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: TTLCache[_Key, _RecentRequest] = TTLCache(
            _MAX_REMEMBERED_IDS, REMEMBER_MS, monotonic_ms
        )

    def get(self, key: _Key) -> _RecentRequest | None:
        with self._lock:
            return self._requests.get(key)

    def add(self, key: _Key, fingerprint: Fingerprint) -> _RecentRequest:
        with self._lock:
            request = self._requests[key] = _RecentRequest(fingerprint)
            return request


class WriteDispatcher:
    """Sends writes and deletes to datanodes, and retries after errors that a failover may cure."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unresponsive: set[str] = set()
        """The names of the datanodes that did not answer their last write."""
        self._recent = _RecentIds()

    def deliver(
        self,
        catalog: Catalog,
        table: Table,
        region_ids: Sequence[int],
        request_for: _MakeRequest,
        context: WriteContext,
    ) -> None:
        """Sends a write or a delete to these regions, and returns once all have accepted it.

        `request_for` takes the ids of one datanode's regions, and makes the message for that
        datanode. A change of primary is retried here, so `StaleCatalogError` means that the table
        has changed.
        """
        key = catalog.databases[table.database].id, type(request_for([])), context.id
        earlier = self._earlier(key, context)
        if earlier and table.id in earlier.finished_tables:
            return  # Its SELECT may by now find rows for regions that never saw the id.
        backoff = failover.FailoverBackoff(self._cluster.member)
        while region_ids:
            shares = by_datanode(catalog.regions[region_id] for region_id in region_ids)
            deliveries = [_Delivery(*share) for share in shares.items()]
            # Datanodes that seem to be down go first, so that if they are, nothing is stored.
            deliveries = [d for d in deliveries if d.datanode in self._unresponsive] or deliveries
            self._attempt(catalog, deliveries, request_for)
            if any(delivery.maybe_stored for delivery in deliveries):
                context.maybe_stored = True
                earlier = earlier or self._recent.add(key, context.fingerprint)
            done = {id_ for each in deliveries if not each.error for id_ in each.region_ids}
            region_ids = [region_id for region_id in region_ids if region_id not in done]
            if errors := [delivery.error for delivery in deliveries if delivery.error]:
                catalog = _wait_to_retry(min(errors, key=_retry_rank), backoff, catalog, table)
        if earlier:
            earlier.finished_tables.add(table.id)

    def commit(
        self,
        catalog: Catalog,
        table: Table,
        request: _Request,
        rows: Rows | None,
        context: WriteContext,
    ) -> None:
        """Does what `deliver` does for a table with a changelog, in one commit over its regions.

        The request names no regions. If it is a write, `rows` are all its rows.
        """
        key = catalog.databases[table.database].id, type(request), context.id
        earlier = self._earlier(key, context)
        change = DerivedCommit(table, [Replacement(table, rows, request=request)])
        backoff = failover.FailoverBackoff(self._cluster.member)
        while not (earlier and table.id in earlier.finished_tables):
            error: Error | None = None
            try:
                is_done = commits.commit(self._cluster, catalog, change, Cancellation())
            except Error as failure:
                error, is_done = failure, False
            if is_done or isinstance(error, rpc.NoAnswerError | OutcomeUnknownError):
                context.maybe_stored = True
                earlier = earlier or self._recent.add(key, context.fingerprint)
            if earlier and is_done:
                earlier.finished_tables.add(table.id)
            else:
                error = error or rpc.StaleCatalogError("Another change came first. Try again.")
                catalog = _wait_to_retry(error, backoff, catalog, table)

    def _earlier(self, key: _Key, context: WriteContext) -> _RecentRequest | None:
        """Returns the earlier try of a request, if any, and raises if it had other rows."""
        if earlier := self._recent.get(key):
            context.fingerprint.check_repeats(earlier.fingerprint, context.id)
            context.maybe_stored = True
        return earlier

    def _attempt(
        self, catalog: Catalog, deliveries: Sequence[_Delivery], request_for: _MakeRequest
    ) -> None:
        """Calls all the datanodes at once, and records each outcome in its delivery."""
        calls = []
        for delivery in deliveries:
            if self._cluster.call_monitor.is_silent(delivery.datanode):
                delivery.error = failover.silent_primary_error(
                    delivery.datanode, delivery.region_ids
                )
                self._unresponsive.add(delivery.datanode)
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
                self._record(catalog, delivery, failure)
            else:
                self._record(catalog, delivery, None)
        for delivery, call in calls:
            self._record(catalog, delivery, call.exception())

    def _record(self, catalog: Catalog, delivery: _Delivery, failure: grpc.RpcError | None) -> None:
        """Notes a call's error, if any, and whether its rows may have been stored."""
        self._unresponsive.discard(delivery.datanode)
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
                self._unresponsive.add(delivery.datanode)
                delivery.maybe_stored = not never_sent(failure)
            case UnavailableError() | BusyError() if not catalog.has_reached(
                ClusterVersion.DECLARED_KEYS
            ):
                # The first release does not say whether other regions had taken their rows.
                delivery.maybe_stored = len(delivery.region_ids) > 1
            case OutcomeUnknownError():
                delivery.maybe_stored = True


def _retry_rank(error: Error) -> tuple[bool, bool]:
    """Returns a sort key that puts first the error which decides whether a write is retried.

    Errors that a retry cannot cure come first. Within each group, a datanode's failure to answer
    comes before the rest.
    """
    return isinstance(error, failover.TRANSIENT_ERRORS), not isinstance(error, rpc.NoAnswerError)


def _wait_to_retry(
    error: Error, backoff: failover.FailoverBackoff, catalog: Catalog, table: Table
) -> Catalog:
    """Pauses after a failed try of a write, and returns the catalog to route the next by.

    Raises if no failover can cure `error` or the time for retries is up, and raises
    `StaleCatalogError` if the table has been changed or dropped.
    """
    newer = backoff.wait(catalog, error) if isinstance(error, failover.TRANSIENT_ERRORS) else None
    if newer is None:
        raise failover.as_permanent(error)
    if table.id not in newer.tables or newer.tables[table.id].version != table.version:
        raise rpc.StaleCatalogError("The table keeps changing under this write. Try again.")
    return newer
