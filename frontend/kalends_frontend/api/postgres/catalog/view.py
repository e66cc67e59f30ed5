"""The cluster as one session may see it. Each database is also a schema, as in `other.table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kalends_common.catalog.catalog import Database
from kalends_common.catalog.schema import Table

OWNER_OID, CATALOG_OID = 10, 11
_FIRST_OID = 16_384


@dataclass(frozen=True)
class View:
    database: Database
    databases: Sequence[Database]
    tables: Sequence[Table]
    user: str
    backend_id: int
    variables: Mapping[str, str]

    @cached_property
    def schemas(self) -> dict[str, int]:
        """Those whose tables a statement of this session can name, with their oids."""
        usable = (each for each in self.databases if each.precision is self.database.precision)
        return {each.name: oid_of(each) for each in usable}

    @cached_property
    def relations(self) -> dict[int, Table]:
        return {oid_of(table): table for table in self.tables if table.database in self.schemas}


def oid_of(thing: Database | Table) -> int:
    even = _FIRST_OID + 2 * thing.id
    return even + 1 if isinstance(thing, Table) else even
