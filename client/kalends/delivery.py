"""Tells from a failed gRPC call whether its peer may have acted on the request."""

import grpc


def never_sent(error: grpc.RpcError) -> bool:
    """Returns True only if there was no connection on which to send the request.

    gRPC gives the same status to a connection that was never made and to one that broke, so only
    the error's text tells them apart. A text that is not known here counts as "may have been sent",
    which is the safe answer.
    """
    return error.code() is grpc.StatusCode.UNAVAILABLE and (error.details() or "").startswith(
        ("failed to connect to all addresses", "errors resolving", "DNS resolution failed")
    )


def was_too_large(failure: grpc.RpcError) -> bool:
    """Returns whether gRPC itself refused a message for its size, so that no service saw it."""
    is_exhausted = failure.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    return is_exhausted and "larger than max" in (failure.details() or "")
