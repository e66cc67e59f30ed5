"""Descriptions of some rows of an operator, by their times and their keys.

A `Scope` says which rows may have changed, and a `Demand` which rows are wanted. Leaving a
condition out of either only makes it larger, which is always safe.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common import engine
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, union
from kalends_common.catalog.types import BOOLEAN, DOUBLE, TIMESTAMP
from kalends_common.columnar.arrays import Mask
from kalends_common.columnar.grouping import number_distinct
from kalends_common.plan.expressions import (
    TRUE,
    Call,
    Expression,
    Literal,
    Ref,
    columns_of,
    conjoin,
)
from kalends_frontend.derived.reach.clocks import Bounds, times_on
from kalends_frontend.plan.safety import is_volatile, may_raise

MAX_LISTED_VALUES = 4_096
"""The most values that a condition lists. For more, it gives only the least and the greatest."""

_FALSE = Literal(False, BOOLEAN)


@dataclass(frozen=True, eq=False)
class Keys:
    """A set of keys, each of which is one row of `columns`. With no columns, it has every key."""

    columns: Mapping[Expression, pa.Array] = field(default_factory=dict)

    @classmethod
    def distinct(cls, columns: Mapping[Expression, pa.Array]) -> "Keys":
        """Returns the keys that are rows of these equally long columns, each once."""
        arrays = list(columns.values())
        if not arrays or len(arrays[0]) < 2:
            return cls(columns)
        _, examples = number_distinct(arrays, len(arrays[0]))
        if len(examples) == len(arrays[0]):
            return cls(columns)
        return cls({name: values.take(examples) for name, values in columns.items()})

    @classmethod
    def union(cls, sets: Sequence["Keys"]) -> "Keys":
        """Returns a set with all the keys of these, by the columns that they all have."""
        if len(sets) == 1:
            return sets[0]
        shared = [name for name in sets[0].columns if all(name in each.columns for each in sets)]
        return cls.distinct({n: pa.concat_arrays([s.columns[n] for s in sets]) for n in shared})

    @property
    def count(self) -> int | None:
        """The number of keys, or None if the set has every key."""
        return next(map(len, self.columns.values()), None)

    def values_of(self, value: Expression) -> pa.Array | None:
        """Returns an expression's value for each key, or None if the keys do not decide it."""
        if value in self.columns:
            return self.columns[value]
        known = {ref.name: values for ref, values in self.columns.items() if isinstance(ref, Ref)}
        read = columns_of(value).keys()
        if not (read and read <= known.keys() and can_narrow_by(value)):
            return None
        return engine.evaluate(value, known, self.count or 0)

    def projected(self, values: Mapping[Expression, Expression]) -> "Keys":
        """Returns the keys in new columns, each given by an expression over the present ones.

        A column that the keys do not decide is left out.
        """
        found = {name: self.values_of(value) for name, value in values.items()}
        return Keys.distinct({name: each for name, each in found.items() if each is not None})

    def extended(self, values: Mapping[Expression, Expression]) -> "Keys":
        """Returns the keys with those of these further columns that they decide."""
        if not self.columns:
            return self
        found = {name: self.values_of(value) for name, value in values.items()}
        return Keys({**self.columns, **{n: each for n, each in found.items() if each is not None}})

    def contain(self, columns: Sequence[pa.Array]) -> Mask:
        """Returns which rows are in the set, given their values for each of its columns."""
        own = list(self.columns.values())
        if len(own) == 1:
            return np.asarray(pc.is_in(columns[0], own[0]))
        both = [pa.concat_arrays(pair) for pair in zip(own, columns, strict=True)]
        numbers, _ = number_distinct(both, len(both[0]))
        return np.isin(numbers[len(own[0]) :], numbers[: len(own[0])])


@dataclass(frozen=True, eq=False)
class Scope:
    """Rows that may have changed. Before and after, each is within `bounds` and `keys`."""

    bounds: Bounds = ()
    keys: Keys = field(default_factory=Keys)

    @property
    def is_empty(self) -> bool:
        return self.keys.count == 0 or not all(times for _, times in self.bounds)


@dataclass(frozen=True, eq=False)
class Demand:
    """The rows that are wanted of an operator: those within `bounds` that have the given `values`.

    A plan that meets a demand gives every such row, and gives it right. It may give others too, and
    those may be wrong.
    """

    bounds: Bounds = ()
    values: Mapping[Expression, pa.Array] = field(default_factory=dict)
    """For some expressions, the only values that a wanted row can have."""
    with_expired: bool = False
    """Whether expired rows count, as far as they are held."""
    is_checked: bool = False
    """Whether the bounds are already known to need no row that expiry has taken."""

    @classmethod
    def of(cls, scope: Scope) -> "Demand":
        return cls(scope.bounds, scope.keys.columns)

    def keeping(self, test: Callable[[Expression], bool]) -> "Demand":
        """Returns the demand with only those of its `values` whose expressions pass the test."""
        return replace(self, values={e: values for e, values in self.values.items() if test(e)})

    def union(self, other: "Demand") -> "Demand":
        """Returns a demand for the rows of both."""
        bounds = [
            (clock, union([*times, *theirs]))
            for clock, times in self.bounds
            if (theirs := times_on(clock, other.bounds)) is not None
        ]
        values = {
            value: own if own is others else pa.concat_arrays([own, others])
            for value, own in self.values.items()
            if (others := other.values.get(value)) is not None
        }
        with_expired = self.with_expired and other.with_expired
        return Demand(bounds, values, with_expired, self.is_checked and other.is_checked)

    def condition(self, names: Iterable[str]) -> Expression | None:
        """Returns a test on the columns of these names, which every wanted row passes."""
        known = set(names)
        return conjoin(
            _is_among(value, values)
            for value, values in self.values.items()
            if (read := columns_of(value)) and known.issuperset(read) and can_narrow_by(value)
        )


def can_narrow_by(value: Expression) -> bool:
    """Returns whether an expression can be computed early, and compared exactly."""
    return value.type != DOUBLE and not may_raise(value) and not is_volatile(value)


def is_within(time: Expression, times: Ranges) -> Expression:
    """Returns a test of whether an expression's value is one of the times."""
    choices = []
    for first, last in times:
        tests = []
        if first > MIN_TICKS:
            tests.append(Call(">=", (time, Literal(first, TIMESTAMP)), BOOLEAN))
        if last < MAX_TICKS:
            tests.append(Call("<=", (time, Literal(last, TIMESTAMP)), BOOLEAN))
        choices.append(conjoin(tests) or TRUE)
    return _any_of(choices)


def _is_among(value: Expression, values: pa.Array) -> Expression:
    present, tests = pc.unique(values).drop_null(), []
    if len(present) > MAX_LISTED_VALUES:
        extremes = pc.min_max(present)
        least, most = (Literal(extremes[end].as_py(), value.type) for end in ("min", "max"))
        ends = (Call(">=", (value, least), BOOLEAN), Call("<=", (value, most), BOOLEAN))
        tests.append(Call("and", ends, BOOLEAN))
    elif len(present):
        choices = (Literal(each, value.type) for each in present.to_pylist())
        tests.append(Call("in", (value, *choices), BOOLEAN))
    if values.null_count:
        tests.append(Call("is null", (value,), BOOLEAN))
    return _any_of(tests)


def _any_of(tests: Sequence[Expression]) -> Expression:
    if len(tests) > 1:
        return Call("or", tuple(tests), BOOLEAN)
    return tests[0] if tests else _FALSE
