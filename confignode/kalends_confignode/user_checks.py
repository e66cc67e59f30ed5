"""What a change to a user must satisfy before it enters the log."""

from kalends.errors import SemanticError
from kalends.v1.access_pb2 import ChangeUserRequest
from kalends_common.access.security import Security
from kalends_common.catalog import names
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import ALL_RIGHTS
from kalends_common.limits import Limits

_MAX_BYTES = 4_096


def check_can_have_users(security: Security) -> None:
    if security.secret is None:
        raise SemanticError(
            "Without a cluster secret, anyone could pass for a node and get round the users. "
            "Restart every node with --cluster-secret-file."
        )


def check_user_change(request: ChangeUserRequest, limits: Limits, security: Security) -> None:
    check_can_have_users(security)
    names.check(request.name, limits)
    if ":" in request.name or not request.name.isprintable():
        raise SemanticError(
            "HTTP cannot carry a user's name with a colon or a control character. Choose another."
        )
    rights = request.grant.rights | request.revoke.rights
    is_known = request.WhichOneof("change") is not None and rights <= ALL_RIGHTS.value
    if not is_known or request.ByteSize() > _MAX_BYTES:
        raise SemanticError("This is no change to a user. See ChangeUserRequest in access.proto.")
    if verifier := request.create.verifier or request.set_password:
        Verifier.parse(verifier)
