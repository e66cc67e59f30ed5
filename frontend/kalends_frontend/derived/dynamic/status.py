"""Dynamic tables as users are told of them: `system.dynamic_tables`, and what EXPLAIN says."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from kalends.errors import Error, NotFoundError
from kalends.v1 import config_pb2
from kalends_common.calendar import Duration, Precision
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import BIGINT, STRING, TIMESTAMP
from kalends_common.derived.journals import read_journals
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.derived.dynamic.checkpoint import Checkpoint
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.upgrading import upgraded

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


def find(context: Context, name: str) -> Table:
    table = context.catalog.find_table(context.database, name)
    if table is None or table.dynamic is None:
        raise NotFoundError(
            f"There is no dynamic table {names.quote(name)} in "
            f"{names.quote(context.database.name)}. SHOW DYNAMIC TABLES lists them."
        )
    return table


def upkeep_of(table: Table) -> str:
    assert table.dynamic is not None
    return f"{_mode(table)}, because {table.dynamic.reason}"


def key_of(table: Table) -> str | None:
    assert table.dynamic is not None
    key = (each.name for each in table.dynamic.columns if each.is_key)
    return ", ".join(key) if table.shows_key else None


def statement_for(table: Table, context: Context) -> str:
    assert table.dynamic is not None
    name, freshness = names.quote(table.name), _freshness(table, context.database.precision)
    query = upgraded(table.dynamic.query, table.dynamic.dialect, context.limits)
    return f"CREATE DYNAMIC TABLE {name} FRESHNESS {freshness} AS {query}"


def listing(cluster: Cluster, context: Context) -> Iterator[tuple[Any, ...]]:
    catalog, calendar = cluster.member.refresh(), context.calendar
    request = config_pb2.ListUpkeepRequest()
    errors = cluster.member.config.read(lambda stub: stub.ListUpkeep, request).last_errors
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


def _standing(cluster: Cluster, catalog: Catalog, table: Table) -> tuple[Checkpoint, bool]:
    """Its checkpoint, and whether a source has changed since."""
    checkpoint = Checkpoint.decode(cluster.read_ledger(catalog, table).checkpoint)
    sources = [catalog.tables[id_] for id_ in table.source_ids]
    journals = read_journals(cluster.member.channels, catalog, sources)
    is_current = all(checkpoint.covers({each.region_id: each.changed_offset}) for each in journals)
    return checkpoint, not is_current


def _mode(table: Table) -> str:
    return "incremental" if table.dynamic and table.dynamic.is_incremental else "recomputed"


def _freshness(table: Table, precision: Precision) -> str:
    assert table.dynamic is not None
    return Duration(ticks=table.dynamic.freshness_ms * precision.ticks_per_ms).format(precision)
