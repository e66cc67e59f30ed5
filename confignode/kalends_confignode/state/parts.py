"""The hidden parts of tables: making them, and keeping them in step with their owners.

A part has its owner's home region, or none if its owner is spread, and its owner's writer and
token. From cluster version 2, a continuous query's target has three **lasting parts**: its
changelog, its adjustments and its restated rows. Their columns follow the target's, and they stay
until the table itself is dropped. So does a part for periods, without which a closed one could not
be reopened. Every other part is dropped with the query that asked for it.
"""

from dataclasses import replace

from kalends.errors import SemanticError
from kalends_common.catalog import adjustments, changelog, names
from kalends_common.catalog.kinds import BaseTable, HiddenPart, PartRole
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_confignode.state.model import ConfigState

_LASTING_ROLES = (PartRole.ADJUSTMENTS, PartRole.RESTATED_ROWS, PartRole.PERIODS)


def add(
    state: ConfigState,
    owner: Table,
    draft: Table,
    role: PartRole = PartRole.NAMED_BY_OWNER,
    copied_table_id: int = 0,
) -> Table:
    """Creates a hidden part of `owner` like `draft`, and returns it. The owner is unchanged."""
    kind = HiddenPart(owner.id, owner.writer, owner.writer_token, role, copied_table_id)
    part = replace(draft, id=state.new_id(), home_region=owner.home_region, kind=kind)
    return state.put_table(part)


def ensure(
    state: ConfigState, owner: Table, draft: Table, role: PartRole, copied_table_id: int = 0
) -> None:
    """Creates a part like `draft`. If the owner has that part, it gains the columns it lacks."""
    part = state.catalog().part(owner, role, copied_table_id)
    if part is None:
        add(state, owner, draft.with_fresh_column_ids(), role, copied_table_id)
    else:
        _add_missing_columns(state, part, draft)


def add_changelog(state: ConfigState, table: Table, *, is_new: bool) -> Table:
    """Creates a derived table's changelog, and returns `table` with the changelog's id.

    The caller must store the returned table. `is_new` says that it has no rows.
    """
    assert not isinstance(table.kind, HiddenPart)
    log = add(state, table, changelog.table_for(table, is_new=is_new))
    return replace(table, kind=replace(table.kind, changelog_id=log.id))


def has_lasting_parts(state: ConfigState, table: Table) -> bool:
    """Returns whether the table is, or once was, a target whose history outlives its query."""
    return (
        state.cluster_version >= ClusterVersion.DECLARED_KEYS
        and table.changelog_id != 0
        and table.dynamic is None
    )


def update_lasting(state: ConfigState, owner: Table) -> None:
    """Brings a table's lasting parts, if it has them, into line with its columns and its writer.

    The adjustments and the restated rows are created if they are missing. The restated rows also
    get the table's ttl, so that each expires with the row that it restates. A part that needs no
    change keeps its version.
    """
    if not has_lasting_parts(state, owner):
        return
    log = changelog.table_for(owner, is_new=False)
    _add_missing_columns(state, state.tables[owner.changelog_id], log)
    ensure(state, owner, adjustments.log_for(owner), PartRole.ADJUSTMENTS)
    ensure(state, owner, adjustments.restated_rows_for(owner), PartRole.RESTATED_ROWS)
    for part in state.tables.parts_of(owner.id):
        kind = replace(_kind_of(part), writer=owner.writer, token=owner.writer_token)
        retention = owner.retention if kind.role is PartRole.RESTATED_ROWS else part.retention
        if (kind, retention) != (part.kind, part.retention):
            state.put_table(replace(part, kind=kind, retention=retention))


def note_beginning(state: ConfigState, owner: Table, last_old_id: int, now_ns: int) -> None:
    """Records that the table's changelog began at `now_ns`, if its id is above `last_old_id`.

    It does nothing at cluster version 1, at which an older member would not do the same.
    """
    is_new = owner.changelog_id > last_old_id
    if now_ns and is_new and state.cluster_version >= ClusterVersion.DECLARED_KEYS:
        state.put_table(replace(state.tables[owner.changelog_id], began_ns=now_ns))


def note_expiry(state: ConfigState, before: Table, now_ns: int) -> None:
    """Records `now_ns` in a table with lasting parts, if a change of its ttl has expired more rows.

    `before` is the table as it was. A longer ttl then brings back none of those rows' history.
    """
    table = state.tables[before.id]
    has_risen = table.retention.expired_before > before.retention.expired_before
    if now_ns and has_risen and has_lasting_parts(state, table):
        state.put_table(replace(table, expired_at_ns=now_ns))


def end_history(state: ConfigState, table: Table) -> None:
    """Drops the lasting parts of a table that no query writes, so its changes go unlogged."""
    if not isinstance(table.kind, BaseTable):
        raise SemanticError(
            f"{names.quote(table.name)} is written by {names.quote(table.writer)}, so it keeps a "
            "history. Drop that first, or set a short changelog_retention such as 1s."
        )
    drop_all(state, table)
    state.put_table(replace(table, kind=BaseTable()))


def drop_all(state: ConfigState, owner: Table) -> None:
    """Drops every part of a table. The caller must then raise the catalog's version."""
    for part in state.tables.parts_of(owner.id):
        state.remove_table(part.id)


def drop_all_but_lasting(state: ConfigState, owner: Table) -> None:
    """Drops the parts that go with a table's query. The caller must then raise the version."""
    keeps_some = has_lasting_parts(state, owner)
    for part in state.tables.parts_of(owner.id):
        is_lasting = part.id == owner.changelog_id or _kind_of(part).role in _LASTING_ROLES
        if not (keeps_some and is_lasting):
            state.remove_table(part.id)


def _add_missing_columns(state: ConfigState, part: Table, draft: Table) -> None:
    if missing := [column for column in draft.columns if column.name not in part.by_name]:
        state.put_table(part.with_new_columns(missing))


def _kind_of(part: Table) -> HiddenPart:
    assert isinstance(part.kind, HiddenPart)
    return part.kind
