"""What every derived table has, and the rules for dynamic tables.

A derived table has a writer with a token, a changelog, and perhaps other hidden parts. Its parts
live in its region, have no names of their own, and go when it does.
"""

from collections.abc import Collection
from dataclasses import replace

from kalends.errors import NotFoundError, SemanticError, UnavailableError
from kalends_common.catalog import changelog, names
from kalends_common.catalog.kinds import BaseTable, DerivedKind, DynamicTable, HiddenPart, Key
from kalends_common.catalog.schema import Table
from kalends_common.catalog.tables import quote_writers
from kalends_confignode.state import tables
from kalends_confignode.state.model import ConfigState


def attach(state: ConfigState, table: Table, kind: DerivedKind, *, is_new: bool) -> Table:
    """Makes a base table a derived one of this `kind`, stores it, and returns it.

    It gets a new token, a number that a commit must carry to change its rows. It gets its changelog
    now if it lives in one region. `is_new` says that it has no rows.
    """
    # The catalog version only rises, so the one that this change makes will do as a token.
    table = replace(table, kind=replace(kind, token=state.version + 1))
    if table.home_region is not None:
        table = add_changelog(state, table, is_new=is_new)
    return state.put_table(table)


def detach(state: ConfigState, table: Table) -> Table:
    """Makes a derived table a base table again, and drops its hidden parts."""
    for part in state.tables.parts_of(table.id):
        state.remove_table(part.id)
    return state.put_table(replace(table, kind=BaseTable()))


def add_changelog(state: ConfigState, table: Table, *, is_new: bool) -> Table:
    """Creates a derived table's changelog, and returns `table` with the changelog's id.

    The caller must store the returned table. `is_new` says that it has no rows.
    """
    assert isinstance(table.kind, DerivedKind)
    log = add_part(state, table, changelog.table_for(table, is_new=is_new))
    return replace(table, kind=replace(table.kind, changelog_id=log.id))


def add_part(state: ConfigState, owner: Table, part: Table) -> Table:
    """Creates `part` as a hidden part of `owner`, in the owner's region and under its token."""
    kind = HiddenPart(owner.id, owner.writer, owner.writer_token)
    part = replace(part, id=state.new_id(), home_region=owner.home_region, kind=kind)
    return state.put_table(part)


def create_dynamic_table(
    state: ConfigState, table: Table, states: Table | None, live: Collection[str]
) -> None:
    """Creates a dynamic table, which queries cannot read until it is filled and published.

    `states` is a draft of the hidden part for its partial aggregates, if it needs one. `live` names
    the datanodes that are up. The table is new and reads only tables that exist, so it cannot come
    to derive from itself.
    """
    assert table.dynamic is not None
    sources = [state.tables.get(source.table_id) for source in table.dynamic.sources]
    if not all(source and source.database == table.database for source in sources):
        raise UnavailableError(
            f"The sources of {names.quote(table.name)} changed while it was being checked. "
            "Try again."
        )
    created = tables.create_table(state, table, live, in_one_region=True)
    created = attach(state, created, table.dynamic, is_new=True)
    states_id = add_part(state, created, states.with_fresh_column_ids()).id if states else 0
    kind = replace(_dynamic_kind(created), states_id=states_id, is_filled=False)
    state.put_table(replace(created, kind=kind))


def publish_dynamic_table(state: ConfigState, table_id: int) -> None:
    """Lets queries read a dynamic table, now that a frontend has filled it."""
    table = state.table(table_id)
    kind = _dynamic_kind(table)
    if not kind.is_filled:
        state.put_table(replace(table, kind=replace(kind, is_filled=True)))


def drop_dynamic_table(state: ConfigState, table_id: int) -> None:
    """Drops a dynamic table and its parts, unless another derived table reads it."""
    table = state.table(table_id)
    _dynamic_kind(table)
    if readers := state.tables.readers_of(table_id):
        raise SemanticError(
            f"The dynamic table {names.quote(table.name)} is read by continuous queries or "
            f"dynamic tables. Drop them first: {quote_writers(readers)}."
        )
    detach(state, table)
    tables.drop_table(state, table_id)


def forget_source_keys(state: ConfigState, source_id: int) -> None:
    """Removes the key of each dynamic table that took its key from this source.

    Call it when the source gains a tag. Such a table does not select the new tag, so several of its
    rows may now share the old key.
    """
    for reader in state.tables.readers_of(source_id):
        if reader.dynamic and reader.dynamic.key is Key.SOURCE:
            state.put_table(replace(reader, kind=replace(reader.dynamic, key=Key.NONE)))
            forget_source_keys(state, reader.id)


def _dynamic_kind(table: Table) -> DynamicTable:
    """Returns the kind of a dynamic table, and raises `NotFoundError` for any other table."""
    if table.dynamic is None:
        raise NotFoundError(
            f"{names.quote(table.name)} is not a dynamic table. SHOW DYNAMIC TABLES lists them."
        )
    return table.dynamic
