"""Asks datanodes what has changed in some tables: the dirt that derived tables are kept from."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.derived_pb2 import ReadJournalsRequest, ReadJournalsResponse
from kalends.v1.derived_pb2_grpc import DerivedServiceStub
from kalends_common import rpc
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.derived.changes import CountedRanges
from kalends_common.derived.ledger import Offsets
from kalends_common.writes.rows import decode_columns

EXACT_CHANGES = 64
"""A reader that lags by more changes than this, in one journal, may be told of older ones again."""

_TIMEOUT_S = 10.0


@dataclass(frozen=True, eq=False)
class Change:
    """See `ReadJournalsResponse.Change` in derived.proto."""

    offset: int
    times: CountedRanges
    expired_before: int


@dataclass(frozen=True, eq=False)
class Journal:
    """Of one table in one region. See `ReadJournalsResponse.Journal` in derived.proto."""

    table_id: int
    region_id: int
    offset: int
    changed_offset: int
    changes: tuple[Change, ...]
    series: Mapping[str, pa.Array] | None
    """None if any series may have changed. It has every tag of the table."""
    hidden_before: int
    expired_before: int
    """A window that begins earlier may lack rows, for a query."""
    purged_before: int
    """The same, for a scan of held rows."""
    reopened_offset: int

    @classmethod
    def from_proto(
        cls, part: ReadJournalsRequest.Part, found: ReadJournalsResponse.Journal
    ) -> Self:
        changes = (
            Change(
                each.offset,
                CountedRanges.from_proto(each.times),
                each.expired_before if each.HasField("expired_before") else MIN_TICKS,
            )
            for each in found.changes
        )
        hidden_before = found.expired_before if found.HasField("expired_before") else MIN_TICKS
        purged_before = found.purged_before if found.HasField("purged_before") else MIN_TICKS
        lost_before = found.lost_before if found.HasField("lost_before") else MIN_TICKS
        return cls(
            part.table.id,
            part.region_id,
            found.offset,
            found.changed_offset,
            tuple(changes),
            decode_columns(found.series) if found.HasField("series") else None,
            hidden_before,
            max(hidden_before, lost_before),
            max(purged_before, lost_before),
            found.reopened_offset,
        )


def offsets_of(journals: Iterable[Journal]) -> dict[int, int]:
    """For each region, an offset up to which all these journals are complete."""
    offsets: dict[int, int] = {}
    for each in journals:
        offsets[each.region_id] = min(each.offset, offsets.get(each.region_id, each.offset))
    return offsets


def read_journals(
    channels: rpc.Channels,
    catalog: Catalog,
    tables: Collection[Table],
    since: Offsets | None = None,
    *,
    pin_id: str = "",
    with_series: bool = False,
) -> list[Journal]:
    """One for each table in each of its regions, with one call to each datanode.

    A region that `since` leaves out is read from its start. Without `since` no change is listed,
    which makes this cheap enough to poll.
    """
    requests: dict[str, ReadJournalsRequest] = {}
    for table in tables:
        for region in catalog.databases[table.database].regions_of(table):
            if region.primary not in requests:
                requests[region.primary] = ReadJournalsRequest(
                    pin_id=pin_id, with_series=with_series
                )
            requests[region.primary].parts.add(
                table=TableVersion(id=table.id, version=table.version),
                region_id=region.id,
                since=None if since is None else since.get(region.id, 0),
            )
    journals: list[Journal] = []
    for name, request in requests.items():
        with rpc.calling(f"The datanode {name}"):
            stub = channels.stub(DerivedServiceStub, catalog.nodes[name].address)
            response = stub.ReadJournals(request, timeout=_TIMEOUT_S)
        journals += map(Journal.from_proto, request.parts, response.journals)
    return journals
