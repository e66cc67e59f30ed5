"""Takes the catalog and an image of every region, so that nothing is ahead of what it came from.

The order is progress, derived tables, all other rows, schemas. `docs/backup.md` says why.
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
    """One datanode's part in a cut. Making it holds back that node's commits."""

    def __init__(self, stub: CutServiceStub, name: str, request: CutRequest) -> None:
        self._name, self._region_ids = name, list(request.region_ids)
        self._requests: queue.SimpleQueue[CutRequest | None] = queue.SimpleQueue()
        self._requests.put(request)
        self._call = stub.Cut(iter(self._requests.get, None))

    def take(self) -> None:
        self._requests.put(CutRequest())
        self._requests.put(None)

    def answer(self) -> BackupPart:
        with calling_datanode(self._name, self._region_ids):
            return next(self._call)

    def chunks(self) -> Iterator[BackupPart]:
        with calling_datanode(self._name, self._region_ids):
            yield from self._call

    def close(self) -> None:
        self._call.cancel()
        self._requests.put(None)


def stream(cluster: Cluster, stored: Mapping[str, int]) -> Iterator[BackupPart]:
    with ExitStack() as held:
        contents, shares = cluster.with_catalog(lambda _: _cut(cluster, stored, held))
        yield BackupPart(contents=contents)
        for share in shares:
            yield from (part for part in share.chunks() if part.chunk.region_id in contents.images)


def _cut(
    cluster: Cluster, stored: Mapping[str, int], held: ExitStack
) -> tuple[BackupContents, list[DatanodeCut]]:
    contents = BackupContents(id=uuid.uuid4().hex, taken_ns=time.time_ns())
    before = _save(cluster)
    catalog, shares = Catalog.from_proto(before.catalog), []
    with ExitStack() as attempt:
        for name, region_ids in by_datanode(catalog.regions.values()).items():
            stub = cluster.member.channels.stub(CutServiceStub, catalog.nodes[name].address)
            request = CutRequest(
                region_ids=region_ids, catalog_version=catalog.version, stored=stored
            )
            shares.append(DatanodeCut(stub, name, request))
            attempt.callback(shares[-1].close)
        for share in shares:
            share.answer()
        for share in shares:
            share.take()
        images = [each for share in shares for each in share.answer().contents.images.items()]
        after = _save(cluster)
        if not _fits(before, after):
            raise StaleCatalogError(
                "Tables were dropped, or derived ones changed, during each cut. Try again."
            )
        held.push(attempt.pop_all())
    contents.saved.CopyFrom(
        SavedCatalog(catalog=after.catalog, last_id=after.last_id, queries=before.queries)
    )
    for region_id, image in images:
        if image.offset:
            contents.images[region_id].CopyFrom(image)
    return contents, shares


def _save(cluster: Cluster) -> SavedCatalog:
    return cluster.member.config.read(lambda stub: stub.SaveCatalog, SaveCatalogRequest())


def _fits(before: SavedCatalog, after: SavedCatalog) -> bool:
    """Whether the later catalog suits images that were taken at any time between the two.

    Nothing may have gone: its rows may first have been copied, to a region whose image was taken.
    """
    return _ids(before) <= _ids(after) and _claims(before) == _claims(after)


def _ids(saved: SavedCatalog) -> set[int]:
    catalog = saved.catalog
    return {each.id for each in catalog.databases} | {each.id for each in catalog.tables}


def _claims(saved: SavedCatalog) -> set[tuple[int, int, bool, int]]:
    """What the catalog says of the rows of derived tables, and of those held for them."""
    return {
        (each.id, each.writer_token, each.dynamic.is_filled, each.held_from)
        for each in saved.catalog.tables
        if each.writer or each.HasField("held_from")
    }
