"""Gives each window of a continuous query the lookup rows that it was first computed with.

A hidden part holds each version of each lookup row once, with the first and the last occurrence
that it is for. A row that never changes is for all of them, so the part grows with the changes to
the lookup table, and not with the number of windows. A key that a window has no row for is taken
from the table when a repair first joins it, and kept from then on.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import Ranges, TimeRange, hull, subtract, touch, union
from kalends_common.catalog import changelog
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import BIGINT, TIMESTAMP
from kalends_common.columnar.arrays import as_array
from kalends_common.columnar.grouping import number_distinct
from kalends_common.plan.expressions import Expression, Ref
from kalends_common.writes.rows import Rows
from kalends_frontend.commits import Replacement
from kalends_frontend.derived.engine import key_lists
from kalends_frontend.derived.engine.parts import ONE_SHARD_TICKS, part_kind
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.derived.reach.scopes import Demand, Keys
from kalends_frontend.derived.reach.windows import EVERY_OCCURRENCE
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan, Scan
from kalends_frontend.plan.safety import substitute

_FIRST, _LAST = TIME, "last"
"""The names of the part's columns with the first and the last occurrence that a row is for."""
_PLACE = "place"
"""The name of the part's column with a row's place in a lookup table that has no key."""


class Captured(NamedTuple):
    """The windows whose kept rows of one lookup table are exactly the table's, as it once was."""

    version: int = -1
    """The sum of the log offsets of the table's last change in each region, at that time."""
    occurrences: Ranges = ()


class VersionsDifferError(Exception):
    """Some windows keep other lookup rows than the rest, so they cannot be computed together."""

    def __init__(self, edges: Sequence[int]) -> None:
        super().__init__()
        self.edges = edges
        """The occurrences that keep other rows than the one before them."""


def part_for(owner: Table, lookup: Table, existing: Table | None) -> Table:
    """Returns the hidden part in which a continuous query keeps a lookup table's rows."""
    own = (Column(_FIRST, TIMESTAMP), Column(_LAST, BIGINT), Column(_PLACE, BIGINT))
    # A table without a key cannot gain a tag, so one that the lookup gains is kept as a field.
    copies = (
        Column(changelog.column_for(each.name), each.type, each.is_tag and existing is None)
        for each in lookup.columns
    )
    kind = part_kind(owner, PartRole.LOOKUP_ROWS, lookup)
    columns = (*own, *copies)
    return Table(
        owner.database, owner.name, columns, ONE_SHARD_TICKS, kind=kind, keeps_every_row=True
    )


@dataclass(frozen=True)
class _Versions:
    """Rows of a part: `values` has the lookup's columns by their names in the part."""

    values: pa.Table
    firsts: Ticks
    lasts: Ticks

    @classmethod
    def of(cls, values: pa.Table, occurrences: TimeRange) -> "_Versions":
        edges = (np.full(len(values), edge, np.int64) for edge in occurrences)
        return cls(values, *edges)

    @classmethod
    def concatenated(cls, parts: Sequence["_Versions"]) -> "_Versions":
        firsts, lasts = (
            np.concatenate(each) for each in zip(*((p.firsts, p.lasts) for p in parts), strict=True)
        )
        return cls(pa.concat_tables(part.values for part in parts), firsts, lasts)

    def take(self, positions: np.ndarray) -> "_Versions":
        return _Versions(self.values.take(positions), self.firsts[positions], self.lasts[positions])

    def of_keys(self, keys: Keys) -> "_Versions":
        """Returns the rows with some keys, whose columns are named as the part's tags are."""
        tags = [as_array(self.values[ref.name]) for ref in keys.columns if isinstance(ref, Ref)]
        return self.take(np.flatnonzero(keys.contain(tags))) if tags else self

    def without(self, occurrences: TimeRange) -> "_Versions":
        """Returns the rows for every other occurrence."""
        before = _Versions(self.values, self.firsts, np.minimum(self.lasts, occurrences.first - 1))
        after = _Versions(self.values, np.maximum(self.firsts, occurrences.last + 1), self.lasts)
        sides = (each.take(np.flatnonzero(each.firsts <= each.lasts)) for each in (before, after))
        return _Versions.concatenated(list(sides))

    def coalesced(self) -> "_Versions":
        """Returns the rows with equal ones for neighbouring occurrences made one."""
        if not len(self.values):
            return self
        numbers, _ = number_distinct(_arrays(self.values), len(self.values))
        order = np.lexsort((self.firsts, numbers))
        numbers, firsts, lasts = numbers[order], self.firsts[order], self.lasts[order]
        is_new = np.append(True, (numbers[1:] != numbers[:-1]) | (firsts[1:] - 1 > lasts[:-1]))
        starts = np.flatnonzero(is_new)
        return _Versions(
            self.values.take(order[starts]), firsts[starts], np.maximum.reduceat(lasts, starts)
        )

    @property
    def columns(self) -> dict[str, pa.Array]:
        values = dict(zip(self.values.column_names, _arrays(self.values), strict=True))
        return {_FIRST: pa.array(self.firsts), _LAST: pa.array(self.lasts), **values}


