"""The identity under which a request runs, and the checks of its rights."""

from dataclasses import dataclass, field, replace
from typing import Self

from kalends.errors import ForbiddenError, UnauthenticatedError
from kalends_common.catalog import names
from kalends_common.catalog.catalog import DEFAULT_DATABASE, Catalog, Database
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import ALL_RIGHTS, EVERY_DATABASE, NO_RIGHTS, Right, User


@dataclass(frozen=True)
class Principal:
    """The user or node on whose behalf a request runs.

    Its rights are looked up in the catalog each time, so a REVOKE reaches open sessions. Wherever a
    method takes a database, None stands for every database.
    """

    name: str = ""
    user_id: int | None = None
    """The signed-in user's id.

    It is None for the owner of a stored query, who is known only by name, and for `ANONYMOUS` and
    `SYSTEM`.
    """
    token_id: str | None = None
    is_system: bool = False
    verifier: Verifier | None = field(default=None, compare=False)
    """The verifier of the password with which the user signed in, or None if none was used.

    Once the user's password changes, `user` raises for this principal. The verifier has no bearing
    on rights, and `==` ignores it. So one principal may be valid while an equal one is not, and a
    cache must not return one in place of the other.
    """

    @classmethod
    def creator(cls, name: str) -> Self:
        """Returns the principal that a stored query runs as, given its owner's name.

        The name is empty for a query from before there were users, which has every right.
        """
        return cls(name, is_system=not name)

    def user(self, catalog: Catalog) -> User | None:
        """Returns the catalog's user, or None for a system principal or a cluster with no users.

        None means that nothing restricts this principal. Raises `UnauthenticatedError` if the
        principal is anonymous, or if its user, token or password is no longer valid.
        """
        if self.is_system or not catalog.users:
            return None
        if not self.name:
            raise UnauthenticatedError(
                "This cluster has users. Give a user's name and password, or a token."
            )
        user = catalog.users.get(self.name)
        if user is None and self.user_id is None:
            raise UnauthenticatedError(
                f"The owner {names.quote(self.name)} was dropped, or never made. Give what it "
                "owns to a user with ALTER CONTINUOUS QUERY or ALTER DYNAMIC TABLE ... OWNER TO."
            )
        if user is None or self.user_id not in (None, user.id):
            raise UnauthenticatedError(
                f"The user {names.quote(self.name)} was dropped, or never made. Use another."
            )
        if self.token_id is not None:
            if (token := user.tokens.get(self.token_id)) is None:
                raise UnauthenticatedError("This token has been dropped. Use another.")
            if token.has_expired():
                raise token.expiry()
        elif self.verifier is not None and self.verifier != user.verifier:
            raise UnauthenticatedError(
                f"The password of {names.quote(self.name)} has changed. Sign in with the new one."
            )
        return user

    def with_new_password(self, catalog: Catalog) -> Self:
        """Returns the principal for a session that has just changed its own user's password."""
        user = catalog.users.get(self.name)
        return replace(self, verifier=user.verifier) if user and self.verifier else self

    def rights_on(self, catalog: Catalog, database: Database | None) -> Right:
        """Returns the rights that this principal holds on a database."""
        user = self.user(catalog)
        if user is None:
            return ALL_RIGHTS
        return user.rights_on(database.id if database else EVERY_DATABASE)

    def is_administrator(self, catalog: Catalog) -> bool:
        return Right.ADMIN in self.rights_on(catalog, None)

    def check(self, catalog: Catalog, right: Right, database: Database | None) -> None:
        """Raises `ForbiddenError` unless this principal holds the right on the database."""
        if missing := right & ~self.rights_on(catalog, database):
            raise self._refusal(missing, names.quote(database.name) if database else "*")

    def databases(self, catalog: Catalog, right: Right = NO_RIGHTS) -> dict[str, Database]:
        """Returns the databases on which this principal has the right, or by default any right."""
        return {
            name: database
            for name, database in catalog.databases.items()
            if (held := self.rights_on(catalog, database)) and right in held
        }

    def database(self, catalog: Catalog, name: str, right: Right = NO_RIGHTS) -> Database:
        """Returns the named database, if this principal has the right on it (by default, any).

        A database on which it has no right is refused just as one that does not exist.
        """
        if self.rights_on(catalog, None):
            database = catalog.database(name)
        else:
            found = names.match(name, catalog.databases)
            if found is None or not self.rights_on(catalog, catalog.databases[found]):
                raise self._refusal(right or Right.READ, names.quote(name[:255]))
            database = catalog.databases[found]
        self.check(catalog, right, database)
        return database

    def session_database(self, catalog: Catalog, name: str) -> Database:
        """Returns the named database for a new session, which needs some right on it.

        Any user may use the default database, if only to ask which others there are.
        """
        if name == DEFAULT_DATABASE:
            self.user(catalog)
            return catalog.database(name)
        return self.database(catalog, name)

    def _refusal(self, missing: Right, where: str) -> ForbiddenError:
        who, listed = names.quote(self.name), str(missing).replace(" and", ",")
        return ForbiddenError(
            f"The user {who} lacks {missing} on {where}. "
            f"Ask an administrator for GRANT {listed} ON {where} TO {who}."
        )


ANONYMOUS = Principal()
"""A client with no credentials. It has every right until there is a user, and then none."""

SYSTEM = Principal(is_system=True)
"""A node, working for the cluster itself."""
