"""Finds the series that meet a condition on tags.

One of the condition's ANDed parts is answered from the inverted index: by bisection if it lists
values or bounds them, and otherwise by evaluating it on its tag's distinct values. The other parts
are evaluated only on the series that pass the first.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common import engine
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import Type
from kalends_common.columnar.arrays import mask_of
from kalends_common.columnar.grouping import number_distinct
from kalends_common.plan.expressions import (
    Call,
    Expression,
    Literal,
    Ref,
    Value,
    columns_of,
    conjoin,
    conjuncts,
)
from kalends_datanode.storage.index.series import SeriesSnapshot
from kalends_datanode.storage.rows.runs import SeriesIds

_VALUES_PER_SEARCH = 512
"""Bisecting for one tag value costs about as much as comparing this many."""

_FEW_SEARCHES = 16
"""This many bisections cost less than starting a comparison in the engine."""


class _Bound(NamedTuple):
    """A comparison that a tag must pass, as in `>= 'a'`."""

    operator: str
    value: Value


class _Listed(NamedTuple):
    """The values that a tag must be one of, as in `IN ('a', 'b')`. None of them is NULL."""

    tag: Ref
    values: list[Value]


def matching(series: SeriesSnapshot, condition: Expression) -> SeriesIds:
    """Returns the ids of the series that meet a condition on tags, in ascending order."""
    if not series.count:
        return np.empty(0, np.int32)
    if (listed := _listed(condition)) is not None:
        return _from_index(series, [condition], listed.tag.name, listed.tag.type, listed.values)
    parts = conjuncts(condition)
    # Listing values cannot raise. Any other part stays behind those that may be guarding it.
    parts.sort(key=lambda part: _listed(part) is None)
    if not parts or len(tags := columns_of(parts[0])) != 1:
        return matching_plainly(series, condition)
    name, type_ = tags.popitem()
    first = parts[:1]
    if _bound(parts[0], name):  # Nor can a bound raise, so both ends of a range go together.
        first = [part for part in parts if _bound(part, name)]
    listed = _listed(parts[0])
    found = _from_index(series, first, name, type_, None if listed is None else listed.values)
    rest = conjoin([part for part in parts if part not in first])
    return found if rest is None else _meeting(series, rest, found)


def matching_plainly(series: SeriesSnapshot, condition: Expression) -> SeriesIds:
    """Returns what `matching` does, by evaluating the condition on every series, with no index."""
    tags = {name: series.tag(name, type_) for name, type_ in columns_of(condition).items()}
    return np.flatnonzero(engine.mask(condition, tags, series.count)).astype(np.int32)


def having_any(series: SeriesSnapshot, table: Table, tags: Mapping[str, pa.Array]) -> SeriesIds:
    """Returns the ids of the series that match any row of `tags`, in ascending order.

    `tags` has columns of equal length for some of the table's tags, and NULL matches NULL. The tag
    with the most values is looked up in its index, and the others only in the series that it gives.
    """
    types = {name: table.by_name[name].type for name in tags}
    if not series.count:
        return np.empty(0, np.int32)
    first = max(tags, key=lambda name: len(series.postings(name, types[name]).values))
    ids = _with_values(series, first, types[first], pc.unique(tags[first]))
    if len(tags) == 1:
        return ids
    count = len(tags[first])
    both = [pa.concat_arrays([tags[name], series.tag(name, types[name], ids)]) for name in tags]
    numbers, _ = number_distinct(both, count + len(ids))
    return ids[np.isin(numbers[count:], numbers[:count])]


def _with_values(series: SeriesSnapshot, name: str, type_: Type, wanted: pa.Array) -> SeriesIds:
    """Returns the series whose tag has one of these distinct values, in ascending order."""
    postings = series.postings(name, type_)
    if wanted.null_count or not _is_quicker_to_search(len(wanted), len(postings.values)):
        found = postings.having(np.flatnonzero(mask_of(pc.is_in(postings.values, wanted))))
    else:
        found = postings.having(postings.find(wanted.to_pylist()))
    indexed = len(postings.series)
    if indexed >= series.count:
        return found[found < series.count]
    is_wanted = mask_of(pc.is_in(series.tag(name, type_)[indexed:], wanted))
    return np.concatenate([found, indexed + np.flatnonzero(is_wanted)], dtype=np.int32)


def _is_quicker_to_search(wanted_count: int, value_count: int) -> bool:
    """Says whether bisecting for some of a tag's values beats comparing all that it has."""
    return (wanted_count - _FEW_SEARCHES) * _VALUES_PER_SEARCH < value_count


def _from_index(
    series: SeriesSnapshot,
    parts: Sequence[Expression],
    name: str,
    type_: Type,
    listed: Sequence[Value] | None,
) -> SeriesIds:
    """Returns the series that meet one condition on a tag, or several that each bound it.

    `listed` has the values that the one condition lists, or is None if it does anything else.
    """
    condition = conjoin(parts)
    assert condition is not None
    postings = series.postings(name, type_)
    if listed is not None and _is_quicker_to_search(len(listed), len(postings.values)):
        found = postings.having(postings.find(listed))
    elif spans := [postings.compared(*bound) for part in parts if (bound := _bound(part, name))]:
        start, stop = max(span.start for span in spans), min(span.stop for span in spans)
        found = postings.having(np.arange(start, stop))
    else:
        met = engine.mask(condition, {name: postings.values}, len(postings.values))
        found = postings.having(np.flatnonzero(met))
    indexed = len(postings.series)
    if indexed >= series.count:
        return found if indexed == series.count else found[found < series.count]
    recent = np.arange(indexed, series.count, dtype=np.int32)
    return np.concatenate([found, _meeting(series, condition, recent)])


def _meeting(series: SeriesSnapshot, condition: Expression, ids: SeriesIds) -> SeriesIds:
    types = columns_of(condition)
    tags = [series.tag(name, type_, ids) for name, type_ in types.items()]
    numbers, examples = number_distinct(tags, len(ids))
    distinct = {name: tag.take(pa.array(examples)) for name, tag in zip(types, tags, strict=True)}
    return ids[engine.mask(condition, distinct, len(examples))[numbers]]


def _bound(condition: Expression, name: str) -> _Bound | None:
    """Returns what a condition such as `host >= 'a'` says of a tag, or None if it is no such."""
    match condition:
        case Call("<" | "<=" | ">" | ">=" as operator, (Ref() as tag, Literal() as edge)):
            if tag.name == name and edge.type == tag.type and edge.value is not None:
                return _Bound(operator, edge.value)
    return None


def _listed(condition: Expression) -> _Listed | None:
    """Returns the values that a condition such as `host IN ('a', 'b')` lists for one tag.

    Returns None if the condition does anything more.
    """
    if not isinstance(condition, Call):
        return None
    if condition.function == "or" and len(columns_of(condition)) == 1:
        lists = [found for arm in condition.arguments if (found := _listed(arm)) is not None]
        if len(lists) < len(condition.arguments):
            return None
        return _Listed(lists[0].tag, [value for each in lists for value in each.values])
    if condition.function not in ("=", "in"):
        return None
    tag, *choices = condition.arguments
    if condition.function == "=" and isinstance(tag, Literal):
        tag, choices = choices[0], [tag]
    if not isinstance(tag, Ref):
        return None
    values: list[Value] = []
    for choice in choices:
        if not isinstance(choice, Literal) or choice.type != tag.type:
            return None
        if choice.value is not None:
            values.append(choice.value)
    return _Listed(tag, values)
