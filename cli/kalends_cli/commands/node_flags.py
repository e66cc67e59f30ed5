"""The flags that guard a node, and the rule that it listens beyond loopback only if guarded."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kalends_cli.addresses import Address
from kalends_cli.commands import flags
from kalends_cli.node.security import SECRET_FILE, Administrator, SecurityOptions, read_secret
from kalends_common.access.security import Tls


def _file(meaning: str) -> object:
    return typer.Option(exists=True, dir_okay=False, help=meaning)


def _guard(
    *,
    cluster_secret_file: Annotated[
        Path | None, _file("What nodes prove to one another. Or set KALENDS_CLUSTER_SECRET.")
    ] = None,
    admin_user: Annotated[
        str, typer.Option(metavar="NAME", help="The first administrator.")
    ] = "admin",
    admin_password_file: Annotated[
        Path | None, _file("Creates it if there are no users. Or set KALENDS_ADMIN_PASSWORD.")
    ] = None,
    admin_reset: Annotated[
        bool, typer.Option("--admin-reset", help="Make it an administrator with that password.")
    ] = False,
    tls_cert: Annotated[
        Path | None, _file("The node's certificate, in PEM: TLS on every listener.")
    ] = None,
    tls_key: Annotated[Path | None, _file("The certificate's key, in PEM.")] = None,
    tls_ca: Annotated[
        Path | None, _file("The authority that signed the nodes' certificates.")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Listen beyond loopback even with no users.")
    ] = False,
) -> SecurityOptions:
    if (tls_cert or tls_key or tls_ca) and not (tls_cert and tls_key):
        raise typer.BadParameter("TLS needs both --tls-cert and --tls-key. Give both, or no TLS.")
    password = _secret(admin_password_file, "KALENDS_ADMIN_PASSWORD")
    if admin_reset and not password:
        raise typer.BadParameter("Set KALENDS_ADMIN_PASSWORD too.", param_hint="--admin-reset")
    guard = SecurityOptions(
        _secret(cluster_secret_file, "KALENDS_CLUSTER_SECRET"),
        Administrator(admin_user, password, admin_reset) if password else None,
        Tls(tls_cert, tls_key, tls_ca) if tls_cert and tls_key else None,
        insecure,
    )
    if guard.tls:
        guard.tls.server_context()  # gRPC would say only that it cannot listen.
    return guard


def with_guard(command: Callable[..., None]) -> Callable[..., None]:
    """Turns the command's parameter `guard` into the flags that make one."""
    signature, added = inspect.signature(command), inspect.signature(_guard).parameters

    @functools.wraps(command)
    def guarded(**given: Any) -> None:
        guard = _guard(**{name: given.pop(name) for name in added})
        command(guard=guard, **given)

    kept = [each for name, each in signature.parameters.items() if name != "guard"]
    parameters = sorted([*added.values(), *kept], key=lambda each: each.kind)
    guarded.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return guarded


def listener(text: str, flag: str, guard: SecurityOptions) -> Address:
    """Whether there are users is known only once the node has joined, and is checked then."""
    address = flags.address(text, flag)
    if not (address.is_loopback or guard.is_insecure):
        if not (guard.secret or guard.administrator):
            raise typer.BadParameter(
                f"{address} is not loopback, and anyone who reaches it could read and change all "
                "data. Set KALENDS_ADMIN_PASSWORD and, in a cluster, --cluster-secret-file. Or "
                "use 127.0.0.1, or add --insecure on a network that you trust.",
                param_hint=flag,
            )
        guard.is_exposed = True
    return address


def recall_secret(guard: SecurityOptions, data_dir: Path) -> None:
    """`serve` keeps its own, and one that has run before may have users."""
    if guard.secret is None and (data_dir / SECRET_FILE).exists():
        guard.secret = read_secret(data_dir / SECRET_FILE)


def _secret(file: Path | None, variable: str) -> str | None:
    return read_secret(file) if file else os.environ.get(variable) or None


def _endpoint(text: str | None) -> str | None:
    if not text:
        return None
    scheme, _, address = text.partition("://")
    if scheme not in ("http", "https"):
        raise typer.BadParameter("Give http://HOST:PORT or, for TLS, https://HOST:PORT.")
    return f"{scheme}://{flags.address(address.removesuffix('/'), '--otlp-endpoint')}"


Endpoint = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="Send traces to this collector, by OTLP over gRPC, as in http://127.0.0.1:4317.",
        callback=_endpoint,
    ),
]
Share = Annotated[
    float, typer.Option(min=0, max=1, help="The share of queries to trace, the same on all nodes.")
]
