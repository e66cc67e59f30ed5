"""A request's fingerprint, which tells a retry from another request under the same id.

It is taken of the request as it was sent, not of its rows: a retry's rows can differ, through
`now()`, the time of arrival or what a SELECT finds.
"""

from typing import NamedTuple, Self

from zlib_ng import zlib_ng

from kalends.errors import DataError
from kalends.v1 import datanode_pb2

REMEMBER_MS = 10 * 60 * 1_000
"""How long nodes remember a write's request id, and so recognise a retry of it."""


class Fingerprint(NamedTuple):
    """The CRC-32 of a write request, and the number of its lines that were refused and left out."""

    checksum: int
    bad_lines: int = 0

    @classmethod
    def of(cls, body: bytes, *options: object) -> Self:
        """Returns the fingerprint of a request's bytes, and of the options that it was sent with.

        The checksum covers each option's `repr`, which must be the same in every process.
        """
        return cls(zlib_ng.crc32(body, zlib_ng.crc32(repr(options).encode())))

    def check_repeats(self, first: "Fingerprint", request_id: str) -> None:
        """Raises `DataError` unless this request is a retry of `first`, which had the same id.

        A retry has the same checksum and no fewer bad lines. Any other request may have rows that
        `first` lacked, and they would be lost when it is skipped as a repeat.
        """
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
