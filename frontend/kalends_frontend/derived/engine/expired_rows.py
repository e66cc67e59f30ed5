"""Keeps the last expired row of each series: the price in force, or a register's previous reading.

A source's expired rows are held until a step has copied the last one of each series to a hidden
part of the derived table. A query that looks back reads that part, and the source from there on.
The part also tells what is lost: a series with a row in it may have had any number before that.
So a copy that is deleted stays, with a mark, unless all of its series' past is deleted with it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kalends_common import engine
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, contain
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import BIGINT, BOOLEAN, TIMESTAMP
from kalends_common.derived.journals import Change, CountedRanges
from kalends_common.plan.expressions import (
    TRUE,
    Call,
    Expression,
    Literal,
    Ref,
    columns_of,
    conjoin,
)
from kalends_common.writes.rows import Rows
from kalends_frontend.commits import Replacement
from kalends_frontend.derived.engine.parts import ONE_SHARD_TICKS, part_kind
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.derived.reach.scopes import Demand
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, JoinKind, Plan, Scan, SortKey

_MAX_HOLD_MS = 90 * 86_400_000
"""The longest that a source's expired rows are held for a window that is yet to be computed."""
_DELETED = ".deleted"
"""The name of the part's column that is true for a deleted copy, and otherwise NULL."""
_MAX_DELETED_RANGES = 256


class Deletion(NamedTuple):
    """A part of a DELETE: the rows whose time is in `times` and that meet all the `conditions`."""

    times: Ranges
    conditions: tuple[Expression, ...]
    """Each condition reads only tags, or only key columns, under the table's names for them."""


class DeletedCopies(NamedTuple):
    """What a DELETE does to a source's copied rows."""

    replacements: Sequence[Replacement] = ()
    changes: Sequence[Change] = ()
    """The deleted rows, as the source's journal would have told of them."""


class Copied(NamedTuple):
    """How far a source's last expired rows have been copied."""

    before: int = MIN_TICKS
    """The part has the last row of each series from before this time."""
    latest: int | None = None
    """The time of the part's latest row, or None if it has none."""
    since: int = MIN_TICKS
    """Rows from before this time may have gone before the part was made, and left no copy."""


def part_for(owner: Table, source: Table) -> Table:
    """Returns the hidden part in which a derived table keeps a source's last expired rows."""
    copies = (Column(each.name, each.type, each.is_tag) for each in source.stored.values())
    columns = (*copies, Column(_DELETED, BOOLEAN))
    kind = part_kind(owner, PartRole.LAST_EXPIRED_ROWS, source)
    return Table(owner.database, owner.name, columns, ONE_SHARD_TICKS, source.shard_key, kind=kind)


