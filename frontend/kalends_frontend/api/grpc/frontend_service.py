"""Serves `kalends.v1.FrontendService`, which only the cluster's own nodes call."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import grpc

from kalends.errors import NotFoundError, UnavailableError
from kalends.v1 import config_pb2, frontend_pb2, frontend_pb2_grpc
from kalends.v1.frontend_pb2 import RunProgress, Standing
from kalends_common.calendar import MAX_TICKS
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.journals import offsets_of, read_journals
from kalends_common.pacing import Turns
from kalends_frontend.derived.bodies.continuous import stored_body
from kalends_frontend.derived.bodies.stored import StoredQuery
from kalends_frontend.derived.triggers import freshness
from kalends_frontend.derived.triggers.schedule import (
    NotDueError,
    Runs,
    as_creator,
    refresh_upstream,
)
from kalends_frontend.execution.memory import EngineMemory
from kalends_frontend.runtime.monitoring import StatementMonitor
from kalends_frontend.runtime.request import Request, Services
from kalends_frontend.settings import Settings

_PROGRESS_S = 1.0


class FrontendService(frontend_pb2_grpc.FrontendServiceServicer):
    """Computes derived tables for the config leader, and lists or kills queries for other
    frontends.
    """

    def __init__(self, services: Services, memory: EngineMemory) -> None:
        self._memory = memory
        self._services, self._cluster = services, services.cluster
        self._threads = ThreadPoolExecutor(services.limits.max_queries, "occurrence")
        self._turns = Turns()

    def DescribeContinuousQuery(
        self, request: config_pb2.CreateContinuousQueryRequest, context: grpc.ServicerContext
    ) -> frontend_pb2.ContinuousQueryDescription:
        definition, member = ContinuousQuery.from_proto(request), self._cluster.member
        work = as_creator(self._request(definition.database), definition)

        def describe(catalog: Catalog) -> frontend_pb2.ContinuousQueryDescription:
            binding = work.context(catalog)
            schedule = definition.schedule(binding.database.precision)
            body = stored_body(binding, definition.body, definition.dialect, schedule)
            body.check_can_be_kept()
            sources, target = body.sources, body.target
            if not target.id and catalog.has_reached(ClusterVersion.DECLARED_KEYS):
                target = replace(target, shard_key=body.shard_key)
            return frontend_pb2.ContinuousQueryDescription(
                target=target.to_proto(),
                source_ids=[source.id for source in sources],
                source_offsets=offsets_of(read_journals(member.channels, catalog, sources)),
            )

        member.refresh()
        return self._cluster.with_catalog(describe)

    def RunOccurrence(
        self, request: frontend_pb2.RunOccurrenceRequest, context: grpc.ServicerContext
    ) -> Iterator[RunProgress]:
        query = StoredQuery.from_proto(request.query)
        catalog = self._cluster.member.catalog_since(request.catalog_version)
        latest = RunProgress()

        def run(work: Request) -> None:
            refresh_upstream(work, catalog, query.target(catalog))
            try:
                Runs(work, query).run_scheduled(request.index)
            except NotDueError as waiting:
                calendar = catalog.databases[query.definition.database].calendar
                latest.waits_until_ns = min(
                    waiting.until * calendar.precision.nanos_per_tick, MAX_TICKS
                )
                raise UnavailableError(
                    "The window reads another rollup's window, which is not due until "
                    f"{calendar.format(waiting.until)}. It will be run then."
                ) from None

        yield from self._run_with_progress(run, query.definition.database, context, lambda: latest)

    def KeepUp(
        self, request: frontend_pb2.KeepUpRequest, context: grpc.ServicerContext
    ) -> Iterator[RunProgress]:
        catalog = self._cluster.member.catalog_since(request.catalog_version)
        if (table := catalog.tables.get(request.table_id)) is None:
            raise NotFoundError("The derived table has been dropped.")
        latest = RunProgress()

        def report(standing: Standing) -> None:
            nonlocal latest
            latest = RunProgress(standing=standing)

        def run(work: Request) -> None:
            if request.HasField("query"):
                Runs(work, StoredQuery.from_proto(request.query), report).keep_up()
            else:
                report(freshness.refresh(work, table))

        yield from self._run_with_progress(run, table.database, context, lambda: latest)

    def ListQueries(
        self, request: frontend_pb2.ListQueriesRequest, context: grpc.ServicerContext
    ) -> frontend_pb2.ListQueriesResponse:
        return self._services.running.list()

    def KillQuery(
        self, request: frontend_pb2.KillQueryRequest, context: grpc.ServicerContext
    ) -> frontend_pb2.KillQueryResponse:
        was_running = self._services.running.kill(request.id, request.only_of_user)
        return frontend_pb2.KillQueryResponse(was_running=was_running)

    def _request(self, database: str) -> Request:
        return Request(self._services, "", Settings(database))

    def _run_with_progress(
        self,
        run: Callable[[Request], None],
        database: str,
        context: grpc.ServicerContext,
        progress: Callable[[], RunProgress],
    ) -> Iterator[RunProgress]:
        """Calls `run` in another thread, with a new request on `database`.

        It yields `progress()` each second and once more when `run` has ended, and then raises
        whatever `run` raised. The request is cancelled when the gRPC call ends.
        """
        work = self._request(database)
        if not context.add_callback(work.cancellation.cancel):
            return

        def monitored() -> None:
            with (
                self._turns.turn(),
                StatementMonitor(work, "rollup"),
                self._memory.classifying_shortage(),
            ):
                run(work)

        running = self._threads.submit(monitored)
        while wait([running], _PROGRESS_S).not_done:
            yield progress()
        yield progress()
        running.result()
