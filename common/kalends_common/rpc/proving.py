"""A channel to another node, which gives each call its own proof of the cluster secret.

A proof signs the peer's challenge, a random value that changes when the peer restarts. The channel
learns it from a refusal, which comes before the request is read, and then makes the call again. It
falls back likewise to dated proofs for a peer of the first release. Callers notice neither retry.
"""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, cast

import grpc

from kalends_common.access.secret import (
    CHALLENGE_KEY,
    PROOF_KEY,
    ClusterSecret,
    Proof,
    another_secret,
    digest_of,
)

# A peer of the other release, or one that has just restarted, costs one attempt each.
_MAX_ATTEMPTS = 3
# Every node of every release serves it, and with an empty request it does nothing.
_PROBE_METHOD = "/kalends.v1.AccessService/SyncUsers"
_PROBE_TIMEOUT_S = 5.0

_Headers = tuple[tuple[str, Any], ...]
_Start = Callable[[], Any]


def proving(channel: grpc.Channel, secret: ClusterSecret) -> grpc.Channel:
    """Wraps a channel so that each of its calls carries a proof of the secret."""
    return cast(grpc.Channel, _ProvingChannel(channel, secret))


class _ProvingChannel:
    """A wrapper of `grpc.Channel` for stubs, which remembers which proof its peer wants."""

    def __init__(self, channel: grpc.Channel, secret: ClusterSecret) -> None:
        self.secret, self.close = secret, channel.close
        self._challenge = ""
        self._wants_dated_proof = False
        self._probe: Any = channel.unary_unary(_PROBE_METHOD)
        self.unary_unary = partial(_UnaryUnary, self, channel.unary_unary)
        self.unary_stream = partial(_UnaryStream, self, channel.unary_stream)
        self.stream_unary = partial(_StreamedRequests, self, channel.stream_unary)
        self.stream_stream = partial(_StreamedRequests, self, channel.stream_stream)

    def prove(self, method: str, headers: _Headers, digest: str) -> tuple[_Headers, Proof | None]:
        """Returns the headers with a proof added, and that proof.

        The second result is None if the peer wants the first release's dated proof. `digest` is the
        request's SHA-256, or empty for a stream of requests.
        """
        if self._wants_dated_proof and self.secret.allows_dated_proofs:
            return (*headers, (PROOF_KEY, self.secret.dated_proof(method))), None
        proof = Proof.make(self.secret, method, dict(headers), self._challenge, digest)
        return (*headers, proof.header()), proof

    def learn_from(self, failure: Any) -> bool:
        """Learns from a failed call which challenge, or which kind of proof, the peer wants.

        Returns whether the call may succeed with a new proof.
        """
        if failure.code() is not grpc.StatusCode.UNAUTHENTICATED:
            return False
        challenge = dict(failure.trailing_metadata() or ()).get(CHALLENGE_KEY)
        # A node of the first release has no challenge, and takes the proof for a wrong one.
        if challenge is None and failure.details() == another_secret().message:
            self._wants_dated_proof = True
            return self.secret.allows_dated_proofs
        if challenge:
            self._challenge, self._wants_dated_proof = challenge, False
        return bool(challenge)

    def fetch_challenge(self) -> None:
        """Learns the newest challenge. If the peer is down, the call that follows will say so."""
        proof = Proof.make(self.secret, _PROBE_METHOD, {}, "", digest_of(b""))
        try:
            self._probe(b"", _PROBE_TIMEOUT_S, (proof.header(),))
        except grpc.RpcError as refusal:
            self.learn_from(refusal)


class _Method:
    """One method of a stub, whose calls carry proofs.

    It serialises each request itself, so that the bytes that it hashes are just those that gRPC
    sends.
    """

    def __init__(
        self,
        peer: _ProvingChannel,
        make: Callable[..., Any],
        name: str,
        request_serializer: Callable[[Any], bytes] = bytes,
        response_deserializer: Any = None,
        **options: Any,
    ) -> None:
        self._peer, self._name, self._serialize = peer, name, request_serializer
        self._method = make(name, None, response_deserializer, **options)

    def _starter(
        self, send: Any, request: Any, timeout: float | None = None, metadata: Any = (), **more: Any
    ) -> _Start:
        """Returns a function that sends the request, with a new proof each time."""
        data = self._serialize(request)
        prove = partial(self._peer.prove, self._name, tuple(metadata or ()), digest_of(data))
        return lambda: send(data, timeout, prove()[0], **more)


