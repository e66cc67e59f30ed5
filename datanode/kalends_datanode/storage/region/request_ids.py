"""The requests that a region has logged lately, so that it can ignore a repeat.

An id is remembered for ten minutes of running, whatever the wall clock does. One that is read from
disk starts its ten minutes again, since only the wall clock, which may be wrong, could say how long
the node was down.
"""

import hashlib
import struct
from collections import OrderedDict
from typing import NamedTuple, TypeAlias

from kalends.errors import BusyError
from kalends.v1.datanode_pb2 import DeleteRequest, WriteRowsRequest
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.writes.fingerprint import REMEMBER_MS, Fingerprint
from kalends_datanode.storage.wal import log_records

MAX_REQUESTS = 1_000_000

Request: TypeAlias = WriteRowsRequest | DeleteRequest

_REQUEST = struct.Struct("<16sq")
_FINGERPRINT = struct.Struct("<16sII")


def digest(request: Request, table_id: int) -> bytes:
    """Returns 16 bytes that stand for a request's id and a table, however long the id is.

    A request with no id gives no bytes, and is never a repeat. A delete and a write with one id
    give different digests.
    """
    if not request.request_id:
        return b""
    named = table_id.to_bytes(8, "little") + request.request_id.encode()
    kind = b"delete" if isinstance(request, DeleteRequest) else b""
    return hashlib.blake2b(named, digest_size=16, person=kind).digest()


def id_digest(request: Request) -> bytes:
    """Returns a digest of a request's id alone, which is the same whatever table it is for."""
    return digest(request, 0)


def new_record(request: Request, now_ms: int) -> LogRecord:
    """Returns a log record that identifies a request, and has no rows or deletions yet."""
    record = LogRecord(table=request.table)
    change = record.delete if isinstance(request, DeleteRequest) else record.write
    change.request_digest, change.logged_ms = digest(request, request.table.id), now_ms
    _add_fingerprint(record, request)
    return record


def identify(part: LogRecord, request: Request) -> None:
    """Notes in a table's part of a commit that it carries out a client's request."""
    part.replace.request_digest = digest(request, request.table.id)
    _add_fingerprint(part, request)


def _add_fingerprint(record: LogRecord, request: Request) -> None:
    if request.HasField("fingerprint"):
        record.id_digest = id_digest(request)
        record.fingerprint.CopyFrom(request.fingerprint)


class EncodedRequestIds(NamedTuple):
    """A region's request ids as they are stored, in the `Manifest` fields of the same names."""

    requests: bytes = b""
    fingerprints: bytes = b""

    @property
    def latest_ms(self) -> int:
        """When the last request was logged, in milliseconds since the epoch, or 0 if none was."""
        return _REQUEST.unpack(self.requests[-_REQUEST.size :])[1] if self.requests else 0


class RequestIds:
    """The digests and fingerprints of the requests that one region has logged lately.

    A `running_ms` counts from when the region was opened. The caller holds a lock for every method
    but `fingerprint`.
    """

    def __init__(self, encoded: EncodedRequestIds, capacity: int = MAX_REQUESTS) -> None:
        self._added_ms = OrderedDict((key, 0) for key, _ in _REQUEST.iter_unpack(encoded.requests))
        self._fingerprints = OrderedDict(
            (key, (Fingerprint(*values), 0))
            for key, *values in _FINGERPRINT.iter_unpack(encoded.fingerprints)
        )
        self._capacity = capacity

    def is_repeat(self, request: bytes, running_ms: int) -> bool:
        """Says whether a request's digest is remembered.

        If it is new and the capacity is reached, this raises `BusyError`. Forgetting an older
        request to make room could let that one be applied twice.
        """
        self._expire(running_ms)
        if request in self._added_ms:
            return True
        if len(self._added_ms) >= self._capacity:
            raise BusyError(
                f"A region has taken {self._capacity:,} writes in ten minutes, which is its limit. "
                "Send more rows in each write."
            )
        return False

    def fingerprint(self, key: bytes, running_ms: int) -> Fingerprint | None:
        """Returns the fingerprint of the request that came with this `id_digest`, if one did."""
        found = self._fingerprints.get(key)
        return found[0] if found and found[1] >= running_ms - REMEMBER_MS else None

    def learn(self, record: LogRecord, running_ms: int) -> None:
        """Remembers the request, if any, that a logged record came from."""
        self._expire(running_ms)
        for part in log_records.parts_of(record):
            write, delete, replace = part.write, part.delete, part.replace
            if request := write.request_digest or delete.request_digest or replace.request_digest:
                self._added_ms[request] = running_ms
                self._added_ms.move_to_end(request)
            if key := part.id_digest:
                self._fingerprints[key] = Fingerprint.from_proto(part.fingerprint), running_ms
                self._fingerprints.move_to_end(key)

    def encode(self, running_ms: int, now_ms: int) -> EncodedRequestIds:
        """Returns the remembered requests as a manifest stores them."""
        self._expire(running_ms)
        opened_ms = now_ms - running_ms
        return EncodedRequestIds(
            b"".join(_REQUEST.pack(key, opened_ms + ms) for key, ms in self._added_ms.items()),
            b"".join(_FINGERPRINT.pack(key, *of) for key, (of, _) in self._fingerprints.items()),
        )

    def _expire(self, running_ms: int) -> None:
        oldest_ms = running_ms - REMEMBER_MS
        while self._added_ms and next(iter(self._added_ms.values())) < oldest_ms:
            self._added_ms.popitem(last=False)
        while self._fingerprints and next(iter(self._fingerprints.values()))[1] < oldest_ms:
            self._fingerprints.popitem(last=False)
