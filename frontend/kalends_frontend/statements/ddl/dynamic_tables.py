"""CREATE, REFRESH, DROP and EXPLAIN of a dynamic table."""

import itertools
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from kalends.errors import AlreadyExistsError, Error, SemanticError
from kalends.v1 import dynamic_pb2
from kalends_common.calendar import Duration
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.derived import explanation, status
from kalends_frontend.derived.bodies import dynamic
from kalends_frontend.derived.bodies.dynamic import DynamicBody
from kalends_frontend.derived.triggers import freshness as refreshes
from kalends_frontend.derived.triggers.schedule import refresh_upstream
from kalends_frontend.execution.result import Result
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context, ExpressionBinder
from kalends_frontend.sql.upgrading import dialect_to_store
from kalends_frontend.statements.ddl.clauses import if_exists, if_not_exists
from kalends_frontend.statements.explain import explain as explain_select

DEFAULT_FRESHNESS_MS = 5_000


def create(request: Request, context: Context, statement: syntax.CreateDynamicTable) -> None:
    """Creates a dynamic table and fills it, or drops it again if filling fails.

    Nobody can read the table before it is filled. If this frontend dies first, another fills it.
    """
    with if_not_exists(statement.if_not_exists):
        if found := context.catalog.find_table(context.database, statement.name):
            raise AlreadyExistsError(
                f"The table {names.quote(found.name)} exists. Choose another name, or drop it."
            )
        body, table = checked(context, statement)
        assert table.dynamic is not None
        dialect = dialect_to_store(statement.query_text, context.catalog, context.limits)
        table = replace(table, kind=replace(table.dynamic, dialect=dialect))
        states = body.states_table(context, table)
        change = dynamic_pb2.CreateDynamicTableRequest(
            table=table.to_proto(), states=states.to_proto() if states else None
        )
        catalog = request.cluster.change(lambda stub: stub.CreateDynamicTable, change)
        table = catalog.table(context.database, table.name)
        try:
            _refresh(request, catalog, table)
        except Exception:
            with suppress(Error):
                _drop(request, table)
            raise
        for source in body.sources:
            warn_of_ttl(context, table, body, source)


def refresh(request: Request, context: Context, statement: syntax.RefreshDynamicTable) -> None:
    _refresh(request, context.catalog, status.find(context, statement.name))


def drop(request: Request, context: Context, statement: syntax.DropDynamicTable) -> None:
    with if_exists(statement.if_exists):
        _drop(request, status.find(context, statement.name))


def explain(request: Request, context: Context, statement: syntax.ExplainDynamicTable) -> Result:
    """Returns how a dynamic table is kept up to date, its key, and then the plan of its query."""
    if isinstance(statement.table, str):
        table = status.find(context, statement.table)
        own, select = dynamic.stored_select(context, table)
    else:
        _, table = checked(context, statement.table)
        own, select = context.nested(), statement.table.query
    lines = [
        f"Dynamic table {table.name}: {status.upkeep_of(table)}",
        f"  key: {status.key_of(table) or 'none'}",
    ]
    plan = explain_select(request, own, syntax.Explain(select, analyze=False))
    heading = pa.record_batch([pa.array(lines)], names=["plan"])
    return replace(plan, batches=itertools.chain([heading], plan.batches))


def checked(context: Context, statement: syntax.CreateDynamicTable) -> tuple[DynamicBody, Table]:
    """Returns the body of a new dynamic table, and the table to create for it."""
    is_upgraded = context.catalog.has_reached(ClusterVersion.DECLARED_KEYS)
    body = dynamic.bind(context, statement.query, stores_joined_rows=is_upgraded)
    with context.at(statement.query.at):
        table = body.table(context, statement.name, statement.query_text)
    assert table.dynamic is not None
    freshness_ms = _freshness_ms(context, statement.freshness)
    return body, replace(table, kind=replace(table.dynamic, freshness_ms=freshness_ms))


def warn_of_ttl(context: Context, table: Table, body: DynamicBody, source: Table) -> None:
    """Warns if a source's ttl is too short for a bucket, or takes rows that the table needs."""
    ttl, precision = source.retention.ttl, context.database.precision
    if not ttl:
        return
    periods, is_looked_back_at = body.shape.periods, source.id in body.only_looks_back_at
    width = periods.grid.width if periods.grid else Duration()
    is_short = not ttl > width and ttl.least_ticks(precision) <= width.least_ticks(precision)
    if is_short and not is_looked_back_at:
        context.warn(
            f"The ttl of {names.quote(source.name)}, {ttl.format(precision)}, is no longer "
            f"than a bucket, {width.format(precision)}, and a bucket stops changing once "
            "it has lost a row. Make the ttl longer."
        )
    if (is_looked_back_at and body.clock is None) or (
        periods.is_bucketed and explanation.needs_all_history(body, source)
    ):
        context.warn(
            f"{names.quote(table.name)} needs more of {names.quote(source.name)} than the last "
            "expired row of each series, which is all that its ttl leaves. Once such rows expire, "
            "it is computed without them. Remove the ttl."
        )


def _freshness_ms(context: Context, node: syntax.Node | None) -> int:
    if node is None:
        return DEFAULT_FRESHNESS_MS
    freshness = ExpressionBinder(context).duration(node, "FRESHNESS")
    precision = context.database.precision
    if not freshness.is_fixed or freshness.ticks < precision.ticks_per_ms:
        with context.at(node.at):
            raise SemanticError(
                f"FRESHNESS {freshness.format(precision)} must be fixed and at least 1ms. "
                "Use one such as 5s."
            )
    return freshness.ticks // precision.ticks_per_ms


def _refresh(request: Request, catalog: Catalog, table: Table) -> None:
    refresh_upstream(request, catalog, table)
    refreshes.refresh(request, table)


def _drop(request: Request, table: Table) -> None:
    change = dynamic_pb2.DynamicTableRequest(table_id=table.id)
    request.cluster.change(lambda stub: stub.DropDynamicTable, change)
