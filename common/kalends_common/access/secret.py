"""The cluster secret. It never leaves a node: each call carries a proof made from it."""

import hmac
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kalends.errors import LimitError, SemanticError, UnauthenticatedError
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.files.disk import Disk

if TYPE_CHECKING:  # `kalends --help` imports this module, and must not wait for Arrow.
    from kalends_common.catalog.catalog import Catalog

PROOF_KEY = "kalends-proof"

_MIN_CHARACTERS = 16
# So wide that a clock which is stepped, or set in the wrong zone, does not cut its node off.
_MAX_SKEW_S = 24 * 3_600
_RETIRED_FILE = "dated-proofs.retired"


class ClusterSecret:
    """It signs the proofs of proofs.py, and the dated proofs of cluster version 1.

    A dated proof names only a method and a time, so whoever records one can use it again. It is
    sent and accepted only until the node learns that the cluster version has risen.
    """

    def __init__(self, text: str, clock: Callable[[], float] = time.time) -> None:
        if len(text) < _MIN_CHARACTERS:
            raise SemanticError(
                f"A cluster secret needs at least {_MIN_CHARACTERS} characters. "
                "Make one with openssl rand -hex 32."
            )
        self._key, self._clock = text.encode(errors="surrogateescape"), clock
        self.allows_dated_proofs = True

    def sign(self, message: bytes) -> bytes:
        return hmac.digest(self._key, message, "sha256")

    def dated_proof(self, method: str) -> str:
        stamp = str(int(self._clock()))
        return f"{stamp}:{self._dated_signature(method, stamp)}"

    def check_dated_proof(self, method: str, proof: str) -> None:
        stamp, _, signature = proof.partition(":")
        expected = self._dated_signature(method, stamp)
        if not hmac.compare_digest(signature.encode(), expected.encode()):
            raise another_secret()
        if not self.allows_dated_proofs:
            raise UnauthenticatedError(
                "The calling node runs a release that is older than this cluster version allows. "
                "Upgrade it."
            )
        if abs(self._clock() - int(stamp)) > _MAX_SKEW_S:
            raise UnauthenticatedError(
                "The clocks of two nodes are over a day apart. Set them, and keep them set."
            )

    def follower(self, data_dir: Path | None) -> Callable[["Catalog"], None]:
        """Returns a listener to the catalog, which retires dated proofs when the version rises.

        A file in `data_dir` keeps them retired after a restart, while there is no catalog yet.
        """
        mark = data_dir and data_dir / _RETIRED_FILE
        if mark and mark.exists():
            self.allows_dated_proofs = False

        def follow(catalog: "Catalog") -> None:
            if catalog.has_reached(ClusterVersion.DECLARED_KEYS):
                self.allows_dated_proofs = False
                if mark and not mark.exists():
                    with suppress(LimitError, OSError):  # The next catalog tries again.
                        Disk().replace(mark)

        return follow

    def _dated_signature(self, method: str, stamp: str) -> str:
        return self.sign(f"{method} {stamp}".encode()).hex()


def another_secret() -> UnauthenticatedError:
    return UnauthenticatedError(
        "The calling node has another cluster secret. Give every node the same one."
    )
