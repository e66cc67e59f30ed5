"""Follows changelogs. A subscriber only reads stored rows, so a slow one slows no writer."""

import threading
from collections.abc import Callable, Iterator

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
    def __init__(
        self, cluster: Cluster, limits: Limits, memory: EngineMemory, check_open: Callable[[], None]
    ) -> None:
        self._memory = memory
        self._cluster, self._limits, self._check_open = cluster, limits, check_open
        self._room = threading.Semaphore(limits.max_subscribers)

    def follow(
        self, table: str, since: str, mode: str, settings: Settings, end: Cancellation
    ) -> Result:
        """Its batches never end. An empty one says that the reader has first caught up."""
        self._check_open()
        if not self._room.acquire(blocking=False):
            what, remedy = "The number of subscribers on this frontend", "Use another"
            raise self._limits.refusal("max_subscribers", what, remedy)
        end.on_cancel(self._room.release)

        def begin(catalog: Catalog) -> Result:
            database = settings.principal.database(catalog, settings.database, Right.READ)
            view = ChangelogView.of(catalog.table(database, table), mode)
            reader = ChangelogReader(
                self._cluster, view, ChangelogCursor.parse(since) if since else None, end
            )
            columns = tuple(ResultColumn(*each) for each in view.types.items())
            batches = self._memory.judged(end.owning(self._batches(reader, view, settings, end)))
            return Result(settings.calendar(database), columns, batches)

        return self._cluster.with_catalog(begin)

    def _batches(
        self, reader: ChangelogReader, view: ChangelogView, settings: Settings, end: Cancellation
    ) -> Iterator[pa.RecordBatch]:
        ended = threading.Event()
        end.on_cancel(ended.set)

        def caught_up() -> Iterator[pa.RecordBatch]:
            self._check_may_go_on(view, settings)
            for batch in reader.catch_up():
                yield batch
                self._check_may_go_on(view, settings)

        yield from caught_up()
        yield pa.record_batch({name: pa.nulls(0, each.arrow) for name, each in view.types.items()})
        while not ended.wait(_POLL_S):
            yield from caught_up()

    def _check_may_go_on(self, view: ChangelogView, settings: Settings) -> None:
        self._check_open()
        settings.principal.database(self._cluster.member.catalog, view.table.database, Right.READ)
