"""Takes a commit to a derived table from its messages to synced log records.

Commits to one table take turns at its *lead region*, from the snapshots that their rows are
compared with until they are decided. So a changelog says exactly what happened to its table,
whoever sent what. Every other region that changes first logs its share as *prepared*. The lead's
record then decides the commit, and each prepared share is applied by a second record.

A region has one prepared share of a table at most. So that share is decided exactly if the lead's
`Ledger.region_commits` is ahead of the region's own `committed_ns`.
"""

import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress

from kalends.errors import BusyError, Error, OutcomeUnknownError, SemanticError, UnavailableError
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.derived_pb2 import (
    CommitRequest,
    CommitStep,
    CommitStepResponse,
    ReadOutcomeResponse,
)
from kalends.v1.storage_pb2 import LogRecord, PreparedShare
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.changelog import COMMITTED_NS
from kalends_common.catalog.schema import Table
from kalends_common.derived.ledger import Ledger
from kalends_common.limits import MIB, Limits
from kalends_common.rpc import StaleCatalogError
from kalends_common.writes.rows import Rows
from kalends_datanode.derived.commit_lock import CommitLock
from kalends_datanode.derived.log_writer import stamped
from kalends_datanode.derived.share import Share
from kalends_datanode.derived.staging import StagingArea
from kalends_datanode.scan.scopes import ScopeReader
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.region.recovery import TableChange
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.writes import RegionWriter, sync_together

_LOCK_TIMEOUT_S = 60
_STOPPED_EARLY = "A commit stopped before its end. Send it again."


