"""Reads and inflates an HTTP request's body, and stops as soon as it is past its limit."""

import asyncio
from typing import NamedTuple

from starlette.requests import ClientDisconnect
from zlib_ng import zlib_ng

from kalends.errors import DataError
from kalends_common.http.routes import Request
from kalends_common.limits import KIB, MIB, Limits
from kalends_frontend.api.admission import Claim

_GZIP_MAGIC = b"\x1f\x8b"
_GZIP_WBITS = zlib_ng.MAX_WBITS | 16
_INFLATE_INPUT_BYTES = 64 * KIB
_INFLATE_OUTPUT_BYTES = 4 * MIB


class RequestBody(NamedTuple):
    """An HTTP request's body as it was sent, which may be compressed."""

    data: bytes
    is_gzip: bool
    budget: "BodyBudget"

    def inflated(self) -> bytes:
        """Returns the body uncompressed.

        This can take a while, so do not call it on the event loop.
        """
        if not self.is_gzip:
            return self.data
        pieces, size = [], 0
        member = zlib_ng.decompressobj(_GZIP_WBITS)
        try:
            for start in range(0, len(self.data), _INFLATE_INPUT_BYTES):
                rest = self.data[start : start + _INFLATE_INPUT_BYTES]
                while rest:
                    if member.eof:
                        member = zlib_ng.decompressobj(_GZIP_WBITS)
                    pieces.append(member.decompress(rest, _INFLATE_OUTPUT_BYTES))
                    size += len(pieces[-1])
                    self.budget.spend(len(pieces[-1]), size)
                    rest = member.unused_data if member.eof else member.unconsumed_tail
        except zlib_ng.error:  # type: ignore[misc]  # Its stub lacks the type.
            raise DataError(
                "The body is not valid gzip. Compress it, or leave out Content-Encoding."
            ) from None
        if not member.eof:
            raise DataError("The gzip body is cut short. Send all of it.")
        return b"".join(pieces)


class BodyBudget(NamedTuple):
    """The two bounds on a body: its own size limit, and the memory that all bodies share."""

    limits: Limits
    limit_name: str
    """The name of the field of `Limits` that bounds the body's size."""
    claim: Claim

    def spend(self, more: int, total: int) -> None:
        """Charges `more` bytes to the memory that all request bodies share.

        `total` is this body's size so far, with them. Raises `LimitError` if that is past the
        body's own limit, and `BusyError` if the shared memory is full.
        """
        self.limits.check(self.limit_name, total, "The size of the request", "Send less at a time")
        self.claim.hold(more)


async def admitted(request: Request, claim: Claim, limits: Limits, limit: str) -> RequestBody:
    """Reads a request's whole body, and then counts the request against `max_queries`.

    `limit` names the field of `Limits` that bounds the body's size, such as `max_sql_bytes`. The
    wait for each piece ends if the client is cut off for stalling.
    """
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise DataError(f"The Content-Encoding {encoding[:40]!r} is not read. Use gzip, or none.")
    budget = BodyBudget(limits, limit, claim)
    budget.spend(0, int(request.headers.get("content-length", 0)))
    pieces, size, has_more = [], 0, True
    task, is_waiting = asyncio.current_task(), False
    assert task is not None

    def give_up() -> None:
        if is_waiting:  # Otherwise the body has come, or failed, in the meantime.
            task.cancel()

    waiting = claim.admission.stalls.wait(
        claim.cancellation, lambda: task.get_loop().call_soon_threadsafe(give_up)
    )
    while has_more:
        with waiting:
            is_waiting = True
            try:
                message = await request.receive()
            finally:
                is_waiting = False
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        piece, has_more = message.get("body", b""), message.get("more_body", False)
        size += len(piece)
        budget.spend(len(piece), size)
        pieces.append(piece)
    claim.admission.take_place(claim.cancellation)
    data = b"".join(pieces)
    # No text begins with these bytes, so a compressed file needs no header.
    is_gzip = bool(data) and ("gzip" in encoding or data.startswith(_GZIP_MAGIC))
    return RequestBody(data, is_gzip, budget)
