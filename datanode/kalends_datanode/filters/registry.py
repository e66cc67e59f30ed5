"""The dynamic filters that a datanode holds. A pure core: no clock, lock or socket is inside.

A filter's life:

    from            event                               to
    absent          a scan attaches                     placeholder
    absent          an update                           held (the update is early)
    placeholder     an update                           held
    placeholder     its last scan detaches              absent
    held            an update with a higher number      held, unless the last one was final
    held            a scan attaches or detaches         held: the frontend may send a scan again
    any             unregistered, or its query expires  ended
    ended           anything                            ended

A scan without a filter only reads more rows, so past its budget the registry refuses updates.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from cachetools import FIFOCache

from kalends_common.limits import KIB, Limits
from kalends_common.plan.key_filters import Ack, AckOutcome, KeyFilter, Unregister, Update

ENTRY_BYTES = KIB
"""The bytes that each filter counts for besides its payload, which bounds their number."""

MAX_TOMBSTONES = 16_384
"""The most ended filters and queries that are remembered, so as to refuse their late updates.

An update for one that has been forgotten is stored as if its scan were yet to come, and expires.
"""


@dataclass
class FilterEntry:
    """What a datanode holds of one dynamic filter of one query."""

    scans: int = 0
    """How many scans under way use the filter."""
    payload: KeyFilter | None = None
    """The keys that the filter lets through, or None until an update has been applied."""
    epoch: int = 0
    """The number of the update that set `payload`, or 0 if none has.

    The frontend numbers each filter's updates in rising order, so that one that arrives late can be
    ignored. It has nothing to do with a region's epoch.
    """
    is_heard: bool = False
    """Whether any update has arrived, even a refused one. Scans wait only for the first."""
    is_final: bool = False

    @property
    def payload_bytes(self) -> int:
        return 0 if self.payload is None else self.payload.size_bytes


@dataclass
class _Query:
    entries: dict[int, FilterEntry] = field(default_factory=dict)
    expires_ms: int | None = None
    """When the query's filters end unless renewed, or None before its first update.

    Until then its filters have no payload, and each is removed when its last scan ends.
    """


class FilterRegistry:
    """The dynamic filters of all queries on this datanode, within a budget of bytes."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._queries: dict[str, _Query] = {}
        self._tombstones: FIFOCache[Unregister, None] = FIFOCache(MAX_TOMBSTONES)
        self.size_bytes = 0
        self.outcomes: Counter[AckOutcome] = Counter()
        self.expired = 0

    @property
    def query_count(self) -> int:
        return len(self._queries)

    @property
    def filter_count(self) -> int:
        return sum(len(query.entries) for query in self._queries.values())

    @property
    def next_expiry_ms(self) -> int | None:
        times = (query.expires_ms for query in self._queries.values())
        return min((time_ms for time_ms in times if time_ms is not None), default=None)

    def find(self, query_id: str, filter_id: int) -> FilterEntry | None:
        query = self._queries.get(query_id)
        return query.entries.get(filter_id) if query else None

    def attach(self, query_id: str, filter_id: int) -> bool:
        """Notes that a scan begins to use a filter.

        Returns False if the filter has ended or has no room, and the scan then goes without it.
        """
        if self._has_ended(query_id, filter_id):
            return False
        entry = self._admit(query_id, filter_id)
        if entry is not None:
            entry.scans += 1
        return entry is not None

    def detach(self, query_id: str, filter_id: int) -> None:
        """Notes the end of a scan that had attached to a filter."""
        if entry := self.find(query_id, filter_id):
            entry.scans -= 1
            if not entry.scans and not entry.is_heard:
                self._remove(query_id, filter_id)

    def update(self, update: Update, now_ms: int) -> Ack:
        """Applies a frontend's update to a filter, and returns the outcome.

        The update is stale, and ignored, if the filter has ended, has had its final update, or has
        one with as high a number (`epoch`). It is dropped if it would exceed a limit on filters.
        """
        outcome = self._apply(update)
        self.outcomes[outcome] += 1
        entry = self.find(update.query_id, update.filter_id)
        if entry is not None:
            self._queries[update.query_id].expires_ms = now_ms + self._limits.filter_ttl_ms
        return Ack(outcome, entry.epoch if entry else 0)

    def unregister(self, end: Unregister) -> None:
        """Ends one filter, or all those of a query, for good."""
        self._tombstones[end] = None
        if query := self._queries.get(end.query_id):
            for filter_id in [id_ for id_ in query.entries if end.filter_id in (None, id_)]:
                self._remove(end.query_id, filter_id)

    def heartbeat(self, query_ids: Iterable[str], now_ms: int) -> None:
        """Keeps the filters of these queries from expiring for another `filter_ttl_ms`."""
        for query_id in query_ids:
            if (query := self._queries.get(query_id)) and query.expires_ms is not None:
                query.expires_ms = now_ms + self._limits.filter_ttl_ms

    def expire(self, now_ms: int) -> None:
        """Ends the filters of each query with no update or heartbeat for `filter_ttl_ms`."""
        for query_id, query in list(self._queries.items()):
            if query.expires_ms is not None and query.expires_ms <= now_ms:
                self.unregister(Unregister(query_id))
                self.expired += 1

    def _apply(self, update: Update) -> AckOutcome:
        if self._has_ended(update.query_id, update.filter_id):
            return AckOutcome.STALE
        node_bytes = self._limits.max_node_filter_bytes
        entry = self._admit(update.query_id, update.filter_id)
        if entry is None:
            return AckOutcome.DROPPED
        entry.is_heard = True
        if entry.is_final or update.epoch <= entry.epoch:
            return AckOutcome.STALE
        if update.payload is None:
            return AckOutcome.UNKNOWN
        size_bytes = self.size_bytes - entry.payload_bytes + update.size_bytes
        # Updates whose scans may never come leave half the budget to those under way.
        room_bytes = node_bytes if entry.scans else node_bytes // 2
        if update.size_bytes > self._limits.max_filter_bytes or size_bytes > room_bytes:
            return AckOutcome.DROPPED
        entry.payload, entry.epoch, entry.is_final = update.payload, update.epoch, update.is_final
        self.size_bytes = size_bytes
        return AckOutcome.APPLIED if entry.scans else AckOutcome.EARLY

    def _has_ended(self, query_id: str, filter_id: int) -> bool:
        return any(Unregister(query_id, id_) in self._tombstones for id_ in (None, filter_id))

    def _admit(self, query_id: str, filter_id: int) -> FilterEntry | None:
        query = self._queries.get(query_id) or _Query()
        if filter_id not in query.entries:
            if (
                len(query.entries) >= self._limits.max_query_filters
                or self.size_bytes + ENTRY_BYTES > self._limits.max_node_filter_bytes
            ):
                return None
            self._queries[query_id] = query
            query.entries[filter_id] = FilterEntry()
            self.size_bytes += ENTRY_BYTES
        return query.entries[filter_id]

    def _remove(self, query_id: str, filter_id: int) -> None:
        entries = self._queries[query_id].entries
        self.size_bytes -= ENTRY_BYTES + entries.pop(filter_id).payload_bytes
        if not entries:
            del self._queries[query_id]