class _UnaryUnary(_Method):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        start = self._starter(self._method, *arguments, **options)
        for _ in range(_MAX_ATTEMPTS - 1):
            try:
                return start()
            except grpc.RpcError as failure:
                if not self._peer.learn_from(failure):
                    raise
        return start()

    def future(self, *arguments: Any, **options: Any) -> "_ResponseFuture":
        return _ResponseFuture(
            self._peer, self._starter(self._method.future, *arguments, **options)
        )


class _UnaryStream(_Method):
    def __call__(self, *arguments: Any, **options: Any) -> "_ResponseStream":
        return _ResponseStream(self._peer, self._starter(self._method, *arguments, **options))


class _StreamedRequests(_Method):
    """A method whose requests stream. They cannot be sent again, so it gets the challenge first."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._start(self._method, *arguments, **options)

    def future(self, *arguments: Any, **options: Any) -> Any:
        return self._start(self._method.future, *arguments, **options)

    def _start(
        self,
        send: Any,
        requests: Iterable[Any],
        timeout: float | None = None,
        metadata: Any = (),
        **more: Any,
    ) -> Any:
        self._peer.fetch_challenge()
        headers, proof = self._peer.prove(self._name, tuple(metadata or ()), "")
        messages = map(self._serialize, requests)
        sent = proof.seal(self._peer.secret, messages) if proof else messages
        return send(sent, timeout, headers, **more)


class _RestartingCall:
    """A call that is under way, and that starts again when its proof is refused."""

    def __init__(self, peer: _ProvingChannel, start: _Start) -> None:
        self._peer, self._start = peer, start
        self._lock = threading.Lock()
        self._attempts_left = _MAX_ATTEMPTS - 1
        self._call = start()

    def cancel(self) -> bool:
        with self._lock:
            self._attempts_left = 0
        return bool(self._call.cancel())

    def _restart(self, failure: Any) -> bool:
        # A channel that has been closed meanwhile raises ValueError, and the refusal then stands.
        with self._lock, suppress(ValueError):
            if self._attempts_left and self._peer.learn_from(failure):
                self._attempts_left -= 1
                self._call = self._start()
                return True
        return False


class _ResponseStream(_RestartingCall):
    """The responses of a streaming call, which is made again if its proof is refused."""

    def __iter__(self) -> "_ResponseStream":
        return self

    def __next__(self) -> Any:
        while True:
            try:
                answer = next(self._call)
            except grpc.RpcError as failure:
                if not self._restart(failure):
                    raise
            else:
                self._attempts_left = 0  # The call was let in, so it must never be made again.
                return answer


class _ResponseFuture(_RestartingCall):
    """A stand-in for `grpc.Future`, which gives the outcome of the call's last attempt."""

    def __init__(self, peer: _ProvingChannel, start: _Start) -> None:
        super().__init__(peer, start)
        self._last: Future[Any] = Future()
        self._call.add_done_callback(self._finish)

    def done(self) -> bool:
        return self._last.done()

    def cancelled(self) -> bool:
        return self.done() and bool(self._call.cancelled())

    def code(self) -> Any:
        return self._last.result().code()

    def result(self) -> Any:
        return self._last.result().result()

    def exception(self) -> Any:
        return self._last.result().exception()

    def add_done_callback(self, callback: Callable[["_ResponseFuture"], object]) -> None:
        self._last.add_done_callback(lambda _: callback(self))

    def _finish(self, call: Any) -> None:
        if self._restart(call):
            self._call.add_done_callback(self._finish)
        else:
            self._last.set_result(call)
