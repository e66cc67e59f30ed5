"""The definition of a continuous query, its encoding, and which nodes must be able to read it.

The message has each duration twice: as months, days and ticks, and in a legacy field of ticks
alone. The legacy fields are exact if all the durations are fixed, and otherwise 0, since a calendar
duration is never approximated. `check_barrier` refuses a query while any node might read those
zeros.
"""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from kalends.errors import IncompatibleError
from kalends.v1 import config_pb2
from kalends_common.calendar import Calendar, Duration, Precision, Schedule, Zone
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Node, Role
from kalends_common.catalog.kinds import SourceBinding, read_bindings
from kalends_common.catalog.versions import DIALECT


class Policy(enum.Enum):
    """What a query does with occurrences that fell due while an earlier one was unfinished.

    BLOCKED runs them all, in order. DISCARD skips to the first one that is not yet past.
    """

    BLOCKED = config_pb2.BLOCKED
    DISCARD = config_pb2.DISCARD


def cq_id(database: str, name: str) -> str:
    """Returns a continuous query's id. A database's name has no dot, so the first dot ends it."""
    return f"{database}.{name}"


@dataclass(frozen=True)
class ContinuousQuery:
    """All that CREATE CONTINUOUS QUERY says. Instants and `delay` are in the database's ticks."""

    database: str
    name: str
    every: Duration
    """The time from one occurrence to the next."""
    start_offset: Duration
    """How long before its occurrence a window starts."""
    end_offset: Duration
    """How long before its occurrence a window ends."""
    boundary: int = 0
    """The instant from which occurrences are counted, if `boundary_explicit` is set."""
    boundary_explicit: bool = False
    zone: str = "UTC"
    """The name of the query's time zone.

    Only `schedule` looks it up, so a node can decode and store a query whose zone it does not know.
    """
    policy: Policy = Policy.BLOCKED
    delay: int = 0
    """How long after an occurrence its run waits for late rows."""
    ignore_late_data: bool = False
    body: str = ""
    """The SELECT ... INTO between BEGIN and END."""
    sql: str = ""
    """The whole statement, as the user wrote it."""
    username: str = ""
    """The owner, with whose rights the query runs, or "" if the cluster had no users."""
    dialect: int = DIALECT
    """The dialect of SQL in which `body` and `sql` are written."""
    close_after: Duration | None = None
    """How long after its end a window closes by itself, or None if only CLOSE closes it."""

    @property
    def id(self) -> str:
        return cq_id(self.database, self.name)

    @property
    def encoding_version(self) -> int:
        """The duration encoding that the query needs: 0 if fixed, 1 for months, 2 for days."""
        durations = (self.every, self.start_offset, self.end_offset)
        if any(duration.days for duration in durations):
            return 2
        return 1 if any(duration.months for duration in durations) else 0

    @property
    def has_overlapping_windows(self) -> bool:
        """Whether a window can start before the one before it ends. Such windows cannot close."""
        return not self.every + self.end_offset >= self.start_offset

    def schedule(self, precision: Precision) -> Schedule:
        """Returns the query's occurrences and windows, in a database of this precision."""
        calendar = Calendar(Zone.named(self.zone), precision)
        boundary = self.boundary if self.boundary_explicit else calendar.default_origin(self.every)
        return Schedule(calendar, boundary, self.every, self.start_offset, self.end_offset)

    def to_proto(self) -> config_pb2.CreateContinuousQueryRequest:
        version = self.encoding_version
        is_fixed, close_after = version == 0, self.close_after
        return config_pb2.CreateContinuousQueryRequest(
            cq_id=self.id,
            every_interval=self.every.ticks if is_fixed else 0,
            boundary_time=self.boundary,
            start_time_offset=self.start_offset.ticks if is_fixed else 0,
            end_time_offset=self.end_offset.ticks if is_fixed else 0,
            timeout_policy=self.policy.value,
            query_body=self.body,
            sql=self.sql,
            zone_id=self.zone,
            username=self.username,
            dialect=self.dialect,
            duration_encoding_version=max(1, version),
            every_duration=_duration_to_proto(self.every),
            start_offset_duration=_duration_to_proto(self.start_offset),
            end_offset_duration=_duration_to_proto(self.end_offset),
            boundary_explicit=self.boundary_explicit,
            delay=self.delay,
            ignore_late_data=self.ignore_late_data,
            close_after=None if close_after is None else _duration_to_proto(close_after),
        )

    @classmethod
    def from_proto(cls, message: config_pb2.CreateContinuousQueryRequest) -> Self:
        """Decodes a message that a config node has accepted.

        A message of encoding 0 names no version, and has only the legacy fields.
        """
        is_structured = message.duration_encoding_version > 0
        if is_structured:
            every = _duration_from_proto(message.every_duration)
            start_offset = _duration_from_proto(message.start_offset_duration)
            end_offset = _duration_from_proto(message.end_offset_duration)
        else:
            every = Duration(ticks=message.every_interval)
            start_offset = Duration(ticks=message.start_time_offset)
            end_offset = Duration(ticks=message.end_time_offset)
        closes = message.HasField("close_after")
        database, _, name = message.cq_id.partition(".")
        return cls(
            database=database,
            name=name,
            every=every,
            start_offset=start_offset,
            end_offset=end_offset,
            boundary=message.boundary_time,
            boundary_explicit=message.boundary_explicit or not is_structured,
            zone=message.zone_id or "UTC",
            policy=Policy(message.timeout_policy),
            delay=message.delay,
            ignore_late_data=message.ignore_late_data,
            body=message.query_body,
            sql=message.sql,
            username=message.username,
            dialect=message.dialect,
            close_after=_duration_from_proto(message.close_after) if closes else None,
        )


