"""Serves `kalends.v1.BackupService`, which only the cluster's administrators are let in to call."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import grpc

from kalends.errors import AlreadyExistsError, Error, SemanticError, UnavailableError
from kalends.v1 import backup_pb2 as pb
from kalends.v1 import replication_pb2
from kalends.v1.backup_pb2_grpc import BackupServiceServicer
from kalends.v1.config_pb2 import RestoreRequest
from kalends.v1.replication_pb2_grpc import ReplicationServiceStub
from kalends_common.catalog.catalog import Catalog
from kalends_common.cluster.access_service import unconfirmed
from kalends_frontend.api.admission import Admission
from kalends_frontend.cluster import backup_cut, failover
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.cluster.failover import calling_datanode


class BackupService(BackupServiceServicer):
    """Streams a backup out of the cluster, and restores one into it. backup.proto has each call."""

    def __init__(self, cluster: Cluster, admission: Admission) -> None:
        self._cluster, self._member, self._admission = cluster, cluster.member, admission

    def Backup(
        self, request: pb.BackupRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.BackupPart]:
        with self._admission.admit():
            try:
                yield from backup_cut.stream(self._cluster, request.stored)
            except Error as error:
                raise failover.as_permanent(error) from None

    def BeginRestore(
        self, request: pb.BackupContents, context: grpc.ServicerContext
    ) -> pb.BeginRestoreResponse:
        with self._admission.admit():
            needed = request.saved.catalog.cluster_version
            self._member.refresh().require(needed, "Restoring this backup")
            self._cluster.change(lambda stub: stub.BeginRestore, _restore_request(request))
            return pb.BeginRestoreResponse(unfilled_region_ids=self._unfilled_regions(request))

    def RestoreRegion(
        self, requests: Iterator[pb.RestoreRegionRequest], context: grpc.ServicerContext
    ) -> replication_pb2.InstallImageResponse:
        first = next(requests, pb.RestoreRegionRequest())
        region_id = first.region_id

        def forwarded() -> Iterator[replication_pb2.InstallImageRequest]:
            with suppress(grpc.RpcError):  # The datanode refuses an image that stops short.
                for each in itertools.chain([first], requests):
                    yield replication_pb2.InstallImageRequest(
                        region_id=region_id, catalog_version=catalog.version, part=each.part
                    )

        with self._admission.admit():
            catalog = self._catalog_in_restore(first.backup_id)
            name, stub = self._primary(catalog, region_id)
            try:
                with calling_datanode(name, [region_id]):
                    return stub.InstallImage(forwarded())
            except AlreadyExistsError:
                raise UnavailableError(
                    f"Another call has just filled region {region_id}. Try again."
                ) from None

    def FinishRestore(
        self, request: pb.BackupContents, context: grpc.ServicerContext
    ) -> pb.FinishRestoreResponse:
        with self._admission.admit():
            self._catalog_in_restore(request.id)
            if unfilled := self._unfilled_regions(request):
                raise UnavailableError(f"Region {unfilled[0]} is not filled yet. Restore again.")
            catalog = self._cluster.change(
                lambda stub: stub.FinishRestore, _restore_request(request)
            )
            warnings = [
                f"{name} has not confirmed the restore. It does when it reaches the config nodes."
                for name in unconfirmed(self._member, catalog)
            ]
            return pb.FinishRestoreResponse(warnings=warnings)

    def _catalog_in_restore(self, backup_id: str) -> Catalog:
        """Returns the newest catalog, which must be in the middle of restoring this backup."""
        catalog = self._member.refresh()
        if not backup_id or catalog.restoring != backup_id:
            raise SemanticError("The cluster is not being restored from this backup. Begin first.")
        return catalog

    def _unfilled_regions(self, contents: pb.BackupContents) -> list[int]:
        """Returns the ids of the regions that do not yet hold their image from the backup."""
        return [
            region_id
            for region_id, image in sorted(contents.images.items())
            if self._cluster.with_catalog(partial(self._committed_offset, region_id)) < image.offset
        ]

    def _committed_offset(self, region_id: int, catalog: Catalog) -> int:
        """Returns the log offset that the region's primary has committed."""
        name, stub = self._primary(catalog, region_id)
        call = stub.ReadImage(
            replication_pb2.ReadImageRequest(region_id=region_id, catalog_version=catalog.version)
        )
        try:
            with calling_datanode(name, [region_id]):
                return next(call).image.offset
        finally:
            call.cancel()

    def _primary(self, catalog: Catalog, region_id: int) -> tuple[str, ReplicationServiceStub]:
        """Returns the name of the region's primary, and a stub for calling it."""
        if region_id not in catalog.regions:
            raise SemanticError(f"The backup's catalog has no region {region_id}. Leave it out.")
        node = catalog.nodes[catalog.regions[region_id].primary]
        return node.name, self._member.channels.stub(ReplicationServiceStub, node.address)


def _restore_request(contents: pb.BackupContents) -> RestoreRequest:
    return RestoreRequest(backup_id=contents.id, saved=contents.saved)
