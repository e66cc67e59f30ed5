"""What a scan reads, and the snapshots that a query holds for all its scans to share."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Generic, TypeAlias, TypeVar

from kalends.errors import BusyError, SemanticError, UnavailableError
from kalends.v1.datanode_pb2 import CommitProgress
from kalends_common.calendar import MIN_TICKS
from kalends_common.derived.ledger import Ledger
from kalends_datanode.storage.index.series import SeriesSnapshot
from kalends_datanode.storage.memtable import MemtablePart
from kalends_datanode.storage.table.contents import TableContents
from kalends_datanode.storage.table.journal import TableJournal

MAX_HELD = 1_024

_T = TypeVar("_T")


class Pinned(Generic[_T]):
    """A value whose files stay on disk until `release` is called, or a `with` block on it ends."""

    def __init__(self, value: _T, release: Callable[[], None]) -> None:
        self.value, self.release = value, release

    def __enter__(self) -> _T:
        return self.value

    def __exit__(self, *_: object) -> None:
        self.release()


@dataclass(frozen=True, eq=False)
class TableSnapshot:
    """One table in one region as it was after the log record at `offset`."""

    offset: int = 0
    contents: TableContents = field(default_factory=TableContents)
    memtable: tuple[MemtablePart, ...] = ()
    series: SeriesSnapshot = field(default_factory=SeriesSnapshot)
    journal: TableJournal = field(default_factory=TableJournal)
    ledger: Ledger = field(default_factory=Ledger)
    # The rest are copied from the table's `Watermarks`.
    hidden_before: int = MIN_TICKS
    expired_before: int = MIN_TICKS
    purged_before: int = MIN_TICKS
    writable_from: int = MIN_TICKS
    lost_before: int = MIN_TICKS
    reopened_offset: int = 0
    owner_ledger: Ledger = field(default_factory=Ledger)
    """The ledger of the table that this one is a hidden part of, or else its own."""
    prepared_commit_id: int = 0
    """The commit of which that table has a prepared share in the region, or 0 if there is none."""

    def with_held_rows(self) -> "TableSnapshot":
        """Returns a snapshot that also shows the expired rows held for continuous queries."""
        return replace(self, hidden_before=self.purged_before)

    def with_rows_in_doubt(self) -> "TableSnapshot":
        """Returns a snapshot that also shows rows that are hidden but have not expired for good.

        They are past the ttl by the node's clock, but not by the time that the region trusts.
        """
        return replace(self, hidden_before=self.expired_before)

    @property
    def unflushed(self) -> list[tuple[MemtablePart, int]]:
        """The memtable parts, oldest first, each with a log offset.

        Only tombstones with a greater offset apply to the part.
        """
        if not (self.memtable or self.contents.frozen):
            return []
        frozen = [(part, self.contents.frozen_offset) for part in self.contents.frozen]
        return [*frozen, *((part, self.offset) for part in self.memtable)]

    @property
    def rows(self) -> int:
        """The number of rows in files and memtables, even overwritten, deleted or expired ones."""
        rows = self.contents.files.rows
        for part in (*self.contents.frozen, *self.memtable):
            rows += part.rows
        return rows


def commit_progress(snapshots: Mapping[int, TableSnapshot]) -> CommitProgress | None:
    """Says which commits are in the snapshots of one table, which are given by region id.

    Returns None unless the table is spread, and a commit to it has reached one of the regions.
    """
    for snapshot in snapshots.values():
        if snapshot.owner_ledger.region_commits or snapshot.prepared_commit_id:
            break
    else:
        return None
    progress = CommitProgress()
    for region_id, snapshot in snapshots.items():
        progress.applied[region_id] = snapshot.owner_ledger.committed_ns
        if snapshot.prepared_commit_id:
            progress.prepared[region_id] = snapshot.prepared_commit_id
        for other_id, committed_ns in snapshot.owner_ledger.region_commits.items():
            progress.needed[other_id] = max(progress.needed[other_id], committed_ns)
    return progress


Snapshots: TypeAlias = Mapping[tuple[int, int], TableSnapshot]
"""The snapshots that one query holds, by table id and region id."""


@dataclass
class _Held:
    snapshots: Snapshots
    pins: ExitStack
    users: int = 1


class HeldSnapshots:
    """The snapshots that queries have pinned on this datanode, by pin id.

    A `Pin` call holds them, and the query's scans borrow them. Their files stay on disk until the
    holder and the last borrower have both finished.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[str, _Held] = {}

    @contextmanager
    def holding(self, pin_id: str, snapshots: Snapshots, pins: ExitStack) -> Iterator[None]:
        """Lets scans borrow snapshots under `pin_id` during the block.

        `pins` keeps their files on disk. It is emptied here, and what it held is released once the
        block and every borrower have ended.
        """
        with self._lock:
            if not pin_id or pin_id in self._held:
                raise SemanticError("A Pin needs an id that is not in use.")
            if len(self._held) >= MAX_HELD:
                raise BusyError(
                    f"{MAX_HELD:,} queries hold snapshots on a datanode, which is its limit. "
                    "Try again soon."
                )
            held = self._held[pin_id] = _Held(snapshots, pins.pop_all())
        try:
            yield
        finally:
            with self._lock:
                del self._held[pin_id]
            self._leave(held)

    def borrowed(self, pin_id: str, keys: list[tuple[int, int]]) -> Pinned[list[TableSnapshot]]:
        """Lends the held snapshots that have these table ids and region ids."""
        with self._lock:
            held = self._held.get(pin_id)
            if held is None or not all(key in held.snapshots for key in keys):
                raise UnavailableError("The query's snapshot is no longer held. Run it again.")
            held.users += 1
        return Pinned([held.snapshots[key] for key in keys], lambda: self._leave(held))

    def _leave(self, held: _Held) -> None:
        with self._lock:
            held.users -= 1
            if not held.users:
                held.pins.close()
