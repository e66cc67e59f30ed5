"""Continuous queries as the config nodes hold them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from kalends.errors import NotFoundError
from kalends.v1 import config_pb2
from kalends_common.calendar.ranges import Ranges, TimeRange, subtract
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.continuous import ContinuousQuery, Revision
from kalends_common.catalog.kinds import QueryTarget, SourceBinding, read_bindings, with_table_ids
from kalends_common.catalog.schema import Table
from kalends_common.cluster.member import Member
from kalends_common.derived.ledger import Offsets
from kalends_frontend.derived.bodies import cache
from kalends_frontend.derived.bodies.continuous import ContinuousBody, stored_body
from kalends_frontend.derived.reach.windows import FIRST_INDEX, LAST_INDEX
from kalends_frontend.sql.binder import Context


class BodyInForce(NamedTuple):
    """One of a query's bodies, and the occurrences that it computes."""

    occurrences: Ranges
    body: ContinuousBody


@dataclass(frozen=True)
class StoredQuery:
    """A continuous query with its progress. See `ContinuousQuery` in config.proto."""

    definition: ContinuousQuery
    token: int
    next_index: int
    target_id: int
    sources: tuple[SourceBinding, ...]
    source_offsets: Offsets
    revisions: tuple[Revision, ...]

    @classmethod
    def from_proto(cls, message: config_pb2.ContinuousQuery) -> Self:
        return cls(
            ContinuousQuery.from_proto(message.definition),
            message.token,
            message.next_index,
            message.target_id,
            read_bindings(message.source_ids, message.bound_columns, message.source_widths),
            dict(message.source_offsets),
            tuple(map(Revision.from_proto, message.revisions)),
        )

    def target(self, catalog: Catalog) -> Table:
        """Returns the table that the query writes, or raises if the query has been dropped.

        The first release gave a target another id when it moved it to one region.
        """
        tables = catalog.tables
        candidates = [tables[self.target_id]] if self.target_id in tables else tables.derived()
        for table in candidates:
            if isinstance(table.kind, QueryTarget) and table.kind.token == self.token:
                return table
        name = names.quote(self.definition.name)
        raise NotFoundError(f"The continuous query {name} has been dropped.")

    def bodies(self, context: Context) -> list[BodyInForce]:
        """Returns the bodies that are in force, in order of their windows."""
        bodies = cache.cached(context, self.target(context.catalog), self.bind)
        return self.bind(context) if any(body.reads_clock for _, body in bodies) else bodies

    def bind(self, context: Context) -> list[BodyInForce]:
        """Binds the bodies afresh. Each sees only the columns that its tables had back then."""
        definition = self.definition
        # A source may have moved too, and the catalog's id for it is the one to use.
        sources = with_table_ids(self.sources, self.target(context.catalog).source_ids)
        original = Revision(FIRST_INDEX, definition.body, "", sources, definition.dialect)
        schedule = definition.schedule(context.database.precision)
        found: list[BodyInForce] = []
        taken: list[TimeRange] = []
        for revision in reversed((original, *self.revisions)):
            if occurrences := subtract([TimeRange(revision.first_index, LAST_INDEX)], taken):
                own = context.nested(bindings={each.table_id: each for each in revision.sources})
                body = stored_body(own, revision.body, revision.dialect, schedule)
                found.insert(0, BodyInForce(occurrences, body))
                taken = [TimeRange(revision.first_index, LAST_INDEX)]
        return found


def only_look_back_at(bodies: Sequence[BodyInForce], table_id: int) -> bool:
    """Returns whether a source is one of `only_looks_back_at` in each body that reads it."""
    return all(table_id in body.only_looks_back_at for _, body in bodies if body.scans_of(table_id))


def first_whole(bodies: Sequence[BodyInForce], table_id: int, lost_before: int) -> int:
    """Returns the first occurrence from which none has a source's times before an instant."""
    found = FIRST_INDEX
    for occurrences, body in bodies:
        if body.scans_of(table_id):
            first = body.first_whole(table_id, lost_before)
            if first > occurrences[0].first:
                found = max(found, min(first, occurrences[-1].last + 1))
    return found


def statuses(
    member: Member, database: Database, name: str = ""
) -> Sequence[config_pb2.ContinuousQueryStatus]:
    """Asks the config leader for a database's queries, or for those that have this name."""
    request = config_pb2.ListContinuousQueriesRequest(database=database.name, name=name)
    return member.config.read(lambda stub: stub.ListContinuousQueries, request).queries


def find(member: Member, database: Database, name: str) -> StoredQuery:
    """Returns the query that a statement means by this name, or raises `NotFoundError`."""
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


def writer_of(member: Member, catalog: Catalog, target: Table) -> StoredQuery:
    """Returns the query that writes a target."""
    return find(member, catalog.databases[target.database], target.writer)
