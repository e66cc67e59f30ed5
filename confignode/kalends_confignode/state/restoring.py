"""The catalog that a backup keeps, and the two steps that give it to an empty cluster.

Between the steps the tables exist, so that regions can be filled. None of them is linked to its
sources yet, so nothing is computed from a table that is half restored.
"""

from collections.abc import Collection
from dataclasses import replace

from kalends.errors import AlreadyExistsError, SemanticError, UnavailableError
from kalends.v1.config_pb2 import RestoreRequest, SavedCatalog
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.continuous import ContinuousQuery, check_barrier
from kalends_common.catalog.kinds import with_source_ids
from kalends_confignode.state import derived, placement
from kalends_confignode.state.model import ConfigState, QueryRecord

_ALLOWED_MEANWHILE = frozenset(
    {
        "found_cluster",
        "register_node",
        "remove_node",
        "drain_node",
        "retire_node",
        "change_in_sync",
        "reassignments",
        "change_user",
        "begin_restore",
        "finish_restore",
    }
)


def save(state: ConfigState) -> SavedCatalog:
    """Returns what a backup keeps of the state."""
    state.catalog().check_is_whole()
    saved = SavedCatalog(catalog=state.catalog().to_proto(), last_id=state.last_id)
    for query in state.queries.values():
        saved.queries.add(query=query.to_proto(), last_success_ns=query.last_success_ns)
    return saved


def check_allowed(state: ConfigState, change: str | None) -> None:
    """Refuses a command while a restore is unfinished, unless it is in `_ALLOWED_MEANWHILE`.

    `change` is the name of the command's field in `ConfigCommand`.
    """
    if change not in _ALLOWED_MEANWHILE:
        state.catalog().check_is_whole()


def begin(
    state: ConfigState, request: RestoreRequest, members: frozenset[str], live: Collection[str]
) -> None:
    """Gives an empty cluster a backup's databases and tables. A repeat does nothing."""
    if state.restoring == request.backup_id:
        return
    _check_is_empty(state)
    _check_barriers(state, request.saved, members)
    if not placement.lasting_datanodes(state):
        raise UnavailableError("No datanode has joined the cluster. Start them all, and try again.")
    catalog = Catalog.from_proto(request.saved.catalog)
    # Log records and writers' tokens name versions of the old catalog.
    state.version = max(state.version, catalog.version) + 1
    state.restoring = request.backup_id
    for database in catalog.databases.values():
        state.put_database(_placed(state, database, live))
    state.last_id = max(state.last_id, request.saved.last_id)
    for table in catalog.tables.values():
        state.put_table(replace(table, kind=with_source_ids(table.kind, ())))


def finish(state: ConfigState, request: RestoreRequest, members: frozenset[str]) -> None:
    """Links derived tables to their sources, adds the queries and users, and lets requests in.

    A user who exists already keeps their password. A target from cluster version 1 gets the parts
    that this cluster's version gives it.
    """
    catalog = Catalog.from_proto(request.saved.catalog)
    if (
        state.restoring != request.backup_id
        or state.databases.keys() != catalog.databases.keys()
        or state.tables.keys() != catalog.tables.keys()
    ):
        raise SemanticError("The cluster is not being restored from this backup. Begin first.")
    _check_barriers(state, request.saved, members)
    state.restoring = ""
    state.version += 1
    for saved in catalog.tables.values():
        table = state.tables[saved.id]
        state.put_table(replace(table, kind=with_source_ids(table.kind, saved.source_ids)))
    for stored in request.saved.queries:
        state.queries.add(QueryRecord.from_proto(stored, state.databases))
    derived.upgrade_targets(state)
    users = dict(state.users)
    for name, user in catalog.users.items():
        own = users.get(name)
        users[name] = replace(user, verifier=own.verifier) if own and own.verifier else user
    state.users = users


def _check_is_empty(state: ConfigState) -> None:
    if state.restoring:
        raise AlreadyExistsError(
            "The cluster is half restored from another backup. "
            f"Restore again with --backup {state.restoring}, or start a new cluster on empty "
            "directories."
        )
    # A datanode may still have files under any other id that was given out.
    if state.last_id > len(state.databases) + len(state.users) or len(state.databases) > 1:
        raise AlreadyExistsError(
            "The cluster is not empty: it has or has had tables or databases, or has dropped a "
            "user. Restore into a new one, on empty directories."
        )


def _check_barriers(state: ConfigState, saved: SavedCatalog, members: frozenset[str]) -> None:
    for stored in saved.queries:
        check_barrier(ContinuousQuery.from_proto(stored.query.definition), state.nodes, members)


def _placed(state: ConfigState, database: Database, live: Collection[str]) -> Database:
    """Returns a backup's database with its regions placed on this cluster's datanodes.

    The regions keep their ids. Datanodes that are `live` are preferred.
    """
    datanodes = len(placement.lasting_datanodes(state))
    if not database.regions:
        return replace(database, replicas=min(database.replicas, datanodes))
    replicas = min(max(database.replicas, placement.DEFAULT_REPLICAS), datanodes)
    wanted = replace(database, regions=(), region_count=len(database.regions), replicas=replicas)
    pairs = zip(placement.place_regions(state, wanted, live).regions, database.regions, strict=True)
    regions = tuple(replace(new, id=old.id) for new, old in pairs)
    return replace(database, regions=regions, replicas=replicas)
