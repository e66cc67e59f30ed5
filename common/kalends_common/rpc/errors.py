"""The errors that pass between nodes, and how each travels as a gRPC status and its trailers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import grpc

from kalends import errors
from kalends.delivery import was_too_large
from kalends_common.access.secret import CHALLENGE_KEY, ProofRefusedError
from kalends_common.logs import presentable

LEADER_KEY = "kalends-leader"

_STALE_KEY = "kalends-stale"

_PARTLY_STORED_KEY = "kalends-partly-stored"

_OLDEST_KEPT_KEY = "kalends-oldest-kept"

# Status details travel percent-encoded in a trailer, of which clients accept 8 KiB.
_MAX_DETAILS_BYTES = 2_400

# All that tells a call on a closed channel, as when this node stops, from any other ValueError.
_CHANNEL_CLOSED = "Cannot invoke RPC"


class StaleCatalogError(errors.UnavailableError):
    """The request was planned with a table that has since changed. Nothing was done."""


class NotLeaderError(errors.UnavailableError):
    """The config node that was called is not the leader. Nothing was done."""

    def __init__(self, message: str, leader_address: str = "") -> None:
        super().__init__(message)
        self.leader_address = leader_address


class PartlyStoredError(errors.OutcomeUnknownError):
    """Some of a datanode's regions took their share of a request, and then one refused."""


class ExpiredError(errors.DataError):
    """By a datanode's clock, a row is older than its table's ttl. Nothing was done."""

    def __init__(self, message: str, oldest_kept: int) -> None:
        super().__init__(message)
        self.oldest_kept = oldest_kept


class NoAnswerError(errors.UnavailableError):
    """The peer did not answer. A caller that asked for a change cannot tell if it was made."""


@contextmanager
def calling(peer: str) -> Iterator[None]:
    """Wraps calls to a peer, and turns a `grpc.RpcError` into the error that the peer raised.

    If the peer gave no answer, that is `NoAnswerError`. `peer` begins a sentence in messages, as in
    `The datanode d1`.
    """
    try:
        yield
    except grpc.RpcError as error:
        raise _received(error, peer) from None


def _received(error: grpc.RpcError, peer: str) -> errors.Error:
    trailers: dict[str, Any] = dict(error.trailing_metadata() or ())  # type: ignore[arg-type]
    message = error.details() or ""
    if _STALE_KEY in trailers:
        return StaleCatalogError(message)
    if LEADER_KEY in trailers:
        return NotLeaderError(message, trailers[LEADER_KEY])
    if trailers.get(CHALLENGE_KEY):
        return NoAnswerError(f"{peer} restarted just as it was called. Try again.")
    if _PARTLY_STORED_KEY in trailers:
        return PartlyStoredError(message)
    if _OLDEST_KEPT_KEY in trailers:
        return ExpiredError(message, int(trailers[_OLDEST_KEPT_KEY]))
    if errors.BUSY_METADATA_KEY in trailers:
        return errors.BusyError(message)
    if kind := errors.BY_CODE.get(trailers.get(errors.CODE_METADATA_KEY, "")):
        return kind(message)
    if error.code() is grpc.StatusCode.UNIMPLEMENTED:
        return errors.IncompatibleError(f"{peer} does not serve this call. Check its role.")
    if was_too_large(error):
        return errors.LimitError(
            f"A message between this node and {peer} is past what the limit memory_bytes allows "
            f"({message}). Do less at a time, or raise --memory-bytes."
        )
    return NoAnswerError(f"{peer} did not answer. Check that it is running, and try again.")


def abort(context: grpc.ServicerContext, raised: Exception) -> NoReturn:
    """Ends a call with the status and trailers from which `calling` makes the error again."""
    if isinstance(raised, grpc.RpcError) and not context.is_active():
        raised = errors.CancelledError("The caller went away.")
    elif isinstance(raised, ValueError) and str(raised).startswith(_CHANNEL_CLOSED):
        raised = errors.OutcomeUnknownError("The node stopped during this call. Send it again.")
    error = presentable(raised)
    trailers = [(errors.CODE_METADATA_KEY, error.code)]
    match error:
        case StaleCatalogError():
            trailers.append((_STALE_KEY, "1"))
        case NotLeaderError():
            trailers.append((LEADER_KEY, error.leader_address))
        case ProofRefusedError():
            trailers.append((CHALLENGE_KEY, error.challenge))
        case PartlyStoredError():
            trailers.append((_PARTLY_STORED_KEY, "1"))
        case ExpiredError():
            trailers.append((_OLDEST_KEPT_KEY, str(error.oldest_kept)))
        case errors.BusyError():
            trailers.append((errors.BUSY_METADATA_KEY, "1"))
    context.set_trailing_metadata(tuple(trailers))
    details = error.message.encode(errors="replace")[:_MAX_DETAILS_BYTES].decode(errors="ignore")
    context.abort(error.grpc_status, details)
