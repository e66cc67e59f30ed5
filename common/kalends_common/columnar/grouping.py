"""Groups and orders rows by numbering their keys, so that one sort of plain integers does it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.columnar.arrays import wrapped

_MAX_SPAN = 1 << 63
_INT64 = pa.int64()


class Numbered(NamedTuple):
    """A key for each row, as a number from 0 up to `span`, which is excluded."""

    numbers: NDArray[Any]
    span: int


def numbered(encoded: pa.DictionaryArray) -> Numbered:
    """Returns the indices of a dictionary array as a key. None of them may be NULL."""
    return Numbered(encoded.indices.to_numpy(), len(encoded.dictionary))


def packed(keys: Iterable[Numbered], count: int) -> Numbered:
    """Combines several keys into one, which sorts as the tuple of them would.

    Each key has a number for each of `count` rows.
    """
    numbers, span = np.zeros(count, np.int64), 1
    for key in keys:
        if span * key.span >= _MAX_SPAN:
            distinct, numbers = np.unique(numbers, return_inverse=True)
            span = len(distinct)
        numbers *= key.span
        numbers += key.numbers
        span *= key.span
    return Numbered(numbers, span)


def ascending(key: Numbered) -> NDArray[np.intp]:
    """Returns the positions that sort the rows by the key, stably.

    With its position in its low bits, a key sorts several times as fast as by `argsort`.
    """
    count = len(key.numbers)
    bits = count.bit_length()
    if key.span << bits >= _MAX_SPAN:
        return key.numbers.argsort(kind="stable")
    tagged = key.numbers.astype(np.int64, copy=False) << bits
    tagged |= np.arange(count)
    tagged.sort()
    tagged &= (1 << bits) - 1
    return tagged


def rises(key: pa.Array) -> bool:
    """Returns whether a column is of int64 that strictly ascend, and so needs no grouping."""
    if key.type != _INT64 or key.null_count:
        return False
    numbers = key.to_numpy()
    # Most keys that do not rise fail at once.
    return len(key) < 2 or (
        numbers[0] < numbers[1] and not np.count_nonzero(numbers[1:] <= numbers[:-1])
    )


def are_distinct(key: Numbered) -> bool:
    """Returns whether no two rows have the same key."""
    if key.span <= 8 * len(key.numbers):
        seen = np.zeros(key.span, np.bool_)
        seen[key.numbers] = True
        return int(np.count_nonzero(seen)) == len(key.numbers)
    ordered = np.sort(key.numbers)
    return bool((ordered[1:] != ordered[:-1]).all())


def number_distinct(
    columns: Sequence[pa.Array], count: int
) -> tuple[NDArray[np.int32], NDArray[np.intp]]:
    """Numbers the distinct tuples among `count` rows, NULL being a value like any other.

    Returns each row's number, and for each number a row that has it. A column may be
    dictionary-encoded, with no NULL in its dictionary.
    """
    numbers, distinct = np.zeros(count, dtype=np.int32), min(count, 1)
    if count > 1 and columns:
        column, *others = columns
        if others or isinstance(column, pa.DictionaryArray):
            column = wrapped(packed(map(_numbered_values, columns), count).numbers)
        numbers, distinct = _numbered_values(column)
    examples = np.empty(distinct, dtype=np.intp)
    examples[numbers] = np.arange(count)
    return numbers, examples


def _numbered_values(column: pa.Array) -> Numbered:
    """Gives equal values, and only those, the same number."""
    if not isinstance(column, pa.DictionaryArray):
        return numbered(pc.dictionary_encode(column, null_encoding="encode"))
    entries = _numbered_values(column.dictionary)  # A dictionary may have a value twice.
    if entries.span == len(column.dictionary) and not column.null_count:
        return numbered(column)
    numbers = wrapped(entries.numbers).take(column.indices).fill_null(entries.span)
    return Numbered(numbers.to_numpy(), entries.span + 1)
