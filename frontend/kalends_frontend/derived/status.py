"""Derived tables as users are told of them, in the system tables and by SHOW and EXPLAIN."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from kalends.errors import Error, NotFoundError
from kalends.v1 import config_pb2
from kalends.v1.config_pb2 import ContinuousQueryStatus
from kalends.v1.frontend_pb2 import Standing
from kalends_common.calendar import Duration, Precision
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import BIGINT, STRING, TIMESTAMP
from kalends_common.derived.journals import read_journals
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.derived.bodies.stored import StoredQuery
from kalends_frontend.derived.engine.step import SupersededError
from kalends_frontend.derived.triggers.checkpoints import DynamicCheckpoint, covers
from kalends_frontend.derived.triggers.schedule import Runs
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.upgrading import upgraded

_COUNTING_S = 1.0

COLUMNS = {
    "name": STRING,
    "state": STRING,
    "refresh_mode": STRING,
    "reason": STRING,
    "freshness": STRING,
    "time_zone": STRING,
    "sources": STRING,
    "key": STRING,
    "lag_ms": BIGINT,
    "last_refresh": TIMESTAMP,
    "last_error": STRING,
    "query": STRING,
    "owner": STRING,
}
"""The columns of `system.dynamic_tables`."""


def standings(
    request: Request, statuses: Iterable[ContinuousQueryStatus]
) -> Iterator[Standing | ContinuousQueryStatus]:
    """Yields each continuous query's counts of dirty windows and late rows, and what is closed.

    Past a second in all, or if a datanode fails, they are those that the leader last heard.
    """
    deadline = time.monotonic() + _COUNTING_S
    for status in statuses:
        known: Standing | ContinuousQueryStatus = status
        with suppress(Error, SupersededError):
            if time.monotonic() < deadline:
                known = Runs(request, StoredQuery.from_proto(status.query)).look()
        yield known


def statements_for(query: StoredQuery, context: Context) -> str:
    """Returns the SQL that created a continuous query, and then any that gave it a new body."""
    definition = query.definition
    created = upgraded(definition.sql or definition.body, definition.dialect, context.limits)
    texts = [created, *(revision.sql for revision in query.revisions)]
    return ";\n".join([*(text.removesuffix(";") for text in texts[:-1]), texts[-1]])


def find(context: Context, name: str) -> Table:
    """Returns the dynamic table that a statement means by this name, or raises `NotFoundError`."""
    table = context.catalog.find_table(context.database, name)
    if table is None or table.dynamic is None:
        raise NotFoundError(
            f"There is no dynamic table {names.quote(name)} in "
            f"{names.quote(context.database.name)}. SHOW DYNAMIC TABLES lists them."
        )
    return table


def upkeep_of(table: Table) -> str:
    """Says how a dynamic table is kept up to date, and why."""
    assert table.dynamic is not None
    return f"{_mode(table)}, because {table.dynamic.reason}"


def key_of(table: Table) -> str | None:
    """Lists the columns of a dynamic table's key, or returns None if it has none."""
    assert table.dynamic is not None
    key = (each.name for each in table.dynamic.columns if each.is_key)
    return ", ".join(key) if table.shows_key else None


def statement_for(table: Table, context: Context) -> str:
    """Returns the SQL that would create a dynamic table."""
    assert table.dynamic is not None
    name, freshness = names.quote(table.name), _freshness(table, context.database.precision)
    query = upgraded(table.dynamic.query, table.dynamic.dialect, context.limits)
    return f"CREATE DYNAMIC TABLE {name} FRESHNESS {freshness} AS {query}"


def listing(request: Request, context: Context) -> Iterator[tuple[Any, ...]]:
    """Yields the rows of `system.dynamic_tables`."""
    cluster = request.cluster
    catalog, calendar = cluster.member.refresh(), context.calendar
    asked = config_pb2.ListUpkeepRequest()
    errors = cluster.member.config.read(lambda stub: stub.ListUpkeep, asked).last_errors
    for table in catalog.tables_in(catalog.database(context.database.name)).values():
        if (definition := table.dynamic) is None:
            continue
        state, taken, lag_ms = "unknown" if definition.is_filled else "filling", None, None
        # The listing matters most when a datanode is down.
        with suppress(Error):
            if definition.is_filled:
                checkpoint, is_behind = _standing(cluster, catalog, table)
                taken = calendar.from_nanos(checkpoint.taken_ns)
                if is_behind:
                    state = "refreshing"
                    lag_ms = max(0, context.now - taken) // calendar.precision.ticks_per_ms
                else:
                    state, lag_ms = "fresh", 0
        yield (
            table.name,
            "failing" if table.id in errors else state,
            _mode(table),
            definition.reason,
            _freshness(table, calendar.precision),
            definition.zone,
            ", ".join(catalog.tables[id_].name for id_ in table.source_ids),
            key_of(table),
            lag_ms,
            taken,
            errors.get(table.id),
            upgraded(definition.query, definition.dialect, context.limits),
            definition.creator or None,
        )


def _standing(cluster: Cluster, catalog: Catalog, table: Table) -> tuple[DynamicCheckpoint, bool]:
    """Returns a dynamic table's checkpoint, and whether a source has changed since."""
    checkpoint = DynamicCheckpoint.decode(cluster.read_ledger(catalog, table).checkpoint)
    sources = [catalog.tables[id_] for id_ in table.source_ids]
    journals = read_journals(cluster.member.channels, catalog, sources)
    is_current = all(
        covers(checkpoint.offsets, {each.region_id: each.changed_offset}) for each in journals
    )
    return checkpoint, not is_current


def _mode(table: Table) -> str:
    return "incremental" if table.dynamic and table.dynamic.is_incremental else "recomputed"


def _freshness(table: Table, precision: Precision) -> str:
    assert table.dynamic is not None
    return Duration(ticks=table.dynamic.freshness_ms * precision.ticks_per_ms).format(precision)
