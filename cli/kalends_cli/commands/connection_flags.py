"""The flags with which a command reaches a frontend, signs in, and chooses a database.

No flag takes a password or a token, since other users of a machine can read a command's flags.
"""

import getpass
import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import kalends
from kalends.login import Login
from kalends_cli.addresses import Address
from kalends_cli.commands import flags
from kalends_cli.commands.flags import FlagGroup

_DEFAULT_URL = "127.0.0.1:8086"

Url = Annotated[str, typer.Option(metavar="ADDRESS", help="A frontend's HTTP or gRPC address.")]
User = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Who to sign in as, with KALENDS_PASSWORD or a prompt. Or set KALENDS_TOKEN.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class LoginFlags:
    """The flags that say who signs in, and which certificates they trust."""

    user: User = None
    tls_ca: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="Use TLS, and trust this authority, in PEM."
        ),
    ] = None

    def resolve(self, *, tls: bool = False) -> Login:
        """Returns the credentials: `--user` with its password, or else `KALENDS_TOKEN`.

        The password comes from the environment, or else is asked for. `tls` says that the URL asks
        for TLS.
        """
        if self.user is None:
            return Login(token=os.environ.get("KALENDS_TOKEN"), tls=tls, tls_ca=self.tls_ca)
        return Login(self.user, _password(self.user), tls=tls, tls_ca=self.tls_ca)


@dataclass(frozen=True, kw_only=True)
class FrontendFlags:
    """The flags of a command that works on a whole cluster, through one of its frontends."""

    url: Url = _DEFAULT_URL
    login: Annotated[LoginFlags, FlagGroup(LoginFlags)]

    def resolve(self) -> tuple[Address, Login]:
        """Returns the frontend's address and the credentials. It may ask for a password."""
        if "@" in self.url:
            problem = "Leave credentials out. Use --user with KALENDS_PASSWORD, or KALENDS_TOKEN."
            raise typer.BadParameter(problem, param_hint="--url")
        address = flags.address(re.sub(r"^(http|grpc)s?://|/$", "", self.url), "--url")
        return address, self.login.resolve(tls=self.url.startswith(("https://", "grpcs://")))


@dataclass(frozen=True, kw_only=True)
class DatabaseFlags:
    """The flags of a command that works in one database."""

    url: Url = _DEFAULT_URL
    db: Annotated[str, typer.Option(metavar="NAME", help="The database.")] = "public"
    tz: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="For times without an offset.", show_default="the database's"
        ),
    ] = None
    login: Annotated[LoginFlags, FlagGroup(LoginFlags)]

    def connector(self) -> "Callable[[str], AbstractContextManager[kalends.Connection]]":
        """Returns a function that connects to any database. A password is asked for here, once."""
        from kalends_cli.client import connections

        address, login = FrontendFlags(url=self.url, login=self.login).resolve()
        return lambda database: connections.connect(address, database, self.tz, login)

    def connect(self) -> "AbstractContextManager[kalends.Connection]":
        """Opens a connection to the database that `--db` names."""
        return self.connector()(self.db)


FrontendGroup = Annotated[FrontendFlags, FlagGroup(FrontendFlags)]
DatabaseGroup = Annotated[DatabaseFlags, FlagGroup(DatabaseFlags)]


def _password(user: str) -> str:
    if password := os.environ.get("KALENDS_PASSWORD"):
        return password
    if not sys.stderr.isatty():
        raise typer.BadParameter("Set KALENDS_PASSWORD to its password.", param_hint="--user")
    return getpass.getpass(f"Password for {user}: ")
