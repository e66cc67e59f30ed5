"""Moves a target that existed before its query to one region, where every derived table lives.

The target is frozen from CREATE on. A frontend fills a hidden copy of it, and one command then puts
the copy in its place, so a reader sees all the rows throughout.
"""

from collections.abc import Collection
from dataclasses import replace

from kalends.errors import NotFoundError
from kalends_common.catalog import changelog, lineage
from kalends_common.catalog.schema import Retention, Table
from kalends_confignode.state import derived, placement
from kalends_confignode.state.model import State


def begin(state: State, target: Table, live: Collection[str]) -> None:
    database = state.databases[target.database]
    home = placement.home_region(database, len(state.table_ids[database.name]), live)
    # With no TTL for now, so that it takes the rows that are held for the target's readers.
    copy = replace(target, source_ids=(), retention=Retention(), held_from=None)
    derived.add_part(state, replace(target, home_region=home), copy)


def finish(state: State, copy_id: int) -> None:
    copy = state.tables.get(copy_id)
    if copy is None:
        raise NotFoundError("The continuous query was dropped while its target was being copied.")
    old = state.tables.get(copy.owner_id)
    if old is None or old.home_region is not None:
        return  # Another frontend was first.

    def renumbered(table_ids: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(copy.id if id_ == old.id else id_ for id_ in table_ids)

    del state.tables[old.id]
    new = replace(old, id=copy.id, home_region=copy.home_region)
    log = derived.add_part(state, new, changelog.table_for(new, is_new=False))
    state.put_table(replace(new, changelog_id=log.id))
    for reader in lineage.readers(state.tables, old.id):
        state.put_table(replace(reader, source_ids=renumbered(reader.source_ids)))
    for query in state.queries.using(old.id):
        (target_id,) = renumbered((query.target_id,))
        state.queries.remove(query.definition.id)
        state.queries.add(
            replace(query, target_id=target_id, source_ids=renumbered(query.source_ids))
        )
