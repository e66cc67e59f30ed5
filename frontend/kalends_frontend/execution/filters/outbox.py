"""Decides which filter updates to send to one datanode, and when.

It has no clock, lock or socket: its caller passes in the time, and makes the calls.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kalends_common.limits import MIB
from kalends_common.plan.key_filters import Unregister, Update

# A scan waits for a final update, so that goes at once. The others wait to be batched, and
# the thresholds of a query that ends first are never sent at all.
THRESHOLD_DELAY_MS = 10
UNREGISTER_DELAY_MS = 100

FIRST_RETRY_MS = 10
LAST_RETRY_MS = 1_000
MAX_PUSH_BYTES = 8 * MIB
_HEARTBEATS_PER_TTL = 4


@dataclass(frozen=True)
class Push:
    """The contents of one call to a datanode."""

    unregisters: tuple[Unregister, ...]
    updates: tuple[Update, ...]
    live_query_ids: tuple[str, ...]
    """The heartbeat: the running queries whose filters the datanode is to keep."""


@dataclass(frozen=True)
class _Pending:
    update: Update
    due_ms: int


class Outbox:
    """The filter updates and unregistrations that one datanode has yet to acknowledge.

    It holds only the newest update of each filter, until that is acknowledged or the filter ends.
    One push is under way at a time: each `take` is followed by `delivered` or `lost`.
    """

    def __init__(self, ttl_ms: int) -> None:
        self._ttl_ms = ttl_ms
        self._updates: dict[tuple[str, int], _Pending] = {}
        """The newest unacknowledged update, by query id and filter id."""
        self._unregisters: dict[Unregister, int] = {}
        """The time at which each unregistration is due."""
        self._registered: dict[str, set[int]] = {}
        """The ids of the filters that the datanode may hold, for each running query."""
        self._pushed_ms = 0
        self._retry_ms = 0
        self._paused_until_ms = 0

    @property
    def due_ms(self) -> int | None:
        """The time of the next push, or None if there is nothing to send."""
        soonest = min(self._due_times(), default=None)
        return None if soonest is None else max(soonest, self._paused_until_ms)

    def update(self, update: Update, now_ms: int) -> None:
        """Queues an update, in place of any older one of the same filter."""
        key = update.query_id, update.filter_id
        due_ms = now_ms if update.is_final else now_ms + THRESHOLD_DELAY_MS
        if older := self._updates.get(key):
            due_ms = min(due_ms, older.due_ms)
        self._updates[key] = _Pending(update, due_ms)

    def unregister(self, end: Unregister, now_ms: int) -> None:
        """Ends a filter or a whole query. The datanode is told only if it may hold something."""
        for query_id, filter_id in list(self._updates):
            if query_id == end.query_id and end.filter_id in (None, filter_id):
                del self._updates[query_id, filter_id]
        registered = self._registered.get(end.query_id, set())
        ended = {filter_id for filter_id in registered if end.filter_id in (None, filter_id)}
        if ended:
            self._unregisters[end] = now_ms + UNREGISTER_DELAY_MS
            registered -= ended
        if end.filter_id is None:
            self._registered.pop(end.query_id, None)

    def take(self, now_ms: int) -> Push:
        """Returns a push of what is queued, due or not, which stays queued until `delivered`.

        It has every unregistration, and the updates that fit in `MAX_PUSH_BYTES`, or one if the
        first is larger.
        """
        updates: list[Update] = []
        size_bytes = 0
        for pending in self._updates.values():
            size_bytes += pending.update.size_bytes
            if updates and size_bytes > MAX_PUSH_BYTES:
                break
            updates.append(pending.update)
            self._registered.setdefault(pending.update.query_id, set()).add(
                pending.update.filter_id
            )
        self._pushed_ms = now_ms
        return Push(tuple(self._unregisters), tuple(updates), tuple(self._registered))

    def delivered(self, push: Push, ttl_ms: int) -> None:
        """Drops from the queue what the push carried, since the datanode has answered it.

        `ttl_ms` is how long that datanode keeps a filter without a heartbeat, and sets how often
        heartbeats are sent.
        """
        self._ttl_ms, self._retry_ms = ttl_ms, 0
        for end in push.unregisters:
            del self._unregisters[end]
        for update in push.updates:
            key = update.query_id, update.filter_id
            if (pending := self._updates.get(key)) is None:
                continue
            if pending.update is update:
                del self._updates[key]
            elif not pending.update.is_final:
                self._updates[key] = _Pending(pending.update, self._pushed_ms + THRESHOLD_DELAY_MS)

    def lost(self, now_ms: int) -> None:
        """Notes that a push went unanswered, and backs off before the next."""
        self._retry_ms = min(max(2 * self._retry_ms, FIRST_RETRY_MS), LAST_RETRY_MS)
        self._paused_until_ms = now_ms + self._retry_ms
        # By now the datanode has let these expire, or will once it runs again.
        self._unregisters = {
            end: due_ms
            for end, due_ms in self._unregisters.items()
            if now_ms < due_ms + self._ttl_ms
        }

    def _due_times(self) -> Iterator[int]:
        yield from (pending.due_ms for pending in self._updates.values())
        yield from self._unregisters.values()
        if self._registered:
            yield self._pushed_ms + max(self._ttl_ms // _HEARTBEATS_PER_TTL, 1)
