"""Users, grants and tokens. A cluster with a user always has an administrator who can sign in."""

from dataclasses import replace

from kalends.errors import AlreadyExistsError, LimitError, NotFoundError, SemanticError
from kalends.v1.access_pb2 import ChangeUserRequest
from kalends_common.catalog import names
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import EVERY_DATABASE, NO_RIGHTS, Right, Token, User
from kalends_common.catalog.versions import ClusterVersion
from kalends_confignode.state import owners
from kalends_confignode.state.model import State

# Every node holds them all, and is sent them with each change of the catalog.
MAX_USERS = 1_000
MAX_TOKENS = 10_000


def check_proposal(state: State, request: ChangeUserRequest) -> None:
    """Refuses what a config node of the first release would misread, or would let through."""
    catalog = state.catalog()
    if request.add_token.expires_ns:
        catalog.require(ClusterVersion.DECLARED_KEYS, "A token's ttl")
    if request.HasField("take_over"):
        catalog.require(ClusterVersion.DECLARED_KEYS, "OWNER TO")
    if catalog.has_reached(ClusterVersion.DECLARED_KEYS) or not state.users:
        return
    if request.HasField("drop") and request.name in state.users:
        owners.check_owns_nothing(state, request.name)
    if request.HasField("create") and request.name not in state.users:
        owners.check_inherits_nothing(state, request.name)


def change(state: State, request: ChangeUserRequest) -> None:
    guards_owners = state.cluster_version >= ClusterVersion.DECLARED_KEYS
    others = {name: user for name, user in state.users.items() if name != request.name}
    if request.HasField("create"):
        users = others | {request.name: _created(state, request.name, request.create)}
        if guards_owners and state.users:  # The first user has every right in any case.
            owners.disinherit(state, request.name)
    elif request.name not in state.users:
        raise NotFoundError(f"There is no user {names.quote(request.name)}. SHOW USERS lists them.")
    elif request.HasField("take_over"):
        owners.give(state, request.take_over, request.name)
        return
    elif request.HasField("drop"):
        users = others
    else:
        users = others | {request.name: _changed(state, state.users[request.name], request)}
    if not any(user.is_administrator and user.can_always_sign_in for user in users.values()):
        raise SemanticError(
            f"{names.quote(request.name)} is the only administrator who can sign in. "
            "First give another user ADMIN ON *, and a password or a token without a ttl."
        )
    if guards_owners and request.HasField("drop"):
        owners.check_owns_nothing(state, request.name)
    state.users = users
    state.version += 1


def _created(state: State, name: str, create: ChangeUserRequest.Create) -> User:
    if name in state.users:
        raise AlreadyExistsError(
            f"The user {names.quote(name)} exists. Choose another name, or add IF NOT EXISTS."
        )
    if state.users and create.only_if_first:
        raise AlreadyExistsError("The cluster has its first user. Sign in to create another.")
    if len(state.users) >= MAX_USERS:
        raise LimitError(f"A cluster can have {MAX_USERS:,} users. Drop one first.")
    if not (state.users or create.verifier):
        raise SemanticError("The first user is the administrator, and needs a PASSWORD. Add one.")
    verifier = Verifier.parse(create.verifier) if create.verifier else None
    grants = {} if state.users else {EVERY_DATABASE: Right.ADMIN}
    return User(state.new_id(), name, verifier, grants)


def _changed(state: State, user: User, request: ChangeUserRequest) -> User:
    match request.WhichOneof("change"):
        case "set_password":
            return replace(user, verifier=Verifier.parse(request.set_password))
        case "grant":
            held = user.grants.get(request.grant.database_id, NO_RIGHTS)
            return _with(state, user, request.grant.database_id, held | Right(request.grant.rights))
        case "revoke":
            held = user.grants.get(request.revoke.database_id, NO_RIGHTS)
            left = held & ~Right(request.revoke.rights)
            return _with(state, user, request.revoke.database_id, left)
        case "add_token":
            if sum(len(each.tokens) for each in state.users.values()) >= MAX_TOKENS:
                raise LimitError(f"A cluster can have {MAX_TOKENS:,} tokens. Drop one first.")
            token = Token.from_proto(request.add_token)
            return replace(user, tokens={**user.tokens, token.id: token})
    kept = {id_: token for id_, token in user.tokens.items() if id_ != request.drop_token}
    return replace(user, tokens=kept)


def _with(state: State, user: User, database_id: int, rights: Right) -> User:
    """It also forgets grants on databases that have been dropped."""
    live = {EVERY_DATABASE, *(database.id for database in state.databases.values())}
    grants = {**user.grants, database_id: rights}
    return replace(user, grants={id_: held for id_, held in grants.items() if held and id_ in live})
