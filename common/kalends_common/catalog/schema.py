"""One table: its columns, what identifies its rows, and how the rows are stored.

A row's key, if it has one, is its tags, its time and its key columns.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Self, assert_never

from kalends.errors import OutOfRangeError, SemanticError
from kalends.v1 import catalog_pb2
from kalends_common.calendar import MIN_TICKS, Calendar, Duration, Precision
from kalends_common.catalog import names
from kalends_common.catalog.kinds import (
    FIRST_COLUMN_ID,
    BaseTable,
    DynamicTable,
    HiddenPart,
    Key,
    QueryTarget,
    SourceBinding,
    TableKind,
    read_kind,
    write_kind,
)
from kalends_common.catalog.types import BIGINT, DOUBLE, NULL, TIMESTAMP, Type
from kalends_common.limits import Limits

TIME = "time"
"""The name of the column that holds each row's time. It is always stored in lower case."""

_DAY_S = 86_400
_DEFAULT_SHARD_S = 7 * _DAY_S
_MIN_HOLD_STEP_S = 60
_MAX_HOLD_STEP_S = _DAY_S
_HOLD_STEPS_PER_TTL = 16
_MAX_SKEW_S = 60
"""How far apart the clocks of two nodes are taken to be, at most, when a hold is moved."""


def default_shard_duration(precision: Precision) -> int:
    """Returns the span of time, in ticks, that one shard covers unless a table sets its own."""
    return _DEFAULT_SHARD_S * precision.ticks_per_second


@dataclass(frozen=True)
class Column:
    """A column of a relation. Columns that are declared alike are equal, whatever their ids."""

    name: str
    """The name that the column was created with, which never changes.

    Files, log records, fragments and the hash that picks a region all know a column by this name.
    The name that users see is given by `Table.visible`.
    """
    type: Type
    is_tag: bool = False
    """Whether the column is a tag. The rows that agree in all their tags form a series."""
    is_key: bool = False
    """Whether the column is in the primary key beside the tags and time.

    Unlike a tag, it has no bearing on which series a row belongs to.
    """
    is_required: bool = False
    """Whether the column is declared NOT NULL. This is never set for time, which always is."""
    refuses_rounding: bool = False
    """Whether a value with too many decimal places is refused, instead of rounded.

    It is set for a column declared as DECIMAL with no parameters, whose scale nobody chose.
    """
    default_value: str | None = None
    """The value for a write that omits the column, as text that Arrow casts to its type.

    A TIMESTAMP is in ticks. It is None if there is no constant default.
    """
    defaults_to_now: bool = False
    id: int = field(default=0, compare=False)
    """The number that identifies the column for its table's life, or 0 until it has been created.

    Ids count from 1 in each table, and are never reused.
    """

    @property
    def kind(self) -> str:
        """The column's role as users are shown it: "time", "tag", "key" or "field"."""
        if self.name == TIME:
            return "time"
        if self.is_tag:
            return "tag"
        return "key" if self.is_key else "field"

    @property
    def is_nullable(self) -> bool:
        return not self.is_required and self.name != TIME

    @property
    def has_default(self) -> bool:
        return self.default_value is not None or self.defaults_to_now

    @property
    def is_plain(self) -> bool:
        """Whether the column has only what the first release knew: a name, a type and `is_tag`."""
        return self == Column(self.name, self.type, self.is_tag)

    def to_proto(self) -> catalog_pb2.Column:
        message = catalog_pb2.Column(
            name=self.name,
            type=self.type.to_proto(),
            is_tag=self.is_tag,
            is_key=self.is_key,
            is_required=self.is_required,
            refuses_rounding=self.refuses_rounding,
            id=self.id,
        )
        if self.defaults_to_now:
            message.defaults_to_now = True
        elif self.default_value is not None:
            message.default_value = self.default_value
        return message

    @classmethod
    def from_proto(cls, message: catalog_pb2.Column, default_id: int = 0) -> Self:
        """Decodes a column, which gets `default_id` if its message has no id."""
        return cls(
            name=message.name,
            type=Type.from_proto(message.type),
            is_tag=message.is_tag,
            is_key=message.is_key,
            is_required=message.is_required,
            refuses_rounding=message.refuses_rounding,
            default_value=message.default_value if message.HasField("default_value") else None,
            defaults_to_now=message.defaults_to_now,
            id=message.id or default_id,
        )


