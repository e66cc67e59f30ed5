"""Builds each query's dynamic filters, and hands them to the senders that all queries share."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

import pyarrow as pa

from kalends.v1.filters_pb2_grpc import FilterServiceStub
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.types import Type
from kalends_common.limits import Limits
from kalends_common.plan.key_filters import (
    Ack,
    AckOutcome,
    FilterKind,
    KeyFilter,
    TopKThreshold,
    Unregister,
    Update,
    from_keys,
)
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution.filters.sender import FilterSender

_REPORT_WAIT_S = 0.25


@dataclass(frozen=True)
class FilterReport:
    """What became of one filter, for EXPLAIN ANALYZE.

    The last four fields count updates, once for each datanode's answer.
    """

    kind: FilterKind | None
    """The kind of the newest update, or None if there was none."""
    size_bytes: int
    keys: int
    """How many keys the filter was built from, or 0 for the threshold of an ORDER BY with LIMIT.

    Repeats count once if the filter lists its keys (IN_LIST), and otherwise each time.
    """
    epochs_sent: int
    """How many of the filter's updates at least one datanode answered.

    Any others were replaced by a newer one before they were sent, or came too late.
    """
    applied: int
    """The updates that were put in force in a scan under way."""
    early: int
    """The updates that were held until their scan began."""
    stale: int
    """The updates that were repeats, or came after a newer one or the filter's end."""
    dropped: int
    """The updates that a datanode had no room for, or whose kind it does not know."""


@dataclass
class _FilterState:
    senders: set[FilterSender] = field(default_factory=set)
    kind: FilterKind | None = None
    size_bytes: int = 0
    keys: int = 0
    epoch: int = 0
    answered_epochs: set[int] = field(default_factory=set)
    outcomes: Counter[AckOutcome] = field(default_factory=Counter)
    has_ended: bool = False