class ExpiredRows:
    """The expired rows that one step can see."""

    def __init__(self, step: Step, copied: Mapping[int, Copied]) -> None:
        self._step, self._copied = step, copied

    def including(self, scan: Scan, times: Ranges) -> Plan:
        """Returns a plan for a scan's rows at some times, with those that are held or copied."""
        copied = self._copied.get(scan.table.id, Copied())
        first_read = min(copied.before, self._hidden_before(scan.table))
        held = plans.reading_held(_at(scan, clip(times, TimeRange(first_read, MAX_TICKS))))
        copies = self.last_rows(scan, times)
        if copies is None or copied.latest is None:
            return held
        own, theirs = _renamed(held, "held"), _renamed(copies, "copy")
        earlier = _undeleted(theirs)
        if copied.latest >= first_read:  # A longer ttl has let that time be written again.
            again = _renamed(held, "again")
            key = {TIME, *(tag.name for tag in scan.table.tags)}
            same = (
                _is_same(copy, row)
                for copy, row, name in zip(
                    theirs.outputs, again.outputs, scan.fragment.columns, strict=True
                )
                if name in key
            )
            earlier = plans.Join(earlier, again, JoinKind.ANTI, conjoin(same))
        pairs = zip(own.outputs, theirs.outputs, strict=True)
        return plans.Combine(own, earlier, "UNION ALL", dict(zip(scan.outputs, pairs, strict=True)))

    def last_rows(self, scan: Scan, times: Ranges) -> Scan | None:
        """Returns a scan, with the same outputs, of the copied rows, or None if there are none."""
        latest = self._copied.get(scan.table.id, Copied()).latest
        part = self._part(scan.table)
        if part is None or latest is None:
            return None
        times = clip(times, TimeRange(MIN_TICKS, latest))
        return replace(_at(scan, times), table=part, is_windowed=False) if times else None

    def losses(self, scan: Scan, demand: Demand, tags: Iterable[Ref]) -> list[pa.Array] | None:
        """Returns each combination of some tags that has lost rows, and then its latest such time.

        Only the series that the demand's values allow count. None means that none of them has.
        """
        rows: Plan | None = self.last_rows(scan, [TimeRange(MIN_TICKS, MAX_TICKS)])
        if rows is None or scan.time is None:
            return None
        # A condition on a field says nothing of the rows that are gone.
        own_tags = {
            ref.name for ref, each in scan.stored.items() if scan.table.stored[each.name].is_tag
        }
        if condition := demand.condition(own_tags):
            rows = plans.Filter(rows, condition)
        keys: dict[Ref, Expression] = {tag: tag for tag in tags}
        latest = Ref("latest_lost", TIMESTAMP)
        groups = plans.Aggregate(
            rows, keys, {latest: AggregateCall("max", (scan.time,), TIMESTAMP)}
        )
        found = self._step.read(groups, [*keys, latest])
        return found if found[-1].null_count < len(found[-1]) else None

    def untraced_before(self, source: Table) -> int:
        """Returns the time before which a source may have lost rows of which no copy tells."""
        if source.id in self._copied:
            return self._copied[source.id].since
        return max(each.purged_before for each in self._step.journals_of(source.id))

    def copy(self, needed_from: Mapping[int, int]) -> tuple[dict[int, Copied], list[Replacement]]:
        """Copies last rows up to the time from which each source is needed whole, if that is due.

        It returns how far each source has then been copied, and the parts' new rows.
        """
        step, copied, replacements = self._step, dict(self._copied), []
        database = step.context.database
        for source in step.sources:
            part, watermark = self._part(source), step.expired_before(source.id)
            if part is None or source.held_from is None or watermark == MIN_TICKS:
                continue
            oldest_held = watermark - _MAX_HOLD_MS * database.precision.ticks_per_ms
            before = max(
                min(needed_from.get(source.id, watermark), watermark), oldest_held, MIN_TICKS
            )
            as_copied = replace(source, held_from=copied.get(source.id, Copied()).before)
            if as_copied.should_move_hold(before, database.calendar, step.context.now):
                rows = self._last_of_each_series(source, part, before)
                latest = int(rows.time.max()) if len(rows) else None
                copied[source.id] = Copied(before, latest, self.untraced_before(source))
                replacements.append(Replacement(part, rows))
        return copied, replacements

    def deleted(self, source: Table, deletions: Sequence[Deletion]) -> DeletedCopies | None:
        """Returns what some deletions do to the copies, or None if they reach no expired time."""
        part, copied = self._part(source), self._copied.get(source.id, Copied())
        first = min(deletion.times[0].first for deletion in deletions)
        if part is None or first >= max(copied.before, self._step.expired_before(source.id)):
            return None
        scan, refs = scan_of(part, part.by_name, [TimeRange(first, MAX_TICKS)])
        columns = dict(zip(refs, self._step.read(scan, scan.outputs), strict=True))
        is_deleted, is_past_deleted = _covered(source, columns, deletions)
        if not is_deleted.any():
            return DeletedCopies()
        series = {tag.name: columns[tag.name].filter(is_deleted) for tag in part.tags} or None
        times = columns[TIME].filter(is_deleted).to_numpy()
        marked = {
            name: each.filter(is_deleted & ~is_past_deleted) for name, each in columns.items()
        }
        marked[_DELETED] = pa.repeat(True, len(marked[TIME]))
        ranges = CountedRanges.of_rows(times, _MAX_DELETED_RANGES).ranges
        return DeletedCopies(
            [Replacement(part, Rows.from_columns(part, marked), series=series)],
            [Change(0, CountedRanges.of_ranges(ranges), copied.before, series)],
        )

    def needed_from(
        self, needed: Mapping[int, int], copied: Mapping[int, Copied]
    ) -> dict[int, int]:
        """Returns the times from which sources must be held, given what windows still need."""
        found = {}
        for source in self._step.sources:
            if self._part(source) is not None:
                found[source.id] = copied.get(source.id, Copied()).before
            elif source.id in needed:
                found[source.id] = min(needed[source.id], self._step.expired_before(source.id))
        return found

    def _last_of_each_series(self, source: Table, part: Table, before: int) -> Rows:
        """Returns the latest of the rows that were copied already, and of those before a time."""
        expired, names = [TimeRange(MIN_TICKS, before - 1)], list(source.stored)
        if source.writer:  # The rows of a derived table have no order of writing.
            names = list(source.by_name)
        tags = [tag.name for tag in source.tags]
        rows, of_row = scan_of(source, names, expired, "row")
        ends, of_end = scan_of(source, [TIME, *tags], expired, "end")
        last = Ref("last_time", TIMESTAMP)
        lasts = plans.Aggregate(
            plans.reading_held(ends),
            {of_end[name]: of_end[name] for name in tags},
            {last: AggregateCall("max", (of_end[TIME],), TIMESTAMP)},
        )
        same = [_is_same(of_row[name], of_end[name]) for name in tags]
        is_last = conjoin([*same, Call("=", (of_row[TIME], last), BOOLEAN)])
        new = plans.Join(plans.reading_held(rows), lasts, JoinKind.SEMI, is_last)
        no_mark = Ref("no_mark", BOOLEAN)
        names, of_row = [*names, _DELETED], {**of_row, _DELETED: no_mark}
        old, of_old = scan_of(part, names, prefix="old")
        both = {name: Ref(f"both{n}", of_row[name].type) for n, name in enumerate(names)}
        is_new, on_new, on_old = (Ref(f"is_new{n}", BOOLEAN) for n in range(3))
        candidates = plans.Combine(
            plans.Compute(new, {on_new: TRUE, no_mark: Literal(None, BOOLEAN)}),
            plans.Compute(old, {on_old: Literal(False, BOOLEAN)}),
            "UNION ALL",
            {is_new: (on_new, on_old), **{both[n]: (of_row[n], of_old[n]) for n in names}},
        )
        ties = [both[each.name] for each in source.tie_breakers if each.name in both]
        order = tuple(SortKey(key, descending=True) for key in (both[TIME], is_new, *ties))
        partition = (both[name] for name in tags)
        latest = plans.first_of_each(candidates, partition, order, Ref("place", BIGINT))
        columns = self._step.read(latest, list(both.values()))
        return Rows.from_columns(part, dict(zip(names, columns, strict=True)))

    def _part(self, source: Table) -> Table | None:
        return self._step.catalog.part(self._step.table, PartRole.LAST_EXPIRED_ROWS, source.id)

    def _hidden_before(self, source: Table) -> int:
        journals = self._step.journals_of(source.id)
        return min((each.hidden_before for each in journals), default=MIN_TICKS)


