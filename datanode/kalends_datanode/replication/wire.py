"""Converts the messages of replication.proto to and from those of the replication core."""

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

_STATUSES = {pb.ShipResponse.Standing.Value(each.name): each for each in FollowerStatus}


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


def add_append_request(
    request: pb.ShipRequest, append_request: AppendRequest, records: Sequence[bytes]
) -> None:
    request.shipments.add(
        region_id=append_request.region_id,
        epoch=append_request.epoch,
        first=append_request.first,
        records=records,
        committed=append_request.committed,
        everywhere=append_request.min_synced,
        lineage=append_request.epoch_history.numbers() if append_request.epoch_history else (),
    )


def append_request_from_proto(message: pb.ShipRequest.Shipment) -> AppendRequest:
    return AppendRequest(
        message.region_id,
        message.epoch,
        message.first,
        message.committed,
        message.everywhere,
        EpochHistory.of(message.lineage) if message.lineage else None,
    )


def append_response_to_proto(response: AppendResponse) -> pb.ShipResponse.Receipt:
    status = pb.ShipResponse.Standing.Value(response.status.name)
    return pb.ShipResponse.Receipt(
        standing=status, end=response.end, region_version=response.region_version
    )


def append_response_from_proto(message: pb.ShipResponse.Receipt) -> AppendResponse:
    status = _STATUSES.get(message.standing, FollowerStatus.BUSY)
    return AppendResponse(status, message.end, message.region_version)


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
