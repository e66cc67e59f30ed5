"""Brings derived tables of either kind up to date, each with the rights of its creator."""

from collections.abc import Callable
from dataclasses import replace

from kalends.v1 import config_pb2
from kalends_common.access.principal import Principal
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.schema import Table
from kalends_frontend.derived.continuous import copying, runs, stored
from kalends_frontend.derived.continuous.stored import StoredQuery
from kalends_frontend.derived.continuous.survey import Survey
from kalends_frontend.derived.dynamic.refresh import refresh as refresh_dynamic
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql.binder import Context


def refresh(request: Request, context: Context, table: Table) -> None:
    """Returns once the table reflects every change acknowledged before, upstream too."""
    for each in context.catalog.tables.upstream_first([table]):
        _refresh_one(request, context.catalog, each)


def refresh_upstream(request: Request, catalog: Catalog, table: Table) -> None:
    for each in catalog.tables.upstream_first([table])[:-1]:
        _refresh_one(request, catalog, each)


def repair(
    request: Request, query: StoredQuery, report: Callable[[Survey], None] = lambda _: None
) -> Survey:
    return runs.repair(prepare(request, query), query, report)


def prepare(request: Request, query: StoredQuery) -> Request:
    """Gives the request under which the query runs, once its target lives in one region."""
    request = as_creator(request, query.definition)
    request.cluster.with_catalog(lambda catalog: _adopt(request, catalog, query.target(catalog)))
    return request


def as_creator(request: Request, definition: ContinuousQuery) -> Request:
    principal = Principal.creator(definition.username)
    settings = replace(request.settings, database=definition.database, principal=principal)
    return replace(request, settings=settings)


def _refresh_one(request: Request, catalog: Catalog, table: Table) -> None:
    if table.dynamic:
        refresh_dynamic(request, table)
    else:
        repair(request, _writer(request, catalog, table))


def _adopt(request: Request, catalog: Catalog, target: Table) -> None:
    if target.changelog_id:
        return
    (copy,) = catalog.parts_of(target)
    copying.fill(request, catalog, target, copy)
    # The old table's journals go with it, so its readers take what they need of them first.
    for reader in catalog.tables.readers_of(target.id):
        if reader.dynamic:
            refresh_dynamic(request, reader)
        else:
            query = _writer(request, catalog, reader)
            runs.note_changes(prepare(request, query), query)
    change = config_pb2.AdoptTargetRequest(copy_id=copy.id)
    request.cluster.change(lambda stub: stub.AdoptTarget, change)


def _writer(request: Request, catalog: Catalog, target: Table) -> StoredQuery:
    return stored.find(request.cluster.member, catalog.databases[target.database], target.writer)
