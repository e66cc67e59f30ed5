"""What a refresh must compute again: some times, for some keys."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common import engine
from kalends_common.calendar.ranges import ALL_TIME, Ranges
from kalends_common.catalog.types import BOOLEAN
from kalends_common.derived.journals import CountedRanges, JournalExcerpt
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, conjoin
from kalends_frontend.derived.dynamic.shapes import Shape

MAX_RANGES = 256
MAX_KEYS = 10_000
"""Past these, dirt is coarsened."""


@dataclass(frozen=True, eq=False)
class Keys:
    """Every combination of these values. A column that is left out may have any."""

    values: Mapping[Ref, pa.Array] = field(default_factory=dict)

    def narrowed(self, columns: Mapping[Ref, pa.Array]) -> "Keys":
        """With as many more columns held to their given values as the limit allows."""
        values = dict(self.values)
        distinct = {ref: pc.unique(column) for ref, column in columns.items() if ref not in values}
        for ref in sorted(distinct, key=lambda ref: -len(distinct[ref])):
            if 0 < len(distinct[ref]) * math.prod(map(len, values.values())) <= MAX_KEYS:
                values[ref] = distinct[ref]
        return Keys(values)

    def condition(self, columns: Mapping[Ref, Expression]) -> Expression | None:
        """`columns` says what each is where the condition will be tested."""
        return conjoin(_is_among(columns[ref], values) for ref, values in self.values.items())

    def series(self, tags: Mapping[Ref, str]) -> dict[str, pa.Array]:
        """As the scope of a commit has them."""
        places = np.meshgrid(*(np.arange(len(values)) for values in self.values.values()))
        pairs = zip(self.values.items(), places, strict=True)
        return {tags[ref]: values.take(each.ravel()) for (ref, values), each in pairs}


@dataclass(frozen=True, eq=False)
class Dirt:
    times: Ranges = ALL_TIME
    """Of source rows."""
    keys: Keys = field(default_factory=Keys)


def dirt_in(
    shape: Shape, journals: Sequence[JournalExcerpt], expired: Ranges, series_count: int
) -> Dirt:
    """A row must have changed or expired. `series_count` is about how many the source has."""
    if shape.scan is None:
        return Dirt()
    changed = [journal for journal in journals if journal.changes]
    parts = [change.times for journal in changed for change in journal.changes]
    times = CountedRanges.union([*parts, CountedRanges.of_ranges(expired)]).at_most(MAX_RANGES)
    listed = [each.series for journal in changed for each in journal.changes if each.series]
    keys = Keys()
    if shape.series_keys and not expired and len(listed) == len(parts):
        tags = {
            ref.name: pa.concat_arrays([series[column.name] for series in listed])
            for ref, column in shape.scan.stored.items()
            if column.name in listed[0]
        }
        count = len(next(iter(tags.values())))
        if pa.table(tags).group_by(list(tags)).aggregate([]).num_rows < series_count:
            values = shape.series_keys.items()
            keys = keys.narrowed({ref: engine.evaluate(v, tags, count) for ref, v in values})
    return Dirt(times.ranges if shape.scan.table.has_time else ALL_TIME, keys)


def _is_among(column: Expression, values: pa.Array) -> Expression:
    choices = [Literal(value, column.type) for value in values.drop_null().to_pylist()]
    tests = [Call("in", (column, *choices), BOOLEAN)] if choices else []
    tests += [Call("is null", (column,), BOOLEAN)] if values.null_count else []
    return tests[0] if len(tests) == 1 else Call("or", tuple(tests), BOOLEAN)
