"""Continuous queries as the config nodes hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from kalends.errors import NotFoundError
from kalends.v1 import config_pb2
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.kinds import QueryTarget, SourceBinding, read_bindings, with_table_ids
from kalends_common.catalog.schema import Table
from kalends_common.cluster.member import Member
from kalends_common.derived.ledger import Offsets
from kalends_frontend.derived.continuous.body import Body
from kalends_frontend.sql.binder import Context


@dataclass(frozen=True)
class StoredQuery:
    """See `ContinuousQuery` in config.proto."""

    definition: ContinuousQuery
    token: int
    next_index: int
    target_id: int
    sources: tuple[SourceBinding, ...]
    source_offsets: Offsets

    @classmethod
    def from_proto(cls, message: config_pb2.ContinuousQuery) -> Self:
        return cls(
            ContinuousQuery.from_proto(message.definition),
            message.token,
            message.next_index,
            message.target_id,
            read_bindings(message.source_ids, message.bound_columns, message.source_widths),
            dict(message.source_offsets),
        )

    def target(self, catalog: Catalog) -> Table:
        """It has another id once it has moved to one region."""
        tables = catalog.tables
        candidates = [tables[self.target_id]] if self.target_id in tables else tables.derived()
        for table in candidates:
            if isinstance(table.kind, QueryTarget) and table.kind.token == self.token:
                return table
        name = names.quote(self.definition.name)
        raise NotFoundError(f"The continuous query {name} has been dropped.")

    def body(self, context: Context) -> Body:
        """It sees only the columns that its tables had at CREATE."""
        # A source has another id too once it has moved, and the catalog's is the one to use.
        sources = with_table_ids(self.sources, self.target(context.catalog).source_ids)
        bindings = {source.table_id: source for source in sources}
        return Body.stored(replace(context, bindings=bindings), self.definition)


def statuses(
    member: Member, database: Database, name: str = ""
) -> Sequence[config_pb2.ContinuousQueryStatus]:
    request = config_pb2.ListContinuousQueriesRequest(database=database.name, name=name)
    return member.config.read(lambda stub: stub.ListContinuousQueries, request).queries


def find(member: Member, database: Database, name: str) -> StoredQuery:
    queries = (StoredQuery.from_proto(status.query) for status in statuses(member, database, name))
    by_name = {query.definition.name: query for query in queries}
    found = names.match(name, by_name)
    if found is None:
        remedy = "SHOW CQS lists them."
        catalog = member.catalog
        table = catalog.find_table(database, name) if database.name in catalog.databases else None
        if table and table.dynamic:
            remedy = "That is a dynamic table."
        elif table and table.writer:
            remedy = f"That is a table, which {names.quote(table.writer)} writes."
        raise NotFoundError(
            f"There is no continuous query {names.quote(name)} in {names.quote(database.name)}. "
            + remedy
        )
    return by_name[found]
