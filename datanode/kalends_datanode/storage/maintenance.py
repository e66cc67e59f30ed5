"""Decides when to flush, merge and remove, and holds writers back when flushing falls behind."""

import random
import threading
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from kalends.errors import BusyError, CancelledError, LimitError
from kalends_common import memory
from kalends_common.limits import GIB, Limits
from kalends_common.logs import log
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage.store import OpenRegion, Store

MAX_AGE_MS = 5 * 60 * 1_000
"""A region is flushed once its oldest unflushed record is this old."""
MAX_UNFLUSHED_DELETES = 64
"""A region is flushed once it has this many unflushed deletes.

Each slows scans until a merge applies it, and a merge sees only what has been flushed.
"""
EXPIRY_MS = 60 * 1_000
"""How often every region's watermarks are brought up to the clock."""
PAUSE_MS = 250
"""How long writes must pause before memtables are sorted, ready for scans.

While writes go on, a flush would soon sort the same rows again.
"""
THIN_BYTES_PER_HOUR = 4 * GIB
"""How much a node writes again for the sake of thin corrections, in decoded bytes.

It saves up at most one hour's worth.
"""
THIN_CHECK_MS = 2_000
"""How often a region is searched for thin corrections that are due."""
RETRY_MS = 1_000
STALL_TIMEOUT_S = 5.0
"""How long a write waits for a flush to make room before it is refused."""

_Result = TypeVar("_Result")

_TICK_S = 0.25
_HOUR_MS = 60 * 60 * 1_000


