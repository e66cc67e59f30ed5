"""The messages of replication.proto, to and from those of the core."""

from collections.abc import Sequence

from kalends.v1 import placement_pb2
from kalends.v1 import replication_pb2 as pb
from kalends_datanode.replication.protocol.messages import (
    AppendRequest,
    AppendResponse,
    FollowerStatus,
    InSyncProposal,
    LeaseGrant,
)
from kalends_datanode.storage.wal.epochs import EpochHistory

_STANDINGS = {pb.ShipResponse.Standing.Value(each.name): each for each in FollowerStatus}


def grant_to_proto(grant: LeaseGrant, sender: str) -> pb.LeaseResponse:
    return pb.LeaseResponse(
        sender=sender,
        catalog_version=grant.catalog_version,
        epochs=grant.epochs,
        unmatched=grant.unmatched,
        damaged=grant.damaged,
    )


def grant_from_proto(message: pb.LeaseResponse) -> LeaseGrant:
    return LeaseGrant(
        message.catalog_version, dict(message.epochs), [*message.unmatched], {*message.damaged}
    )


def add_shipment(
    request: pb.ShipRequest, shipment: AppendRequest, records: Sequence[bytes]
) -> None:
    request.shipments.add(
        region_id=shipment.region_id,
        epoch=shipment.epoch,
        first=shipment.first,
        records=records,
        committed=shipment.committed,
        everywhere=shipment.everywhere,
        lineage=shipment.lineage.numbers() if shipment.lineage else (),
    )


def shipment_from_proto(message: pb.ShipRequest.Shipment) -> AppendRequest:
    return AppendRequest(
        message.region_id,
        message.epoch,
        message.first,
        message.committed,
        message.everywhere,
        EpochHistory.of(message.lineage) if message.lineage else None,
    )


def receipt_to_proto(receipt: AppendResponse) -> pb.ShipResponse.Receipt:
    standing = pb.ShipResponse.Standing.Value(receipt.standing.name)
    return pb.ShipResponse.Receipt(
        standing=standing, end=receipt.end, region_version=receipt.region_version
    )


def receipt_from_proto(message: pb.ShipResponse.Receipt) -> AppendResponse:
    standing = _STANDINGS.get(message.standing, FollowerStatus.BUSY)
    return AppendResponse(standing, message.end, message.region_version)


def proposals_to_proto(proposals: Sequence[InSyncProposal]) -> placement_pb2.ChangeInSyncRequest:
    request = placement_pb2.ChangeInSyncRequest()
    for each in proposals:
        request.changes.add(
            region_id=each.region_id,
            epoch=each.epoch,
            version=each.version,
            in_sync=sorted(each.in_sync),
            successor=each.successor,
        )
    return request
