"""Stores a request of line protocol: the good lines, and nothing at all of the bad ones.

Every table's lines are checked before any table is changed, so a request that is past a limit
leaves no trace.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from kalends.errors import Error, OutcomeUnknownError
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.catalog.users import Right
from kalends_common.limits import Limits
from kalends_common.rpc import ExpiredError, StaleCatalogError
from kalends_common.writes.fingerprint import Fingerprint
from kalends_common.writes.rows import Rows
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution.clock import now_ns
from kalends_frontend.ingest.delivery.dispatcher import WriteContext
from kalends_frontend.ingest.delivery.writer import RowWriter, check_writable
from kalends_frontend.ingest.lines import parsing
from kalends_frontend.ingest.lines.binding import LineBinding, TimeContext
from kalends_frontend.ingest.lines.points import Points, RefusedLines
from kalends_frontend.ingest.metrics import OVERWRITTEN_LINES, REFUSED_LINES
from kalends_frontend.ingest.schema import duplicates, evolution, policies
from kalends_frontend.ingest.schema.policies import DEFAULT_POLICY
from kalends_frontend.settings import Settings

# Tables that are written at the same time share their regions' syncs.
_CONCURRENT_TABLES = 16


@dataclass(frozen=True)
class LineWriteResult:
    """How many lines of a request were stored, and which were refused."""

    stored: int
    refusals: RefusedLines
    warnings: Sequence[str] = ()


class TableWrite(NamedTuple):
    """What a request will do to one table: the columns that it adds and the rows that it stores."""

    table: Table
    """The table as it exists, or a draft of a new one."""
    added: Sequence[Column]
    rows: Rows
    warnings: Sequence[str]
    overwritten: int
    """How many lines have a field that a later line with the same key sets to another value."""


class LineWriter:
    """Parses, checks and stores requests of line protocol."""

    def __init__(self, cluster: Cluster, writer: RowWriter, limits: Limits) -> None:
        self._cluster = cluster
        self._writer = writer
        self._limits = limits
        self._threads = ThreadPoolExecutor(_CONCURRENT_TABLES, thread_name_prefix="write")

    def write(
        self,
        body: bytes,
        settings: Settings,
        unit_ns: int | None,
        policy: str = DEFAULT_POLICY,
        *,
        accept_partial: bool = True,
    ) -> LineWriteResult:
        """Stores the good lines, or none if some are bad and `accept_partial` is false.

        `unit_ns` is the unit of the lines' times, or None to guess it from their size.
        """
        arrival_ns = now_ns()
        fingerprint = Fingerprint.of(body, settings.time_zone, unit_ns, policy)
        context = WriteContext(settings.request_id, fingerprint)
        parse = cache(partial(parsing.parse, body, self._limits))

        def attempt(catalog: Catalog) -> LineWriteResult:
            database = settings.principal.database(catalog, settings.database, Right.WRITE)
            time_context = TimeContext(settings.calendar(database), unit_ns, arrival_ns)
            in_force = policies.in_force(catalog, policy)
            points, malformed = parse()
            refusals = copy.copy(malformed)
            by_table = _by_table(points, in_force, policies.owners_in(catalog, database))
            oldest_kept = partial(self._writer.oldest_kept, catalog, context=context)
            plans = plan_writes(
                by_table, catalog, database, time_context, self._limits, refusals, oldest_kept
            )
            if refusals.count > malformed.count:
                evolution.check_current(self._cluster, [each.table for each in plans])
            if refusals.count and not accept_partial:
                return LineWriteResult(0, refusals)
            plans = [each for each in plans if len(each.rows)]
            warnings = [warning for each in plans for warning in each.warnings]
            context.fingerprint = context.fingerprint._replace(bad_lines=refusals.count)
            try:
                self._store(catalog, plans, in_force, context)
            except ExpiredError as expired:
                if context.maybe_stored and not accept_partial:
                    raise
                # A datanode's clock is ahead of this one. The next plan leaves those lines out.
                raise StaleCatalogError(expired.message) from None
            OVERWRITTEN_LINES.inc(sum(each.overwritten for each in plans))
            return LineWriteResult(sum(len(each.rows) for each in plans), refusals, warnings)

        with context.reporting_unknown_outcome():
            result = self._cluster.with_catalog(attempt)
        REFUSED_LINES.inc(result.refusals.count)
        return result

    def _store(
        self, catalog: Catalog, plans: Sequence[TableWrite], policy: str, context: WriteContext
    ) -> None:
        """Creates the missing tables and columns, and then writes to all the tables at once."""
        new = [each for each in plans if not each.table.id]
        drafts = [evolution.with_columns(each.table, each.added) for each in new]
        catalog, created = evolution.create_together(self._cluster, catalog, drafts, policy)
        tables = []
        for each in plans:
            table = created.get(each.table.name)
            if table is None:
                catalog, table = evolution.create_or_extend(
                    self._cluster, catalog, each.table, each.added, policy
                )
            tables.append(table)
        errors: list[Error] = []

        def write(position: int) -> None:
            table = tables[position]
            if not errors:
                try:
                    self._writer.write(catalog, table, plans[position].rows, context)
                except Error as error:
                    errors.append(error)

        if len(plans) == 1:
            write(0)
        else:
            list(self._threads.map(write, range(len(plans))))
        if errors:
            raise next((e for e in errors if isinstance(e, OutcomeUnknownError)), errors[0])


def _by_table(
    points: Mapping[str, Points], policy: str, owner_of: Callable[[str], str]
) -> dict[str, Points]:
    """Regroups lines from their measurement's name to their table's, under a retention policy.

    `owner_of` returns the policy that a table belongs to, or "".
    """
    found: dict[str, Points] = {}
    for measurement, own in points.items():
        name = policies.table_name(measurement, policy, owner_of)
        found[name] = found[name].merged(own) if name in found else own
    return found


def plan_writes(
    by_table: Mapping[str, Points],
    catalog: Catalog,
    database: Database,
    time_context: TimeContext,
    limits: Limits,
    refusals: RefusedLines,
    oldest_kept: Callable[[Table], int] = lambda _: MIN_TICKS,
) -> list[TableWrite]:
    """Returns what to do to each table that the lines name, and adds the bad lines to `refusals`.

    `oldest_kept` returns the earliest time that a table accepts, in ticks. Names match exactly, as
    in InfluxDB: the fields mW and MW must not overwrite each other.
    """
    tables, named = catalog.tables_in(database), []
    for name, points in by_table.items():
        table = tables.get(name) or evolution.draft(database, name, [Column(TIME, TIMESTAMP)])
        check_writable(table)
        named.append((table, points))
    parsing.check_cells(sum(points.cell_count for _, points in named), limits)
    plans = []
    for table, points in named:
        binding = LineBinding(points, table, time_context, limits, refusals, oldest_kept(table))
        extended, rows = table, binding.rows()
        if binding.added:
            extended = evolution.with_columns(table, binding.added)
            extended.check(limits)
        overwritten = duplicates.count_overwritten(extended, rows)
        plans.append(TableWrite(table, binding.added, rows, binding.warnings(), overwritten))
    return plans
