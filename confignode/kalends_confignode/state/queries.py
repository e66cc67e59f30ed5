"""Creating and dropping continuous queries. A table has one writer at most, no table derives from
itself, and every node that may meet a query can read it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from kalends.errors import AlreadyExistsError, NotFoundError, SemanticError, UnavailableError
from kalends_common.catalog import lineage, names
from kalends_common.catalog.continuous import ContinuousQuery, check_barrier
from kalends_common.catalog.schema import Table
from kalends_confignode.state import adoption, derived, holds, tables
from kalends_confignode.state.model import Query, State


@dataclass(frozen=True)
class Creation:
    """See `ConfigCommand.CreateQuery` in config_state.proto."""

    definition: ContinuousQuery
    database_id: int
    first_index: int
    target: Table
    source_ids: tuple[int, ...]
    source_offsets: Mapping[int, int]


def check_name_is_free(state: State, definition: ContinuousQuery) -> None:
    if definition.id in state.queries:
        raise AlreadyExistsError(
            f"The continuous query {names.quote(definition.name)} exists already in "
            f"{names.quote(definition.database)}. Drop it first, or choose another name."
        )


def create(
    state: State, creation: Creation, members: frozenset[str], live: Collection[str]
) -> None:
    definition = creation.definition
    database = state.database(definition.database)
    check_name_is_free(state, definition)
    target = _current_target(state, creation)
    if target is not None:
        _check_target(state, creation, target)
    check_barrier(definition, state.nodes, members)
    is_new = target is None
    if target is None:
        target = tables.create_table(state, creation.target, live, in_one_region=True)
    target = derived.attach(state, target, definition.name, creation.source_ids, is_new=is_new)
    state.queries.add(
        Query(
            definition=definition,
            precision=database.precision,
            token=target.writer_token,
            next_index=creation.first_index,
            target_id=target.id,
            source_ids=creation.source_ids,
            source_widths=tuple(len(state.tables[id_].columns) for id_ in creation.source_ids),
            source_offsets=creation.source_offsets,
        )
    )
    if target.home_region is None:
        adoption.begin(state, target, live)
    holds.widen(state, creation.source_ids)


def drop(state: State, cq_id: str) -> None:
    query = state.queries.get(cq_id)
    if query is None:
        raise NotFoundError(
            f"There is no continuous query {names.quote(cq_id)}. SHOW CQS lists them."
        )
    state.queries.remove(cq_id)
    derived.detach(state, state.tables[query.target_id])
    holds.release(state, query.source_ids)


def _current_target(state: State, creation: Creation) -> Table | None:
    """None if it must be created. Refuses a body that was checked against other tables."""
    definition, described = creation.definition, creation.target
    target_id = state.table_ids[definition.database].get(described.name, 0)
    target = state.tables.get(target_id)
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


def _check_target(state: State, creation: Creation, target: Table) -> None:
    path = lineage.path(state.tables, target.id, creation.source_ids)
    if path is not None:
        through = f", through {lineage.writers(path)}" if path else ""
        raise SemanticError(
            f"{names.quote(creation.definition.name)} would derive the table "
            f"{names.quote(target.name)} from itself{through}. Write INTO another table."
        )
