"""Follows logs. A subscriber only reads stored rows, so a slow one slows no writer."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow as pa

from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.users import Right
from kalends_common.limits import Limits
from kalends_frontend.changelogs.reader import ChangelogReader
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.memory import EngineMemory
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.plan.changelog import ChangelogCursor, ChangelogView
from kalends_frontend.settings import Settings

_POLL_S = 0.1


class Subscriptions:
    """Serves a frontend's subscribers, up to `max_subscribers`, each of which polls a log."""

    def __init__(
        self, cluster: Cluster, limits: Limits, memory: EngineMemory, check_open: Callable[[], None]
    ) -> None:
        self._memory = memory
        self._cluster, self._limits, self._check_open = cluster, limits, check_open
        self._slots = threading.Semaphore(limits.max_subscribers)

    def follow(
        self,
        table: str,
        since: str,
        mode: str,
        settings: Settings,
        cancellation: Cancellation,
        *,
        with_committed_at: bool,
    ) -> Result:
        """Returns a table's log as a result that goes on until `cancellation` is cancelled.

        `since` is a cursor's text, or "" to begin with all that the table holds. `mode` names a
        `ChangelogMode`, and "" means retract. One empty batch marks the point at which the
        subscriber has first caught up.
        """
        self._check_open()
        if not self._slots.acquire(blocking=False):
            what, remedy = "The number of subscribers on this frontend", "Use another"
            raise self._limits.refusal("max_subscribers", what, remedy)
        cancellation.on_cancel(self._slots.release)

        def begin(catalog: Catalog) -> Result:
            database = settings.principal.database(catalog, settings.database, Right.READ)
            view = ChangelogView.of(catalog, catalog.table(database, table), mode)
            view = replace(view, has_committed_at=with_committed_at)
            reader = ChangelogReader(
                self._cluster, view, ChangelogCursor.parse(since) if since else None, cancellation
            )
            columns = tuple(ResultColumn(*each) for each in view.types.items())
            batches = self._memory.with_shortage_classified(
                cancellation.owning(self._batches(reader, view, settings, cancellation))
            )
            return Result(settings.calendar(database), columns, batches)

        return self._cluster.with_catalog(begin)

    def _batches(
        self,
        reader: ChangelogReader,
        view: ChangelogView,
        settings: Settings,
        cancellation: Cancellation,
    ) -> Iterator[pa.RecordBatch]:
        ended = threading.Event()
        cancellation.on_cancel(ended.set)

        def caught_up() -> Iterator[pa.RecordBatch]:
            self._check_access(view, settings)
            for batch in reader.catch_up():
                yield batch
                self._check_access(view, settings)

        yield from caught_up()
        yield pa.record_batch({name: pa.nulls(0, each.arrow) for name, each in view.types.items()})
        while not ended.wait(_POLL_S):
            yield from caught_up()

    def _check_access(self, view: ChangelogView, settings: Settings) -> None:
        """Raises if the frontend is stopping, or the subscriber has lost the right to read."""
        self._check_open()
        settings.principal.database(self._cluster.member.catalog, view.table.database, Right.READ)