class _Absent(NamedTuple):
    """Today's rows for keys that some windows have none for, which a plan has been given."""

    scan: Scan
    rows: pa.Table
    occurrences: Ranges


@dataclass
class KeptLookups:
    """The lookup rows that windows keep, as one step finds them and adds to them."""

    step: Step
    captured: Mapping[int, Captured]
    """By the id of each lookup table."""
    _absent: dict[Plan, _Absent] = field(default_factory=dict)
    _taken: dict[int, list[_Versions]] = field(default_factory=dict)

    def rows(
        self,
        scan: Scan,
        demand: Demand,
        occurrences: Ranges,
        join_keys: Mapping[Ref, bool],
        only_kept: Collection[Scan],
    ) -> Plan | None:
        """Returns a plan for the rows that these windows keep, or None if they are the table's own.

        Today's rows stand in for absent keys, unless the scan is among `only_kept`. It raises
        `VersionsDifferError` unless the windows all keep the same.
        """
        part = self._part(scan.table)
        if part is None or self._is_current(scan.table, occurrences):
            return None
        key = [ref for ref in scan.outputs if join_keys.get(ref)]
        # A row that another condition would drop still says that its key was there.
        demand = demand.keeping(lambda value: value in key)
        kept = self._kept(part, scan, demand)
        kept = kept.take(np.flatnonzero(touch(occurrences, kept.firsts, kept.lasts)))
        first, last = hull(occurrences)
        edges = np.union1d(kept.firsts[kept.firsts > first], kept.lasts[kept.lasts < last] + 1)
        if len(edges):
            raise VersionsDifferError(edges.tolist())
        if scan in only_kept:
            return _as_output_of(scan, kept.values.sort_by(_PLACE))
        today = self._today(part, scan, demand)
        names = [changelog.column_for(scan.stored[ref].name) for ref in key]
        if names:
            known = Keys({ref: as_array(kept.values[n]) for ref, n in zip(key, names, strict=True)})
            absent = today.filter(~known.contain(_arrays(today.select(names))))
        else:
            absent = today.slice(0, 0 if len(kept.values) else None)
        leaf = _as_output_of(scan, pa.concat_tables([kept.values.sort_by(_PLACE), absent]))
        if len(absent):
            self._absent[leaf] = _Absent(scan, absent, occurrences)
        return leaf

    def any_rows(self, scan: Scan, demand: Demand, ran: Ranges) -> Plan | None:
        """Returns a plan for today's rows and all that windows keep, or None if they are equal.

        Rows that are too many to compare in memory are taken to differ.
        """
        part = self._part(scan.table)
        if part is None or self._is_current(scan.table, ran):
            return None
        max_rows = key_lists.max_rows_at_once(self.step.context.limits, part)
        is_whole = demand.condition(plans.names_of(scan)) is None
        if is_whole and scan.table.is_keyed and self.step.sizes.rows[scan.table.id] > max_rows:
            return _in_either(scan, part)
        kept, today = self._kept(part, scan, demand), self._today(part, scan, demand)
        both = pa.concat_tables([kept.values, today])
        _, examples = number_distinct(_arrays(both), len(both))
        first, last = hull(ran)
        are_for_all = (kept.firsts <= first).all() and (kept.lasts >= last).all()
        if are_for_all and len(examples) == len(kept.values) == len(today):
            return None
        return _as_output_of(scan, both.take(examples))

    def note_joined(self, plan: Plan, join_keys: Mapping[Ref, bool]) -> None:
        """Keeps the rows of absent keys that a plan has joined, once it has been computed."""
        for leaf in (node for node in plans.operators(plan) if node in self._absent):
            scan, rows, occurrences = self._absent[leaf]
            key = [ref for ref in scan.outputs if join_keys.get(ref)]
            if key and (join := _lowest_join(plan, leaf, key)):
                met = self.step.read(plans.Aggregate(join, {ref: ref for ref in key}, {}), key)
                names = [changelog.column_for(scan.stored[ref].name) for ref in key]
                is_met = Keys(dict(zip(key, met, strict=True))).contain(_arrays(rows.select(names)))
                rows = rows.filter(is_met)
            taken = self._taken.setdefault(scan.table.id, [])
            taken += (_Versions.of(rows, each) for each in occurrences if len(rows))
        self._absent.clear()

    def after_capture(self, occurrences: Ranges) -> dict[int, Captured]:
        """Returns what `captured` is once these windows keep the tables' present rows."""
        captured = dict(self.captured)
        for lookup in self.step.sources:
            if occurrences and self._part(lookup) is not None:
                version, last = self._version(lookup), captured.get(lookup.id, Captured())
                earlier = last.occurrences if last.version == version else ()
                captured[lookup.id] = Captured(version, union([*earlier, *occurrences]))
        return captured

    def replacements(self, captured: Ranges) -> Iterator[Replacement]:
        """Yields the changes to the parts, by which the `captured` windows keep today's rows."""
        for lookup in self.step.sources:
            part, taken = self._part(lookup), self._taken.get(lookup.id, [])
            wanted = () if self._is_current(lookup, captured) else captured
            if part is None or not (wanted or taken):
                continue
            added = _Versions.concatenated(taken) if taken else None
            for keys in self._batches(lookup, part, None if wanted else added):
                yield from self._replaced(lookup, part, keys, wanted, added)

    def _batches(self, lookup: Table, part: Table, only: _Versions | None) -> Iterator[Keys]:
        """Yields the keys of a part in batches: those of some rows, or else all that it needs."""
        if only is None or not part.tags:
            return key_lists.of_copy(self.step, lookup, part, _tags_in(lookup, part))
        keys = Keys.distinct(
            {Ref(t.name, t.type): as_array(only.values[t.name]) for t in part.tags}
        )
        return key_lists.split(keys, key_lists.max_rows_at_once(self.step.context.limits, part))

    def _replaced(
        self, lookup: Table, part: Table, keys: Keys, captured: Ranges, added: _Versions | None
    ) -> Iterator[Replacement]:
        """Yields the change to some keys' rows in a part, if there is any."""
        scan, refs = scan_of(lookup, lookup.by_name)
        tags = (refs[name] for name in _tags_in(lookup, part))
        demand = Demand(values=dict(zip(tags, keys.columns.values(), strict=False)))
        new = old = self._kept(part, scan, demand).of_keys(keys)
        today = self._today(part, scan, demand) if captured else None
        for occurrences in captured:
            captured_rows = _Versions.of(today, occurrences).of_keys(keys)
            new = _Versions.concatenated([new.without(occurrences), captured_rows])
        if added is not None:
            new = _Versions.concatenated([new, added.of_keys(keys)])
        yield from _changed_series(part, old, new.coalesced())

    def _kept(self, part: Table, like: Scan, demand: Demand) -> _Versions:
        """Reads the part's rows, or those that a demand on the lookup's scan `like` allows."""
        scan, refs = scan_of(part, part.by_name)
        in_part = {ref: refs[changelog.column_for(each.name)] for ref, each in like.stored.items()}
        condition = demand.condition(plans.names_of(like))
        rows = plans.Filter(scan, substitute(condition, in_part)) if condition else scan
        columns = dict(zip(refs, self.step.read(rows, list(refs.values())), strict=True))
        firsts, lasts = columns.pop(_FIRST).to_numpy(), columns.pop(_LAST).to_numpy()
        return _Versions(pa.table(columns), firsts, lasts)

    def _today(self, part: Table, like: Scan, demand: Demand) -> pa.Table:
        """Reads the lookup table's rows as `_kept` reads the part's."""
        lookup = like.table
        scan, refs = scan_of(lookup, lookup.by_name)
        # A row's place is counted among all the rows, so a table without a key is read whole.
        condition = demand.condition(plans.names_of(like)) if lookup.is_keyed else None
        own = {ref: refs[each.name] for ref, each in like.stored.items()}
        rows = plans.Filter(scan, substitute(condition, own)) if condition else scan
        arrays = self.step.read(rows, list(refs.values()))
        count = len(arrays[0])
        columns = dict(zip(map(changelog.column_for, refs), arrays, strict=True))
        columns[_PLACE] = pa.array(
            np.zeros(count, np.int64) if lookup.is_keyed else np.arange(count)
        )
        table = pa.table(
            {name: columns[name] for name in part.by_name if name not in (_FIRST, _LAST)}
        )
        if lookup.is_keyed or not demand.values:
            return table
        wanted = [
            (changelog.column_for(like.stored[ref].name), values)
            for ref, values in demand.values.items()
            if isinstance(ref, Ref) and ref in like.stored
        ]
        for name, values in wanted:
            table = table.filter(pc.is_in(table[name], values))
        return table

    def _is_current(self, lookup: Table, occurrences: Ranges) -> bool:
        last = self.captured.get(lookup.id, Captured())
        is_unchanged = last.version == self._version(lookup)
        return not subtract(occurrences, last.occurrences if is_unchanged else ())

    def _version(self, lookup: Table) -> int:
        return sum(journal.changed_offset for journal in self.step.journals_of(lookup.id))

    def _part(self, lookup: Table) -> Table | None:
        return self.step.catalog.part(self.step.table, PartRole.LOOKUP_ROWS, lookup.id)


