"""The secrets and certificates that protect a node. Secrets come from files or the environment."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from kalends.errors import DataError, SemanticError
from kalends_common.access.secret import ClusterSecret
from kalends_common.access.security import Security, Tls
from kalends_common.files.disk import Disk

SECRET_FILE = "cluster.secret"

_SECRET_BYTES = 32


@dataclass(frozen=True)
class Administrator:
    """The user that a node creates, so that a new cluster has someone who can sign in."""

    name: str
    password: str = field(repr=False)
    is_reset: bool = False
    """Whether to set its password and rights even in a cluster that has users."""


@dataclass
class SecurityOptions:
    """A node's secret, administrator and certificates, and whether it listens beyond loopback."""

    secret: str | None = field(default=None, repr=False)
    """The cluster secret, with which nodes prove to one another that they belong."""
    administrator: Administrator | None = None
    tls: Tls | None = None
    is_insecure: bool = False
    """Whether `--insecure` lets the node listen beyond loopback with no users."""
    is_exposed: bool = False
    """Whether some listener is beyond loopback, without `--insecure`."""

    def use_stored_secret(self, folder: Path) -> None:
        """Reads the secret that an earlier `kalends serve` left in `folder`, unless one was given.

        A node that has run before may have users. With its secret, it can listen beyond loopback
        without being given the administrator's password again.
        """
        if self.secret is None and (folder / SECRET_FILE).exists():
            self.secret = read_secret(folder / SECRET_FILE)

    def resolve(self, own_folder: Path | None) -> Security:
        """Returns the node's `Security`, or refuses options that need a secret and have none.

        A node that is a whole cluster passes its directory as `own_folder`, and keeps a secret of
        its own there if it was given none.
        """
        secret = self.secret
        if not secret and own_folder:
            secret = own_secret(own_folder)
        if not secret and (self.is_exposed or self.administrator):
            raise SemanticError(
                "Without a cluster secret, anyone could pass for a node and get round the users. "
                "Give every node the same --cluster-secret-file."
            )
        return Security(
            ClusterSecret(secret) if secret else None,
            self.tls,
            self.is_insecure,
            needs_users=self.is_exposed or self.administrator is not None,
        )


def own_secret(folder: Path) -> str:
    """Returns the secret of the cluster that lives in a folder, and makes it at first use."""
    path = folder / SECRET_FILE
    if not path.exists():
        usual = os.umask(0o077)
        try:
            Disk().replace(path, secrets.token_hex(_SECRET_BYTES).encode(), b"\n")
        finally:
            os.umask(usual)
    return read_secret(path)


def read_secret(path: Path) -> str:
    """Reads a secret from a file, without the line end that an editor adds."""
    try:
        text = path.read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Make it with openssl rand -hex 32.") from None
    if not text:
        raise DataError(f"{path} is empty. Put the secret in it.")
    return text
