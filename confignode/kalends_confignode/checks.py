"""Checks what a catalog change describes, before it is replicated.

Limits and zone rules may differ between members, so a command cannot consult them. And a command
that could not even be decoded would stop every member, so none gets past here.
"""

from collections.abc import Iterable

from kalends.errors import SemanticError
from kalends.v1 import catalog_pb2, dynamic_pb2
from kalends_common.calendar import Precision, Zone
from kalends_common.catalog import names, types
from kalends_common.catalog.catalog import Database, Node
from kalends_common.catalog.schema import Column, Table
from kalends_common.limits import Limits

_ROLES = set(catalog_pb2.Node.Role.values()) - {catalog_pb2.Node.ROLE_UNKNOWN}


def node(message: catalog_pb2.Node, limits: Limits) -> Node:
    names.check(message.name, limits)
    if message.role not in _ROLES or not message.address:
        raise SemanticError(
            f"The node {names.quote(message.name)} needs a known role and an address. Give both."
        )
    for field in ("address", "version", "tzdata_version", "store_id"):
        size = len(getattr(message, field).encode())
        limits.check("max_name_bytes", size, f"The length of a node's {field}", "Shorten it")
    return Node.from_proto(message)


def database(message: catalog_pb2.Database, limits: Limits) -> Database:
    """A precision or a zone that is left out gets its default."""
    names.check(message.name, limits)
    if "." in message.name:
        raise SemanticError(
            f"The name of the database {names.quote(message.name)} has a dot. Use _ instead."
        )
    what = f"The number of regions of {names.quote(message.name)}"
    limits.check("max_regions", message.region_count, what, "Ask for fewer")
    try:
        precision = Precision(message.precision or Database.precision)
    except ValueError:
        raise SemanticError(
            f"The precision {message.precision[:40]!r} is unknown. Use 'ms', 'us' or 'ns'."
        ) from None
    zone = Zone.named(message.time_zone or Database.time_zone)
    if message.changelog_retention_ms < 0:
        raise SemanticError("changelog_retention cannot be negative. Use a duration such as 7d.")
    return Database(
        message.name,
        precision,
        zone.name,
        message.region_count,
        replicas=message.replicas,
        changelog_retention_ms=message.changelog_retention_ms or Database.changelog_retention_ms,
    )


def table(message: catalog_pb2.Table, limits: Limits) -> Table:
    if message.HasField("dynamic") or message.freshness_ms:
        raise SemanticError("This describes a dynamic table. Use CreateDynamicTable.")
    return _table(message, limits)


def dynamic_table(request: dynamic_pb2.CreateDynamicTableRequest, limits: Limits) -> None:
    message, definition = request.table, request.table.dynamic
    stored = {column.name for column in message.columns}
    if not (
        message.freshness_ms
        and definition.columns
        and all(column.stored in stored for column in definition.columns)
        and definition.key in catalog_pb2.DynamicTable.Key.values()
        and len(definition.source_widths) == len(message.source_ids)
        and (not request.HasField("states") or request.states.database == message.database)
    ):
        raise SemanticError("This does not describe a dynamic table. Use CREATE DYNAMIC TABLE.")
    what = "The length of a dynamic table's query"
    limits.check("max_sql_bytes", len(definition.query.encode()), what, "Shorten it")
    _table(message, limits)
    if request.HasField("states"):
        table(request.states, limits)


def columns(messages: Iterable[catalog_pb2.Column]) -> list[Column]:
    _check_types(messages)
    return [Column.from_proto(message) for message in messages]


def _table(message: catalog_pb2.Table, limits: Limits) -> Table:
    _check_types(message.columns)
    decoded = Table.from_proto(message)
    decoded.check(limits)
    return decoded


def _check_types(messages: Iterable[catalog_pb2.Column]) -> None:
    for column in messages:
        kind, digits, scale = column.type.kind, column.type.digits, column.type.scale
        if kind == catalog_pb2.Type.DECIMAL:
            types.decimal(digits, scale)
        elif kind not in catalog_pb2.Type.Kind.values() or digits or scale:
            raise SemanticError(
                f"The column {names.quote(column.name[:100])} has a type that this release does "
                "not know. Use another; only a DECIMAL has digits and a scale."
            )