class Maintenance:
    """The background thread that flushes, merges and expires, and the limit on unflushed memory."""

    def __init__(
        self, store: Store, limits: Limits, stall_timeout_s: float = STALL_TIMEOUT_S
    ) -> None:
        self._store = store
        self._limits = limits
        self._stall_timeout_s = stall_timeout_s
        self._max_bytes = limits.memory_bytes // 4
        # An Arrow array holds at most 2 GiB of text, however much memory there is.
        self._flush_bytes = min(self._max_bytes // 4, GIB // 2)
        self._merge_bytes = min(self._max_bytes // 4, GIB // 4)
        self._retry_at_ms: dict[OpenRegion, int] = {}
        self._expired_at_ms = 0
        self._thin_bytes_left = THIN_BYTES_PER_HOUR
        """What merges of thin corrections may still write. One large merge can take it below 0."""
        self._thin_checked_ms = store.clock()
        self._has_thin_merges = False
        self._has_freed_memory = False
        self._flush_lock = threading.Lock()
        self._flushed = threading.Condition()
        self._wake = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="maintenance", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join()

    def has_room(self) -> bool:
        """Says whether unflushed rows are under their limit, and starts a flush if one is due."""
        unflushed = self._unflushed_bytes()
        if unflushed >= self._flush_bytes:
            self._wake.set()
        return unflushed < self._max_bytes

    def wait_for_room(self) -> None:
        """Blocks a write while unflushed rows fill a quarter of `memory_bytes`.

        It raises `BusyError` if no flush makes room within the stall timeout.
        """
        if self.has_room():
            return
        with self._flushed:
            if not self._flushed.wait_for(self.has_room, self._stall_timeout_s):
                raise BusyError(
                    "Unflushed rows fill a quarter of the limit memory_bytes = "
                    f"{self._limits.memory_bytes:,}. Try again soon, or raise --memory-bytes."
                )

    def check_fits(self, write_bytes: int) -> None:
        """Refuses a write that alone would exceed the limit on unflushed rows."""
        if write_bytes > self._max_bytes:
            raise LimitError(
                "The rows of one write would fill more than a quarter of the limit memory_bytes = "
                f"{self._limits.memory_bytes:,}. Send fewer at a time, or raise --memory-bytes."
            )

    def flush(self, each: OpenRegion) -> None:
        """Flushes a region.

        Only one flush runs at a time, since each needs about three times its rows' memory.
        """
        with self._flush_lock:
            each.flusher.flush()
        self._has_freed_memory = True
        with self._flushed:
            self._flushed.notify_all()

    def compact(
        self, each: OpenRegion, table_ids: Collection[int], is_wanted: Callable[[], bool]
    ) -> None:
        """Runs COMPACT on a region: expires, flushes, merges, and removes the replaced files."""
        each.region.log.sync(each.region.expire())
        self.flush(each)
        each.flusher.compact(table_ids, self._merge_bytes, is_wanted)
        each.flusher.remove_unpinned()

    def step(self) -> bool:
        """Does what is due, with few merges or sorts, and says whether more may be due."""
        self._store.remove_dropped()
        now_ms = self._store.clock()
        self._retry_at_ms = {each: at for each, at in self._retry_at_ms.items() if at > now_ms}
        expiring = abs(now_ms - self._expired_at_ms) >= EXPIRY_MS
        if expiring:
            self._expired_at_ms = now_ms
        worked = False
        for each in self._largest_first():
            if self._stopping:
                break
            if expiring:
                self._attempt(each, each.region.expire)
            self._flush_if_due(each)
            merge = partial(each.flusher.merge, self._merge_bytes, self._during_merge)
            worked = worked or bool(self._attempt(each, merge))
            each.flusher.remove_unpinned()
            is_scanned = each.region.active_bytes and each.region.log.quorum.is_primary
            if is_scanned and now_ms - each.region.changed_ms >= PAUSE_MS:
                worked = worked or bool(self._attempt(each, each.region.sort_a_part))
        worked = worked or self._merge_thin(now_ms)
        self._has_freed_memory |= worked
        changes_ms = (each.region.changed_ms for each in self._store.regions())
        is_quiet = not worked and all(now_ms - at_ms >= PAUSE_MS for at_ms in changes_ms)
        if self._has_freed_memory and is_quiet:
            self._has_freed_memory = False
            memory.return_freed()
        memory.keep_within(self._limits.memory_bytes)
        return worked

    def _largest_first(self) -> list[OpenRegion]:
        return sorted(self._store.regions(), key=lambda each: -each.region.active_bytes)

    def _flush_if_due(self, each: OpenRegion) -> None:
        # A flush is what frees the log of a dropped table's rows.
        if each.flusher.retire_dropped_tables() or self._is_due(each, self._store.clock()):
            self._attempt(each, partial(self.flush, each))

    def _during_merge(self) -> None:
        """Keeps a merge, however long, from holding up flushes or the node's stopping."""
        if self._stopping:
            raise CancelledError("The datanode is stopping.")
        for each in self._largest_first():
            self._flush_if_due(each)
        memory.keep_within(self._limits.memory_bytes)

    def _merge_thin(self, now_ms: int) -> bool:
        """Does a merge of thin corrections in each region that has one due, within the budget."""
        elapsed_ms = now_ms - self._thin_checked_ms
        if abs(elapsed_ms) < THIN_CHECK_MS and not self._has_thin_merges:
            return False
        earned = THIN_BYTES_PER_HOUR * max(elapsed_ms, 0) // _HOUR_MS
        self._thin_bytes_left = min(THIN_BYTES_PER_HOUR, self._thin_bytes_left + earned)
        self._thin_checked_ms, self._has_thin_merges = now_ms, False
        # In a random order, so that a spent budget starves no region.
        regions = list(self._store.regions())
        for each in random.sample(regions, len(regions)):
            if self._thin_bytes_left > 0 and not self._stopping:
                merge = partial(
                    each.flusher.merge_thin, now_ms, self._merge_bytes, self._during_merge
                )
                if merged_bytes := self._attempt(each, merge):
                    self._thin_bytes_left -= merged_bytes
                    self._has_thin_merges = True
        return self._has_thin_merges

    def _is_due(self, each: OpenRegion, now_ms: int) -> bool:
        since_ms = each.region.unflushed_since_ms
        if each.region.frozen_bytes or each.region.unflushed_deletes >= MAX_UNFLUSHED_DELETES:
            return True
        if each.region.has_rested_corrections():
            return True
        return since_ms is not None and (
            now_ms - since_ms >= MAX_AGE_MS or self._unflushed_bytes() >= self._flush_bytes
        )

    def _attempt(self, each: OpenRegion, work: Callable[[], _Result]) -> _Result | None:
        """Returns what `work` does, or None if it fails or the region failed a moment ago."""
        if each in self._retry_at_ms and self._store.clock() < self._retry_at_ms[each]:
            return None
        try:
            with self._store.reporting_damage():
                return work()
        except Exception as error:
            if not isinstance(error, StaleCatalogError | CancelledError):
                log.error("a flush or merge failed", folder=str(each.region.folder), exc_info=error)
            self._retry_at_ms[each] = self._store.clock() + RETRY_MS
            return None

    def _unflushed_bytes(self) -> int:
        regions = [each.region for each in self._store.regions()]
        return sum(region.active_bytes + region.frozen_bytes for region in regions)

    def _run(self) -> None:
        while not self._stopping:
            self._wake.clear()
            try:
                busy = self.step()
            except Exception as error:
                log.error("removing files failed", exc_info=error)
                busy = False
            if not busy and not self._stopping:
                self._wake.wait(_TICK_S)