class QueryFilters:
    """The dynamic filters of one attempt at a statement. Nothing is sent for one that has ended.

    Any thread may call any method. Only `report` ever waits for the network.
    """

    def __init__(
        self,
        query_id: str,
        limits: Limits,
        sender_for: Callable[["QueryFilters", str], FilterSender],
    ) -> None:
        self._query_id, self._limits, self._sender_for = query_id, limits, sender_for
        self._lock = threading.Lock()
        self._filters: dict[int, _FilterState] = {}
        self._is_closed = False

    def publish_keys(
        self,
        filter_id: int,
        datanodes: Collection[str],
        keys: Iterable[pa.Array],
        type_: Type,
        *,
        keeps_null: bool,
    ) -> None:
        """Sends all the keys of a join's right input, as the filter's final update.

        With `keeps_null`, the filter also keeps the rows whose key is NULL.
        """
        payload, count = from_keys(keys, type_, self._limits, keeps_null=keeps_null)
        self._publish(filter_id, datanodes, payload, keys=count, is_final=True)

    def follow_threshold(
        self,
        filter_id: int,
        datanodes: Collection[str],
        batches: Iterator[pa.RecordBatch],
        column: int,
        type_: Type,
        rows: int,
        *,
        descending: bool,
        nulls_first: bool,
    ) -> Iterator[pa.RecordBatch]:
        """Yields a scan's batches unchanged, while it sends the filter for an ORDER BY with LIMIT.

        The filter's threshold is the key of the last of the best `rows` rows so far, where `rows`
        is the LIMIT plus the OFFSET. `column` is the sort key's index in each batch. No row of
        `batches` may be dropped before the LIMIT, or the threshold would be too strict.
        """
        if not 0 < rows <= TopKThreshold.MAX_ROWS:
            yield from batches
            return
        threshold = TopKThreshold(type_, rows, descending=descending, nulls_first=nulls_first)
        for batch in batches:
            if payload := threshold.tighten(batch.column(column)):
                self._publish(filter_id, datanodes, payload, keys=0, is_final=False)
            yield batch

    def release(self, filter_id: int) -> None:
        """Ends a filter that no scan uses any more."""
        with self._lock:
            filter_ = self._filter(filter_id)
            filter_.has_ended = True
            for sender in filter_.senders:
                sender.send(Unregister(self._query_id, filter_id))

    def close(self) -> None:
        """Ends every filter, since the query has ended. `report` still works afterwards."""
        with self._lock:
            self._is_closed = True
            for sender in {
                sender for filter_ in self._filters.values() for sender in filter_.senders
            }:
                sender.send(Unregister(self._query_id))

    def report(self, filter_id: int) -> FilterReport:
        """Returns what became of a filter.

        It waits a moment for answers on their way, since a scan's last rows can overtake them.
        """
        deadline = time.monotonic() + _REPORT_WAIT_S
        with self._lock:
            filter_ = self._filter(filter_id)
            senders = list(filter_.senders)
        for sender in senders:
            sender.await_answer(self._query_id, filter_id, deadline - time.monotonic())
        with self._lock:
            outcomes = filter_.outcomes
            return FilterReport(
                filter_.kind,
                filter_.size_bytes,
                filter_.keys,
                epochs_sent=len(filter_.answered_epochs),
                applied=outcomes[AckOutcome.APPLIED],
                early=outcomes[AckOutcome.EARLY],
                stale=outcomes[AckOutcome.STALE],
                dropped=outcomes[AckOutcome.DROPPED] + outcomes[AckOutcome.UNKNOWN],
            )

    def acknowledge(self, update: Update, ack: Ack) -> None:
        """Counts one datanode's answer to an update."""
        with self._lock:
            filter_ = self._filter(update.filter_id)
            filter_.answered_epochs.add(update.epoch)
            filter_.outcomes[ack.outcome] += 1

    def _publish(
        self,
        filter_id: int,
        datanodes: Collection[str],
        payload: KeyFilter,
        *,
        keys: int,
        is_final: bool,
    ) -> None:
        senders = {self._sender_for(self, name) for name in datanodes}
        with self._lock:
            filter_ = self._filter(filter_id)
            if self._is_closed or filter_.has_ended:
                return
            filter_.senders |= senders
            filter_.kind, filter_.size_bytes, filter_.keys = payload.kind, payload.size_bytes, keys
            filter_.epoch += 1
            update = Update(self._query_id, filter_id, filter_.epoch, is_final, payload)
            for sender in senders:
                sender.send(update)

    def _filter(self, filter_id: int) -> _FilterState:
        return self._filters.setdefault(filter_id, _FilterState())


class FilterPublisher:
    """A frontend's senders of filter updates, one for each datanode, shared by all queries."""

    def __init__(self, cluster: Cluster, limits: Limits) -> None:
        self._cluster, self._limits = cluster, limits
        self._lock = threading.Lock()
        self._senders: dict[str, FilterSender] = {}
        """The senders, by the address of their datanode."""
        # Acknowledgements may come after a query has ended, and still belong in its reports.
        self._queries: WeakValueDictionary[str, QueryFilters] = WeakValueDictionary()
        self._is_stopped = False

    def for_query(self, query_id: str, catalog: Catalog) -> QueryFilters:
        """Returns the filters of one attempt at a statement, which cost nothing until used."""

        def sender_for(filters: QueryFilters, datanode: str) -> FilterSender:
            with self._lock:
                self._queries[query_id] = filters
            return self._sender(catalog.nodes[datanode].address)

        return QueryFilters(query_id, self._limits, sender_for)

    def stop(self) -> None:
        """Stops every sender. The filters that datanodes still hold then expire."""
        with self._lock:
            self._is_stopped = True
            senders = list(self._senders.values())
        for sender in senders:
            sender.stop()

    def _sender(self, address: str) -> FilterSender:
        with self._lock:
            if address not in self._senders:
                stub = partial(self._cluster.member.channels.stub, FilterServiceStub, address)
                self._senders[address] = FilterSender(
                    stub, self._limits.filter_ttl_ms, self._on_ack
                )
                if self._is_stopped:
                    self._senders[address].stop()
            return self._senders[address]

    def _on_ack(self, update: Update, ack: Ack) -> None:
        with self._lock:
            filters = self._queries.get(update.query_id)
        if filters is not None:
            filters.acknowledge(update, ack)