def widened(occurrences: Ranges, ran: Ranges) -> Ranges:
    """Returns some occurrences, with those around them that have never run and so keep nothing."""
    free = subtract(EVERY_OCCURRENCE, subtract(ran, occurrences))
    edges = np.array(free, np.int64).reshape(-1, 2)
    is_around = touch(occurrences, edges[:, 0], edges[:, 1]) if occurrences else ()
    return [each for each, wanted in zip(free, is_around, strict=False) if wanted]


def _changed_series(part: Table, old: _Versions, new: _Versions) -> Iterator[Replacement]:
    """Yields the replacement of each series of a part in which the rows differ, if any does."""
    both = _Versions.concatenated([old, new]).columns
    numbers, _ = number_distinct(list(both.values()), len(old.values) + len(new.values))
    differing = np.flatnonzero(np.bincount(numbers)[numbers] == 1)
    if not len(differing):
        return
    tags: dict[Expression, pa.Array] = {
        Ref(tag.name, tag.type): both[tag.name].take(differing) for tag in part.tags
    }
    keys, columns = Keys.distinct(tags), new.columns
    series = {tag.name: each for tag, each in zip(part.tags, keys.columns.values(), strict=True)}
    if series:
        is_changed = keys.contain([columns[name] for name in series])
        columns = {name: values.filter(is_changed) for name, values in columns.items()}
    yield Replacement(part, Rows.from_columns(part, columns), series=series or None)


