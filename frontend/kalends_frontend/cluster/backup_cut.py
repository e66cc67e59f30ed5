"""Takes a backup's consistent cut: the catalog, and an image of every region.

Nothing in a cut may be newer than the data that it was computed from, as a rollup of rows that the
cut lacks would be. So the cut fixes the continuous queries' progress first, then derived tables,
then all other rows, and last the schemas. `docs/backup.md` says why.
"""

import queue
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from kalends.v1.backup_pb2 import BackupContents, BackupPart, CutRequest
from kalends.v1.backup_pb2_grpc import CutServiceStub
from kalends.v1.config_pb2 import SaveCatalogRequest, SavedCatalog
from kalends_common.catalog.catalog import Catalog
from kalends_common.rpc import StaleCatalogError
from kalends_frontend.cluster.client import Cluster, by_datanode
from kalends_frontend.cluster.failover import calling_datanode


class DatanodeCut:
    """One datanode's part in a backup's cut, as an open call.

    Opening the call makes the datanode pause commits to derived tables, and it answers once they
    are paused. After `take`, it takes an image of each region, answers again, and then streams the
    images' contents.
    """

    def __init__(self, stub: CutServiceStub, name: str, request: CutRequest) -> None:
        self._name, self._region_ids = name, list(request.region_ids)
        self._requests: queue.SimpleQueue[CutRequest | None] = queue.SimpleQueue()
        self._requests.put(request)
        self._call = stub.Cut(iter(self._requests.get, None))

    def take(self) -> None:
        """Tells the datanode to take its images."""
        self._requests.put(CutRequest())
        self._requests.put(None)

    def answer(self) -> BackupPart:
        """Waits for the datanode's next answer."""
        with calling_datanode(self._name, self._region_ids):
            return next(self._call)

    def chunks(self) -> Iterator[BackupPart]:
        """Yields the contents of the datanode's images, after its two answers."""
        with calling_datanode(self._name, self._region_ids):
            yield from self._call

    def close(self) -> None:
        """Ends the call, which releases whatever the datanode holds for it."""
        self._call.cancel()
        self._requests.put(None)


def stream(cluster: Cluster, stored: Mapping[str, int]) -> Iterator[BackupPart]:
    """Yields a backup: its table of contents, and then the chunks of every region's image.

    `stored` has the sizes, by name, of the shard files that the caller has. Those are not sent.
    """
    with ExitStack() as open_calls:
        contents, cuts = cluster.with_catalog(lambda _: _take_cut(cluster, stored, open_calls))
        yield BackupPart(contents=contents)
        for cut in cuts:
            yield from (part for part in cut.chunks() if part.chunk.region_id in contents.images)


def _take_cut(
    cluster: Cluster, stored: Mapping[str, int], open_calls: ExitStack
) -> tuple[BackupContents, list[DatanodeCut]]:
    """Makes one attempt at a cut, and returns its table of contents and the datanodes' open calls.

    On success the calls are left for `open_calls` to close. `stored` is as in `stream`.
    """
    contents = BackupContents(id=uuid.uuid4().hex, taken_ns=time.time_ns())
    before = _save_catalog(cluster)
    catalog, cuts = Catalog.from_proto(before.catalog), []
    with ExitStack() as attempt:
        for name, region_ids in by_datanode(catalog.regions.values()).items():
            stub = cluster.member.channels.stub(CutServiceStub, catalog.nodes[name].address)
            request = CutRequest(
                region_ids=region_ids, catalog_version=catalog.version, stored=stored
            )
            cuts.append(DatanodeCut(stub, name, request))
            attempt.callback(cuts[-1].close)
        for cut in cuts:
            cut.answer()
        for cut in cuts:
            cut.take()
        images = [each for cut in cuts for each in cut.answer().contents.images.items()]
        after = _save_catalog(cluster)
        if not _is_compatible(before, after):
            raise StaleCatalogError(
                "Tables were dropped, or derived ones changed, during each cut. Try again."
            )
        open_calls.push(attempt.pop_all())
    contents.saved.CopyFrom(
        SavedCatalog(catalog=after.catalog, last_id=after.last_id, queries=before.queries)
    )
    for region_id, image in images:
        if image.offset:
            contents.images[region_id].CopyFrom(image)
    return contents, cuts


def _save_catalog(cluster: Cluster) -> SavedCatalog:
    return cluster.member.config.read(lambda stub: stub.SaveCatalog, SaveCatalogRequest())


def _is_compatible(before: SavedCatalog, after: SavedCatalog) -> bool:
    """Returns whether images taken between two saves of the catalog can be restored with `after`.

    They cannot if a derived table was created, filled or given a new writer, or if a table's
    `held_from` moved. Nor can they if a database or a table was dropped: an INSERT ... SELECT may
    first have moved its rows to a region whose image was already taken, so the backup would have
    neither copy.
    """
    return _ids(before) <= _ids(after) and _derived_state(before) == _derived_state(after)


def _ids(saved: SavedCatalog) -> set[int]:
    catalog = saved.catalog
    return {each.id for each in catalog.databases} | {each.id for each in catalog.tables}


def _derived_state(saved: SavedCatalog) -> set[tuple[int, int, bool, int]]:
    """Returns `(id, writer_token, is_filled, held_from)` of each derived or held table.

    A held table is one whose expired rows are kept for a continuous query.
    """
    return {
        (each.id, each.writer_token, each.dynamic.is_filled, each.held_from)
        for each in saved.catalog.tables
        if each.writer or each.HasField("held_from")
    }
