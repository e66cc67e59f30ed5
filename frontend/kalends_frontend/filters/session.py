"""The dynamic filters of one attempt at a statement. Once one has ended, nothing more is sent."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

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
from kalends_frontend.filters.link import Link

_REPORT_WAIT_S = 0.25


@dataclass(frozen=True)
class Report:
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
    links: set[Link] = field(default_factory=set)
    kind: FilterKind | None = None
    size_bytes: int = 0
    keys: int = 0
    epoch: int = 0
    answered_epochs: set[int] = field(default_factory=set)
    outcomes: Counter[AckOutcome] = field(default_factory=Counter)
    has_ended: bool = False


class Session:
    """Any thread may call any method. Only `report` ever waits for the network."""

    def __init__(self, query_id: str, limits: Limits, link_to: Callable[[str], Link]) -> None:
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

    def report(self, filter_id: int) -> Report:
        """Waits a moment for answers on their way, since a scan's last rows can overtake them."""
        deadline = time.monotonic() + _REPORT_WAIT_S
        with self._lock:
            filter_ = self._filter(filter_id)
            links = list(filter_.links)
        for link in links:
            link.await_answer(self._query_id, filter_id, deadline - time.monotonic())
        with self._lock:
            outcomes = filter_.outcomes
            return Report(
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