class Committer:
    """Applies commits to the derived tables in this node's regions."""

    def __init__(
        self,
        store: Store,
        maintenance: Maintenance,
        writer: RegionWriter,
        reader: ScopeReader,
        limits: Limits,
    ) -> None:
        self.store, self.maintenance, self.writer, self.reader = store, maintenance, writer, reader
        self.stage_bytes = min(16 * MIB, limits.memory_bytes // 64)
        """The most bytes of new rows that a commit puts in its log records on this node.

        More are written to shard files, which the records name.
        """
        self.commit_lock = CommitLock()
        self.under_way: set[int] = set()
        """The ids of the commits that hold a turn at a lead region here, and may yet be decided."""
        self.pieces_taken: Counter[int] = Counter()
        """How many pieces have arrived for each table, by id, which shows a commit to be alive."""

    def commit(self, header: CommitRequest.Header, rest: Iterator[CommitRequest]) -> bool:
        """Applies a commit to one region durably, given its header and the `rest` of its messages.

        Returns True, and changes nothing, if the commit is superseded: one of its windows already
        has rows computed from later source offsets, or it brings a checkpoint and the ledger is not
        at its `expected_sequence`.
        """
        with self._begun(CommitStep.Begin(header=header, leads=True)) as commit:
            if commit.is_superseded:
                return True
            for piece in _pieces(header.region_id, rest):
                commit.take(piece)
            commit.decide(())
        return False

    def commit_in_steps(
        self, first: CommitStep, rest: Iterator[CommitStep]
    ) -> Iterator[CommitStepResponse]:
        """Does this node's part in a commit, and yields an answer to each step.

        By the last answer it holds nothing, so the caller need not read on.
        """
        with self._begun(first.begin) as commit:
            step: CommitStep | None = first
            while not commit.is_superseded:
                if step is None:
                    raise UnavailableError(_STOPPED_EARLY)
                for piece in step.pieces:
                    commit.take(piece)
                if step.HasField("end"):
                    break
                yield CommitStepResponse(region_commits=commit.region_commits)
                step = next(rest, None)
            if commit.is_superseded:
                last = CommitStepResponse(superseded=True)
            elif first.begin.leads:
                assert step is not None
                commit.decide(step.end.prepared_region_ids)
                last = CommitStepResponse(region_commits=commit.region_commits)
            else:
                last = CommitStepResponse(prepared_region_ids=commit.prepare())
        yield last

    def outcome(
        self, table: Table, lead_region_id: int, commit_ids: Iterable[int]
    ) -> ReadOutcomeResponse:
        """Says which shares of a table are decided, and which of some commits have ended."""
        # In this order, so that the ledger has the record of any commit that is said to have ended.
        ended_ids = [id_ for id_ in commit_ids if id_ not in self.under_way]
        outcome = ReadOutcomeResponse(ended_commit_ids=ended_ids)
        if found := self.store.find(lead_region_id):
            found.region.log.sync(found.region.log.offset)
            outcome.region_commits.update(found.region.table(table).ledger.region_commits)
        return outcome

    def resolve(
        self, table: Table, region_ids: Iterable[int], outcome: ReadOutcomeResponse
    ) -> dict[int, int]:
        """Applies or voids a table's prepared shares in some regions, as far as `outcome` says.

        Returns the commit of each share that stays prepared, by region id. It does not wait for the
        table's turn, which a writer that has frozen may hold.
        """
        prepared: dict[int, int] = {}
        logged: list[tuple[RegionStore, int]] = []
        try:
            for region_id in region_ids:
                if (found := self.store.find(region_id)) is None:
                    continue
                region = found.region
                with region.share_lock:
                    # Another thread may have logged the share's end, and not yet synced it.
                    region.log.sync(region.log.offset)
                    if (share := region.prepared_share(table.id)) is None:
                        continue
                    committed_ns = outcome.region_commits.get(region_id, 0)
                    if committed_ns > region.table(table).ledger.committed_ns:
                        changes = self._applying(region, share, committed_ns, outcome)
                    elif share.commit_id in outcome.ended_commit_ids:
                        changes = _preparing(region, [share.parts[0].table], PreparedShare())
                    else:
                        prepared[region_id] = share.commit_id
                        continue
                    with self.commit_lock.shared():
                        logged.append((region, region.commit(changes)))
        finally:
            sync_together(logged)
        return prepared

    def decided(
        self, region: RegionStore, records: Sequence[LogRecord], committed_ns: int
    ) -> list[TableChange]:
        """Gives a share's records the time of their commit, and returns them ready to be logged.

        The first record is the derived table's. Those of parts that were dropped are left out.
        """
        changes: list[TableChange] = []
        records[0].replace.committed_ns = committed_ns
        for record in records:
            if (schema := region.catalog.tables.get(record.table.id)) is None:
                continue
            table, replace = region.table(schema), record.replace
            replace.token = records[0].replace.token
            parts = [Rows.from_proto(logged) for logged in replace.rows]
            if replace.HasField("mark"):
                replace.mark.logged_ms = self.store.clock()
                if COMMITTED_NS not in parts[0].fields:
                    parts = [stamped(rows, committed_ns) for rows in parts]
                    for rows, logged in zip(parts, replace.rows, strict=True):
                        logged.CopyFrom(rows.to_proto(is_compressed=True))
            changes.append(TableChange(record, table, [table.batch(rows) for rows in parts]))
        return changes

    def _applying(
        self,
        region: RegionStore,
        share: PreparedShare,
        committed_ns: int,
        outcome: ReadOutcomeResponse,
    ) -> list[TableChange]:
        copy = PreparedShare()
        copy.CopyFrom(share)
        copy.parts[0].replace.region_commits.update(outcome.region_commits)
        return self.decided(region, copy.parts, committed_ns)

    @contextmanager
    def _begun(self, begin: CommitStep.Begin) -> Iterator["_Commit"]:
        header = begin.header
        table = admission.table_to_replace(self.store.catalog, header.table, header.token)
        for ranges in (header.windows, header.closed.times):
            admission.check_ranges([TimeRange.from_proto(times) for times in ranges])
        self.maintenance.wait_for_room()
        with ExitStack() as held:
            yield _Commit(self, table, begin, held)


class _Commit:
    """One commit in progress on this node, with its share in each region that it has reached."""

    def __init__(
        self, committer: Committer, table: Table, begin: CommitStep.Begin, held: ExitStack
    ) -> None:
        """Takes the table's turn, if this node leads. Closing `held` releases all that it takes."""
        self._committer, self._table, self._held = committer, table, held
        self._header, self._id = begin.header, begin.commit_id
        self._area = StagingArea(committer.stage_bytes)
        self._shares: dict[int, Share] = {}
        self._logged: list[Share] = []
        """The shares that the log has, or may have, whose staged files must therefore stay."""
        self._rows: list[Rows] = []
        """The rows of the scope that is arriving."""
        self.region_commits: Mapping[int, int] = dict(begin.region_commits)
        """The `Ledger.region_commits` of the lead region."""
        self.is_superseded = False
        if begin.leads and not self._takes_turn():
            self.is_superseded = True
        elif begin.leads:
            ledger = self._share(self._header.region_id).region.table(table).ledger
            self.region_commits = ledger.region_commits
            self.is_superseded = _is_superseded(ledger.of_writer(self._header.token), self._header)
            committer.under_way.add(self._id)
            held.callback(committer.under_way.discard, self._id)

    def take(self, piece: CommitStep.Piece) -> None:
        """Gathers a piece's rows, and stages what its scope changes if it is the scope's last."""
        self._committer.pieces_taken[self._table.id] += 1
        if piece.HasField("rows"):
            self._rows.append(Rows.from_proto(piece.rows))
            self._committer.maintenance.check_fits(sum(rows.nbytes for rows in self._rows))
        if piece.HasField("scope"):
            parts, self._rows = self._rows, []
            self._share(piece.region_id).take(piece.scope, parts)

    def prepare(self) -> list[int]:
        """Durably logs each share that changes anything, but the lead's. Returns their regions."""
        changed = {
            region_id: share
            for region_id, share in self._shares.items()
            if region_id != self._header.region_id and not share.is_empty
        }
        logged: list[tuple[RegionStore, int]] = []
        try:
            for share in changed.values():
                records = self._records(share)
                prepared = PreparedShare(commit_id=self._id, parts=records)
                changes = _preparing(share.region, [record.table for record in records], prepared)
                logged.append((share.region, self._log(share, changes)))
        finally:
            sync_together(logged)
        return list(changed)

    def decide(self, prepared_elsewhere: Collection[int]) -> None:
        """Prepares this node's shares, logs the lead region's record, and applies those shares.

        `prepared_elsewhere` has the ids of other datanodes' regions that have prepared a share.
        """
        header, prepared_here = self._header, self.prepare()
        lead = self._shares[header.region_id]
        records = self._records(lead)
        own = records[0].replace
        own.is_unfinished = header.is_unfinished
        own.windows.extend(header.windows)
        own.source_offsets.update(header.source_offsets)
        if header.HasField("checkpoint"):
            own.checkpoint = header.checkpoint
        if header.HasField("closed"):
            own.closed.CopyFrom(header.closed)
        committed_ns = max(time.time_ns(), lead.region.table(self._table).ledger.committed_ns + 1)
        if self._table.home_region is None:
            region_ids = [header.region_id, *prepared_here, *prepared_elsewhere]
            self.region_commits = {**self.region_commits, **dict.fromkeys(region_ids, committed_ns)}
            own.region_commits.update(self.region_commits)
        changes = self._committer.decided(lead.region, records, committed_ns)
        lead.region.log.sync(self._log(lead, changes))
        with suppress(Error):  # The commit stands, and whoever next finds a share applies it.
            self._resolve(prepared_here)

    def _takes_turn(self) -> bool:
        """Waits for the lead region's turn, and returns False if a long commit will supersede this.

        Its sender then begins again. Only a commit that has stalled makes it fail.
        """
        pieces_before = self._committer.pieces_taken[self._table.id]
        try:
            self._share(self._header.region_id)
        except BusyError:
            has_stalled = self._committer.pieces_taken[self._table.id] == pieces_before
            if has_stalled or not self._header.HasField("checkpoint"):
                raise
            return False
        return True

    def _share(self, region_id: int) -> Share:
        """Returns the commit's share in a region, and waits for the region's turn on first use."""
        if share := self._shares.get(region_id):
            return share
        committer = self._committer
        region = committer.store.open(region_id).region
        write_lock = region.table(self._table).write_lock
        if not write_lock.acquire(timeout=_LOCK_TIMEOUT_S):
            raise BusyError("A long commit to this table is under way. Try again soon.")
        self._held.callback(write_lock.release)
        # This also syncs the log, so the snapshots have any commit whose outcome was unknown.
        if self._resolve([region_id]):
            raise StaleCatalogError("An earlier commit to the table was cut short. Try again.")
        share = Share(region, self._table, self._area, committer.writer, committer.reader)
        self._shares[region_id] = share
        self._held.callback(self._release, share)
        return share

    def _resolve(self, region_ids: Iterable[int]) -> dict[int, int]:
        outcome = ReadOutcomeResponse(region_commits=self.region_commits)
        return self._committer.resolve(self._table, region_ids, outcome)

    def _records(self, share: Share) -> list[LogRecord]:
        if self._rows:
            raise SemanticError("A commit ended with rows that belong to no scope.")
        records = share.records()
        records[0].replace.token = self._header.token
        return records

    def _log(self, share: Share, changes: Sequence[TableChange]) -> int:
        try:
            with self._committer.commit_lock.shared():
                offset = share.region.commit(changes, self._header)
        except OutcomeUnknownError:
            self._logged.append(share)
            raise
        self._logged.append(share)
        return offset

    def _release(self, share: Share) -> None:
        share.close()
        if share not in self._logged:
            share.discard()


def _preparing(
    region: RegionStore, tables: Sequence[TableVersion], share: PreparedShare
) -> list[TableChange]:
    """Returns the changes that make `share` the prepared share of the first of some tables.

    The others get an empty record each, which will carry the series that their staged rows use.
    """
    records = [LogRecord(table=named) for named in tables]
    records[0].prepared.CopyFrom(share)
    schemas = [region.catalog.tables.get(named.id) for named in tables]
    return [
        TableChange(record, region.table(schema), [])
        for record, schema in zip(records, schemas, strict=True)
        if schema is not None
    ]


def _is_superseded(ledger: Ledger, header: CommitRequest.Header) -> bool:
    if header.HasField("checkpoint") and header.expected_sequence != ledger.sequence:
        return True
    windows = [TimeRange.from_proto(window) for window in header.windows]
    return ledger.supersedes(windows, dict(header.source_offsets))


def _pieces(region_id: int, messages: Iterator[CommitRequest]) -> Iterator[CommitStep.Piece]:
    """Converts the messages that follow a `Commit` call's header, in which scopes precede rows."""
    scope: CommitRequest.Scope | None = None
    for message in messages:
        if scope is not None and message.HasField("rows"):
            yield CommitStep.Piece(region_id=region_id, rows=message.rows)
            continue
        if scope is not None:
            yield CommitStep.Piece(region_id=region_id, scope=scope)
        if message.HasField("end"):
            return
        if not message.HasField("scope"):
            raise SemanticError("A commit has one header, scopes with their rows, and its end.")
        scope = message.scope
    raise UnavailableError(_STOPPED_EARLY)
