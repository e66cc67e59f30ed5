"""Tells every node of a change to the users, so that all enforce it once it is acknowledged."""

from collections.abc import Iterator

import grpc

from kalends.v1 import access_pb2, access_pb2_grpc
from kalends_common import rpc
from kalends_common.catalog.catalog import Catalog
from kalends_common.cluster.member import Member

_TIMEOUT_S = 3.0


class AccessService(access_pb2_grpc.AccessServiceServicer):
    """The service by which any node is told to fetch a catalog whose users have changed."""

    def __init__(self, server: rpc.Server, member: Member) -> None:
        self._member = member
        server.add("AccessService", access_pb2_grpc.add_AccessServiceServicer_to_server, self)

    def SyncUsers(
        self, request: access_pb2.SyncUsersRequest, context: grpc.ServicerContext
    ) -> access_pb2.SyncUsersResponse:
        self._member.catalog_since(request.catalog_version)
        return access_pb2.SyncUsersResponse()


def change_user(member: Member, change: access_pb2.ChangeUserRequest) -> list[str]:
    """Changes a user, tells every node, and returns the names of those that did not confirm.

    Each of those learns of the change with its next heartbeat.
    """
    version = member.config.change(lambda stub: stub.ChangeUser, change).catalog_version
    return list(unconfirmed(member, member.catalog_since(version)))


def unconfirmed(member: Member, catalog: Catalog) -> Iterator[str]:
    """Tells every node to fetch this catalog, and yields the names of those that failed to."""
    request = access_pb2.SyncUsersRequest(catalog_version=catalog.version)
    calls = {}
    for node in catalog.nodes.values():
        stub = member.channels.stub(access_pb2_grpc.AccessServiceStub, node.address)
        calls[node.name] = stub.SyncUsers.future(request, _TIMEOUT_S)
    return (name for name, call in calls.items() if call.exception())
