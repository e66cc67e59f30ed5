"""Tables and their columns. A row's key, if it has one, is its tags, time and key columns."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from kalends.errors import OutOfRangeError, SemanticError
from kalends.v1 import catalog_pb2
from kalends_common.calendar import MIN_TICKS, Calendar, Duration, Precision
from kalends_common.catalog import names
from kalends_common.catalog.dynamic import DynamicTable, Key
from kalends_common.catalog.types import BIGINT, DOUBLE, NULL, TIMESTAMP, Type
from kalends_common.limits import Limits

TIME = "time"
"""The name of a table's clock. It is always stored in lower case."""

_MIN_HOLD_STEP_S, _MAX_HOLD_STEP_S, _HOLD_STEPS_PER_TTL = 60, 86_400, 16


def default_shard_duration(precision: Precision) -> int:
    return 7 * 86_400 * precision.ticks_per_second


@dataclass(frozen=True)
class Column:
    """See `Column` in catalog.proto."""

    name: str
    type: Type
    is_tag: bool = False
    is_key: bool = False
    is_required: bool = False
    refuses_rounding: bool = False
    default_value: str | None = None
    defaults_to_now: bool = False

    @property
    def kind(self) -> str:
        """Its role as users are shown it: time, tag, key or field."""
        if self.name == TIME:
            return "time"
        return "tag" if self.is_tag else "key" if self.is_key else "field"

    @property
    def is_nullable(self) -> bool:
        return not self.is_required and self.name != TIME

    @property
    def has_default(self) -> bool:
        return self.default_value is not None or self.defaults_to_now

    @property
    def is_plain(self) -> bool:
        """Whether a name, a type and TAG say all about it, as they did in the first release."""
        return self == Column(self.name, self.type, self.is_tag)

    def to_proto(self) -> catalog_pb2.Column:
        message = catalog_pb2.Column(
            name=self.name,
            type=self.type.to_proto(),
            is_tag=self.is_tag,
            is_key=self.is_key,
            is_required=self.is_required,
            refuses_rounding=self.refuses_rounding,
        )
        if self.defaults_to_now:
            message.defaults_to_now = True
        elif self.default_value is not None:
            message.default_value = self.default_value
        return message

    @classmethod
    def from_proto(cls, message: catalog_pb2.Column) -> Self:
        return cls(
            name=message.name,
            type=Type.from_proto(message.type),
            is_tag=message.is_tag,
            is_key=message.is_key,
            is_required=message.is_required,
            refuses_rounding=message.refuses_rounding,
            default_value=message.default_value if message.HasField("default_value") else None,
            defaults_to_now=message.defaults_to_now,
        )


WRITE_ORDER = Column(".written", BIGINT)
"""The hidden column that is greater for a row written later, where `keeps_every_row` is set.

It is NULL in the rows of a derived table, which have no such order.
"""


@dataclass(frozen=True)
class Retention:
    """See `Retention` in catalog.proto."""

    ttl: Duration = field(default_factory=Duration)
    expired_before: int = MIN_TICKS

    def oldest_kept(self, calendar: Calendar, now: int) -> int:
        """Returns the earliest time that the ttl alone keeps, in the database's calendar."""
        with suppress(OutOfRangeError):
            if self.ttl:
                return calendar.apply(now, -self.ttl)
        return MIN_TICKS

    def hold_step(self, precision: Precision) -> int:
        """How far a table's `held_from` may trail what its continuous queries need, in ticks."""
        second = precision.ticks_per_second
        step = self.ttl.least_ticks(precision) // _HOLD_STEPS_PER_TTL
        return min(max(step, _MIN_HOLD_STEP_S * second), _MAX_HOLD_STEP_S * second)

    def to_proto(self) -> catalog_pb2.Retention:
        return catalog_pb2.Retention(
            ttl_months=self.ttl.months,
            ttl_days=self.ttl.days,
            ttl_ticks=self.ttl.ticks,
            expired_before=self.expired_before if self.expired_before > MIN_TICKS else None,
        )

    @classmethod
    def from_proto(cls, message: catalog_pb2.Retention) -> Self:
        ttl = Duration(message.ttl_months, message.ttl_days, message.ttl_ticks)
        return cls(ttl, message.expired_before if message.HasField("expired_before") else MIN_TICKS)


