"""What a backup's catalog must satisfy before it enters the log, which is applied unchecked."""

from kalends.errors import DataError
from kalends.v1.config_pb2 import RestoreRequest
from kalends_common.access.security import Security
from kalends_common.catalog.catalog import DEFAULT_DATABASE, Catalog
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_confignode.user_checks import check_can_have_users

_MAX_ID_CHARS = 128


def check_restore(request: RestoreRequest, security: Security) -> None:
    try:
        is_sound = _is_sound(request)
    except (ValueError, LookupError):
        is_sound = False
    if not is_sound:
        raise DataError("This is not the catalog of a backup. Use `kalends restore`.")
    if request.saved.catalog.users:
        check_can_have_users(security)


def _is_sound(request: RestoreRequest) -> bool:
    catalog = Catalog().updated(request.saved.catalog)
    queries = [stored.query for stored in request.saved.queries]
    databases = {DEFAULT_DATABASE, *(table.database for table in catalog.tables.values())}
    databases |= {ContinuousQuery.from_proto(query.definition).database for query in queries}
    table_ids = {id_ for query in queries for id_ in (query.target_id, *query.source_ids)}
    table_ids |= {id_ for table in catalog.tables.values() for id_ in table.source_ids}
    return (
        0 < len(request.backup_id) <= _MAX_ID_CHARS
        and databases <= catalog.databases.keys()
        and table_ids <= catalog.tables.keys()
    )
