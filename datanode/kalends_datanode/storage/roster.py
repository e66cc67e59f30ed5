"""The regions that a datanode has created, so that it can tell a lost folder from a new region."""

import threading
from collections.abc import Collection
from pathlib import Path

from kalends.v1 import storage_pb2
from kalends_common.files import records
from kalends_common.files.disk import Disk

_FORMAT = records.Format(b"KALROSTR", 1)


class Roster:
    def __init__(self, disk: Disk, path: Path) -> None:
        self._disk = disk
        self._path = path
        self._ids: frozenset[int] = frozenset()
        self._lock = threading.Lock()

    def __contains__(self, region_id: int) -> bool:
        return region_id in self._ids

    def load(self) -> None:
        if self._path.exists():
            payloads = _FORMAT.read(self._path)
            if len(payloads) != 1:
                raise records.damaged(self._path, "it should hold one record")
            # It may never have been synced, and is about to be acted on.
            self._disk.sync_folder(self._path.parent)
            self._ids = frozenset(storage_pb2.Roster.FromString(bytes(payloads[0])).region_ids)

    def add(self, region_id: int, live: Collection[int]) -> None:
        """Call this between making its folder and using it. Those not `live` are forgotten."""
        with self._lock:
            if region_id not in self._ids:
                self._store(self._ids.intersection(live) | {region_id})

    def remove(self, region_id: int) -> None:
        with self._lock:
            if region_id in self._ids:
                self._store(self._ids - {region_id})

    def _store(self, ids: frozenset[int]) -> None:
        message = storage_pb2.Roster(region_ids=sorted(ids))
        _FORMAT.write(self._disk, self._path, message.SerializeToString())
        self._ids = ids
