"""The cluster secret, and the proofs of it that nodes attach to their calls.

The secret never leaves a node. A proof is good for one request to one process, once. It signs the
method, the call's headers, a hash of the request, a random nonce, and the receiver's challenge. The
challenge is a random value that lives only in the receiver's memory, so no other node and no later
process honours it. The receiver remembers the nonces that it has seen under a challenge, and
forgets them only together with it. No clock is involved.
"""

import hashlib
import hmac
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from kalends.errors import LimitError, SemanticError, UnauthenticatedError
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.files.disk import Disk

if TYPE_CHECKING:  # `kalends --help` imports this module, and must not wait for Arrow.
    from kalends_common.catalog.catalog import Catalog

PROOF_KEY = "kalends-proof"
"""The gRPC header that carries a call's proof."""

_MIN_CHARACTERS = 16
# So wide that a clock which is stepped, or set in the wrong zone, does not cut its node off.
_MAX_SKEW_S = 24 * 3_600
_RETIRED_FILE = "dated-proofs.retired"

CHALLENGE_KEY = "kalends-challenge"
"""The gRPC trailer in which a node that refuses a proof gives its current challenge.

It is empty if a new proof would be refused too, as when the secrets differ.
"""

PROOFS_PER_CHALLENGE = 16_384
"""The number of proofs after which a node issues a new challenge.

It accepts the last two challenges and remembers their proofs' nonces, which take at most 6 MB.
"""

_FORM = "v2"
_TAG_BYTES = 32


class ClusterSecret:
    """The key that a cluster's nodes share. It signs `Proof`s, and version 1's dated proofs.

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
        """Returns a catalog listener, which disallows dated proofs from cluster version 2 on.

        It also leaves a file in `data_dir`, so that they stay disallowed after a restart, before
        the node has fetched a catalog.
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
    """Returns the refusal of a proof that was made with a different secret."""
    return UnauthenticatedError(
        "The calling node has another cluster secret. Give every node the same one."
    )


class ProofRefusedError(UnauthenticatedError):
    """A call's proof was refused, and nothing was done.

    With a `challenge`, the caller may prove the call again under it.
    """

    def __init__(self, message: str, challenge: str = "") -> None:
        super().__init__(message)
        self.challenge = challenge


class Proof(NamedTuple):
    """Shows that one call, with these very headers and bytes, comes from a holder of the secret."""

    challenge: str
    nonce: str
    digest: str
    """The request's SHA-256. It is empty for a stream, whose messages are sealed one by one."""
    signature: str

    @classmethod
    def make(
        cls,
        secret: ClusterSecret,
        method: str,
        headers: Mapping[str, Any],
        challenge: str,
        digest: str,
    ) -> Self:
        unsigned = cls(challenge, secrets.token_hex(12), digest, "")
        return unsigned._replace(signature=unsigned.signature_by(secret, method, headers))

    @classmethod
    def parse(cls, header: str) -> Self | None:
        """Reads a proof's header. Returns None for one of any other form, such as a dated proof."""
        form, *parts = header.split(":")
        return cls(*parts) if form == _FORM and len(parts) == len(cls._fields) else None

    def header(self) -> tuple[str, str]:
        return PROOF_KEY, ":".join((_FORM, *self))

    def signature_by(self, secret: ClusterSecret, method: str, headers: Mapping[str, Any]) -> str:
        """Returns the signature that this proof must have, for a call with these headers."""
        ours = sorted(key for key in headers if key.startswith("kalends-") and key != PROOF_KEY)
        lines = [_FORM, method, self.challenge, self.nonce, self.digest]
        lines += [f"{key}={headers[key]}" for key in ours]
        return secret.sign("\n".join(lines).encode()).hex()

    def check_request(self, request: bytes) -> None:
        """Raises unless these are the bytes that the proof was made for."""
        if digest_of(request) != self.digest:
            raise _altered()

    def seal(self, secret: ClusterSecret, messages: Iterable[bytes]) -> Iterator[bytes]:
        """Yields a stream's messages, each with an HMAC of its bytes, its number and this proof.

        The last item is an HMAC alone, so that `unseal` notices a stream that was cut short.
        """
        count = 0
        for count, message in enumerate(messages, 1):
            yield message + self._tag(secret, count, digest_of(message))
        yield self._tag(secret, count + 1, "end")

    def unseal(self, secret: ClusterSecret, sealed: Iterable[bytes]) -> Iterator[bytes]:
        """Yields a sealed stream's messages. Raises if one is altered, misplaced or missing."""
        for count, data in enumerate(sealed, 1):
            message, tag = data[:-_TAG_BYTES], data[-_TAG_BYTES:]
            if not message and hmac.compare_digest(tag, self._tag(secret, count, "end")):
                return
            if not hmac.compare_digest(tag, self._tag(secret, count, digest_of(message))):
                break
            yield message
        raise _altered()

    def _tag(self, secret: ClusterSecret, count: int, digest: str) -> bytes:
        return secret.sign(f"message\n{self.signature}\n{count}\n{digest}".encode())


class ProofChecker:
    """The receiving side of proofs, which issues the challenge and accepts each proof once."""

    def __init__(self, secret: ClusterSecret) -> None:
        self._secret = secret
        self._lock = threading.Lock()
        self.challenge = secrets.token_hex(16)
        self._nonces: dict[str, set[str]] = {self.challenge: set()}

    def spend(self, proof: Proof, method: str, headers: Mapping[str, Any]) -> None:
        """Accepts a proof and uses it up, or raises `ProofRefusedError`."""
        expected = proof.signature_by(self._secret, method, headers)
        if not hmac.compare_digest(proof.signature.encode(), expected.encode()):
            raise ProofRefusedError(another_secret().message)
        with self._lock:
            seen = self._nonces.get(proof.challenge)
            if seen is None or proof.nonce in seen or len(seen) >= 2 * PROOFS_PER_CHALLENGE:
                raise ProofRefusedError(
                    "This proof of the cluster secret is used up, or was made for another process. "
                    "Make a new one.",
                    self.challenge,
                )
            seen.add(proof.nonce)
            # Calls that are on their way still name the old challenge, so it stays for a while.
            if len(current := self._nonces[self.challenge]) >= PROOFS_PER_CHALLENGE:
                previous, self.challenge = self.challenge, secrets.token_hex(16)
                self._nonces = {previous: current, self.challenge: set()}


def digest_of(request: bytes) -> str:
    return hashlib.sha256(request).hexdigest()


def _altered() -> UnauthenticatedError:
    return UnauthenticatedError(
        "The request is not the one that its proof of the cluster secret was made for. "
        "Check what lies between the nodes, and use TLS."
    )
