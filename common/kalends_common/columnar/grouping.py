"""Groups and orders rows by numbering their keys, so that one sort of plain integers does it."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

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

    Returns each row's number, and for each number a row that has it.
    """
    numbers, distinct = np.zeros(count, dtype=np.int32), min(count, 1)
    for position, column in enumerate(columns if count > 1 else ()):
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        if position:
            pairs = numbers.astype(np.int64) * len(encoded.dictionary) + encoded.indices.to_numpy()
            encoded = pc.dictionary_encode(pa.array(pairs))
        numbers, distinct = encoded.indices.to_numpy(), len(encoded.dictionary)
    examples = np.empty(distinct, dtype=np.intp)
    examples[numbers] = np.arange(count)
    return numbers, examples
