"""What a derived table notes in its ledger, which is committed with its rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from kalends.v1 import derived_pb2, dynamic_pb2
from kalends.v1.frontend_pb2 import ContinuousQueryCheckpoint
from kalends_common.calendar import MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, union
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import decode_columns, encode_columns
from kalends_common.derived.journals import CountedRanges
from kalends_common.derived.ledger import Offsets
from kalends_common.plan.expressions import Ref
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.engine.expired_rows import Copied
from kalends_frontend.derived.engine.lookups import Captured
from kalends_frontend.derived.reach.scopes import Keys


@dataclass(frozen=True)
class DynamicCheckpoint:
    """A dynamic table's notes. `Checkpoint` in dynamic.proto describes each field."""

    offsets: Offsets = field(default_factory=dict)
    source_ids: tuple[int, ...] = ()
    taken_ns: int = 0
    earliest: Mapping[int, int] = field(default_factory=dict)
    expired_before: int = MIN_TICKS
    leaf_width: int = 0
    surveyed_rows: int = 0
    hidden_before: Mapping[int, int] = field(default_factory=dict)
    orders_ties: bool = False
    copied: Mapping[int, Copied] = field(default_factory=dict)
    needs_fill: bool = False
    has_former_rows: bool = False

    def encode(self) -> bytes:
        return dynamic_pb2.Checkpoint(
            offsets=self.offsets,
            source_ids=self.source_ids,
            taken_ns=self.taken_ns,
            earliest=self.earliest,
            expired_before=self.expired_before,
            leaf_width=self.leaf_width,
            surveyed_rows=self.surveyed_rows,
            hidden_before=self.hidden_before,
            orders_ties=self.orders_ties,
            copied=_copied_to_proto(self.copied),
            needs_fill=self.needs_fill,
            has_former_rows=self.has_former_rows,
        ).SerializeToString()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        message = dynamic_pb2.Checkpoint.FromString(data)
        return cls(
            dict(message.offsets),
            tuple(message.source_ids),
            message.taken_ns,
            dict(message.earliest),
            message.expired_before,
            message.leaf_width,
            message.surveyed_rows,
            dict(message.hidden_before),
            message.orders_ties,
            _copied_from_proto(message.copied),
            message.needs_fill,
            message.has_former_rows,
        )


class ComputedAt(NamedTuple):
    """Some occurrences that were first computed, or reopened, well after they fell due."""

    occurrences: TimeRange
    at: int


@dataclass(frozen=True)
class QueryCheckpoint:
    """A continuous query's notes. See `ContinuousQueryCheckpoint` in frontend.proto."""

    offsets: Offsets
    frontier: int
    first_scheduled: int | None = None
    pending: Sequence[Box] = ()
    """The rows that have missed a change. Each box's times are the indexes of occurrences."""
    pending_rows: int = 0
    ran: Ranges = ()
    backfill: Ranges = ()
    moved_in: TimeRange | None = None
    revisions: int = 0
    computed_at: Sequence[ComputedAt] = ()
    expired_late_rows: int = 0
    unapplied_late_rows: int = 0
    captured: Mapping[int, Captured] = field(default_factory=dict)
    copied: Mapping[int, Copied] = field(default_factory=dict)
    closed_runs: Ranges = ()

    @property
    def dirty(self) -> Ranges:
        """The occurrences in which any key has missed a change."""
        return union(each for box in self.pending for each in box.times)

    @property
    def last_run(self) -> int:
        """The last occurrence that has run, that a backfill will run, or that has been passed."""
        return max([self.frontier - 1, *(each.last for each in (*self.ran, *self.backfill))])

    def encode(self) -> bytes:
        message = ContinuousQueryCheckpoint(
            offsets=self.offsets,
            frontier=self.frontier,
            occurrences=_ranges_to_proto(self.dirty),
            first_scheduled=self.first_scheduled,
            pending_rows=self.pending_rows,
            ran=_ranges_to_proto(self.ran),
            backfill=_ranges_to_proto(self.backfill),
            moved_in=self.moved_in.to_proto() if self.moved_in else None,
            revisions=self.revisions,
            expired_late_rows=self.expired_late_rows,
            other_unapplied_rows=self.unapplied_late_rows - self.expired_late_rows,
            copied=_copied_to_proto(self.copied),
            closed_runs=_ranges_to_proto(self.closed_runs),
        )
        for box in self.pending:
            keys = encode_columns(box.series) if box.series else None
            message.pending.add(occurrences=_ranges_to_proto(box.times), keys=keys)
        for occurrences, at in self.computed_at:
            message.computed_at.add(occurrences=occurrences.to_proto(), at=at)
        for id_, (version, windows) in self.captured.items():
            message.captured.add(
                table_id=id_, version=version, occurrences=_ranges_to_proto(windows)
            )
        return message.SerializeToString()

    @classmethod
    def decode(cls, data: bytes, target: Table) -> Self:
        """Decodes any release's checkpoint. The first has no `first_scheduled`, and no keys."""
        message = ContinuousQueryCheckpoint.FromString(data)
        is_first_release = not message.HasField("first_scheduled")
        pending = [
            Box(_ranges(each.occurrences), _keys(each.keys, target)) for each in message.pending
        ]
        if is_first_release and (dirty := _ranges(message.occurrences)):
            pending = [Box(dirty)]
        return cls(
            offsets=dict(message.offsets),
            frontier=message.frontier,
            first_scheduled=None if is_first_release else message.first_scheduled,
            pending=pending,
            pending_rows=message.pending_rows,
            ran=_ranges(message.ran),
            backfill=_ranges(message.backfill),
            moved_in=TimeRange.from_proto(message.moved_in)
            if message.HasField("moved_in")
            else None,
            revisions=message.revisions,
            computed_at=[
                ComputedAt(TimeRange.from_proto(each.occurrences), each.at)
                for each in message.computed_at
            ],
            expired_late_rows=message.expired_late_rows,
            unapplied_late_rows=message.expired_late_rows + message.other_unapplied_rows,
            captured={
                each.table_id: Captured(each.version, _ranges(each.occurrences))
                for each in message.captured
            },
            copied=_copied_from_proto(message.copied),
            closed_runs=_ranges(message.closed_runs),
        )


def covers(offsets: Offsets, others: Offsets) -> bool:
    """Returns whether some log offsets have reached the others, in each of those's regions."""
    return all(offsets.get(region, 0) >= offset for region, offset in others.items())


def _keys(data: bytes, target: Table) -> Keys:
    columns = decode_columns(data) if data else {}
    return Keys({Ref(name, target.by_name[name].type): each for name, each in columns.items()})


def _ranges(message: derived_pb2.CountedRanges) -> Ranges:
    return CountedRanges.from_proto(message).ranges if message.steps else []


def _ranges_to_proto(ranges: Ranges) -> derived_pb2.CountedRanges | None:
    return CountedRanges.of_ranges(ranges).to_proto() if ranges else None


def _copied_to_proto(copied: Mapping[int, Copied]) -> list[dynamic_pb2.CopiedRows]:
    return [dynamic_pb2.CopiedRows(table_id=id_, **each._asdict()) for id_, each in copied.items()]


def _copied_from_proto(messages: Sequence[dynamic_pb2.CopiedRows]) -> dict[int, Copied]:
    copied = {}
    for message in messages:
        latest = message.latest if message.HasField("latest") else None
        copied[message.table_id] = Copied(message.before, latest, message.since)
    return copied
