"""Creates the first administrator, and refuses to expose a cluster that has no users."""

import time
from contextlib import suppress

from kalends.errors import AlreadyExistsError, SemanticError
from kalends.v1.access_pb2 import ChangeUserRequest, Grant
from kalends_cli.node.security import Administrator
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.scram import spelled_verifier
from kalends_common.catalog.users import EVERY_DATABASE, Right
from kalends_common.cluster.access_service import change_user
from kalends_common.cluster.member import HEARTBEAT_S, Member
from kalends_common.logs import log

# Nodes that start together may join just before the one that brings the administrator.
_WAIT_FOR_USERS_S = 10.0


def establish(member: Member, administrator: Administrator | None) -> None:
    """Creates or resets the administrator, on a node that has joined and does not serve yet.

    Raises `SemanticError` if the node needs the cluster to have users, and none appear.
    """
    if administrator and (administrator.is_reset or not member.catalog.users):
        _create(member, administrator)
    if not member.security.needs_users or member.catalog.users:
        return
    wait_s = 0 if member.node.role is Role.STANDALONE else _WAIT_FOR_USERS_S
    deadline = time.monotonic() + wait_s
    while not member.refresh().users:
        if time.monotonic() > deadline:
            raise SemanticError(
                "The cluster has no users, so anyone who reached this node could read and change "
                "all data. Set KALENDS_ADMIN_PASSWORD, listen on 127.0.0.1, or add --insecure."
            )
        time.sleep(HEARTBEAT_S)


def _create(member: Member, administrator: Administrator) -> None:
    name, verifier = administrator.name, spelled_verifier(administrator.password)
    create = ChangeUserRequest.Create(verifier=verifier, only_if_first=not administrator.is_reset)
    with suppress(AlreadyExistsError):
        change_user(member, ChangeUserRequest(name=name, create=create))
        log.info("created the administrator", user=name)
    if administrator.is_reset:
        everything = Grant(database_id=EVERY_DATABASE, rights=Right.ADMIN.value)
        change_user(member, ChangeUserRequest(name=name, set_password=verifier))
        change_user(member, ChangeUserRequest(name=name, grant=everything))
        log.warning("reset the administrator", user=name)