WRITE_ORDER = Column(".written", BIGINT)
"""The hidden column that is greater for a row written later, where `keeps_every_row` is set.

It is NULL in the rows of a derived table, which have no such order.
"""


@dataclass(frozen=True)
class Retention:
    """When a table's rows expire: once they are older than `ttl`, or than `expired_before`."""

    ttl: Duration = field(default_factory=Duration)
    """The age at which a row expires, counted back in the database's zone. Zero means never."""
    expired_before: int = MIN_TICKS
    """The time before which rows had already expired under the table's earlier ttls.

    It only rises, so a longer ttl revives no row.
    """

    def oldest_kept(self, calendar: Calendar, now: int) -> int:
        """Returns `now` less the ttl in the database's calendar, or `MIN_TICKS` without a ttl.

        It takes no account of `expired_before`.
        """
        with suppress(OutOfRangeError):
            if self.ttl:
                return calendar.apply(now, -self.ttl)
        return MIN_TICKS

    def hold_step(self, precision: Precision) -> int:
        """Returns the least number of ticks by which a table's `held_from` is usually moved.

        It is a sixteenth of the ttl, but from a minute to a day. So `held_from` may trail the
        earliest time that continuous queries still need by up to this much.
        """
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
class CatalogRelation:
    """Anything in a database that has a name and columns, whether or not it stores rows."""

    database: str
    name: str
    columns: tuple[Column, ...]
    _: KW_ONLY
    id: int = 0
    """The id that config nodes gave the relation, or 0 until it has been created.

    No id is ever reused.
    """
    version: int = 0
    """The version of the catalog that last changed the relation."""
    last_column_id: int = field(default=0, compare=False)
    """The greatest id that any column of the relation has had."""

    @cached_property
    def by_name(self) -> dict[str, Column]:
        """The columns by their exact names."""
        return {column.name: column for column in self.columns}

    def find_column(self, name: str) -> Column | None:
        """Returns the column that a statement means by this name, by the rule of `names.match`."""
        found = names.match(name, self.by_name)
        return None if found is None else self.by_name[found]

    def binding(self) -> SourceBinding:
        """Returns the ids of this relation and its present columns, for a new stored query.

        The query keeps them, so that it does not see columns that are added later.
        """
        return SourceBinding(self.id, tuple(column.id for column in self.columns))

    def columns_seen_by(self, binding: SourceBinding | None) -> tuple[Column, ...]:
        """Returns the columns that a stored query sees. A query with no binding sees them all."""
        if binding is None or not binding.column_ids:
            return self.columns
        seen_ids = set(binding.column_ids)
        return tuple(column for column in self.columns if column.id in seen_ids)

    def with_new_columns(self, columns: Iterable[Column]) -> Self:
        """Returns the relation with these columns appended, each under the next unused id."""
        added = tuple(
            replace(column, id=column_id)
            for column_id, column in enumerate(columns, self.last_column_id + 1)
        )
        last_column_id = self.last_column_id + len(added)
        return replace(self, columns=self.columns + added, last_column_id=last_column_id)

    def with_fresh_column_ids(self) -> Self:
        """Returns the relation as it is to be created, with its columns numbered from 1."""
        return replace(self, columns=(), last_column_id=0).with_new_columns(self.columns)


