"""FLUSH, COMPACT, KILL QUERY, RETIRE NODE, REMOVE NODE and SET."""

from collections.abc import Sequence

from kalends.errors import NotFoundError, SemanticError
from kalends.v1 import config_pb2, datanode_pb2, frontend_pb2, placement_pb2
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Region
from kalends_frontend.runtime.request import Request
from kalends_frontend.runtime.running import ask_frontends
from kalends_frontend.settings import Settings
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context


def flush(request: Request, context: Context, statement: syntax.Flush) -> None:
    """Flushes the table's regions, or the database's.

    A region has one log for all its tables, so they are flushed together.
    """
    regions, _ = _regions_and_tables(context, statement.table)
    message = datanode_pb2.FlushRequest(catalog_version=context.catalog.version)
    request.cluster.ask_datanodes(regions, lambda stub: stub.Flush, message)


def compact(request: Request, context: Context, statement: syntax.Compact) -> None:
    regions, ids = _regions_and_tables(context, statement.table)
    message = datanode_pb2.CompactRequest(table_ids=ids, catalog_version=context.catalog.version)
    request.cluster.ask_datanodes(regions, lambda stub: stub.Compact, message)


def kill(request: Request, context: Context, statement: syntax.Kill) -> None:
    """Stops a query on whichever frontend runs it. Only an administrator may stop another's."""
    user = "" if context.principal.is_administrator(context.catalog) else context.principal.name
    message = frontend_pb2.KillQueryRequest(id=statement.query_id, only_of_user=user)
    answers = ask_frontends(request.cluster, lambda stub: stub.KillQuery, message, context.warn)
    if not any(answer.was_running for _, answer in answers):
        raise NotFoundError(
            f"No query {statement.query_id[:64]!r} is running. SHOW QUERIES lists those that are."
        )


def retire_node(request: Request, context: Context, statement: syntax.RetireNode) -> None:
    """Starts moving a datanode's regions to other nodes, and returns at once.

    `system.regions` shows the progress.
    """
    name = names.match(statement.name, context.catalog.nodes) or statement.name
    request.cluster.change(lambda stub: stub.RetireNode, placement_pb2.RetireNodeRequest(name=name))


def remove_node(request: Request, context: Context, statement: syntax.RemoveNode) -> None:
    name = names.match(statement.name, context.catalog.nodes) or statement.name
    request.cluster.change(lambda stub: stub.RemoveNode, config_pb2.RemoveNodeRequest(name=name))


def set_(context: Context, statement: syntax.Set) -> None:
    """Refuses SET over HTTP or gRPC, where no session keeps a setting for the next request.

    If it were accepted, the next query would silently run without it, such as in the wrong zone.
    """
    option = statement.option
    with context.at(option.at):
        Settings.parse(context.database.name, {option.name: option.text})
        raise SemanticError(
            f"SET cannot last here, since each request stands alone. Send {option.name} with each "
            "one: as a URL parameter over HTTP, or among the settings of kalends.connect or gRPC."
        )


def _regions_and_tables(
    context: Context, name: syntax.TableName | None
) -> tuple[Sequence[Region], list[int]]:
    """Returns a table's regions, and its id with those of its hidden parts.

    With no name, it returns the database's regions and no ids.
    """
    if name is None:
        return context.database.regions, []
    table = context.table(name)
    ids = [each.id for each in (table, *context.catalog.parts_of(table))]
    return context.catalog.databases[table.database].regions_of(table), ids
