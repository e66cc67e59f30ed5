"""The rules for users, grants and tokens, and for who owns a stored query.

A cluster with a user always has an administrator who can sign in.

A continuous query or dynamic table runs with its owner's rights. The owner is stored by name, so no
user who owns one may be dropped, and no new user may inherit one.
"""

from dataclasses import replace

from kalends.errors import AlreadyExistsError, LimitError, NotFoundError, SemanticError
from kalends.v1.access_pb2 import ChangeUserRequest
from kalends_common.catalog import names
from kalends_common.catalog.continuous import cq_id
from kalends_common.catalog.schema import Table
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import (
    DROPPED_PREFIX,
    EVERY_DATABASE,
    NO_RIGHTS,
    Right,
    Token,
    User,
)
from kalends_common.catalog.versions import ClusterVersion
from kalends_confignode.state.model import ConfigState

# Every node holds all the users and tokens, and is sent them all when one changes.
MAX_USERS = 1_000
MAX_TOKENS = 10_000

_MAX_NAMED = 20


def check_proposal(state: ConfigState, request: ChangeUserRequest) -> None:
    """Refuses a change to a user that is unsafe while nodes of the first release may be running.

    Those do not know a token's ttl or OWNER TO, and do not check who owns a stored query. So the
    leader checks before it proposes the change, for all members to apply it alike.
    """
    catalog = state.catalog()
    if request.add_token.expires_ns:
        catalog.require(ClusterVersion.DECLARED_KEYS, "A token's ttl")
    if request.HasField("take_over"):
        catalog.require(ClusterVersion.DECLARED_KEYS, "OWNER TO")
    if catalog.has_reached(ClusterVersion.DECLARED_KEYS) or not state.users:
        return
    if request.HasField("drop") and request.name in state.users:
        _check_owns_nothing(state, request.name)
    if request.HasField("create") and request.name not in state.users:
        _check_inherits_nothing(state, request.name)


def change(state: ConfigState, request: ChangeUserRequest) -> None:
    """Creates, changes or drops a user, or makes one the owner of a stored query."""
    guards_owners = state.cluster_version >= ClusterVersion.DECLARED_KEYS
    others = {name: user for name, user in state.users.items() if name != request.name}
    if request.HasField("create"):
        users = others | {request.name: _created(state, request.name, request.create)}
        if guards_owners and state.users:  # The first user has every right in any case.
            _disinherit(state, request.name)
    elif request.name not in state.users:
        raise NotFoundError(f"There is no user {names.quote(request.name)}. SHOW USERS lists them.")
    elif request.HasField("take_over"):
        _set_owner(state, request.take_over, request.name)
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
        _check_owns_nothing(state, request.name)
    state.users = users
    state.version += 1


def _created(state: ConfigState, name: str, create: ChangeUserRequest.Create) -> User:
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


def _changed(state: ConfigState, user: User, request: ChangeUserRequest) -> User:
    match request.WhichOneof("change"):
        case "set_password":
            return replace(user, verifier=Verifier.parse(request.set_password))
        case "grant":
            held = user.grants.get(request.grant.database_id, NO_RIGHTS)
            return _with_rights(
                state, user, request.grant.database_id, held | Right(request.grant.rights)
            )
        case "revoke":
            held = user.grants.get(request.revoke.database_id, NO_RIGHTS)
            left = held & ~Right(request.revoke.rights)
            return _with_rights(state, user, request.revoke.database_id, left)
        case "add_token":
            if sum(len(each.tokens) for each in state.users.values()) >= MAX_TOKENS:
                raise LimitError(f"A cluster can have {MAX_TOKENS:,} tokens. Drop one first.")
            token = Token.from_proto(request.add_token)
            return replace(user, tokens={**user.tokens, token.id: token})
    kept = {id_: token for id_, token in user.tokens.items() if id_ != request.drop_token}
    return replace(user, tokens=kept)


def _with_rights(state: ConfigState, user: User, database_id: int, rights: Right) -> User:
    """Returns the user with these rights on a database, and no grants on dropped databases."""
    live = {EVERY_DATABASE, *(database.id for database in state.databases.values())}
    grants = {**user.grants, database_id: rights}
    return replace(user, grants={id_: held for id_, held in grants.items() if held and id_ in live})


def _owned_by(state: ConfigState, name: str) -> list[Table]:
    """Returns the tables that this user's continuous queries and dynamic tables write."""
    targets = (q.target_id for q in state.queries.values() if q.definition.username == name)
    dynamic = [t for t in state.tables.derived() if t.dynamic and t.dynamic.creator == name]
    return [state.tables[id_] for id_ in targets] + dynamic


def _check_owns_nothing(state: ConfigState, name: str) -> None:
    if owned := _owned_by(state, name):
        raise SemanticError(
            f"The user {names.quote(name)} owns what would then stop running. Drop these first, or "
            "give them away with ALTER CONTINUOUS QUERY name OWNER TO user, or ALTER DYNAMIC TABLE "
            f"name OWNER TO user: {_listed(owned)}."
        )


def _check_inherits_nothing(state: ConfigState, name: str) -> None:
    """Refuses a new user if a dropped user of that name still owns stored queries.

    It stands in for `_disinherit` until the cluster version has risen.
    """
    if owned := _owned_by(state, name):
        raise SemanticError(
            f"A new user {names.quote(name)} would take over what a dropped one left behind. "
            f"Choose another name, upgrade every node, or drop these first: {_listed(owned)}."
        )


def _disinherit(state: ConfigState, name: str) -> None:
    """Gives the stored queries of a dropped user to the owner `DROPPED_PREFIX + name`.

    A new user of that name then does not own them.
    """
    for table in _owned_by(state, name):
        _set_owner(state, table.id, DROPPED_PREFIX + name)


def _set_owner(state: ConfigState, table_id: int, name: str) -> None:
    """Gives a user the continuous query or dynamic table that writes this table."""
    table = state.table(table_id)
    query = state.queries.get(cq_id(table.database, table.writer))
    if table.dynamic:
        state.put_table(replace(table, kind=replace(table.dynamic, creator=name)))
    elif query and query.target_id == table_id:
        state.queries.update(replace(query, definition=replace(query.definition, username=name)))
        state.version += 1
    else:
        raise NotFoundError(
            f"No continuous query writes {names.quote(table.name)}. SHOW CQS lists them."
        )


def _listed(tables: list[Table]) -> str:
    named = sorted(
        f"{'dynamic table' if table.dynamic else 'continuous query'} "
        f"{names.quote(table.writer)} in {names.quote(table.database)}"
        for table in tables
    )
    rest = len(named) - _MAX_NAMED
    return ", ".join(named[:_MAX_NAMED]) + (f", and {rest:,} more" if rest > 0 else "")