def _lowest_join(plan: Plan, leaf: Plan, key: Sequence[Ref]) -> Plan | None:
    """Returns the lowest join of a lookup's rows to rows with a time, if it can be run alone."""
    for node in reversed(list(plans.operators(plan))):
        below = list(plans.operators(node)) if isinstance(node, plans.Join) else []
        if leaf in below and any(scan.table.shows_time for scan in plans.scans(node)):
            is_alone = not any(isinstance(each, plans.Mention) for each in below)
            shows_key = set(plans.outputs(node)).issuperset(key)
            return node if is_alone and shows_key and not plans.outer_names(node) else None
    return None


def _tags_in(lookup: Table, part: Table) -> list[str]:
    """Returns a lookup table's name for each of the tags of the part that copies it."""
    names = {changelog.column_for(name): name for name in lookup.by_name}
    return [names[tag.name] for tag in part.tags]


def _in_either(scan: Scan, part: Table) -> Plan:
    """Returns a plan like a keyed lookup table's scan, which gives its part's other rows too."""
    outputs = {column.name: ref for ref, column in scan.stored.items()}
    names = list(dict.fromkeys([*outputs, *(tag.name for tag in scan.table.tags)]))
    prefix = f"{scan.outputs[0].name}_" if scan.outputs else ""
    today, own = scan_of(scan.table, names, prefix=f"{prefix}today")
    kept, copies = scan_of(part, map(changelog.column_for, names), prefix=f"{prefix}kept")
    pairs = zip(names, own.values(), copies.values(), strict=True)
    columns = {
        outputs.get(name, Ref(f"{ref.name}_either", ref.type)): (ref, copy)
        for name, ref, copy in pairs
    }
    return plans.Combine(today, kept, "UNION", columns)


def _as_output_of(scan: Scan, rows: pa.Table) -> Plan:
    names = [changelog.column_for(name) for name in scan.fragment.columns]
    return plans.Values(scan.outputs, rows.select(names))


def _arrays(table: pa.Table) -> list[pa.Array]:
    return list(map(as_array, table.columns))
