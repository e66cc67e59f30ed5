"""What a change to a user must satisfy before it enters the log."""

from common import names
from common.access.scram import Verifier
from common.access.security import Security
from common.access.users import ALL_RIGHTS
from common.limits import Limits
from kalends.errors import SemanticError
from kalends.v1.access_pb2 import ChangeUserRequest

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
