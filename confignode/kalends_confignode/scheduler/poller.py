"""Asks the datanodes which tables have changed, in the databases that have derived tables.

It keeps one log offset for each region, and moves it only past what it has reported. So a change
may be reported twice, and is never missed.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from kalends.errors import Error, IncompatibleError
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.derived_pb2 import ReadJournalsRequest
from kalends.v1.derived_pb2_grpc import DerivedServiceStub
from kalends.v1.polling_pb2 import PollChangesRequest, PollChangesResponse
from kalends.v1.polling_pb2_grpc import PollServiceStub
from kalends_common import rpc
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.clock import monotonic_ms
from kalends_common.derived.journals import CountedRanges
from kalends_confignode.scheduler.refresh_task import TableChange, TableCommit

_TIMEOUT_S = 10.0
_MAX_CLOCK_STEP_MS = 5_000
"""If a region's clock steps by more than this, rows have expired or come back ahead of time."""


class Poller:
    """Polls for one term of leadership. Only one thread may use it."""

    def __init__(self, channels: rpc.Channels) -> None:
        self._channels = channels
        self._catalog = Catalog()
        self._region_ids: dict[str, list[int]] = {}
        """The regions to poll, by the name of their primary."""
        self._sources: dict[int, dict[int, Table]] = {}
        """By region id and then by their own ids, the tables there that derived tables read."""
        self._unreported: dict[int, set[int]] = {}
        """By region id, the sources that have yet to be reported for the first time."""
        self._offsets: dict[int, int] = {}
        """By region id, the log offset up to which changes have been reported."""
        self._clock_offsets_ms: dict[int, int] = {}
        """By region id, its primary's time less this node's steady time, at the last poll."""

    def poll(self, catalog: Catalog, up: Collection[str]) -> list[TableChange | TableCommit]:
        """Returns what has happened since the last poll, with one call to each datanode in `up`.

        A source that is polled for the first time is reported as changed at all times.
        """
        if catalog.version != self._catalog.version:
            self._follow(catalog)
        events: list[TableChange | TableCommit] = []
        for name, region_ids in self._region_ids.items():
            if name in up:
                with suppress(Error):  # The next poll reads on from the same offsets.
                    response = self._ask(name, region_ids)
                    for region in response.regions:
                        events += self._events(region, response.clock_ms)
        return events

    def _follow(self, catalog: Catalog) -> None:
        """Works out from a new catalog which regions to poll, and which sources each has."""
        sources: dict[int, dict[int, Table]] = {}
        region_ids: dict[str, list[int]] = defaultdict(list)
        derived = catalog.tables.derived()
        for name in {table.database for table in derived}:
            for region in catalog.databases[name].regions:
                sources[region.id] = {}
                region_ids[region.primary].append(region.id)
        for source_id in {id_ for table in derived for id_ in table.source_ids}:
            source = catalog.tables[source_id]
            for region in catalog.databases[source.database].regions_of(source):
                sources[region.id][source_id] = source
        reported = {id_: old.keys() - self._unreported[id_] for id_, old in self._sources.items()}
        self._unreported = {id_: new.keys() - reported.get(id_, ()) for id_, new in sources.items()}
        for region_id in self._offsets.keys() - sources.keys():
            del self._offsets[region_id]
            del self._clock_offsets_ms[region_id]
        self._catalog, self._sources, self._region_ids = catalog, sources, region_ids

    def _ask(self, datanode: str, region_ids: Sequence[int]) -> PollChangesResponse:
        address = self._catalog.nodes[datanode].address
        stub = self._channels.stub(PollServiceStub, address)
        request = PollChangesRequest(catalog_version=self._catalog.version)
        for region_id in region_ids:
            request.regions.add(id=region_id, since=self._offsets.get(region_id))
        try:
            with rpc.calling(f"The datanode {datanode}"):
                response: PollChangesResponse = stub.PollChanges(request, timeout=_TIMEOUT_S)
                return response
        except IncompatibleError:
            with rpc.calling(f"The datanode {datanode}"):
                return self._ask_first_release(address, region_ids)

    def _ask_first_release(self, address: str, region_ids: Sequence[int]) -> PollChangesResponse:
        """Puts together the answer of a datanode that lacks `PollService`, from its journals."""
        request = ReadJournalsRequest()
        for region_id in region_ids:
            for table in self._sources[region_id].values():
                named = TableVersion(id=table.id, version=table.version)
                since = self._offsets.get(region_id)
                request.parts.add(table=named, region_id=region_id, since=since)
        stub = self._channels.stub(DerivedServiceStub, address)
        journals = stub.ReadJournals(request, timeout=_TIMEOUT_S).journals
        regions: dict[int, PollChangesResponse.Region] = {}
        for part, journal in zip(request.parts, journals, strict=True):
            first = PollChangesResponse.Region(id=part.region_id, offset=journal.offset)
            region = regions.setdefault(part.region_id, first)
            region.offset = min(region.offset, journal.offset)
            firsts = [int(CountedRanges.from_proto(c.times).firsts[0]) for c in journal.changes]
            if firsts:
                region.changes.add(
                    table_id=part.table.id, earliest=min(firsts), entries=len(firsts)
                )
        # It does not tell its time, so its clock is taken never to step.
        return PollChangesResponse(regions=regions.values(), clock_ms=monotonic_ms())

    def _events(
        self, region: PollChangesResponse.Region, clock_ms: int
    ) -> Iterator[TableChange | TableCommit]:
        """Yields what one region's answer reports, and moves the region's offset past it."""
        sources, since = self._sources[region.id], self._offsets.get(region.id)
        unknown_ids, self._unreported[region.id] = self._unreported[region.id], set()
        clock_offset_ms = clock_ms - monotonic_ms()
        if since is None or region.offset < since:
            unknown_ids.update(sources)
        elif abs(clock_offset_ms - self._clock_offsets_ms[region.id]) > _MAX_CLOCK_STEP_MS:
            unknown_ids.update(id_ for id_, table in sources.items() if table.retention.ttl)
        self._offsets[region.id] = region.offset
        self._clock_offsets_ms[region.id] = clock_offset_ms
        for table_id in unknown_ids:
            yield TableChange(table_id, region.id)
        # These are not limited to `sources`, since a table may have gained a reader meanwhile.
        for change in region.changes:
            yield TableChange(change.table_id, region.id, change.earliest, change.entries)
        for table_id, is_unfinished in region.is_unfinished.items():
            yield TableCommit(table_id, region.id, is_unfinished)
