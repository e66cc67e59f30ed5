"""Stores a client's Arrow table. All of it is checked before a table changes or a row is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from kalends.errors import DataError, SemanticError
from kalends_common.calendar import MIN_TICKS, Calendar
from kalends_common.catalog import names, types
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.users import Right
from kalends_common.columnar.arrays import decoded, mask_of, nulls_in
from kalends_common.limits import Limits
from kalends_common.writes.fingerprint import Fingerprint
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution.clock import now_ns
from kalends_frontend.ingest.arrow import reading
from kalends_frontend.ingest.delivery.dispatcher import WriteContext
from kalends_frontend.ingest.delivery.writer import RowWriter, check_writable
from kalends_frontend.ingest.schema import (
    constraints,
    declared_keys,
    duplicates,
    evolution,
    policies,
)
from kalends_frontend.ingest.values.conversion import (
    abbreviated,
    convert,
    misfit_message,
    refuse_rounded,
    rounding_warning,
)
from kalends_frontend.settings import Settings

_TYPES = {
    pa.bool_(): types.BOOLEAN,
    pa.int64(): types.BIGINT,
    pa.uint64(): types.UBIGINT,
    pa.float32(): types.DOUBLE,
    pa.float64(): types.DOUBLE,
    pa.string(): types.STRING,
}


@dataclass
class BoundColumns:
    """The columns of an Arrow write, matched to a table's columns and converted to their types."""

    values: dict[str, pa.Array] = field(default_factory=dict)
    """The converted values, by the name that their column has in the table."""
    added: list[Column] = field(default_factory=list)
    """The columns that the table does not have yet."""
    warnings: list[str] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    """The names of the tags, the time and the key columns, as the client spelled them."""
    left_out: int = 0
    """How many new columns were not added because they are of Arrow's `null` type."""


class ArrowWriteResult(NamedTuple):
    """The answer to an Arrow write. Its fields are those of `WriteResponse` in database.proto."""

    rows: int
    warnings: Sequence[str] = ()
    key: Sequence[str] = ()
    oldest_kept: int | None = None


class ArrowWriter:
    """Checks and stores Arrow tables. One bad value refuses the whole write."""

    def __init__(self, cluster: Cluster, writer: RowWriter, limits: Limits) -> None:
        self._cluster = cluster
        self._writer = writer
        self._limits = limits

    def measure(self, stream: bytes) -> int:
        """Returns a stream's size once decompressed. Raises if it is past `max_write_bytes`."""
        return reading.inflated_bytes(stream, self._limits)

    def write(
        self,
        table_name: str,
        stream: bytes,
        tags: Sequence[str],
        settings: Settings,
        *,
        exact_names: bool,
        policy: str = "",
        merge: bool = False,
        dry_run: bool = False,
    ) -> ArrowWriteResult:
        """Checks and stores one Arrow IPC stream, creating the table or columns that are missing.

        `tags` says which new columns are tags. With `exact_names`, names match only in the same
        letter case. `policy` is an InfluxDB retention policy, or "". With `merge`, a new table
        always has a key, and the later of two rows with one key wins where it would otherwise be an
        error. A `dry_run` changes nothing. `WriteRequest` in database.proto has more on each.
        """
        arrival_ns = now_ns()
        columns = reading.read(stream, self._limits)
        fingerprint = Fingerprint.of(stream, settings.time_zone, table_name, policy, *tags)
        context = WriteContext(settings.request_id, fingerprint)

        if policy:
            names.check(policy, self._limits)

        def find(catalog: Catalog) -> Table:
            """Returns the table that takes the rows, or a draft of it."""
            database = settings.principal.database(catalog, settings.database, Right.WRITE)
            tables = catalog.tables_in(database)
            name = table_name
            if not exact_names and (found := tables.find(name)):
                name = found.name
            name = policies.table_name(name, policy, policies.owners_in(catalog, database))
            return tables.get(name) or evolution.draft(database, name)

        def attempt(catalog: Catalog) -> ArrowWriteResult:
            if not find(catalog).id:
                catalog = self._cluster.member.refresh()  # It may exist, in another letter case.
            database = catalog.database(settings.database)
            table = find(catalog)
            check_writable(table)
            calendar = settings.calendar(database)
            try:
                bound = bind(columns, tags, table, calendar, exact_names)
                if not table.id and not merge:
                    is_ambiguous = declared_keys.is_ambiguous(bound.added, bound.left_out)
                    table = replace(table, keeps_every_row=is_ambiguous)
                planned = evolution.with_columns(table, bound.added)
                now = calendar.from_nanos(arrival_ns)
                rows = constraints.rows_of(planned, bound.values, now, are_lines=bool(policy))
                if not merge:
                    duplicates.check_agree(planned, rows, calendar)
            except DataError:
                evolution.check_current(self._cluster, [table])
                raise
            self._writer.check_unexpired(catalog, table, rows, context)
            if bound.added:
                planned.check(self._limits)
            if not table.id:
                declared_keys.check_version(catalog, planned)
                bound.warnings += declared_keys.creation_warnings(planned)
            if dry_run:
                key = bound.key if planned.is_keyed else ()
                oldest = self._writer.oldest_kept(catalog, table, context)
                if oldest == MIN_TICKS:
                    return ArrowWriteResult(0, key=key)
                evolution.check_current(self._cluster, [table])
                return ArrowWriteResult(0, key=key, oldest_kept=oldest)
            in_force = policies.in_force(catalog, policy)
            catalog, table = evolution.create_or_extend(
                self._cluster, catalog, table, bound.added, in_force
            )
            self._writer.write(catalog, table, rows, context)
            return ArrowWriteResult(len(rows), bound.warnings)

        with context.reporting_unknown_outcome():
            return self._cluster.with_catalog(attempt)


