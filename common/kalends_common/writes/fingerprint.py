"""A request's fingerprint, which tells a retry from another request under the same id.

It is taken of the request as it was sent, not of its rows: a retry's rows can differ, through
`now()`, the time of arrival or what a SELECT finds.
"""

import zlib
from typing import NamedTuple, Self

from kalends.errors import DataError
from kalends.v1 import datanode_pb2

REMEMBER_MS = 10 * 60 * 1_000
"""How long a request id is remembered."""


class Fingerprint(NamedTuple):
    """A checksum of a request, and a count of its bad lines. See datanode.proto."""

    checksum: int
    bad_lines: int = 0

    @classmethod
    def of(cls, body: bytes, *options: object) -> Self:
        """Takes a request's fingerprint. Each option must have the same `repr` in every process."""
        return cls(zlib.crc32(body, zlib.crc32(repr(options).encode())))

    def check_repeats(self, first: "Fingerprint", request_id: str) -> None:
        """Refuses a request that would lose rows if it were taken for a retry of `first`."""
        if self.checksum != first.checksum or self.bad_lines < first.bad_lines:
            raise DataError(
                f"The request id {request_id} has been used for other rows. Give this request an "
                "id of its own, and send a retry exactly as it was first sent."
            )

    def to_proto(self) -> datanode_pb2.Fingerprint:
        return datanode_pb2.Fingerprint(checksum=self.checksum, bad_lines=self.bad_lines)

    @classmethod
    def from_proto(cls, message: datanode_pb2.Fingerprint) -> Self:
        return cls(message.checksum, message.bad_lines)