@dataclass(frozen=True)
class Table(CatalogRelation):
    """A relation that stores rows. Its own fields say how, and `kind` says who writes them."""

    shard_duration: int
    """The span of time that one shard covers, in ticks."""
    shard_key: tuple[str, ...] = ()
    """The tags that are hashed to pick a row's region.

    If this is empty, every tag that is not NULL in the row is hashed.
    """
    _: KW_ONLY
    kind: TableKind = field(default_factory=BaseTable)
    home_region: int | None = None
    """The id of the one region that holds every row, or None if rows are spread by their tags."""
    keeps_every_row: bool = False
    """Whether the table has a column time and yet no key, so that no row replaces another."""
    retention: Retention = Retention()
    held_from: int | None = None
    """The time from which expired rows are kept for derived tables, or None if none are."""
    retention_policy: str = ""
    """The InfluxDB retention policy that wrote to the table first, or "" if none has."""
    changelog_retention_ms: int | None = None
    """How long the table's changelog keeps a row, or None if the table does not say."""
    began_ns: int = 0
    """For a changelog, when it began to log changes. It is 0 if that is not known."""
    expired_at_ns: int = 0
    """For a table with a changelog, when `retention.expired_before` last rose, or else 0.

    Its logs' rows of earlier times have expired if they were committed by then.
    """

    @property
    def is_hidden(self) -> bool:
        """Whether the table is a hidden part, which no statement can name."""
        return isinstance(self.kind, HiddenPart)

    @property
    def dynamic(self) -> DynamicTable | None:
        """The table's `kind` if it is a dynamic table, and otherwise None."""
        return self.kind if isinstance(self.kind, DynamicTable) else None

    @property
    def owner_id(self) -> int:
        """The id of the table that this one is a hidden part of, or else its own."""
        return self.kind.owner_id if isinstance(self.kind, HiddenPart) else self.id

    @property
    def writer(self) -> str:
        """The name of the continuous query or dynamic table that alone writes the table, or ""."""
        match self.kind:
            case BaseTable():
                return ""
            case QueryTarget(query_name=name) | HiddenPart(writer=name):
                return name
            case DynamicTable():
                return self.name
            case _:
                assert_never(self.kind)

    @property
    def writer_token(self) -> int:
        """The token that a commit by `writer` must carry, or 0 for a base table."""
        return 0 if isinstance(self.kind, BaseTable) else self.kind.token

    @property
    def source_ids(self) -> tuple[int, ...]:
        """The ids of the tables that a derived table's query reads. Other kinds have none."""
        return () if isinstance(self.kind, BaseTable | HiddenPart) else self.kind.source_ids

    @property
    def changelog_id(self) -> int:
        """The id of the hidden part that logs the table's changes, or 0 if there is none."""
        return 0 if isinstance(self.kind, HiddenPart) else self.kind.changelog_id

    @cached_property
    def stored(self) -> dict[str, Column]:
        """The columns that a file may hold, by name, with `WRITE_ORDER` if it is kept.

        This maps the names in stored files to columns, and so to their ids.
        """
        return {column.name: column for column in (*self.columns, *self.tie_breakers)}

    @cached_property
    def visible(self) -> dict[str, Column]:
        """The columns as users see them, in order, each keyed by its name in `columns`.

        They differ from `columns` only in a dynamic table, which may show a column under another
        name, or not at all.
        """
        if self.dynamic is None:
            return self.by_name
        visible = {}
        for shown in self.dynamic.columns:
            stored = self.by_name[shown.stored]
            visible[stored.name] = Column(shown.name, stored.type, shown.is_tag, stored.is_key)
        return visible

    @cached_property
    def tags(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.is_tag)

    @cached_property
    def tag_names(self) -> frozenset[str]:
        return frozenset(tag.name for tag in self.tags)

    @cached_property
    def keys(self) -> tuple[Column, ...]:
        """The key columns, which tell apart rows of one series and time. They are never NULL."""
        return tuple(column for column in self.columns if column.is_key)

    @property
    def tie_breakers(self) -> tuple[Column, ...]:
        """The columns that order the rows of one series and time, if there can be several."""
        return (WRITE_ORDER,) if self.keeps_every_row else self.keys

    @cached_property
    def primary_key(self) -> tuple[Column, ...]:
        """The columns that identify a row: the tags, time and `keys`. It is empty if none do."""
        time = (self.by_name[TIME],) if self.has_time else ()
        return (*self.tags, *time, *self.keys) if self.is_keyed else ()

    @cached_property
    def fields(self) -> tuple[Column, ...]:
        """The columns other than the tags and time, so the key columns too."""
        return tuple(c for c in self.columns if not c.is_tag and c.name != TIME)

    @cached_property
    def stored_fields(self) -> tuple[Column, ...]:
        """The `fields`, followed by `WRITE_ORDER` if the table keeps every row."""
        return (*self.fields, WRITE_ORDER) if self.keeps_every_row else self.fields

    @property
    def has_time(self) -> bool:
        """Whether the table has a column time. One that has none is a lookup table."""
        return TIME in self.by_name

    @property
    def is_keyed(self) -> bool:
        """Whether rows have a key, so that a write replaces the stored row with the same key."""
        return not self.keeps_every_row and (self.has_time or bool(self.tags))

    @property
    def shows_time(self) -> bool:
        """Whether the column `time` that users see is the one by which rows are stored."""
        return TIME in self.visible and self.visible[TIME].name == TIME

    @property
    def shows_key(self) -> bool:
        """Whether the columns that users see include a key."""
        return self.is_keyed if self.dynamic is None else self.dynamic.key is not Key.NONE

    def is_hold_exact(self, precision: Precision) -> bool:
        """Returns whether the hold covers times that had expired when the ttl was last changed.

        A write of such a time deletes every held row. So it waits until none is left, and the
        config leader does not wait for a whole step before it raises the hold.
        """
        skew = _MAX_SKEW_S * precision.ticks_per_second
        return self.held_from is not None and self.held_from < self.retention.expired_before + skew

    def should_move_hold(self, needed_from: int, calendar: Calendar, now: int) -> bool:
        """Returns whether to move `held_from` to the earliest time that any reader still needs.

        Each move is a new version of the table, so a hold that follows the clock moves in steps.
        But after a longer ttl the watermark stands still, ahead of the ttl's cutoff, and a write
        may be waiting for the hold to reach it.
        """
        if self.held_from is None:
            return False
        precision = calendar.precision
        if abs(needed_from - self.held_from) >= self.retention.hold_step(precision):
            return True
        cutoff = self.retention.oldest_kept(calendar, now)
        is_ahead_of_ttl = needed_from > cutoff + _MAX_SKEW_S * precision.ticks_per_second
        return needed_from > self.held_from and is_ahead_of_ttl and self.is_hold_exact(precision)

    def check(self, limits: Limits) -> None:
        """Raises unless the table's names, columns, shard settings and ttl are valid.

        It serves for a new table, and for one to which columns have been added.
        """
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
        """Raises `SemanticError` if adding the columns would change what identifies a row.

        Adding `time` to a table without it would, and so would adding a tag to a table with no key.
        """
        for column in added:
            if (column.name == TIME and not self.has_time) or (column.is_tag and not self.is_keyed):
                raise SemanticError(
                    f"Adding {names.quote(column.name)} would change what identifies the rows of "
                    f"{names.quote(self.name)}. Copy them to a new table instead."
                )

    def to_proto(self) -> catalog_pb2.Table:
        message = catalog_pb2.Table(
            id=self.id,
            version=self.version,
            database=self.database,
            name=self.name,
            columns=[column.to_proto() for column in self.columns],
            last_column_id=self.last_column_id,
            shard_duration=self.shard_duration,
            shard_key=self.shard_key,
            home_region=self.home_region,
            retention=None if self.retention == Retention() else self.retention.to_proto(),
            held_from=self.held_from,
            keeps_every_row=self.keeps_every_row,
            retention_policy=self.retention_policy,
            changelog_retention_ms=self.changelog_retention_ms or 0,
            began_ns=self.began_ns,
            expired_at_ns=self.expired_at_ns,
        )
        write_kind(self.kind, message)
        return message

    @classmethod
    def from_proto(cls, message: catalog_pb2.Table) -> Self:
        """Decodes a table of any release.

        The first release stored no column ids, and its nodes drop them. It could only append
        columns, so there a column's id is its position, which is the id that this release gives.
        """
        positions = enumerate(message.columns, FIRST_COLUMN_ID)
        return cls(
            id=message.id,
            version=message.version,
            database=message.database,
            name=message.name,
            columns=tuple(Column.from_proto(column, position) for position, column in positions),
            last_column_id=message.last_column_id or len(message.columns),
            kind=read_kind(message),
            shard_duration=message.shard_duration,
            shard_key=tuple(message.shard_key),
            home_region=message.home_region if message.HasField("home_region") else None,
            retention=Retention.from_proto(message.retention),
            held_from=message.held_from if message.HasField("held_from") else None,
            keeps_every_row=message.keeps_every_row,
            retention_policy=message.retention_policy,
            changelog_retention_ms=message.changelog_retention_ms or None,
            began_ns=message.began_ns,
            expired_at_ns=message.expired_at_ns,
        )


def _check_column(column: Column, limits: Limits) -> None:
    names.check(column.name, limits)
    name = names.quote(column.name)
    is_time = column.name == TIME and column.type == TIMESTAMP and not column.is_tag
    if column.name.casefold() == TIME and not is_time:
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
