"""Passwords as SCRAM-SHA-256 verifiers (RFC 5802 and 7677), spelled as PostgreSQL spells them."""

import base64
import binascii
import hashlib
import hmac
import re
import secrets
import stringprep
import unicodedata
from dataclasses import dataclass
from typing import Self

from kalends.errors import LimitError, SemanticError

ITERATIONS = 100_000
"""How many rounds hash a new password. A PostgreSQL client repeats them for each connection."""
SALT_BYTES = 16
MAX_PASSWORD_BYTES = 1_024

_PREFIX = "SCRAM-SHA-256$"
_ALLOWED_ITERATIONS = range(4_096, 1_000_001)
_SPELLING = re.compile(
    re.escape(_PREFIX) + r"([0-9]{1,7}):([\w+/=]{12,88})\$([\w+/]{43}=):([\w+/]{43}=)", re.A
)
_PROHIBITED = (
    stringprep.in_table_a1,
    stringprep.in_table_c21_c22,
    stringprep.in_table_c3,
    stringprep.in_table_c4,
    stringprep.in_table_c5,
    stringprep.in_table_c6,
    stringprep.in_table_c7,
    stringprep.in_table_c8,
    stringprep.in_table_c9,
)


@dataclass(frozen=True, repr=False)
class Verifier:
    """What is stored of a password: enough to check it, and too little to sign in with."""

    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes

    @classmethod
    def of(cls, password: str, salt: bytes = b"", iterations: int = ITERATIONS) -> Self:
        """Hashes a password, with a random salt unless one is given. This is slow on purpose."""
        salt = salt or secrets.token_bytes(SALT_BYTES)
        salted = hashlib.pbkdf2_hmac("sha256", _prepared(password), salt, iterations)
        stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
        return cls(salt, iterations, stored_key, hmac.digest(salted, b"Server Key", "sha256"))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Decodes the text that `spelled` gives, or raises `SemanticError`."""
        found = _SPELLING.fullmatch(text)
        if found and int(found[1]) in _ALLOWED_ITERATIONS:
            try:
                salt, stored_key, server_key = map(base64.b64decode, found.groups()[1:])
                return cls(salt, int(found[1]), stored_key, server_key)
            except binascii.Error:
                pass
        raise SemanticError(
            f"What begins with {_PREFIX} must be a verifier of 4,096 to 1,000,000 iterations. "
            "Give the password itself."
        )

    def spelled(self) -> str:
        """Returns the verifier as text: `SCRAM-SHA-256$iterations:salt$stored_key:server_key`."""
        parts = (self.salt, self.stored_key, self.server_key)
        salt, stored_key, server_key = (base64.b64encode(part).decode() for part in parts)
        return f"{_PREFIX}{self.iterations}:{salt}${stored_key}:{server_key}"

    def accepts(self, password: str) -> bool:
        """Returns whether the password is the right one. This is as slow as hashing it."""
        given = self.of(password, self.salt, self.iterations)
        return hmac.compare_digest(given.stored_key, self.stored_key)

    def accepts_proof(self, auth_message: bytes, client_proof: bytes) -> bool:
        """Returns whether a client's proof in a SCRAM exchange shows that it has the password."""
        signature = hmac.digest(self.stored_key, auth_message, "sha256")
        if len(client_proof) != len(signature):
            return False
        client_key = bytes(a ^ b for a, b in zip(client_proof, signature, strict=True))
        return hmac.compare_digest(hashlib.sha256(client_key).digest(), self.stored_key)

    def server_signature(self, auth_message: bytes) -> bytes:
        """Returns the signature that shows a client that the server holds its verifier."""
        return hmac.digest(self.server_key, auth_message, "sha256")


def spelled_verifier(password: str) -> str:
    """Returns the text to store for a new password.

    A password that is a verifier already, as psql sends it, is kept as it is.
    """
    if len(password.encode(errors="surrogatepass")) > MAX_PASSWORD_BYTES:
        raise LimitError(f"A password can have {MAX_PASSWORD_BYTES:,} bytes. Shorten it.")
    is_hashed = password.startswith(_PREFIX)
    return (Verifier.parse(password) if is_hashed else Verifier.of(password)).spelled()


def _prepared(password: str) -> bytes:
    """Normalises a password by SASLprep (RFC 4013).

    As in PostgreSQL's clients, a password that SASLprep refuses is used as it is.
    """
    text = unicodedata.normalize("NFKC", "".join(map(_mapped, password)))
    is_refused = not text or any(listed(each) for each in text for listed in _PROHIBITED)
    if any(map(stringprep.in_table_d1, text)):
        # Right-to-left text must begin and end so, and hold no left-to-right character.
        has_ends = stringprep.in_table_d1(text[0]) and stringprep.in_table_d1(text[-1])
        if not has_ends or any(map(stringprep.in_table_d2, text)):
            is_refused = True
    return (password if is_refused else text).encode(errors="surrogatepass")


def _mapped(character: str) -> str:
    """Maps a space that is not ASCII to one that is, and an invisible character to nothing."""
    if stringprep.in_table_c12(character):
        return " "
    return "" if stringprep.in_table_b1(character) else character
