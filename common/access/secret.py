"""The cluster secret. It never leaves a node: each call carries a proof made from it."""

import hmac
import time
from collections.abc import Callable

from kalends.errors import SemanticError, UnauthenticatedError

PROOF_KEY = "kalends-proof"

_MIN_CHARACTERS = 16
# So wide that a clock which is stepped, or set in the wrong zone, does not cut its node off.
_MAX_SKEW_S = 24 * 3_600


class ClusterSecret:
    def __init__(self, text: str, clock: Callable[[], float] = time.time) -> None:
        if len(text) < _MIN_CHARACTERS:
            raise SemanticError(
                f"A cluster secret needs at least {_MIN_CHARACTERS} characters. "
                "Make one with openssl rand -hex 32."
            )
        self._key, self._clock = text.encode(errors="surrogateescape"), clock

    def prove(self, method: str) -> str:
        """Good for this method alone, and not for ever."""
        stamp = str(int(self._clock()))
        return f"{stamp}:{self._signature(method, stamp)}"

    def check(self, method: str, proof: str) -> None:
        stamp, _, signature = proof.partition(":")
        if not hmac.compare_digest(signature.encode(), self._signature(method, stamp).encode()):
            raise UnauthenticatedError(
                "The calling node has another cluster secret. Give every node the same one."
            )
        if abs(self._clock() - int(stamp)) > _MAX_SKEW_S:
            raise UnauthenticatedError(
                "The clocks of two nodes are over a day apart. Set them, and keep them set."
            )

    def _signature(self, method: str, stamp: str) -> str:
        return hmac.digest(self._key, f"{method} {stamp}".encode(), "sha256").hex()
