"""What guards a node, as its operator gave it. Secrets come from files or the environment."""

import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from kalends.errors import DataError, SemanticError
from kalends_common.access.secret import ClusterSecret
from kalends_common.access.security import Security, Tls
from kalends_common.files.disk import Disk

SECRET_FILE = "cluster.secret"


@dataclass(frozen=True)
class Administrator:
    name: str
    password: str = field(repr=False)
    is_reset: bool = False
    """Otherwise it is created only in a cluster that has no users."""


@dataclass
class SecurityOptions:
    secret: str | None = field(default=None, repr=False)
    administrator: Administrator | None = None
    tls: Tls | None = None
    is_insecure: bool = False
    is_exposed: bool = False
    """Some listener is beyond loopback, without `--insecure`."""

    def security(self, own_folder: Path | None) -> Security:
        """A node that is a whole cluster gives its folder, and so needs to be given no secret."""
        secret = self.secret or (own_folder and own_secret(own_folder))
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
    """The secret of a cluster that lives in this folder. It is made at first use."""
    path = folder / SECRET_FILE
    if not path.exists():
        usual = os.umask(0o077)
        try:
            Disk().replace(path, secrets.token_hex(32).encode(), b"\n")
        finally:
            os.umask(usual)
    return read_secret(path)


def read_secret(path: Path) -> str:
    """Without the line end that an editor adds."""
    try:
        text = path.read_text("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise DataError(f"{path} is not UTF-8 text. Make it with openssl rand -hex 32.") from None
    if not text:
        raise DataError(f"{path} is empty. Put the secret in it.")
    return text
