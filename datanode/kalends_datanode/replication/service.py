"""ReplicationService: the messages of replication.proto, turned into calls on replicas."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from kalends.errors import DataError, NotFoundError
from kalends.v1 import replication_pb2 as pb
from kalends.v1.replication_pb2_grpc import ReplicationServiceServicer
from kalends_common.clock import monotonic_ms
from kalends_common.files.disk import Disk
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.replication import wire
from kalends_datanode.replication.driver import ReplicationDriver
from kalends_datanode.replication.protocol.messages import AppendResponse, LeaseRequest
from kalends_datanode.storage import images
from kalends_datanode.storage.region import manifest
from kalends_datanode.storage.store import Store

_SYNC_THREADS = 32


class ReplicationService(ReplicationServiceServicer):
    """Answers other datanodes' calls for leases, appends and files, and installs images."""

    def __init__(
        self,
        replication: ReplicationDriver,
        disk: Disk,
        store: Store,
        catch_up: Callable[[int], None],
    ) -> None:
        self._replication, self._context = replication, replication.context
        self._disk, self._store = disk, store
        self._catch_up = catch_up
        self._syncers = ThreadPoolExecutor(_SYNC_THREADS, thread_name_prefix="follower")

    def close(self) -> None:
        self._syncers.shutdown(wait=False)

    def Lease(self, request: pb.LeaseRequest, context: grpc.ServicerContext) -> pb.LeaseResponse:
        with self._context.lock:
            # Until it has a catalog, it cannot tell of the epochs that it may have led in.
            if request.sender not in self._context.core.peers:
                raise StaleCatalogError(f"{self._context.name} has not heard of the caller.")
            grant = self._context.core.grant(
                LeaseRequest(request.sender, request.catalog_version), monotonic_ms()
            )
        return wire.grant_to_proto(grant, self._context.name)

    def Ship(self, request: pb.ShipRequest, context: grpc.ServicerContext) -> pb.ShipResponse:
        if not self._replication.is_started or request.receiver != self._context.name:
            raise StaleCatalogError(f"{request.receiver} is not serving at this address.")
        append_requests = request.shipments
        # The regions that have records sync at the same time, one of them on this thread.
        others = [at for at, each in enumerate(append_requests) if each.records][1:]
        started = {at: self._syncers.submit(self._accept, append_requests[at]) for at in others}
        responses = {
            at: self._accept(each) for at, each in enumerate(append_requests) if at not in started
        }
        responses |= {at: future.result() for at, future in started.items()}
        return pb.ShipResponse(
            receipts=[
                wire.append_response_to_proto(responses[at]) for at in range(len(append_requests))
            ]
        )

    def ReadImage(
        self, request: pb.ReadImageRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ImagePart]:
        self._catch_up(request.catalog_version)
        with self._store.reporting_damage():
            if request.epoch:
                yield from self._whole_image(request)
            elif found := self._store.find(request.region_id):
                yield from images.read(found, whole=False)
            else:
                yield pb.ImagePart(image=pb.Image())

    def InstallImage(
        self, requests: Iterator[pb.InstallImageRequest], context: grpc.ServicerContext
    ) -> pb.InstallImageResponse:
        if (first := next(requests, None)) is None:
            raise DataError("An image must start with the list of its files.")
        self._catch_up(first.catalog_version)
        store, region_id = self._store, first.region_id
        replica = self._replication.replica(region_id)
        replica.quorum.admit(to_write=True)
        parts = (each.part for each in itertools.chain([first], requests))
        with store.incoming(region_id) as folder:
            if not images.receive(self._disk, folder, parts).files:
                return pb.InstallImageResponse()
            if not (folder / manifest.FILE_NAME).exists():
                raise DataError("The image lacks its manifest. Send all of it again.")
            epoch = replica.quorum.epoch()
            precision = store.database_of(region_id).precision
            images.adopt_foreign(self._disk, folder, store.catalog, precision, store.clock, epoch)
            replica.restore(epoch, partial(store.install, region_id, folder))
        replica.quorum.wait_until_ready(context.is_active)
        return pb.InstallImageResponse()

    def ReadStagedFile(
        self, request: pb.ReadStagedFileRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.ImagePart]:
        if (found := self._store.opened(request.region_id)) is None:
            raise StaleCatalogError(f"{self._context.name} has no region {request.region_id}.")
        region = found.region
        with self._store.reporting_damage(), region.pins.pinned():
            if not images.path_of(region.folder, request.file.name).exists():
                raise NotFoundError(f"Region {request.region_id} has no {request.file.name}.")
            yield from images.immutable_file(region.folder, request.file).parts()

    def _accept(self, message: pb.ShipRequest.Shipment) -> AppendResponse:
        replica = self._replication.replica(message.region_id)
        return replica.accept(wire.append_request_from_proto(message), message.records)

    def _whole_image(self, request: pb.ReadImageRequest) -> Iterator[pb.ImagePart]:
        """Streams an image, with its uncommitted records, to a follower of the current epoch.

        It needs no lease, since the primary may be unable to serve until that follower has the
        image.
        """
        quorum = self._replication.replica(request.region_id).quorum
        primary = quorum.primary
        refusal = StaleCatalogError(f"Region {request.region_id} has another epoch.")
        if primary is None or primary.region.epoch != request.epoch:
            raise refusal
        for part in images.read(self._store.replica(request.region_id), whole=True):
            if part.HasField("image") and primary.is_deposed:
                raise refusal
            yield part
