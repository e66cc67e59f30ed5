"""What every derived table has, and the rules for dynamic tables.

A derived table has a writer with a token, a changelog, and perhaps other hidden parts. It lives in
one region, or is spread over all of its database's.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kalends.errors import NotFoundError, SemanticError, UnavailableError
from kalends_common.catalog import names
from kalends_common.catalog.kinds import (
    BaseTable,
    DerivedKind,
    DynamicTable,
    HiddenPart,
    Key,
    PartRole,
    QueryTarget,
)
from kalends_common.catalog.schema import Retention, Table
from kalends_common.catalog.tables import quote_writers
from kalends_common.catalog.versions import ClusterVersion
from kalends_confignode.state import parts, tables
from kalends_confignode.state.model import ConfigState


def can_spread(state: ConfigState) -> bool:
    """Returns whether a derived table may have its rows in several regions."""
    return state.cluster_version >= ClusterVersion.DECLARED_KEYS


def create_table(state: ConfigState, draft: Table, live: Collection[str]) -> Table:
    """Creates the table for a new query to write. It is spread if `draft` has a shard key."""
    is_spread = can_spread(state) and bool(draft.shard_key)
    return tables.create_table(state, draft, live, in_one_region=not is_spread)


def attach(state: ConfigState, table: Table, kind: DerivedKind, *, is_new: bool) -> Table:
    """Makes a base table a derived one of this `kind`, stores it, and returns it.

    It gets a new token, a number that a commit must carry to change its rows. It goes on with the
    lasting parts that an earlier query left. `is_new` says that it has no rows.
    """
    # The catalog version only rises, so the one that this change makes will do as a token.
    kind = replace(kind, token=state.version + 1, changelog_id=table.changelog_id)
    table = replace(table, kind=kind)
    awaits_adoption = table.home_region is None and not can_spread(state)
    if not (table.changelog_id or awaits_adoption):
        table = parts.add_changelog(state, table, is_new=is_new)
    parts.update_lasting(state, table)
    return state.put_table(table)


def detach(state: ConfigState, table: Table) -> None:
    """Makes a derived table a base table again, and drops all but its lasting parts."""
    changelog_id = table.changelog_id if parts.has_lasting_parts(state, table) else 0
    parts.drop_all_but_lasting(state, table)
    table = state.put_table(replace(table, kind=BaseTable(changelog_id)))
    parts.update_lasting(state, table)


def upgrade_targets(state: ConfigState) -> None:
    """Gives each target from cluster version 1 its lasting parts, if the cluster is past that.

    A target that was being copied into one region stays spread, and the copy is dropped.
    """
    if not can_spread(state):
        return
    for target in state.tables.derived():
        if not isinstance(target.kind, QueryTarget):
            continue
        if not target.changelog_id:
            parts.drop_all(state, target)
            state.put_table(parts.add_changelog(state, target, is_new=False))
        parts.update_lasting(state, state.tables[target.id])


def add_parts(state: ConfigState, table_id: int, token: int, drafts: Sequence[Table]) -> None:
    """Gives a derived table the parts, and their columns, that it lacks. A repeat does nothing.

    The kind of each draft gives its role, and the source that it copies. The owner keeps its
    version, so no request that names it has to be planned again.
    """
    owner = state.table(table_id)
    if not isinstance(owner.kind, DerivedKind) or owner.writer_token != token:
        raise NotFoundError(f"The query that wrote to {names.quote(owner.name)} has been dropped.")
    kinds = [draft.kind for draft in drafts if isinstance(draft.kind, HiddenPart)]
    for kind in kinds:
        if kind.copied_table_id not in (0, *owner.source_ids):
            raise SemanticError(
                f"{names.quote(owner.writer)} does not read the table with the id "
                f"{kind.copied_table_id}, so no part can copy it. Name one of its sources."
            )
    for draft, kind in zip(drafts, kinds, strict=True):
        is_new = state.catalog().part(owner, kind.role, kind.copied_table_id) is None
        part = replace(
            draft, database=owner.database, name=owner.name, retention=Retention(), held_from=None
        )
        parts.ensure(state, owner, part, kind.role, kind.copied_table_id)
        if is_new and kind.role is PartRole.LAST_EXPIRED_ROWS and kind.copied_table_id:
            tables.widen_holds(state, [kind.copied_table_id])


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
    created = create_table(state, table, live)
    created = attach(state, created, table.dynamic, is_new=True)
    states_id = parts.add(state, created, states.with_fresh_column_ids()).id if states else 0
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
    copied_ids = [id_ for id_ in table.source_ids if state.tables.last_expired_rows_of(id_)]
    detach(state, table)
    tables.drop_table(state, table_id)
    tables.release_holds(state, copied_ids)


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
