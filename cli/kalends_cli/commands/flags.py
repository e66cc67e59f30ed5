"""What the commands' flags have in common."""

import dataclasses
import getpass
import inspect
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand, TyperOption

from kalends.login import Login
from kalends_cli.addresses import Address
from kalends_cli.terminal import interruption
from kalends_common.limits import Limits

_Function = TypeVar("_Function", bound=Callable[..., None])

User = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Who to sign in as, with KALENDS_PASSWORD or a prompt. Or set KALENDS_TOKEN.",
    ),
]
TlsCa = Annotated[
    Path | None,
    typer.Option(exists=True, dir_okay=False, help="Use TLS, and trust this authority, in PEM."),
]


class Command(TyperCommand):
    """A command each of whose flags can also come from `KALENDS_<FLAG>`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for option in self.params:
            if isinstance(option, TyperOption):
                flag = option.opts[0].removeprefix("--")
                option.envvar = "KALENDS_" + flag.replace("-", "_").upper()
                option.show_envvar = False


class InterruptibleCommand(Command):
    """One that a signal cuts short. To a node, a signal is the ordinary way to end."""

    def invoke(self, ctx: Any) -> Any:
        interruption.raise_on_signals()
        return super().invoke(ctx)


def with_limits(command: _Function) -> _Function:
    """Turns the command's `**limits` into a flag for each field of `Limits`."""
    signature = inspect.signature(command)
    *named, _ = signature.parameters.values()
    for limit in dataclasses.fields(Limits):
        option = typer.Option(help=limit.metadata["help"], min=1, metavar="N")
        named.append(
            inspect.Parameter(
                limit.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=limit.default,
                annotation=Annotated[int, option],
            )
        )
    command.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
    return command


def address(text: str, flag: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def frontend(url: str, user: str | None, tls_ca: Path | None) -> tuple[Address, Login]:
    """No flag takes a password or a token, since other users of a machine can read flags."""
    if "@" in url:
        problem = "Leave credentials out. Use --user with KALENDS_PASSWORD, or KALENDS_TOKEN."
        raise typer.BadParameter(problem, param_hint="--url")
    where = address(re.sub(r"^(http|grpc)s?://|/$", "", url), "--url")
    tls = url.startswith(("https://", "grpcs://"))
    if user is None:
        return where, Login(token=os.environ.get("KALENDS_TOKEN"), tls=tls, tls_ca=tls_ca)
    return where, Login(user, _password(user), tls=tls, tls_ca=tls_ca)


def _password(user: str) -> str:
    if password := os.environ.get("KALENDS_PASSWORD"):
        return password
    if not sys.stderr.isatty():
        raise typer.BadParameter("Set KALENDS_PASSWORD to its password.", param_hint="--user")
    return getpass.getpass(f"Password for {user}: ")


def items(text: str) -> list[str]:
    """The parts of a list with commas."""
    return [item.strip() for item in text.split(",") if item.strip()]
