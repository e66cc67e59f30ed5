"""Proofs of the cluster secret, each good for one request to one process, once.

A proof signs the method, the call's headers, a hash of the request, a random nonce, and the
receiver's challenge. The challenge is a random value that lives only in the receiver's memory, so
no other node and no later process honours it. The receiver remembers the nonces that it has seen
under a challenge, and forgets them only together with it. No clock is involved.
"""

import hashlib
import hmac
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from kalends.errors import UnauthenticatedError
from kalends_common.access.secret import PROOF_KEY, ClusterSecret, another_secret

CHALLENGE_KEY = "kalends-challenge"
"""The trailer of every refusal of a proof. It is empty if no other proof would do better."""

PROOFS_PER_CHALLENGE = 16_384
"""A node honours two challenges at a time, so it holds at most 6 MB of nonces."""

_FORM = "v2"
_TAG_BYTES = 32


class ProofRefusedError(UnauthenticatedError):
    """Nothing was done. With a `challenge`, the caller may prove the call again under it."""

    def __init__(self, message: str, challenge: str = "") -> None:
        super().__init__(message)
        self.challenge = challenge


class Proof(NamedTuple):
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
        """Returns None for a header of any other form."""
        form, *parts = header.split(":")
        return cls(*parts) if form == _FORM and len(parts) == len(cls._fields) else None

    def header(self) -> tuple[str, str]:
        return PROOF_KEY, ":".join((_FORM, *self))

    def signature_by(self, secret: ClusterSecret, method: str, headers: Mapping[str, Any]) -> str:
        ours = sorted(key for key in headers if key.startswith("kalends-") and key != PROOF_KEY)
        lines = [_FORM, method, self.challenge, self.nonce, self.digest]
        lines += [f"{key}={headers[key]}" for key in ours]
        return secret.sign("\n".join(lines).encode()).hex()

    def check_request(self, request: bytes) -> None:
        if digest_of(request) != self.digest:
            raise _altered()

    def seal(self, secret: ClusterSecret, messages: Iterable[bytes]) -> Iterator[bytes]:
        """Adds to each message a tag for its place in this call, and ends with a bare tag."""
        count = 0
        for count, message in enumerate(messages, 1):
            yield message + self._tag(secret, count, digest_of(message))
        yield self._tag(secret, count + 1, "end")

    def unseal(self, secret: ClusterSecret, sealed: Iterable[bytes]) -> Iterator[bytes]:
        """Raises at the first message that is altered or misplaced, or if the end is missing."""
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
    """The receiving side, which accepts each proof once."""

    def __init__(self, secret: ClusterSecret) -> None:
        self._secret = secret
        self._lock = threading.Lock()
        self.challenge = secrets.token_hex(16)
        self._nonces: dict[str, set[str]] = {self.challenge: set()}

    def spend(self, proof: Proof, method: str, headers: Mapping[str, Any]) -> None:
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
