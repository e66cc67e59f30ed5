"""The rules for continuous queries.

A table has one writer at most, no table derives from itself, and every node that may meet a query
can read it.

Every derived table lives in one region, so a target that existed before its query is **adopted**.
It is frozen from CREATE on. A frontend fills a hidden copy of it, and one command then puts the
copy in its place, so a reader sees all the rows throughout.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

from kalends.errors import AlreadyExistsError, NotFoundError, SemanticError, UnavailableError
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends_common.catalog import names
from kalends_common.catalog.continuous import ContinuousQuery, check_barrier
from kalends_common.catalog.kinds import HiddenPart, QueryTarget, with_source_ids, with_table_ids
from kalends_common.catalog.schema import Retention, Table
from kalends_common.catalog.tables import quote_writers
from kalends_confignode.state import derived, placement, tables
from kalends_confignode.state.model import ConfigState, QueryRecord


@dataclass(frozen=True)
class QueryCreation:
    """A continuous query that is to be created, with what the leader learnt in checking it."""

    definition: ContinuousQuery
    database_id: int
    """The id of the database in whose precision the definition was checked."""
    first_index: int
    """The index of the first occurrence at or after the time of creation."""
    target: Table
    """The target as a frontend described it. Its id is 0 if it must be created."""
    source_ids: tuple[int, ...]
    source_offsets: Mapping[int, int]

    @classmethod
    def from_proto(cls, message: ConfigCommand.CreateQuery) -> Self:
        return cls(
            definition=ContinuousQuery.from_proto(message.definition),
            database_id=message.database_id,
            first_index=message.first_index,
            target=Table.from_proto(message.target),
            source_ids=tuple(message.source_ids),
            source_offsets=dict(message.source_offsets),
        )


def check_name_is_free(state: ConfigState, definition: ContinuousQuery) -> None:
    if definition.id in state.queries:
        raise AlreadyExistsError(
            f"The continuous query {names.quote(definition.name)} exists already in "
            f"{names.quote(definition.database)}. Drop it first, or choose another name."
        )


def create(
    state: ConfigState, creation: QueryCreation, members: frozenset[str], live: Collection[str]
) -> None:
    """Creates a continuous query, and its target if there is none.

    An existing target that is spread over regions begins to be copied into one. `members` names
    Raft's members, and `live` the datanodes that are up.
    """
    definition = creation.definition
    database = state.database(definition.database)
    check_name_is_free(state, definition)
    target = _current_target(state, creation)
    if target is not None:
        _check_no_cycle(state, creation, target)
    check_barrier(definition, state.nodes, members)
    is_new = target is None
    if target is None:
        target = tables.create_table(state, creation.target, live, in_one_region=True)
    kind = QueryTarget(definition.name, creation.source_ids)
    target = derived.attach(state, target, kind, is_new=is_new)
    state.queries.add(
        QueryRecord(
            definition=definition,
            precision=database.precision,
            token=target.writer_token,
            next_index=creation.first_index,
            target_id=target.id,
            sources=tuple(state.tables[id_].binding() for id_ in creation.source_ids),
            source_offsets=creation.source_offsets,
        )
    )
    if target.home_region is None:
        _begin_adoption(state, target, live)
    tables.widen_holds(state, creation.source_ids)


def drop(state: ConfigState, cq_id: str) -> None:
    """Drops a continuous query. Its target keeps its rows, and is a base table again."""
    query = state.queries.get(cq_id)
    if query is None:
        raise NotFoundError(
            f"There is no continuous query {names.quote(cq_id)}. SHOW CQS lists them."
        )
    state.queries.remove(cq_id)
    derived.detach(state, state.tables[query.target_id])
    tables.release_holds(state, query.source_ids)


def finish_adoption(state: ConfigState, copy_id: int) -> None:
    """Replaces a query's target with the filled, one-region copy whose id is `copy_id`.

    From then on the target has the copy's id.
    """
    copy = state.tables.get(copy_id)
    if copy is None:
        raise NotFoundError("The continuous query was dropped while its target was being copied.")
    old = state.tables.get(copy.kind.owner_id) if isinstance(copy.kind, HiddenPart) else None
    if old is None or old.home_region is not None:
        return  # Another frontend was first.

    def renumbered(table_id: int) -> int:
        return copy.id if table_id == old.id else table_id

    state.remove_table(old.id)
    new = replace(old, id=copy.id, home_region=copy.home_region)
    state.put_table(derived.add_changelog(state, new, is_new=False))
    for reader in state.tables.readers_of(old.id):
        source_ids = [renumbered(id_) for id_ in reader.source_ids]
        state.put_table(replace(reader, kind=with_source_ids(reader.kind, source_ids)))
    for query in state.queries.using(old.id):
        sources = with_table_ids(query.sources, [renumbered(id_) for id_ in query.source_ids])
        state.queries.remove(query.definition.id)
        state.queries.add(replace(query, target_id=renumbered(query.target_id), sources=sources))


def _begin_adoption(state: ConfigState, target: Table, live: Collection[str]) -> None:
    """Creates the empty, hidden copy of a target in the region that is to be its home."""
    database = state.databases[target.database]
    home = placement.home_region(database, len(state.tables.in_database(database.name)), live)
    # The copy has no ttl, so that it takes the expired rows that are held for the target's readers.
    copy = replace(target, retention=Retention(), held_from=None)
    derived.add_part(state, replace(target, home_region=home), copy)


def _current_target(state: ConfigState, creation: QueryCreation) -> Table | None:
    """Returns the query's target, or None if that must be created.

    It refuses a query whose body was checked against tables that have changed since.
    """
    definition, described = creation.definition, creation.target
    target = state.tables.in_database(definition.database).get(described.name)
    target_id = target.id if target else 0
    if target is not None and target.writer:
        kind = "dynamic table" if target.dynamic else "continuous query"
        raise SemanticError(
            f"The table {names.quote(target.name)} is already written by the {kind} "
            f"{names.quote(target.writer)}. Write INTO another table, or drop that first."
        )
    if (
        state.databases[definition.database].id != creation.database_id
        or target_id != described.id
        or any(source_id not in state.tables for source_id in creation.source_ids)
    ):
        raise UnavailableError(
            f"The tables of {names.quote(definition.name)} changed while it was being checked. "
            "Try again."
        )
    for table in (described, *(state.tables[source_id] for source_id in creation.source_ids)):
        if table.database != definition.database:
            raise SemanticError(
                f"The table {names.quote(table.name)} is in {names.quote(table.database)}, and a "
                "continuous query uses only its own database. Create the query there."
            )
    return target


def _check_no_cycle(state: ConfigState, creation: QueryCreation, target: Table) -> None:
    """Refuses a query that would make its target derive from itself."""
    path = state.tables.derivation(target.id, creation.source_ids)
    if path is not None:
        through = f", through {quote_writers(path)}" if path else ""
        raise SemanticError(
            f"{names.quote(creation.definition.name)} would derive the table "
            f"{names.quote(target.name)} from itself{through}. Write INTO another table."
        )
