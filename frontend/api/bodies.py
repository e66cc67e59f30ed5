"""Reads and inflates an HTTP request's body, and stops as soon as it is past its limit."""

import asyncio
import zlib
from dataclasses import dataclass

from starlette.requests import Request

from common.limits import KIB, MIB, Limits
from frontend.api.admission import Hold
from kalends.errors import CancelledError, DataError

_MAX_SILENCE_S = 60
_GZIP_MAGIC = b"\x1f\x8b"
_INFLATE_INPUT_BYTES = 64 * KIB


@dataclass(frozen=True)
class Body:
    """As it was sent."""

    data: bytes
    is_gzip: bool
    budget: "Budget"

    def inflated(self) -> bytes:
        """This can take a while, so it is not for the event loop."""
        if not self.is_gzip:
            return self.data
        pieces, size = [], 0
        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            for start in range(0, len(self.data), _INFLATE_INPUT_BYTES):
                rest = self.data[start : start + _INFLATE_INPUT_BYTES]
                while rest:
                    if member.eof:
                        member = zlib.decompressobj(zlib.MAX_WBITS | 16)
                    pieces.append(member.decompress(rest, 4 * MIB))
                    size += len(pieces[-1])
                    self.budget.spend(len(pieces[-1]), size)
                    rest = member.unused_data if member.eof else member.unconsumed_tail
        except zlib.error:
            raise DataError(
                "The body is not valid gzip. Compress it, or leave out Content-Encoding."
            ) from None
        if not member.eof:
            raise DataError("The gzip body is cut short. Send all of it.")
        return b"".join(pieces)


@dataclass(frozen=True)
class Budget:
    limits: Limits
    name: str
    """Of the limit on the body's size."""
    hold: Hold

    def spend(self, more: int, total: int) -> None:
        self.limits.check(self.name, total, "The size of the request", "Send less at a time")
        self.hold(more)


async def receive(request: Request, budget: Budget) -> Body:
    encoding = request.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise DataError(f"The Content-Encoding {encoding[:40]!r} is not read. Use gzip, or none.")
    budget.spend(0, expected := int(request.headers.get("content-length", 0)))
    pieces, size, loop = [], 0, asyncio.get_running_loop()
    try:
        async with asyncio.timeout(_MAX_SILENCE_S) as silence:
            async for piece in request.stream():
                size += len(piece)
                budget.spend(len(piece), size)
                pieces.append(piece)
                if size != expected:
                    silence.reschedule(loop.time() + _MAX_SILENCE_S)
    except TimeoutError:
        raise CancelledError(
            f"No more of the body came for {_MAX_SILENCE_S} s. Send the request again."
        ) from None
    data = b"".join(pieces)
    # No text begins with these bytes, so a compressed file needs no header.
    return Body(data, bool(data) and ("gzip" in encoding or data.startswith(_GZIP_MAGIC)), budget)
