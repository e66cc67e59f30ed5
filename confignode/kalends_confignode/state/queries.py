"""The rules for continuous queries.

A table has one writer at most, no table derives from itself, and every node that may meet a query
can read it.

A target that exists already stays where it is. But the first release keeps every derived table in
one region, so at cluster version 1 a spread target is **adopted**: it is frozen from CREATE on, a
frontend of that release fills a hidden copy of it, and one command puts the copy in its place.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from kalends.errors import (
    AlreadyExistsError,
    LimitError,
    NotFoundError,
    SemanticError,
    UnavailableError,
)
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends_common.catalog import names
from kalends_common.catalog.continuous import ContinuousQuery, Revision, check_barrier
from kalends_common.catalog.kinds import HiddenPart, QueryTarget, with_source_ids, with_table_ids
from kalends_common.catalog.schema import Column, Retention, Table
from kalends_common.catalog.tables import quote_writers
from kalends_confignode.state import derived, parts, placement, tables
from kalends_confignode.state.model import ConfigState, QueryRecord

MAX_REVISIONS = 100
"""How many times one query can be given a new body. Every run is sent all of its bodies."""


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

    `members` names Raft's members, and `live` the datanodes that are up.
    """
    definition = creation.definition
    database = state.database(definition.database)
    check_name_is_free(state, definition)
    target = _current_target(state, creation)
    if target is not None:
        _check_no_cycle(state, definition, creation.source_ids, target)
    check_barrier(definition, state.nodes, members)
    is_new = target is None
    if target is None:
        target = derived.create_table(state, creation.target, live)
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
    if target.home_region is None and not derived.can_spread(state):
        _begin_adoption(state, target, live)
    tables.widen_holds(state, creation.source_ids)


def find(state: ConfigState, cq_id: str, token: int | None = None) -> QueryRecord:
    """Returns the query with this id, and this token if one is given, or raises `NotFoundError`."""
    query = state.queries.get(cq_id)
    if query is None:
        raise NotFoundError(
            f"There is no continuous query {names.quote(cq_id)}. SHOW CQS lists them."
        )
    if token not in (None, query.token):
        raise NotFoundError(
            f"The continuous query {names.quote(cq_id)} has been dropped, and another created "
            "under its name. Check that one with SHOW CQS."
        )
    return query


def revise(
    state: ConfigState, cq_id: str, token: int, revision: Revision, new_fields: Sequence[Column]
) -> None:
    """Gives a query a new body for its windows from `revision.first_index` on.

    The query goes on reading the sources of its earlier bodies, which still repair their windows.
    """
    query = find(state, cq_id, token)
    definition = query.definition
    if len(query.revisions) >= MAX_REVISIONS:
        raise LimitError(
            f"{names.quote(definition.name)} has been altered {MAX_REVISIONS} times, which is the "
            "most. Drop it and create it again; its target keeps its rows and its history."
        )
    read_ids = [source.table_id for source in revision.sources]
    if any(id_ not in state.tables or state.tables[id_].is_hidden for id_ in read_ids):
        raise _tables_changed(definition)
    _check_own_database(definition, [state.tables[id_] for id_ in read_ids])
    target = tables.with_columns(state.tables[query.target_id], new_fields)
    _check_no_cycle(state, definition, read_ids, target)

    # A source that was sent without its columns is bound to those that it has, as at CREATE.
    bindings = tuple(
        source if source.column_ids else state.tables[source.table_id].binding()
        for source in revision.sources
    )
    added = tuple(source for source in bindings if source.table_id not in query.source_ids)
    revisions = (*query.revisions, replace(revision, sources=bindings))
    query = replace(query, sources=query.sources + added, revisions=revisions)
    state.queries.remove(cq_id)
    state.queries.add(query)
    assert isinstance(target.kind, QueryTarget)
    kind = replace(target.kind, source_ids=query.source_ids, revision=len(revisions))
    parts.update_lasting(state, state.put_table(replace(target, kind=kind)))
    tables.widen_holds(state, read_ids)


def drop(state: ConfigState, cq_id: str) -> None:
    """Drops a continuous query. Its target keeps its rows, and is a base table again."""
    query = find(state, cq_id)
    state.queries.remove(cq_id)
    derived.detach(state, state.tables[query.target_id])
    tables.release_holds(state, query.source_ids)


def finish_adoption(state: ConfigState, copy_id: int) -> None:
    """Replaces a query's target with the filled, one-region copy whose id is `copy_id`.

    From then on the target has the copy's id.
    """
    if derived.can_spread(state):
        raise NotFoundError("The cluster version has risen, so the target stays where it is.")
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
    state.put_table(parts.add_changelog(state, new, is_new=False))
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
    parts.add(state, replace(target, home_region=home), copy)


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
        raise _tables_changed(definition)
    sources = [state.tables[source_id] for source_id in creation.source_ids]
    _check_own_database(definition, [described, *sources])
    return target


def _tables_changed(definition: ContinuousQuery) -> UnavailableError:
    return UnavailableError(
        f"The tables of {names.quote(definition.name)} changed while it was being checked. "
        "Try again."
    )


def _check_own_database(definition: ContinuousQuery, used: Sequence[Table]) -> None:
    for table in used:
        if table.database != definition.database:
            raise SemanticError(
                f"The table {names.quote(table.name)} is in {names.quote(table.database)}, and a "
                "continuous query uses only its own database. Create the query there."
            )


def _check_no_cycle(
    state: ConfigState, definition: ContinuousQuery, source_ids: Sequence[int], target: Table
) -> None:
    """Refuses a query that would make its target derive from itself."""
    path = state.tables.derivation(target.id, source_ids)
    if path is not None:
        through = f", through {quote_writers(path)}" if path else ""
        raise SemanticError(
            f"{names.quote(definition.name)} would derive the table "
            f"{names.quote(target.name)} from itself{through}. Write INTO another table."
        )
