"""Checks a request to create or alter a continuous query, trusting nothing that its sender checked.

A request is accepted only if it has one possible meaning. What an old sender or a half-upgraded
one would produce is refused, never guessed at.
"""

import math
from dataclasses import replace
from fractions import Fraction

from kalends.errors import OutOfRangeError, SemanticError
from kalends.v1.config_pb2 import (
    CqDuration,
    CreateContinuousQueryRequest,
    ReviseContinuousQueryRequest,
    TimeoutPolicy,
)
from kalends_common.access.principal import Principal
from kalends_common.calendar import MAX_TICKS, Duration, Precision, Schedule, parse_duration
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.schema import Table
from kalends_common.catalog.users import Right
from kalends_common.cluster.member import MAX_DURATION_ENCODING
from kalends_common.limits import Limits
from kalends_confignode.service import checks
from kalends_confignode.state import tables
from kalends_confignode.state.model import QueryRecord

_DURATIONS = {
    "every_duration": "every_interval",
    "start_offset_duration": "start_time_offset",
    "end_offset_duration": "end_time_offset",
}
"""This maps each structured duration field to the legacy field that it supersedes."""

_STRUCTURED = (*_DURATIONS, "boundary_explicit")


def parse_minimum_every(text: str) -> int:
    """Returns the setting `continuous_query_minimum_every_interval` in nanoseconds."""
    minimum = parse_duration(text, Precision.NS)
    if not (minimum.is_fixed and minimum.is_positive):
        raise SemanticError(
            f"continuous_query_minimum_every_interval is {text}, which is not a positive, fixed "
            "duration. Use one such as 1s."
        )
    return minimum.ticks


def read(request: CreateContinuousQueryRequest, limits: Limits) -> ContinuousQuery:
    """Returns the continuous query in a request, after the checks that need no catalog."""
    _check_marker(request)
    _check_durations(request)
    if request.timeout_policy not in TimeoutPolicy.values():
        raise SemanticError(
            f"timeout_policy {request.timeout_policy} is unknown. Use BLOCKED or DISCARD."
        )
    if request.delay < 0:
        raise SemanticError(f"DELAY is {request.delay} ticks. It cannot be negative.")
    if _has_negative_part(request.close_after):
        raise SemanticError("CLOSE AFTER cannot be negative. Use a duration such as 5d.")
    definition = ContinuousQuery.from_proto(request)
    if not (definition.database and definition.name):
        raise SemanticError(
            f"cq_id {names.quote(request.cq_id[:100])} lacks a part. Write it as database.name."
        )
    names.check(definition.name, limits)
    if not definition.body.strip():
        raise SemanticError("query_body is empty. Give the SELECT ... INTO that is to be run.")
    for field in ("query_body", "sql", "username"):
        limit = "max_name_bytes" if field == "username" else "max_sql_bytes"
        size = len(getattr(request, field).encode())
        limits.check(limit, size, f"The length of {field}", "Shorten it")
    return replace(definition, zone=request.zone_id)


def resolve(
    definition: ContinuousQuery, database: Database, minimum_every_ns: int, now_ns: int
) -> tuple[ContinuousQuery, int]:
    """Checks a query's schedule, and fills in the defaults for its zone and its boundary.

    Returns the completed definition, and the index of its first occurrence.
    """
    precision = database.precision
    definition = replace(definition, zone=definition.zone or database.time_zone)
    schedule = definition.schedule(precision)
    now = schedule.calendar.from_nanos(now_ns)
    minimum_every = math.ceil(Fraction(minimum_every_ns, precision.nanos_per_tick))
    schedule.check(minimum_every, now)
    first_index = schedule.lower_bound(now)
    if first_index > MAX_TICKS // 2:
        raise SemanticError(
            f"The number of occurrences of EVERY {definition.every.format(precision)} since "
            "BOUNDARY overflows. Use a nearer BOUNDARY."
        )
    if schedule.execution_time(first_index) + definition.delay > MAX_TICKS:
        raise SemanticError(
            f"DELAY {Duration(ticks=definition.delay).format(precision)} puts the first run where "
            "a TIMESTAMP overflows. Use a shorter DELAY."
        )
    _check_close_after(definition, schedule, first_index)
    resolved = replace(definition, zone=schedule.calendar.zone.name, boundary=schedule.boundary)
    return resolved, first_index


def check_target(definition: ContinuousQuery, target: Table) -> None:
    """Refuses a target, as a frontend described it, in which no window could be replaced."""
    if not target.has_time:
        raise SemanticError(
            f"The target of {names.quote(definition.name)}, {names.quote(target.name)}, has no "
            "column time. Write INTO a table that has one."
        )


