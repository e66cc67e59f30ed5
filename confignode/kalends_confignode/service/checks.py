"""Checks each change to the catalog before it is replicated.

Limits and zone rules may differ between members, so a command cannot consult them when it is
applied. And a command that could not even be decoded would stop every member, so none gets past
here.
"""

from collections.abc import Iterable
from dataclasses import replace

from kalends.errors import DataError, SemanticError
from kalends.v1 import catalog_pb2, dynamic_pb2
from kalends.v1.access_pb2 import ChangeUserRequest
from kalends.v1.config_pb2 import AddPartsRequest, RestoreRequest
from kalends_common.access.security import Security
from kalends_common.calendar import Precision, Zone
from kalends_common.catalog import names, types
from kalends_common.catalog.catalog import (
    DEFAULT_DATABASE,
    Catalog,
    Database,
    Node,
    read_changelog_retention_ms,
)
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import ALL_RIGHTS
from kalends_common.limits import Limits

_ROLES = set(catalog_pb2.Node.Role.values()) - {catalog_pb2.Node.ROLE_UNKNOWN}
_MAX_BACKUP_ID_CHARS = 128
_MAX_USER_CHANGE_BYTES = 4_096
_REQUESTED_ROLES = (
    catalog_pb2.Table.LOOKUP_ROWS,
    catalog_pb2.Table.LAST_EXPIRED_ROWS,
    catalog_pb2.Table.PERIODS,
)
"""The roles of the parts that a frontend may ask for. Config nodes make the others unasked."""


def node(message: catalog_pb2.Node, limits: Limits) -> Node:
    """Returns the node that asks to register, if its name, role and address are valid."""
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
    """Returns the database to create, with defaults for a precision or a zone that is left out."""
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
    changelog_retention(message.changelog_retention_ms)
    return Database(
        message.name,
        precision,
        zone.name,
        message.region_count,
        replicas=message.replicas,
        changelog_retention_ms=read_changelog_retention_ms(message),
    )


def changelog_retention(retention_ms: int) -> None:
    if retention_ms < 0:
        raise SemanticError("changelog_retention cannot be negative. Use a duration such as 7d.")


def table(message: catalog_pb2.Table, limits: Limits) -> Table:
    """Returns the table to create, if it is an ordinary one and within the limits."""
    if message.HasField("dynamic") or message.freshness_ms:
        raise SemanticError("This describes a dynamic table. Use CreateDynamicTable.")
    if message.owner_id or message.changelog_id:
        raise SemanticError("Only config nodes make a derived table's parts. Leave their ids out.")
    return _table(message, limits)


def dynamic_table(request: dynamic_pb2.CreateDynamicTableRequest, limits: Limits) -> None:
    """Refuses a request to create a dynamic table that is inconsistent, or exceeds the limits."""
    message, definition = request.table, request.table.dynamic
    stored = {column.name for column in message.columns}
    if not (
        message.freshness_ms
        and definition.columns
        and all(column.stored in stored for column in definition.columns)
        and definition.key in catalog_pb2.DynamicTable.Key.values()
        and len(definition.source_widths) == len(message.source_ids)
        and len(definition.bound_columns) in (0, len(message.source_ids))
        and not message.owner_id
        and (not request.HasField("states") or request.states.database == message.database)
    ):
        raise SemanticError("This does not describe a dynamic table. Use CREATE DYNAMIC TABLE.")
    what = "The length of a dynamic table's query"
    limits.check("max_sql_bytes", len(definition.query.encode()), what, "Shorten it")
    _table(message, limits)
    if request.HasField("states"):
        table(request.states, limits)


def parts(request: AddPartsRequest, limits: Limits) -> AddPartsRequest:
    """Returns the request to add hidden parts, with each marked as a part of its table."""
    # A part may copy every column of a table, under longer names, beside some of its own.
    wider = replace(
        limits, max_columns=2 * limits.max_columns, max_name_bytes=2 * limits.max_name_bytes
    )
    checked = AddPartsRequest()
    checked.CopyFrom(request)
    for part in checked.parts:
        if part.part_role not in _REQUESTED_ROLES:
            raise SemanticError(
                f"A part with the role {part.part_role} cannot be asked for. Use LOOKUP_ROWS, "
                "LAST_EXPIRED_ROWS or PERIODS."
            )
        part.owner_id = request.table_id
        part.ClearField("retention")
        _table(part, wider)
    return checked


def columns(messages: Iterable[catalog_pb2.Column]) -> list[Column]:
    """Returns the columns to add, if this release knows their types."""
    _check_types(messages)
    return [Column.from_proto(message) for message in messages]


def _table(message: catalog_pb2.Table, limits: Limits) -> Table:
    _check_types(message.columns)
    changelog_retention(message.changelog_retention_ms)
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


def _check_can_have_users(security: Security) -> None:
    if security.secret is None:
        raise SemanticError(
            "Without a cluster secret, anyone could pass for a node and get round the users. "
            "Restart every node with --cluster-secret-file."
        )


def user_change(request: ChangeUserRequest, limits: Limits, security: Security) -> None:
    """Refuses a change to a user if it is malformed, or if the cluster has no secret."""
    _check_can_have_users(security)
    names.check(request.name, limits)
    if ":" in request.name or not request.name.isprintable():
        raise SemanticError(
            "HTTP cannot carry a user's name with a colon or a control character. Choose another."
        )
    rights = request.grant.rights | request.revoke.rights
    is_known = request.WhichOneof("change") is not None and rights <= ALL_RIGHTS.value
    if not is_known or request.ByteSize() > _MAX_USER_CHANGE_BYTES:
        raise SemanticError("This is no change to a user. See ChangeUserRequest in access.proto.")
    if verifier := request.create.verifier or request.set_password:
        Verifier.parse(verifier)


def restore(request: RestoreRequest, security: Security) -> None:
    """Refuses a backup's catalog that cannot be decoded, or that refers to what it lacks."""
    try:
        is_sound = _is_sound(request)
    except (ValueError, LookupError):
        is_sound = False
    if not is_sound:
        raise DataError("This is not the catalog of a backup. Use `kalends restore`.")
    if request.saved.catalog.users:
        _check_can_have_users(security)


def _is_sound(request: RestoreRequest) -> bool:
    catalog = Catalog.from_proto(request.saved.catalog)
    queries = [stored.query for stored in request.saved.queries]
    databases = {DEFAULT_DATABASE, *(table.database for table in catalog.tables.values())}
    databases |= {ContinuousQuery.from_proto(query.definition).database for query in queries}
    table_ids = {id_ for query in queries for id_ in (query.target_id, *query.source_ids)}
    table_ids |= {id_ for table in catalog.tables.values() for id_ in table.source_ids}
    table_ids |= {table.changelog_id for table in catalog.tables.values() if table.changelog_id}
    targets = [table for table in catalog.tables.values() if isinstance(table.kind, QueryTarget)]
    return (
        0 < len(request.backup_id) <= _MAX_BACKUP_ID_CHARS
        and databases <= catalog.databases.keys()
        and table_ids <= catalog.tables.keys()
        and all(target.has_time for target in targets)
    )
