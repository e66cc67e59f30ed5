"""One statement's request, and the services that all requests on a frontend share."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kalends_common.access.principal import Principal
from kalends_common.catalog.catalog import Catalog
from kalends_common.limits import Limits
from kalends_common.writes.fingerprint import Fingerprint
from kalends_frontend.changelogs.as_of import scan_later_changes
from kalends_frontend.changelogs.reader import ChangelogReader
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution import Cancellation, Execution, Scanner, clock
from kalends_frontend.execution.filters import FilterPublisher
from kalends_frontend.execution.result import QueryStats
from kalends_frontend.ingest.delivery.dispatcher import WriteContext
from kalends_frontend.ingest.delivery.writer import RowWriter
from kalends_frontend.plan.nodes import Query
from kalends_frontend.runtime.running import RunningQueries
from kalends_frontend.settings import Settings
from kalends_frontend.sql.binder import Context, bind_select
from kalends_frontend.sql.binder.context import VirtualTables
from kalends_frontend.sql.parser import parse
from kalends_frontend.sql.syntax import Parameter, Select

_ATTEMPTS = itertools.count()


@dataclass(frozen=True)
class Services:
    """The long-lived parts of a frontend, which every statement uses."""

    cluster: Cluster
    writer: RowWriter
    publisher: FilterPublisher
    running: RunningQueries
    system_tables: "Callable[[Request], VirtualTables]"
    limits: Limits


@dataclass(frozen=True)
class Request:
    """One statement's text, parameters, settings and id, which stay the same across its retries.

    Each attempt calls `context` to bind and `execution` to run, with the catalog of that attempt.
    """

    services: Services
    text: str
    settings: Settings
    parameters: Sequence[Parameter] = ()
    cancellation: Cancellation = field(default_factory=Cancellation)
    """Whoever made the request cancels this when done with it, to free all that it holds."""
    stats: QueryStats = field(default_factory=QueryStats)
    now_ns: int = field(default_factory=clock.now_ns)
    """The value of `now()` throughout the statement."""
    id: str = field(default_factory=lambda: os.urandom(16).hex())

    @property
    def cluster(self) -> Cluster:
        return self.services.cluster

    @property
    def limits(self) -> Limits:
        return self.services.limits

    @property
    def principal(self) -> Principal:
        return self.settings.principal

    @cached_property
    def write_context(self) -> WriteContext:
        """The request id and fingerprint of the statement's write, and whether rows may be stored.

        All attempts share it, so that the write takes effect only once.
        """
        fingerprint = Fingerprint.of(self.text.encode(), self.settings.time_zone, *self.parameters)
        return WriteContext(self.settings.request_id or self.id, fingerprint)

    def context(self, catalog: Catalog) -> Context:
        """Returns a new context for binding the statement against this catalog."""
        database = self.principal.session_database(catalog, self.settings.database)
        calendar = self.settings.calendar(database)
        return Context(
            self.text,
            catalog,
            database,
            calendar,
            calendar.from_nanos(self.now_ns),
            self.limits,
            self.services.system_tables(self),
            self.parameters,
            principal=self.principal,
        )

    def execution(self, catalog: Catalog) -> Execution:
        """Returns an `Execution` for one attempt to run the statement.

        Each gets its own query id, so that it is never confused with an earlier attempt's scans and
        dynamic filters.
        """
        query_id = f"{self.id}-{next(_ATTEMPTS)}"
        cancellation = self.cancellation.child()
        filters = self.services.publisher.for_query(query_id, catalog)
        cancellation.on_cancel(filters.close)
        wait_ms = self.settings.dynamic_filter_wait_ms
        scanner = Scanner(self.cluster, catalog, query_id, cancellation, wait_ms, self.stats)
        return Execution(
            scanner,
            filters,
            self.settings.switches,
            self.limits,
            lambda leaf: ChangelogReader(
                self.cluster, leaf.view, leaf.since, cancellation, leaf.wanted, self.stats
            ).read_for_query(scanner),
            scan_later_changes,
        )


def bind_own_query(context: Context) -> Query:
    """Parses and binds the context's text, which must be a SELECT that Kalends wrote itself."""
    select = parse(context.text, Limits())
    assert isinstance(select, Select)
    return bind_select(context, select)