@dataclass(frozen=True)
class Revision:
    """A body that ALTER CONTINUOUS QUERY gave to the windows from one occurrence on."""

    first_index: int
    body: str
    """The SELECT ... INTO between BEGIN and END."""
    sql: str
    """The whole statement, as the user wrote it."""
    sources: tuple[SourceBinding, ...]
    dialect: int = DIALECT

    def to_proto(self) -> config_pb2.Revision:
        return config_pb2.Revision(
            first_index=self.first_index,
            query_body=self.body,
            sql=self.sql,
            dialect=self.dialect,
            source_ids=[source.table_id for source in self.sources],
            bound_columns=[source.to_proto() for source in self.sources],
        )

    @classmethod
    def from_proto(cls, message: config_pb2.Revision) -> Self:
        sources = read_bindings(message.source_ids, message.bound_columns, widths=())
        return cls(message.first_index, message.query_body, message.sql, sources, message.dialect)


def reads_schedules(node: Node) -> bool:
    """Returns whether the node decodes durations. A datanode is only ever given instants."""
    return node.role is not Role.DATANODE


def check_barrier(
    definition: ContinuousQuery, nodes: Mapping[str, Node], members: Iterable[str] = ()
) -> None:
    """Raises `IncompatibleError` if any node might be unable to decode the query's durations.

    Each config node and frontend in `nodes`, alive or not, must read the query's
    `encoding_version`. Each of Raft's `members` must be in `nodes`, since otherwise what it reads
    is unknown. A query whose durations are all fixed always passes.
    """
    needed = definition.encoding_version
    if not needed:
        return
    parts = "months" if needed == 1 else "calendar days (cd, cw)"
    needs = f"The {parts} of {names.quote(definition.name)} need duration encoding {needed}"
    for name, node in sorted(nodes.items()):
        if reads_schedules(node) and node.max_duration_encoding < needed:
            raise IncompatibleError(
                f"{needs}, and the node {name} reads only {node.max_duration_encoding}. Upgrade it "
                "or raise its --max-duration-encoding. If it is gone for good, run "
                f"REMOVE NODE {name}."
            )
    for name in sorted(members):
        if name not in nodes:
            raise IncompatibleError(
                f"{needs}, and the config node {name} has not registered what it reads. Start it. "
                f"If it is gone for good, run REMOVE NODE {name}."
            )


def _duration_to_proto(duration: Duration) -> config_pb2.CqDuration:
    return config_pb2.CqDuration(
        month_part=duration.months, day_part=duration.days, non_month_duration=duration.ticks
    )


def _duration_from_proto(message: config_pb2.CqDuration) -> Duration:
    return Duration(message.month_part, message.day_part, message.non_month_duration)
