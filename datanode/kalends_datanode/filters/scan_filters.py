"""One scan's view of its dynamic filters, from its start to its end."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from kalends.v1.datanode_pb2 import FilterStats
from kalends_common.clock import monotonic_ms
from kalends_common.plan.fragments import DynamicFilter
from kalends_common.plan.key_filters import KeyFilter
from kalends_datanode.filters.driver import RegistryDriver

_POLL_MS = 50


class ScanFilters:
    """The dynamic filters of one scan, as a context manager that any thread may use.

    Updates reach the scan between entering and leaving it.
    """

    def __init__(
        self, driver: RegistryDriver, query_id: str, placeholders: Sequence[DynamicFilter]
    ) -> None:
        self._driver, self._query_id, self._placeholders = driver, query_id, placeholders
        self._attached: list[DynamicFilter] = []
        self._version = -1
        self._current: tuple[tuple[DynamicFilter, KeyFilter], ...] = ()
        self._epochs: defaultdict[int, int] = defaultdict(int)
        self._rows_saved: defaultdict[int, int] = defaultdict(int)

    def __enter__(self) -> Self:
        if self._placeholders:
            with self._driver.changed:
                attach = self._driver.registry.attach
                self._attached = [p for p in self._placeholders if attach(self._query_id, p.id)]
                self._version = -1
        return self

    def __exit__(self, *_: object) -> None:
        if self._attached:
            with self._driver.changed:
                for placeholder in self._attached:
                    self._driver.registry.detach(self._query_id, placeholder.id)
                self._attached = []

    def wait(self, timeout_ms: int, is_wanted: Callable[[], bool]) -> None:
        """Waits until each filter that `is_awaited` has had an update or has ended.

        It returns sooner if `timeout_ms` passes, or `is_wanted` says that the scan is cancelled.
        """
        deadline_ms = monotonic_ms() + timeout_ms
        while self._attached and (left_ms := deadline_ms - monotonic_ms()) > 0 and is_wanted():
            with self._driver.changed:
                if self._driver.changed.wait_for(self._is_ready, min(left_ms, _POLL_MS) / 1_000):
                    return

    def current(self) -> Sequence[tuple[DynamicFilter, KeyFilter]]:
        """Returns each filter whose keys have arrived, paired with those keys.

        The same object is returned until a filter changes or ends, so `is` detects a change.
        """
        if self._attached and self._version != self._driver.version:
            with self._driver.changed:
                self._refresh()
        return self._current

    def note_saved(self, filter_id: int, rows: int) -> None:
        """Counts rows that a filter has ruled out, for the scan's statistics."""
        with self._driver.changed:
            self._rows_saved[filter_id] += int(rows)

    def stats(self) -> Mapping[int, FilterStats]:
        """Returns each filter's statistics, by filter id.

        `epochs_applied` counts the filter's updates that `current` has returned.
        """
        return {
            each.id: FilterStats(
                epochs_applied=self._epochs[each.id], rows_saved=self._rows_saved[each.id]
            )
            for each in self._placeholders
        }

    def _is_ready(self) -> bool:
        find = self._driver.registry.find
        entries = (find(self._query_id, each.id) for each in self._attached if each.is_awaited)
        return all(entry is None or entry.is_heard for entry in entries)

    def _refresh(self) -> None:
        in_force = []
        for placeholder in self._attached:
            entry = self._driver.registry.find(self._query_id, placeholder.id)
            # Ordinals of one type say nothing of another's.
            if entry and entry.payload and entry.payload.type == placeholder.key.type:
                in_force.append((placeholder, entry.payload))
        if tuple(in_force) != self._current:
            for filter_id in {pair[0].id for pair in in_force if pair not in self._current}:
                self._epochs[filter_id] += 1
            self._current = tuple(in_force)
        self._version = self._driver.version
