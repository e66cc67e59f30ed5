"""A frontend's links to datanodes, which the sessions of all its queries share."""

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
    """What became of a filter. The last four count updates, once for each datanode's answer."""

    kind: FilterKind | None
    """Of the newest epoch; None if there was none."""
    size_bytes: int
    keys: int
    """The distinct keys of an IN_LIST; past that, the keys seen. 0 for a threshold."""
    epochs_sent: int
    """Those that a datanode answered. Others collapsed into newer ones, or came too late."""
    applied: int
    """Put in force in a scan under way."""
    early: int
    """Held until the scan began."""
    stale: int
    dropped: int
    """Past a budget, or of a kind that the datanode does not know."""


@dataclass
class _Filter:
    links: set[FilterSender] = field(default_factory=set)
    kind: FilterKind | None = None
    size_bytes: int = 0
    keys: int = 0
    epoch: int = 0
    answered_epochs: set[int] = field(default_factory=set)
    outcomes: Counter[AckOutcome] = field(default_factory=Counter)
    has_ended: bool = False


class QueryFilters:
    """Any thread may call any method. Only `report` ever waits for the network."""

    def __init__(
        self, query_id: str, limits: Limits, link_to: Callable[[str], FilterSender]
    ) -> None:
        self._query_id, self._limits, self._link_to = query_id, limits, link_to
        self._lock = threading.Lock()
        self._filters: dict[int, _Filter] = {}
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
        """Sends the keys of a whole build side, as the filter's final update."""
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
        """Passes on the batches, and tells the datanodes which keys can still be among the first.

        Every row given must count toward `rows`, which is the LIMIT plus the OFFSET.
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
        """No scan uses the filter any more."""
        with self._lock:
            filter_ = self._filter(filter_id)
            filter_.has_ended = True
            for link in filter_.links:
                link.send(Unregister(self._query_id, filter_id))

    def close(self) -> None:
        """The query has ended or been cancelled. Reports can still be had."""
        with self._lock:
            self._is_closed = True
            for link in {link for filter_ in self._filters.values() for link in filter_.links}:
                link.send(Unregister(self._query_id))

    def report(self, filter_id: int) -> FilterReport:
        """Waits a moment for answers on their way, since a scan's last rows can overtake them."""
        deadline = time.monotonic() + _REPORT_WAIT_S
        with self._lock:
            filter_ = self._filter(filter_id)
            links = list(filter_.links)
        for link in links:
            link.await_answer(self._query_id, filter_id, deadline - time.monotonic())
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
        links = {self._link_to(name) for name in datanodes}
        with self._lock:
            filter_ = self._filter(filter_id)
            if self._is_closed or filter_.has_ended:
                return
            filter_.links |= links
            filter_.kind, filter_.size_bytes, filter_.keys = payload.kind, payload.size_bytes, keys
            filter_.epoch += 1
            update = Update(self._query_id, filter_id, filter_.epoch, is_final, payload)
            for link in links:
                link.send(update)

    def _filter(self, filter_id: int) -> _Filter:
        return self._filters.setdefault(filter_id, _Filter())


class FilterPublisher:
    def __init__(self, cluster: Cluster, limits: Limits) -> None:
        self._cluster, self._limits = cluster, limits
        self._lock = threading.Lock()
        self._links: dict[str, FilterSender] = {}
        """By address."""
        # Acknowledgements may come after a session has closed, and still belong in its reports.
        self._sessions: WeakValueDictionary[str, QueryFilters] = WeakValueDictionary()
        self._is_stopped = False

    def session(self, query_id: str, catalog: Catalog) -> QueryFilters:
        """For one attempt at a statement. It costs nothing until it publishes."""
        session = QueryFilters(
            query_id, self._limits, lambda name: self._link(catalog.nodes[name].address)
        )
        with self._lock:
            self._sessions[query_id] = session
        return session

    def stop(self) -> None:
        """Sends nothing more. What the datanodes still hold expires."""
        with self._lock:
            self._is_stopped = True
            links = list(self._links.values())
        for link in links:
            link.stop()

    def _link(self, address: str) -> FilterSender:
        with self._lock:
            if address not in self._links:
                stub = partial(self._cluster.member.channels.stub, FilterServiceStub, address)
                self._links[address] = FilterSender(stub, self._limits.filter_ttl_ms, self._on_ack)
                if self._is_stopped:
                    self._links[address].stop()
            return self._links[address]

    def _on_ack(self, update: Update, ack: Ack) -> None:
        with self._lock:
            session = self._sessions.get(update.query_id)
        if session is not None:
            session.acknowledge(update, ack)