@dataclass(frozen=True)
class Table:
    """See `Table` in catalog.proto. Columns are only ever added, so a name identifies one."""

    database: str
    name: str
    columns: tuple[Column, ...]
    shard_duration: int
    shard_key: tuple[str, ...] = ()
    id: int = 0
    version: int = 0
    home_region: int | None = None
    writer: str = ""
    writer_token: int = 0
    retention: Retention = Retention()
    dynamic: DynamicTable | None = None
    owner_id: int = 0
    changelog_id: int = 0
    held_from: int | None = None
    source_ids: tuple[int, ...] = ()
    freshness_ms: int = 0
    keeps_every_row: bool = False
    retention_policy: str = ""

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached_property
    def stored(self) -> dict[str, Column]:
        """The columns that a file holds and a fragment may name, with the hidden one."""
        return self.by_name | {column.name: column for column in self.tie_breakers}

    @cached_property
    def visible(self) -> dict[str, Column]:
        """The columns as users see them, in order, each by the name of the one that holds it."""
        if self.dynamic is None:
            return self.by_name
        shown = ((each, self.by_name[each.stored]) for each in self.dynamic.columns)
        return {
            stored.name: Column(each.name, stored.type, each.is_tag, stored.is_key)
            for each, stored in shown
        }

    @cached_property
    def tags(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.is_tag)

    @cached_property
    def keys(self) -> tuple[Column, ...]:
        """The columns that tell apart rows of one series and time. They are never NULL."""
        return tuple(column for column in self.columns if column.is_key)

    @property
    def tie_breakers(self) -> tuple[Column, ...]:
        """The columns that order the rows of one series and time, if it can have several."""
        return (WRITE_ORDER,) if self.keeps_every_row else self.keys

    @cached_property
    def primary_key(self) -> tuple[Column, ...]:
        """All that identifies a row: the tags, time and `keys`. It is empty if nothing does."""
        clock = (self.by_name[TIME],) if self.has_time else ()
        return (*self.tags, *clock, *self.keys) if self.is_keyed else ()

    @cached_property
    def fields(self) -> tuple[Column, ...]:
        """The columns that are stored row by row beside time, `keys` among them."""
        return tuple(c for c in self.columns if not c.is_tag and c.name != TIME)

    @cached_property
    def stored_fields(self) -> tuple[Column, ...]:
        """The `fields`, with the hidden one."""
        return (*self.fields, WRITE_ORDER) if self.keeps_every_row else self.fields

    @property
    def has_time(self) -> bool:
        """False for a lookup table."""
        return TIME in self.by_name

    @property
    def is_keyed(self) -> bool:
        """False for a table that keeps every row written to it."""
        return not self.keeps_every_row and (self.has_time or bool(self.tags))

    @property
    def shows_time(self) -> bool:
        """Whether users see a column `time` that is the clock by which its rows are stored."""
        return TIME in self.visible and self.visible[TIME].name == TIME

    @property
    def shows_key(self) -> bool:
        """Whether the columns that users see include a key."""
        return self.is_keyed if self.dynamic is None else self.dynamic.key is not Key.NONE

    def find_column(self, name: str) -> Column | None:
        found = names.match(name, self.by_name)
        return None if found is None else self.by_name[found]

    def check(self, limits: Limits) -> None:
        """Refuse a table that may not be created, or grown to this."""
        names.check(self.name, limits)
        what = f"The number of columns in {names.quote(self.name)}"
        limits.check("max_columns", len(self.columns), what, "Split the table")
        if not self.columns:
            raise SemanticError(f"{names.quote(self.name)} has no column. Give it one.")
        for name, count in Counter(column.name for column in self.columns).items():
            if count > 1:
                raise SemanticError(f"There are two columns {names.quote(name)}. Rename one.")
        for column in self.columns:
            _check_column(column, limits)
        if self.keeps_every_row and WRITE_ORDER.name in self.by_name:
            raise SemanticError(f"The name {names.quote(WRITE_ORDER.name)} is reserved. Rename it.")
        for name in self.shard_key:
            if name not in self.by_name or not self.by_name[name].is_tag:
                raise SemanticError(f"shard_key names {names.quote(name)}, which must be a TAG.")
        if self.retention.ttl and not (self.has_time and self.retention.ttl.is_positive):
            raise SemanticError("A ttl must be positive, and needs a column time. Leave it out.")
        if self.shard_duration <= 0:
            raise SemanticError("shard_duration must be positive. Use a duration such as 7d.")

    def check_growth(self, added: Iterable[Column]) -> None:
        """Refuse columns that would give one key to rows which are now distinct."""
        for column in added:
            if (column.name == TIME and not self.has_time) or (column.is_tag and not self.is_keyed):
                raise SemanticError(
                    f"Adding {names.quote(column.name)} would change what identifies the rows of "
                    f"{names.quote(self.name)}. Copy them to a new table instead."
                )

    def to_proto(self) -> catalog_pb2.Table:
        return catalog_pb2.Table(
            id=self.id,
            version=self.version,
            database=self.database,
            name=self.name,
            columns=[column.to_proto() for column in self.columns],
            shard_duration=self.shard_duration,
            shard_key=self.shard_key,
            home_region=self.home_region,
            writer=self.writer,
            writer_token=self.writer_token,
            retention=None if self.retention == Retention() else self.retention.to_proto(),
            dynamic=self.dynamic.to_proto() if self.dynamic else None,
            owner_id=self.owner_id,
            changelog_id=self.changelog_id,
            held_from=self.held_from,
            source_ids=self.source_ids,
            freshness_ms=self.freshness_ms,
            keeps_every_row=self.keeps_every_row,
            retention_policy=self.retention_policy,
        )

    @classmethod
    def from_proto(cls, message: catalog_pb2.Table) -> Self:
        return cls(
            id=message.id,
            version=message.version,
            database=message.database,
            name=message.name,
            columns=tuple(map(Column.from_proto, message.columns)),
            shard_duration=message.shard_duration,
            shard_key=tuple(message.shard_key),
            home_region=message.home_region if message.HasField("home_region") else None,
            writer=message.writer,
            writer_token=message.writer_token,
            retention=Retention.from_proto(message.retention),
            dynamic=DynamicTable.from_proto(message.dynamic)
            if message.HasField("dynamic")
            else None,
            owner_id=message.owner_id,
            changelog_id=message.changelog_id,
            held_from=message.held_from if message.HasField("held_from") else None,
            source_ids=tuple(message.source_ids),
            freshness_ms=message.freshness_ms,
            keeps_every_row=message.keeps_every_row,
            retention_policy=message.retention_policy,
        )


def _check_column(column: Column, limits: Limits) -> None:
    names.check(column.name, limits)
    name = names.quote(column.name)
    is_clock = column.name == TIME and column.type == TIMESTAMP and not column.is_tag
    if column.name.casefold() == TIME and not is_clock:
        raise SemanticError(
            f"The column {name} is the table's clock. Declare it as time TIMESTAMP, or rename it."
        )
    if column.type == NULL:
        raise SemanticError(f"The column {name} has no type. CAST it to one.")
    if (column.is_tag or column.is_key) and column.type == DOUBLE:
        raise SemanticError(
            f"The {column.kind} {name} cannot be a DOUBLE, since it identifies rows. "
            "Use DECIMAL, or make it a field."
        )
