"""CREATE, ALTER and DROP USER, tokens, grants and owners.

A password or a token is hashed here, before it is sent to the config nodes.
"""

import pyarrow as pa

from kalends.errors import AlreadyExistsError, NotFoundError, SemanticError
from kalends.v1.access_pb2 import ChangeUserRequest, Grant
from kalends_common.access.principal import Principal
from kalends_common.calendar import Calendar, Precision, parse_duration
from kalends_common.catalog import names, scram
from kalends_common.catalog.types import STRING
from kalends_common.catalog.users import EVERY_DATABASE, Right, Token, User
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.cluster.access_service import change_user
from kalends_frontend.derived import status
from kalends_frontend.derived.bodies import stored
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.statements.ddl.clauses import if_exists, if_not_exists, read_options


def run(request: Request, context: Context, statement: syntax.UserStatement) -> Result | None:
    """Runs a statement about users. Only CREATE TOKEN has a result."""
    match statement:
        case syntax.CreateUser():
            with if_not_exists(statement.if_not_exists):
                _create(request, context, statement)
        case syntax.SetPassword():
            name = _user(context, statement.user).name
            verifier = _verifier(context, statement.password)
            _change(request, context, ChangeUserRequest(name=name, set_password=verifier))
        case syntax.DropUser():
            with if_exists(statement.if_exists):
                name, drop = _user(context, statement.name).name, ChangeUserRequest.Drop()
                _change(request, context, ChangeUserRequest(name=name, drop=drop))
        case syntax.CreateToken():
            return _create_token(request, context, statement)
        case syntax.DropToken():
            with if_exists(statement.if_exists):
                _drop_token(request, context, Token.id_in(statement.id) or statement.id)
        case syntax.Grant():
            _grant(request, context, statement)
        case syntax.SetOwner():
            _set_owner(request, context, statement)
    return None


def _create(request: Request, context: Context, statement: syntax.CreateUser) -> None:
    name, is_first = statement.name, not context.catalog.users
    if found := names.match(name, context.catalog.users):
        raise AlreadyExistsError(
            f"The user {names.quote(found)} exists. Choose another name, or use ALTER USER."
        )
    verifier = _verifier(context, statement.password) if statement.password else ""
    create = ChangeUserRequest.Create(verifier=verifier, only_if_first=is_first)
    _change(request, context, ChangeUserRequest(name=name, create=create))
    if is_first:
        context.warn(
            f"{names.quote(name)} is the first user, and so the cluster's administrator. "
            "From now on every request must sign in."
        )


def _create_token(request: Request, context: Context, statement: syntax.CreateToken) -> Result:
    user = _user(context, statement.user)
    readers = {"ttl": lambda text: _expiry_ns(context, request.now_ns, text)}
    expires_ns = read_options(context, statement.options, readers).get("ttl")
    token, text = Token.mint(request.now_ns, expires_ns)
    _change(request, context, ChangeUserRequest(name=user.name, add_token=token.to_proto()))
    columns, row = (ResultColumn("token", STRING),), pa.record_batch({"token": [text]})
    return Result(context.calendar, columns, iter([row]), context.warnings)


def _expiry_ns(context: Context, now_ns: int, text: str) -> int:
    # Asked here too, since a leader of the first release would store the token without its ttl.
    context.catalog.require(ClusterVersion.DECLARED_KEYS, "A token's ttl")
    if not (ttl := parse_duration(text, Precision.NS)).is_positive:
        raise SemanticError(f"A ttl must be positive, not {text}. For none, leave it out.")
    return Calendar(context.calendar.zone, Precision.NS).apply(now_ns, ttl)


def _set_owner(request: Request, context: Context, statement: syntax.SetOwner) -> None:
    context.catalog.require(ClusterVersion.DECLARED_KEYS, "OWNER TO")
    if statement.is_dynamic_table:
        table = status.find(context, statement.name)
    else:
        query = stored.find(request.cluster.member, context.database, statement.name)
        table = query.target(context.catalog)
    user = _user(context, statement.user)
    # Without these rights, its next run would fail.
    Principal(user.name, user.id).check(context.catalog, Right.READ | Right.WRITE, context.database)
    _change(request, context, ChangeUserRequest(name=user.name, take_over=table.id))


def _drop_token(request: Request, context: Context, id_: str) -> None:
    if (owner := context.catalog.token_owners.get(id_)) is None:
        raise NotFoundError("There is no such token. SHOW TOKENS lists their ids.")
    _change(request, context, ChangeUserRequest(name=owner.name, drop_token=id_))


def _grant(request: Request, context: Context, statement: syntax.Grant) -> None:
    user = _user(context, statement.user)
    name = statement.database
    id_ = EVERY_DATABASE if name is None else context.catalog.database(name).id
    grant = Grant(database_id=id_, rights=statement.rights.value)
    if not statement.is_revoke:
        _change(request, context, ChangeUserRequest(name=user.name, grant=grant))
        return
    _change(request, context, ChangeUserRequest(name=user.name, revoke=grant))
    user = request.cluster.member.catalog.users.get(user.name, user)
    if kept := statement.rights & user.rights_on(id_):
        context.warn(
            f"{names.quote(user.name)} still has {kept} there, through {Right.ADMIN} or a grant "
            "on *. SHOW GRANTS lists them."
        )


def _change(request: Request, context: Context, change: ChangeUserRequest) -> None:
    if silent := change_user(request.cluster.member, change):
        context.warn(
            f"The change is made, but not confirmed by {', '.join(silent)}. A node that is "
            "running applies it when it next reaches the config nodes."
        )


def _user(context: Context, name: str) -> User:
    found = names.match(name, context.catalog.users)
    if found is None:
        raise NotFoundError(f"There is no user {names.quote(name)}. SHOW USERS lists them.")
    return context.catalog.users[found]


def _verifier(context: Context, password: syntax.Password) -> str:
    """Returns the SCRAM verifier of a password, which is given as a literal or a parameter."""
    given, parameters = password.given, context.parameters
    text = given if isinstance(given, str) else dict(enumerate(parameters, 1)).get(given)
    with context.at(password.at):
        if not (isinstance(text, str) and text):
            raise SemanticError("A password must be a string that is not empty. Give one.")
        return scram.spelled_verifier(text)
