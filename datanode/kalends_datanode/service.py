"""DatanodeService: the messages of datanode.proto, turned into calls on storage and scans."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress

import grpc

from kalends.errors import Error
from kalends.v1 import datanode_pb2 as pb
from kalends.v1.datanode_pb2_grpc import DatanodeServiceServicer
from kalends_common import engine
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog.catalog import Catalog
from kalends_common.files.records import DamagedError
from kalends_common.limits import Limits
from kalends_common.monitoring import traces
from kalends_common.monitoring.timing import StepTimer
from kalends_common.plan.scans import ScanRequest, ScanResponse
from kalends_common.rpc import StaleCatalogError
from kalends_datanode import rewriting
from kalends_datanode.draining import InFlight
from kalends_datanode.filters import FilterService
from kalends_datanode.metrics import note_scan
from kalends_datanode.scan.executor import FragmentScan
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.scopes import ScopeReader
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.table.snapshots import (
    HeldSnapshots,
    Pinned,
    TableSnapshot,
    commit_progress,
)
from kalends_datanode.storage.writes import RegionWriter


class DatanodeService(DatanodeServiceServicer):
    """Answers frontends' calls to write, delete, scan, flush and compact this node's regions."""

    def __init__(
        self,
        store: Store,
        maintenance: Maintenance,
        writer: RegionWriter,
        cache: ScanCache,
        filters: FilterService,
        catalog_since: Callable[[int], Catalog],
        limits: Limits,
    ) -> None:
        self.serving = False
        self.reads, self.writes = InFlight(), InFlight()
        self._store = store
        self._maintenance = maintenance
        self._writer = writer
        self._cache = cache
        self._limits = limits
        self._filters = filters
        self._rewriting = rewriting.Rewriting(ScopeReader(cache, filters), maintenance)
        self.held = HeldSnapshots()
        self._catalog_since = catalog_since

    def Write(
        self, request: pb.WriteRowsRequest, context: grpc.ServicerContext
    ) -> pb.WriteRowsResponse:
        with self.writes:
            self.catch_up(request.table.version)
            with self._store.reporting_damage():
                self._writer.write(request, self._rewriting.of(request))
        return pb.WriteRowsResponse()

    def Delete(self, request: pb.DeleteRequest, context: grpc.ServicerContext) -> pb.DeleteResponse:
        with self.writes:
            self.catch_up(request.table.version)
            self._writer.delete(request)
        return pb.DeleteResponse()

    def Pin(
        self, request: pb.PinRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.PinResponse]:
        """Holds snapshots of some tables for a query's scans, until the caller ends the call."""
        self.catch_up(max((part.table.version for part in request.parts), default=0))
        by_region: dict[int, dict[int, pb.TableVersion]] = {}
        owner_ids: dict[int, int] = {}
        for part in request.parts:
            table = admission.table_to_read(self._store.catalog, part.table)
            owner_ids[table.id] = table.owner_id
            for region_id in part.region_ids:
                by_region.setdefault(region_id, {})[part.table.id] = part.table
        snapshots: dict[tuple[int, int], TableSnapshot] = {}
        response = pb.PinResponse(rows={part.table.id: 0 for part in request.parts})
        with self.reads, ExitStack() as pins:
            for region_id, tables in by_region.items():
                taken = self._store.snapshots(region_id, [*tables.values()], ALL_TIME)
                for table_id, snapshot in zip(tables, pins.enter_context(taken), strict=True):
                    snapshots[table_id, region_id] = snapshot
                    response.rows[table_id] += snapshot.rows
                    response.series[table_id] += snapshot.series.count
            for table_id, owner_id in owner_ids.items():
                own = {
                    id_: snapshots[table_id, id_] for id_ in by_region if table_id in by_region[id_]
                }
                if progress := commit_progress(own):
                    response.commits[owner_id].CopyFrom(progress)
            with self.held.holding(request.pin_id, snapshots, pins):
                ended = threading.Event()
                context.add_callback(ended.set)
                yield response
                if context.is_active():
                    ended.wait()

    def Scan(
        self, request: pb.ScanRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ScanResponse]:
        with closing(self.scan(ScanRequest.from_proto(request), context)) as responses:
            for response in responses:
                yield response.to_proto()

    def scan(
        self, request: ScanRequest, context: grpc.ServicerContext
    ) -> Generator[ScanResponse, None, None]:
        """Runs a scan, and times, counts, logs and traces it.

        A frontend in this process calls this in place of `Scan`.
        """
        step = StepTimer(traces.query_id_of(request.query_id))
        pins: list[Pinned[list[TableSnapshot]]] = []
        try:
            try:
                with self.reads:
                    last = yield from self._batches(request, context, pins)
            except DamagedError as error:
                self._store.report_damage(error)
                raise
            finally:
                for pin in pins:
                    pin.release()
        except BaseException as error:
            note_scan(step, request, None, error if context.is_active() else GeneratorExit())
            raise
        # Before it is sent, so that whoever has the answer finds the scan counted.
        if last.stats is not None:
            note_scan(step, request, last, None)
        yield last

    def _batches(
        self,
        request: ScanRequest,
        context: grpc.ServicerContext,
        pins: list[Pinned[list[TableSnapshot]]],
    ) -> Generator[ScanResponse, None, ScanResponse]:
        """Yields a scan's batches, and returns its last message. The caller releases `pins`."""
        self.catch_up(request.table.version)
        table = admission.table_to_read(self._store.catalog, request.table)
        fragment, region_ids = request.fragment, request.region_ids
        filters = self._filters.register(request.query_id, fragment.dynamic_filters)
        with filters, engine.Interruptible() as interrupt:
            context.add_callback(interrupt)
            snapshots = self._snapshots(request, pins)
            scan = FragmentScan(
                table,
                fragment,
                request.schema or fragment.output_schema(table),
                snapshots,
                self._cache,
                filters,
                context.is_active,
                self._limits,
            )
            if (uncovered := scan.uncovered()) is not None:
                return ScanResponse(uncovered=uncovered)
            if fragment.dynamic_filters and scan.has_sources:
                filters.wait(request.dynamic_filter_wait_ms, context.is_active)
            by_region = dict(zip(region_ids, snapshots, strict=True))
            progress = None if request.pin_id else commit_progress(by_region)
            for batch in scan.batches():
                yield ScanResponse(batch, progress)
                progress = None
        offsets = {region_id: snapshot.offset for region_id, snapshot in by_region.items()}
        stats = scan.stats(self._skipped(request))
        return ScanResponse(None, progress, stats, offsets, filters.stats())

    def Flush(self, request: pb.FlushRequest, context: grpc.ServicerContext) -> pb.FlushResponse:
        self.catch_up(request.catalog_version)
        for region_id in request.region_ids:
            if found := self._store.find(region_id):
                self._maintenance.flush(found)
        return pb.FlushResponse()

    def Compact(
        self, request: pb.CompactRequest, context: grpc.ServicerContext
    ) -> pb.CompactResponse:
        self.catch_up(request.catalog_version)
        for region_id in request.region_ids:
            if found := self._store.find(region_id):
                with self._store.reporting_damage():
                    self._maintenance.compact(found, request.table_ids, context.is_active)
        return pb.CompactResponse()

    def ListFiles(
        self, request: pb.ListFilesRequest, context: grpc.ServicerContext
    ) -> pb.ListFilesResponse:
        self.catch_up(request.catalog_version)
        response = pb.ListFilesResponse()
        for region_id in request.region_ids:
            found = self._store.find(region_id)
            if found is None:
                continue
            for table, contents in found.region.contents().items():
                for file in contents.files.all:
                    response.files.add(
                        region_id=region_id,
                        table_id=table.schema.id,
                        path=self._store.relative(file.path),
                        times=file.entry.times,
                        rows=file.entry.rows,
                        size_bytes=file.entry.size_bytes,
                        is_ordered=file.entry.is_ordered,
                    )
        return response

    def SyncCatalog(
        self, request: pb.SyncCatalogRequest, context: grpc.ServicerContext
    ) -> pb.SyncCatalogResponse:
        self.catch_up(request.version)
        for region_id in request.region_ids:
            if found := self._store.find(region_id):
                found.region.log.sync(found.region.log.offset)
        return pb.SyncCatalogResponse()

    def _snapshots(
        self, request: ScanRequest, pins: list[Pinned[list[TableSnapshot]]]
    ) -> list[TableSnapshot]:
        """Returns a snapshot of each of a scan's regions, and adds what holds them to `pins`."""
        if request.pin_id:
            keys = [(request.table.id, region_id) for region_id in request.region_ids]
            pins.append(self.held.borrowed(request.pin_id, keys))
        else:
            for id_ in request.region_ids:
                pin = self._store.snapshots(id_, [request.table], request.fragment.time_ranges)
                pins.append(pin)
        snapshots = [snapshot for pin in pins for snapshot in pin.value]
        return [each.with_held_rows() for each in snapshots] if request.reads_held else snapshots

    def _skipped(self, request: ScanRequest) -> list[TableSnapshot]:
        """Returns snapshots of the regions that a scan skips, to count in its statistics.

        A region that cannot be read is left out, and fails nothing.
        """
        skipped = []
        for region_id in request.skipped_region_ids:
            with suppress(Error), self._store.snapshots(region_id, [request.table], ()) as found:
                skipped += found
        return skipped

    def catch_up(self, version: int) -> None:
        """Refuses a request unless the node is serving, and brings the catalog up to a version."""
        if not self.serving:
            raise StaleCatalogError("The datanode is starting or stopping. Try again.")
        self._catalog_since(version)
