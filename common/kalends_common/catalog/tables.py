"""All the tables of one version of the catalog, with the indexes that find them.

The maps are persistent: a change makes a new collection that shares nearly everything with the old
one. So changing one table costs the same however many others there are, and whoever holds the old
collection goes on seeing it unchanged.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Literal, TypeAlias, assert_never

from rpds import HashTrieMap, HashTrieSet

from kalends_common.catalog import names
from kalends_common.catalog.kinds import BaseTable, DynamicTable, HiddenPart, PartRole, QueryTarget
from kalends_common.catalog.schema import Table

_IndexKey: TypeAlias = (
    tuple[Literal["in database"], str]
    | tuple[Literal["named"], str, str]
    | tuple[Literal["part of", "reads", "last expired rows of"], int]
    | tuple[Literal["derived"]]
)
"""A key of the index, under which it lists table ids.

For example, `("reads", 7)` lists the derived tables that read table 7.
"""

_NO_IDS: "HashTrieSet[int]" = HashTrieSet()


def _index_keys(table: Table) -> set[_IndexKey]:
    """Returns the keys under which the index lists the table."""
    keys: set[_IndexKey] = set()
    match table.kind:
        case HiddenPart(owner_id, role=PartRole.LAST_EXPIRED_ROWS, copied_table_id=source_id):
            return {("part of", owner_id), ("last expired rows of", source_id)}
        case HiddenPart(owner_id):
            return {("part of", owner_id)}
        case QueryTarget() | DynamicTable():
            keys.add(("derived",))
            keys.update(("reads", source_id) for source_id in table.source_ids)
        case BaseTable():
            pass
        case _:
            assert_never(table.kind)
    keys.add(("in database", table.database))
    keys.add(("named", table.database, table.name.casefold()))
    return keys


class Tables(Mapping[int, Table]):
    """An immutable map from id to table, for every database, hidden parts included.

    Tables are always listed in order of id, which is their order of creation. Config nodes rely on
    that to change them in the same order.
    """

    def __init__(self, tables: Iterable[Table] = ()) -> None:
        self._by_id: HashTrieMap[int, Table] = HashTrieMap()
        self._index: HashTrieMap[_IndexKey, HashTrieSet[int]] = HashTrieMap()
        for table in tables:
            self._set(table.id, table)

    def __getitem__(self, table_id: int) -> Table:
        return self._by_id[table_id]

    def __contains__(self, table_id: object) -> bool:
        return table_id in self._by_id

    def __iter__(self) -> Iterator[int]:
        return iter(self._sorted_ids)

    def __len__(self) -> int:
        return len(self._by_id)

    def changed(self, put: Iterable[Table] = (), dropped_ids: Iterable[int] = ()) -> "Tables":
        """Returns a collection with `put` added or replaced, and without any of `dropped_ids`."""
        tables = Tables()
        tables._by_id, tables._index = self._by_id, self._index
        for table_id in dropped_ids:
            tables._set(table_id, None)
        for table in put:
            tables._set(table.id, table)
        return tables

    def in_database(self, database: str) -> "Namespace":
        return Namespace(self, database)

    def derived(self) -> list[Table]:
        """Returns the targets of continuous queries and the dynamic tables, of every database."""
        return self._listed(("derived",))

    def parts_of(self, owner_id: int) -> list[Table]:
        """Returns the hidden parts of the table with this id."""
        return self._listed(("part of", owner_id))

    def last_expired_rows_of(self, source_id: int) -> list[Table]:
        """Returns the parts in which derived tables keep this table's last expired rows."""
        return self._listed(("last expired rows of", source_id))

    def readers_of(self, source_id: int) -> list[Table]:
        """Returns the derived tables whose queries read the table with this id."""
        return self._listed(("reads", source_id))

    def upstream_first(self, wanted: Iterable[Table]) -> list[Table]:
        """Returns `wanted` and each derived table that they derive from, sources before readers."""
        derived_sources: dict[int, list[int]] = {}
        frontier = [table.id for table in wanted]
        while frontier:
            table_id = frontier.pop()
            if table_id not in derived_sources:
                source_ids = self[table_id].source_ids
                derived_sources[table_id] = [id_ for id_ in source_ids if self[id_].source_ids]
                frontier += derived_sources[table_id]
        return [self[table_id] for table_id in TopologicalSorter(derived_sources).static_order()]

    def derivation(self, origin_id: int, goal_ids: Collection[int]) -> list[Table] | None:
        """Returns the shortest chain of derived tables from the origin to one of the goals.

        The chain leaves out the origin, so it is empty if the origin is a goal. The result is None
        if no goal derives from the origin.
        """
        chains: dict[int, list[Table]] = {origin_id: []}
        for table in self.upstream_first(self[id_] for id_ in goal_ids):
            if to_sources := [chains[id_] for id_ in table.source_ids if id_ in chains]:
                chains[table.id] = [*min(to_sources, key=len), table]
        return min((chains[id_] for id_ in goal_ids if id_ in chains), key=len, default=None)

    @cached_property
    def _sorted_ids(self) -> list[int]:
        return sorted(self._by_id)

    def _ids(self, key: _IndexKey) -> "HashTrieSet[int]":
        return self._index.get(key, _NO_IDS)

    def _listed(self, key: _IndexKey) -> list[Table]:
        return [self._by_id[table_id] for table_id in sorted(self._ids(key))]

    def _set(self, table_id: int, table: Table | None) -> None:
        """Stores or removes a table. Only a collection that is still being built may be changed."""
        old = self._by_id.get(table_id)
        old_keys = _index_keys(old) if old else set()
        new_keys = _index_keys(table) if table else set()
        for key in old_keys - new_keys:
            ids = self._ids(key).remove(table_id)
            self._index = self._index.insert(key, ids) if ids else self._index.remove(key)
        for key in new_keys - old_keys:
            self._index = self._index.insert(key, self._ids(key).insert(table_id))
        if table:
            self._by_id = self._by_id.insert(table_id, table)
        else:
            self._by_id = self._by_id.discard(table_id)


class Namespace(Mapping[str, Table]):
    """The tables of one database by their exact names, without the hidden parts."""

    def __init__(self, tables: Tables, database: str) -> None:
        self._tables = tables
        self._database = database

    def __getitem__(self, name: str) -> Table:
        return self._in_any_case(name)[name]

    def __iter__(self) -> Iterator[str]:
        return (table.name for table in self._tables._listed(("in database", self._database)))

    def __len__(self) -> int:
        return len(self._tables._ids(("in database", self._database)))

    def find(self, name: str) -> Table | None:
        """Returns the table that a statement means by this name, by the rule of `names.match`."""
        candidates = self._in_any_case(name)
        found = names.match(name, candidates)
        return None if found is None else candidates[found]

    def _in_any_case(self, name: str) -> dict[str, Table]:
        tables = self._tables._listed(("named", self._database, name.casefold()))
        return {table.name: table for table in tables}


def quote_writers(derived: Iterable[Table]) -> str:
    """Lists, for an error message, the continuous queries and dynamic tables that write these."""
    return ", ".join(names.quote(table.writer) for table in derived)
