"""CREATE DATABASE and DROP DATABASE."""

from kalends.errors import AlreadyExistsError, SemanticError
from kalends.v1 import config_pb2
from kalends_common.calendar import Precision, Zone
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Database, Role
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.binder.context import SYSTEM_SCHEMAS
from kalends_frontend.statements.ddl.clauses import (
    changelog_retention_ms,
    if_exists,
    if_not_exists,
    read_options,
)

_MAX_COUNT_DIGITS = 19


def create(request: Request, context: Context, statement: syntax.CreateDatabase) -> None:
    readers = {
        "precision": _precision,
        "time_zone": lambda text: Zone.named(text).name,
        "regions": _count,
        "replicas": _count,
        "changelog_retention": changelog_retention_ms,
    }
    options = read_options(context, statement.options, readers)
    regions = options.get("regions", 0)
    names.check(statement.name, request.limits)
    request.limits.check("max_regions", regions, "The number of regions", "Ask for fewer")
    if statement.name.casefold() in SYSTEM_SCHEMAS:
        raise SemanticError(f"{statement.name} holds the system tables. Choose another name.")
    precision, zone = options.get("precision", Precision.NS), options.get("time_zone", "UTC")
    replicas = options.get("replicas", 0)
    _check_replicas(request, replicas)
    database = Database(
        statement.name,
        precision,
        zone,
        regions,
        replicas=replicas,
        changelog_retention_ms=options.get("changelog_retention"),
    ).to_proto()
    with if_not_exists(statement.if_not_exists):
        if found := names.match(statement.name, context.catalog.databases):
            raise AlreadyExistsError(
                f"The database {names.quote(found)} exists. Choose another name, or drop it first."
            )
        change = config_pb2.CreateDatabaseRequest(database=database)
        request.cluster.change(lambda stub: stub.CreateDatabase, change)


def drop(request: Request, context: Context, statement: syntax.DropDatabase) -> None:
    with if_exists(statement.if_exists):
        change = config_pb2.DropDatabaseRequest(name=context.catalog.database(statement.name).name)
        request.cluster.change(lambda stub: stub.DropDatabase, change)


def _precision(text: str) -> Precision:
    try:
        return Precision(text.lower())
    except ValueError:
        raise SemanticError(f"{text!r} is not a precision. Use 'ms', 'us' or 'ns'.") from None


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= _MAX_COUNT_DIGITS and int(text)):
        raise SemanticError(f"{text!r} is not a count. Use a whole number from 1.")
    return int(text)


def _check_replicas(request: Request, replicas: int) -> None:
    if replicas <= 1:
        return
    nodes = request.cluster.member.refresh().nodes.values()
    datanodes = sum(node.role.plays(Role.DATANODE) and not node.is_retiring for node in nodes)
    if replicas > datanodes:
        raise SemanticError(
            f"{replicas} replicas need as many datanodes, and the cluster has {datanodes}. "
            "Ask for fewer, or start more with `kalends datanode`."
        )