def _covered(
    source: Table, rows: Mapping[str, pa.Array], deletions: Sequence[Deletion]
) -> tuple[np.ndarray, np.ndarray]:
    """Returns which rows are deleted, and which with every earlier row of their series too."""
    times, keys = rows[TIME].to_numpy(), {column.name for column in source.keys}
    is_deleted, is_past_deleted = np.zeros((2, len(times)), np.bool_)
    for ranges, conditions in deletions:
        meets = engine.evaluate(conjoin(conditions) or TRUE, rows, len(times))
        is_met = np.asarray(meets.fill_null(False))
        is_deleted |= is_met & contain(ranges, times)
        if ranges[0].first == MIN_TICKS and keys.isdisjoint(columns_of(*conditions)):
            is_past_deleted |= is_met & (times <= ranges[0].last)
    return is_deleted, is_past_deleted


def _undeleted(copies: Scan) -> Plan:
    mark = Ref(f"{copies.outputs[0].name}_deleted", BOOLEAN)
    fragment = replace(copies.fragment, columns=(*copies.fragment.columns, _DELETED))
    scan = replace(copies, outputs=(*copies.outputs, mark), fragment=fragment)
    return plans.Filter(scan, Call("is null", (mark,), BOOLEAN))


def _at(scan: Scan, times: Ranges) -> Scan:
    return replace(scan, fragment=replace(scan.fragment, time_ranges=tuple(times)))


def _renamed(scan: Scan, suffix: str) -> Scan:
    outputs = tuple(Ref(f"{ref.name}_{suffix}", ref.type) for ref in scan.outputs)
    return replace(scan, outputs=outputs, unnamed=frozenset())


def _is_same(one: Ref, other: Ref) -> Expression:
    return Call("not", (Call("is distinct from", (one, other), BOOLEAN),), BOOLEAN)
