"""The flags that a node of any role takes: versions, logs, traces, security and limits."""

import dataclasses
import inspect
import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from kalends_cli.commands import flags
from kalends_cli.commands.flags import FlagGroup
from kalends_cli.node.options import CommonOptions
from kalends_cli.node.security import Administrator, SecurityOptions, read_secret
from kalends_common.access.security import Tls
from kalends_common.limits import Limits


def _file(meaning: str) -> object:
    return typer.Option(exists=True, dir_okay=False, help=meaning)


def _security(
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
    security = SecurityOptions(
        _secret(cluster_secret_file, "KALENDS_CLUSTER_SECRET"),
        Administrator(admin_user, password, admin_reset) if password else None,
        Tls(tls_cert, tls_key, tls_ca) if tls_cert and tls_key else None,
        insecure,
    )
    if security.tls:
        security.tls.server_context()  # Of a bad file, gRPC would say only that it cannot listen.
    return security


def _secret(file: Path | None, variable: str) -> str | None:
    """Reads a secret from its file, or else from an environment variable that is not empty."""
    if file:
        return read_secret(file)
    return os.environ.get(variable) or None


def _limit_flags() -> FlagGroup:
    """Returns a group that has a flag for each field of `Limits`."""

    def build(**given: int) -> Limits:
        return Limits(**given)

    parameters = [
        inspect.Parameter(
            limit.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=limit.default,
            annotation=Annotated[
                int, typer.Option(help=limit.metadata["help"], min=1, metavar="N")
            ],
        )
        for limit in dataclasses.fields(Limits)
    ]
    build.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return FlagGroup(build)


def _checked_endpoint(text: str | None) -> str | None:
    if not text:
        return None
    scheme, _, address = text.partition("://")
    if scheme not in ("http", "https"):
        raise typer.BadParameter("Give http://HOST:PORT or, for TLS, https://HOST:PORT.")
    return f"{scheme}://{flags.address(address.removesuffix('/'), '--otlp-endpoint')}"


def _common(
    *,
    max_duration_encoding: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="Hold continuous queries to this encoding version, to be able to roll back.",
            show_default="the newest",
        ),
    ] = None,
    max_cluster_version: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Keep the cluster version from rising past this, so that nodes can go back.",
            show_default="the newest",
        ),
    ] = None,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], typer.Option(help="What to log, to stderr.")
    ] = "info",
    otlp_endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Send traces to this collector, by OTLP over gRPC, as in http://127.0.0.1:4317.",
            callback=_checked_endpoint,
        ),
    ] = None,
    trace_share: Annotated[
        float,
        typer.Option(min=0, max=1, help="The share of queries to trace, the same on all nodes."),
    ] = 1.0,
    security: Annotated[SecurityOptions, FlagGroup(_security)],
    limits: Annotated[Limits, _limit_flags()],
) -> CommonOptions:
    return CommonOptions(
        max_duration_encoding=max_duration_encoding,
        max_cluster_version=max_cluster_version,
        log_level=log_level,
        otlp_endpoint=otlp_endpoint,
        trace_share=trace_share,
        security=security,
        limits=limits,
    )


CommonGroup = Annotated[CommonOptions, FlagGroup(_common)]
