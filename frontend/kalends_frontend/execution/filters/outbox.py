"""What a frontend has yet to tell one datanode, and when. A pure core: no clock, lock or socket.

It holds one update for each filter, the newest, until that is acknowledged or the filter ends.
One push is under way at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kalends_common.limits import MIB
from kalends_common.plan.key_filters import Unregister, Update

# A scan waits for a final update, so that goes at once. The others wait for company, and the
# thresholds of a query that ends first are never sent at all.
THRESHOLD_DELAY_MS = 10
UNREGISTER_DELAY_MS = 100

FIRST_RETRY_MS = 10
LAST_RETRY_MS = 1_000
MAX_PUSH_BYTES = 8 * MIB
_HEARTBEATS_PER_TTL = 4


@dataclass(frozen=True)
class Push:
    unregisters: tuple[Unregister, ...]
    updates: tuple[Update, ...]
    live_query_ids: tuple[str, ...]


@dataclass(frozen=True)
class _Waiting:
    update: Update
    due_ms: int


class Outbox:
    def __init__(self, ttl_ms: int) -> None:
        self._ttl_ms = ttl_ms
        self._updates: dict[tuple[str, int], _Waiting] = {}
        self._unregisters: dict[Unregister, int] = {}
        """When each is due."""
        self._told: dict[str, set[int]] = {}
        """The running queries that the datanode has been told of, and what it may still hold."""
        self._pushed_ms = 0
        self._retry_ms = 0
        self._paused_until_ms = 0

    @property
    def due_ms(self) -> int | None:
        """When to push next; None if there is nothing to say."""
        soonest = min(self._due_times(), default=None)
        return None if soonest is None else max(soonest, self._paused_until_ms)

    def update(self, update: Update, now_ms: int) -> None:
        key = update.query_id, update.filter_id
        due_ms = now_ms if update.is_final else now_ms + THRESHOLD_DELAY_MS
        if older := self._updates.get(key):
            due_ms = min(due_ms, older.due_ms)
        self._updates[key] = _Waiting(update, due_ms)

    def unregister(self, end: Unregister, now_ms: int) -> None:
        for query_id, filter_id in list(self._updates):
            if query_id == end.query_id and end.filter_id in (None, filter_id):
                del self._updates[query_id, filter_id]
        told = self._told.get(end.query_id, set())
        ended = {filter_id for filter_id in told if end.filter_id in (None, filter_id)}
        if ended:
            self._unregisters[end] = now_ms + UNREGISTER_DELAY_MS
            told -= ended
        if end.filter_id is None:
            self._told.pop(end.query_id, None)

    def take(self, now_ms: int) -> Push:
        """All that waits, due or not. It goes on waiting until `delivered`."""
        updates: list[Update] = []
        size_bytes = 0
        for waiting in self._updates.values():
            size_bytes += waiting.update.size_bytes
            if updates and size_bytes > MAX_PUSH_BYTES:
                break
            updates.append(waiting.update)
            self._told.setdefault(waiting.update.query_id, set()).add(waiting.update.filter_id)
        self._pushed_ms = now_ms
        return Push(tuple(self._unregisters), tuple(updates), tuple(self._told))

    def delivered(self, push: Push, ttl_ms: int) -> None:
        self._ttl_ms, self._retry_ms = ttl_ms, 0
        for end in push.unregisters:
            del self._unregisters[end]
        for update in push.updates:
            key = update.query_id, update.filter_id
            if (waiting := self._updates.get(key)) is None:
                continue
            if waiting.update is update:
                del self._updates[key]
            elif not waiting.update.is_final:
                self._updates[key] = _Waiting(waiting.update, self._pushed_ms + THRESHOLD_DELAY_MS)

    def lost(self, now_ms: int) -> None:
        self._retry_ms = min(max(2 * self._retry_ms, FIRST_RETRY_MS), LAST_RETRY_MS)
        self._paused_until_ms = now_ms + self._retry_ms
        # By now the datanode has let these expire, or will once it runs again.
        self._unregisters = {
            end: due_ms
            for end, due_ms in self._unregisters.items()
            if now_ms < due_ms + self._ttl_ms
        }

    def _due_times(self) -> Iterator[int]:
        yield from (waiting.due_ms for waiting in self._updates.values())
        yield from self._unregisters.values()
        if self._told:
            yield self._pushed_ms + max(self._ttl_ms // _HEARTBEATS_PER_TTL, 1)
