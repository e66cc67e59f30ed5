"""Decides who may call which RPC. A service that is not listed here is for nodes alone."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import grpc

from kalends.errors import ForbiddenError, UnauthenticatedError, UnavailableError
from kalends_common.access.authenticator import Authenticator, Caller, Credentials
from kalends_common.access.principal import SYSTEM, Principal
from kalends_common.access.secret import (
    PROOF_KEY,
    ClusterSecret,
    Proof,
    ProofChecker,
    ProofRefusedError,
)
from kalends_common.catalog.users import Right


class Audience(enum.Enum):
    """The callers that a service or a method is open to."""

    ANYONE = enum.auto()
    USERS = enum.auto()
    """Anyone who signs in. The method itself checks their rights."""
    ADMINISTRATORS = enum.auto()
    NODES = enum.auto()


_AUDIENCES = {
    "grpc.health.v1.Health": Audience.ANYONE,
    "grpc.reflection.v1alpha.ServerReflection": Audience.USERS,
    "kalends.v1.DatabaseService": Audience.USERS,
    "kalends.v1.BackupService": Audience.ADMINISTRATORS,
    "kalends.v1.ConfigService": Audience.ADMINISTRATORS,
    "kalends.v1.ConfigService/RegisterNode": Audience.NODES,
    "kalends.v1.ConfigService/Heartbeat": Audience.NODES,
}

_FRONTEND_SERVICES = tuple(
    f"/kalends.v1.{name}Service/" for name in ("Frontend", "Backup", "Database")
)

_NOT_A_NODE = "Only the cluster's nodes may call this. If this is one, give it the cluster secret."


class Authorizer:
    """Lets gRPC calls in: a node's by its proof, and a user's by credentials and rights."""

    def __init__(self, authenticator: Authenticator, secret: ClusterSecret | None) -> None:
        self._authenticator, self._secret = authenticator, secret
        self._proofs = secret and ProofChecker(secret)

    def is_open(self, method: str) -> bool:
        """Returns whether anyone may call the method, with no check at all."""
        return _audience(method) is Audience.ANYONE

    def admit_node(self, method: str, metadata: Mapping[str, Any]) -> Proof | None:
        """Checks a node's proof of the cluster secret, and uses it up, or raises.

        Returns the proof, against which the caller must check the request's bytes. Returns None for
        an accepted proof of the first release, which covers only a method and a time.
        """
        if not (self._secret and self._proofs):
            raise ProofRefusedError(
                "The calling node has a cluster secret, and the node that it called has none. "
                "Give every node the same one."
            )
        if proof := Proof.parse(metadata[PROOF_KEY]):
            self._proofs.spend(proof, method, metadata)
            return proof
        try:
            self._secret.check_dated_proof(method, metadata[PROOF_KEY])
        except UnauthenticatedError as refusal:
            raise ProofRefusedError(refusal.message, self._proofs.challenge) from None
        # A frontend stores nothing, so until it has joined it cannot know the cluster version.
        if method.startswith(_FRONTEND_SERVICES) and not self._authenticator.catalog().version:
            raise UnavailableError("This node has yet to join its cluster. Try again.")
        return None

    def unseal(self, proof: Proof, sealed: Iterable[bytes]) -> Iterator[bytes]:
        assert self._secret is not None
        return proof.unseal(self._secret, sealed)

    def check(
        self, method: str, metadata: Mapping[str, Any], context: grpc.ServicerContext | None
    ) -> bool:
        """Checks a call that has no proof. Returns True if it may go ahead, and raises if not.

        If `context` is None, this never blocks. It then returns False where it would need a slow
        hash or the throttle's pause, and must be called again with the context.
        """
        audience = _audience(method)
        if self._secret is None:  # A cluster with no secret can have no users.
            if audience is not Audience.USERS and not self._authenticator.catalog().users:
                return True
        elif audience is Audience.NODES and "authorization" not in metadata:
            raise UnauthenticatedError(_NOT_A_NODE)
        given = _credentials(metadata)
        if context is not None:
            principal = self._authenticator.authenticate(given, _caller(context))
        elif recognised := self._authenticator.recognise(given):
            principal = recognised
        else:
            return False
        if audience is Audience.NODES:
            if principal.name:
                raise ForbiddenError(_NOT_A_NODE)
            raise UnauthenticatedError(_NOT_A_NODE)
        if audience is Audience.ADMINISTRATORS:
            principal.check(self._authenticator.catalog(), Right.ADMIN, None)
        return True

    def principal(self, context: grpc.ServicerContext) -> Principal:
        """Returns the principal of a call that has been let in."""
        metadata = dict(context.invocation_metadata())
        if PROOF_KEY in metadata:
            return SYSTEM
        return self._authenticator.authenticate(_credentials(metadata), _caller(context))


def _audience(method: str) -> Audience:
    name = method.removeprefix("/")
    return _AUDIENCES.get(name) or _AUDIENCES.get(name.partition("/")[0], Audience.NODES)


def _credentials(metadata: Mapping[str, Any]) -> Credentials | None:
    return Credentials.from_header(metadata.get("authorization", ""))


def _caller(context: grpc.ServicerContext) -> Caller:
    """Reads the peer's address, as in `ipv4:10.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    host = unquote(context.peer()).partition(":")[2].rpartition(":")[0]
    return Caller(host.strip("[]"), "grpc")