def bind(
    columns: Sequence[tuple[str, pa.Array]],
    tags: Sequence[str],
    table: Table,
    calendar: Calendar,
    exact_names: bool = False,
) -> BoundColumns:
    """Matches a client's columns to those of `table`, and converts their values.

    `table` may be one that is not created yet. `tags` says which new columns are tags. With
    `exact_names`, a column matches only a name in the same letter case.
    """
    tagged = _match_tags(tags, [name for name, _ in columns])
    bound = BoundColumns()
    for name, values in columns:
        column = table.by_name.get(name) if exact_names else table.find_column(name)
        if column is None:
            # With neither a type nor a value there is nothing to store, and no type to choose.
            if values.type == pa.null() and name not in tagged and name.casefold() != TIME:
                bound.left_out += 1
                continue
            column = _new_column(name, decoded(values[:0]).type, name in tagged, table)
            if column.is_tag and (refusal := declared_keys.why_no_new_tag(table)):
                raise SemanticError(f"{names.quote(name)} {refusal}")
            bound.added.append(column)
        elif name in tagged and not (column.is_tag or column.is_key):
            raise SemanticError(
                f"{names.quote(column.name)} is not a tag of {names.quote(table.name)}, and cannot "
                "become one. Leave it out of the tags, or write to a new table."
            )
        if column.name in bound.values:
            raise DataError(f"The rows give {names.quote(column.name)} twice. Leave one out.")
        bound.values[column.name] = _converted(values, column, calendar, bound.warnings)
        if column.kind != "field":
            bound.key.append(name)
    _check_time(bound, table)
    return bound


def _match_tags(tags: Sequence[str], given: Sequence[str]) -> set[str | None]:
    """Returns the column names in `given` that `tags` refers to.

    Raises for a tag that names none.
    """
    found = {tag: names.match(tag, given) for tag in tags}
    for tag, name in found.items():
        if name is None:
            remedy = names.suggest(tag, given, "Leave it out of the tags.")
            raise SemanticError(f"The tag {names.quote(tag)} is not a column of the rows. {remedy}")
    return set(found.values())


def _new_column(name: str, kind: pa.DataType, is_tag: bool, table: Table) -> Column:
    """Returns the column to add for values of an Arrow type."""
    if name.casefold() == TIME:
        if table.id:
            raise DataError(f"{names.quote(table.name)} has no time. Leave that column out.")
        return Column(TIME, types.TIMESTAMP, is_tag)
    if pa.types.is_timestamp(kind):
        return Column(name, types.TIMESTAMP, is_tag)
    if pa.types.is_decimal(kind):
        scale = min(max(kind.scale, 0), types.MAX_DIGITS)
        digits = min(max(kind.precision - kind.scale, 0) + scale, types.MAX_DIGITS)
        return Column(name, types.decimal(digits, scale), is_tag)
    return Column(name, _TYPES.get(kind, types.STRING), is_tag)


def _converted(
    values: pa.Array, column: Column, calendar: Calendar, warnings: list[str]
) -> pa.Array:
    """Returns the values in the column's type, or raises at the first that does not fit.

    Those of a text tag with no default stay dictionary-encoded, if they were.
    """
    is_text_tag = column.is_tag and column.type == types.STRING and not column.has_default
    if is_text_tag and isinstance(values, pa.DictionaryArray):
        return values
    values = decoded(values)
    if values.null_count == len(values):
        return pa.nulls(len(values), column.type.arrow)
    converted, rounded = refuse_rounded(column, convert(values, column.type, calendar))
    if converted.null_count > values.null_count:
        row = int((mask_of(converted.is_null()) & mask_of(values.is_valid())).argmax())
        raise DataError(
            f"In row {row + 1}, {_shown(values[row])} {misfit_message(column, calendar)}"
        )
    if rounded is not None and rounded.any():
        warnings.append(rounding_warning(column, int(rounded.sum())))
    return converted


def _shown(value: pa.Scalar) -> str:
    if pa.types.is_timestamp(value.type):
        return f"the time {value.value} {value.type.unit} after 1970"
    return abbreviated(value.cast(pa.string()).as_py(), quoted=value.type == pa.string())


def _check_time(bound: BoundColumns, table: Table) -> None:
    """Raises `DataError` if the rows have a NULL time, or lack a `time` that the table needs.

    A new table with a timestamp column, but none named `time`, would be a lookup table, probably by
    mistake. That is refused if it has tags, and otherwise adds a warning to `bound`.
    """
    name = names.quote(table.name)
    if not bound.values:
        raise DataError(f"The rows have no column to store in {name}. Give them one.")
    if TIME in bound.values:
        if len(nulls := nulls_in(bound.values[TIME])):
            raise DataError(f'In row {nulls[0] + 1}, "time" is NULL. Give every row a time.')
    elif table.has_time and not table.by_name[TIME].has_default:
        raise DataError(f'The rows have no column "time", which {name} needs. Give them one.')
    elif not table.id and any(column.type == types.TIMESTAMP for column in bound.added):
        if any(column.is_tag for column in bound.added):
            raise DataError(
                f'The rows have no column "time", so {name} would keep only the last row for each '
                "set of tags. For a time series, name the clock's column time. For a lookup "
                "table, make it with CREATE TABLE first."
            )
        bound.warnings.append(
            f'The rows have no column "time", so {name} is a lookup table, without a clock. For a '
            "time series, drop it, and name the clock's column time."
        )