def check_revision(
    request: ReviseContinuousQueryRequest, query: QueryRecord, catalog: Catalog, limits: Limits
) -> None:
    """Refuses a new body that is malformed, or that the query's owner could not run.

    The command itself checks the body's sources, against the tables as they are when it applies.
    """
    revision = request.revision
    if not revision.query_body.strip():
        raise SemanticError("query_body is empty. Give the SELECT ... INTO that is to be run.")
    for field in ("query_body", "sql"):
        size = len(getattr(revision, field).encode())
        limits.check("max_sql_bytes", size, f"The length of {field}", "Shorten it")
    count = len(revision.source_ids)
    if not 0 < len(set(revision.source_ids)) == count or len(revision.bound_columns) > count:
        raise SemanticError(
            "The revision's sources are missing or repeated. Give each table that the body reads "
            "once in source_ids, and its columns in bound_columns."
        )
    target = catalog.tables[query.target_id]
    fields = checks.columns(request.new_fields)
    for column in fields:
        if column.kind != "field" or column.is_required or column.has_default:
            raise SemanticError(
                f"A new body can add only fields that may be NULL to {names.quote(target.name)}, "
                f"and {names.quote(column.name[:100])} is not one. To group by something else, "
                "create a query with another target."
            )
    tables.with_columns(target, fields).check(limits)
    # Rights are given on whole databases, and a query uses no other than its own.
    owner = Principal.creator(query.definition.username)
    owner.check(catalog, Right.READ | Right.WRITE, catalog.databases[target.database])


def _check_close_after(definition: ContinuousQuery, schedule: Schedule, first_index: int) -> None:
    if definition.close_after is None:
        return
    if definition.has_overlapping_windows:
        raise SemanticError(
            f"The windows of {names.quote(definition.name)} overlap, so they cannot be closed. "
            "Leave out CLOSE AFTER, or make RANGE no longer than EVERY."
        )
    try:
        schedule.calendar.apply(schedule.ends.at(first_index), definition.close_after)
    except OutOfRangeError:
        shown = definition.close_after.format(schedule.calendar.precision)
        raise SemanticError(
            f"CLOSE AFTER {shown} closes the first window where a TIMESTAMP overflows. "
            "Use a shorter CLOSE AFTER."
        ) from None


def _has_negative_part(duration: CqDuration) -> bool:
    return min(duration.month_part, duration.day_part, duration.non_month_duration) < 0


def _check_marker(request: CreateContinuousQueryRequest) -> None:
    missing = [field for field in _STRUCTURED if not request.HasField(field)]  # type: ignore[arg-type]
    if not request.HasField("duration_encoding_version"):
        if len(missing) < len(_STRUCTURED):
            raise SemanticError(
                "The request has structured durations and no duration_encoding_version. "
                "Set it to 1, or to 2 for calendar days."
            )
        raise SemanticError(
            "The request has no duration_encoding_version, so its sender may have flattened a "
            "month into days. Upgrade the sender, or set the version to 1 and give "
            f"{', '.join(_STRUCTURED)}."
        )
    version = request.duration_encoding_version
    if not 1 <= version <= MAX_DURATION_ENCODING:
        raise SemanticError(
            f"duration_encoding_version {version} is unknown to this release. "
            "Use 1, or 2 for calendar days."
        )
    if missing:
        raise SemanticError(
            f"The request has duration_encoding_version {version} and lacks {', '.join(missing)}. "
            f"Give all of {', '.join(_STRUCTURED)}."
        )


def _check_durations(request: CreateContinuousQueryRequest) -> None:
    durations = {field: getattr(request, field) for field in _DURATIONS}
    for field, duration in durations.items():
        if duration.day_part and request.duration_encoding_version < 2:
            raise SemanticError(
                f"{field} has a day_part, which duration encoding 1 cannot carry. "
                "Set duration_encoding_version to 2."
            )
        if _has_negative_part(duration):
            raise SemanticError(f"{field} has a negative part. Give each part as 0 or more.")
    is_calendar = any(duration.month_part or duration.day_part for duration in durations.values())
    for field, legacy_field in _DURATIONS.items():
        expected = 0 if is_calendar else durations[field].non_month_duration
        if (legacy := getattr(request, legacy_field)) != expected:
            why = "a calendar query has 0 there" if is_calendar else f"{field} says {expected}"
            raise SemanticError(f"{legacy_field} is {legacy}, and {why}. Set it to {expected}.")
