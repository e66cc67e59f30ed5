"""Checks the right that each kind of statement needs. A kind not listed here needs ADMIN ON *.

A statement also needs READ on each table that it reads, which the binder checks.
"""

from contextlib import suppress

from kalends.errors import ForbiddenError, NotFoundError
from kalends_common.catalog import names
from kalends_common.catalog.users import Right, Token
from kalends_frontend.derived import status
from kalends_frontend.derived.bodies import stored
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context

_READ_AND_WRITE = Right.READ | Right.WRITE


def check(request: Request, context: Context, statement: syntax.Statement) -> None:
    """Raises `ForbiddenError` unless the user has the rights that the statement needs."""
    if isinstance(statement, syntax.Select) and statement.into is None:
        return
    if not context.principal.is_administrator(context.catalog):
        # What is not there cannot be touched, and the statement knows best what to say of it.
        with suppress(NotFoundError):
            _check(request, context, statement)


def _check(request: Request, context: Context, statement: syntax.Statement) -> None:
    principal, catalog = context.principal, context.catalog

    def need(right: Right, table: syntax.TableName | None = None) -> None:
        if table is None:
            principal.check(catalog, right, context.database)
        else:
            context.database_of(table, right)

    match statement:
        case syntax.Select(into=syntax.TableName() as target):
            need(Right.WRITE, target)
        case syntax.Explain() | syntax.Set():
            pass
        case (
            syntax.Show(what="TABLES")
            | syntax.ExplainDynamicTable()
            | syntax.ExplainContinuousQuery()
        ):
            need(Right.READ)
        case syntax.Show() | syntax.Kill():
            pass  # Each reaches only what is the principal's own.
        case syntax.Describe() | syntax.ShowCreateTable():
            need(Right.READ, statement.table)
        case syntax.Insert() | syntax.CreateTable() | syntax.AddColumn():
            need(Right.WRITE, statement.table)
        case syntax.Delete():
            need(_READ_AND_WRITE, statement.table)
        case syntax.CreateContinuousQuery() | syntax.RefreshContinuousQuery():
            need(_READ_AND_WRITE)
        case (
            syntax.DropContinuousQuery()
            | syntax.AlterContinuousQuery()
            | syntax.CloseContinuousQuery()
            | syntax.ReopenContinuousQuery()
        ):
            need(_READ_AND_WRITE)
            query = stored.find(request.cluster.member, context.database, statement.name)
            if query.definition.username != principal.name:
                # A new body runs with the owner's rights, which only reach this database.
                need(Right.ADMIN)
        case syntax.CreateDynamicTable() | syntax.RefreshDynamicTable():
            need(_READ_AND_WRITE)
        case syntax.DropDynamicTable():
            need(_READ_AND_WRITE)
            dynamic = status.find(context, statement.name).dynamic
            if dynamic and dynamic.creator != principal.name:
                need(Right.ADMIN)
        case syntax.DropTable() | syntax.SetOptions() | syntax.Flush() | syntax.Compact():
            need(Right.ADMIN, statement.table)
        case syntax.DropDatabase(name=name) | syntax.Grant(database=str(name)):
            principal.database(catalog, name, Right.ADMIN)
        case syntax.CreateDatabase(name=name, if_not_exists=True) if names.match(
            name, principal.databases(catalog)
        ):
            pass  # Telegraf sends it each time that it starts, and it changes nothing.
        case syntax.SetPassword(user=user) | syntax.CreateToken(user=user):
            _check_own(context, names.match(user, catalog.users))
        case syntax.SetOwner():
            need(Right.ADMIN)
            # It runs with its owner's rights, which nobody else may put to work.
            if names.match(statement.user, catalog.users) != principal.name:
                principal.check(catalog, Right.ADMIN, None)
        case syntax.DropToken():
            owner = catalog.token_owners.get(Token.id_in(statement.id) or statement.id)
            _check_own(context, owner.name if owner else None)
        case _:
            principal.check(catalog, Right.ADMIN, None)


def _check_own(context: Context, user: str | None) -> None:
    """Raises `ForbiddenError` unless the principal may change the password or tokens of `user`.

    It must be that user, and must not have signed in with a token. `user` is None if there is no
    such user or token. Administrators are exempt, since `check` passes them without calling this.
    """
    principal = context.principal
    if user != principal.name:
        principal.check(context.catalog, Right.ADMIN, None)
    if principal.token_id is not None:  # Or dropping a leaked token would not shut its holder out.
        raise ForbiddenError("A token cannot change its user's credentials. Use the password.")
