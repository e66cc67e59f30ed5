"""What every derived table has: a writer with a token, a changelog, and perhaps other parts.

A part is a hidden table in its owner's region. It has no name of its own, and goes with its owner.
"""

from dataclasses import replace

from kalends_common.catalog import changelog
from kalends_common.catalog.schema import Table
from kalends_confignode.state.model import State


def attach(
    state: State, table: Table, writer: str, source_ids: tuple[int, ...], *, is_new: bool
) -> Table:
    """Makes the table change only through commits that carry a new token."""
    # The catalog version only rises, so the one that this change makes will do as a token.
    table = replace(table, writer=writer, writer_token=state.version + 1, source_ids=source_ids)
    if table.home_region is not None:
        log = add_part(state, table, changelog.table_for(table, is_new=is_new))
        table = replace(table, changelog_id=log.id)
    return state.put_table(table)


def add_part(state: State, owner: Table, part: Table) -> Table:
    return state.put_table(
        replace(
            part,
            id=state.new_id(),
            owner_id=owner.id,
            home_region=owner.home_region,
            writer=owner.writer,
            writer_token=owner.writer_token,
        )
    )


def detach(state: State, table: Table) -> Table:
    """Makes it an ordinary table, without its parts."""
    for part in [each for each in state.tables.values() if each.owner_id == table.id]:
        del state.tables[part.id]
    return state.put_table(replace(table, writer="", writer_token=0, changelog_id=0, source_ids=()))
