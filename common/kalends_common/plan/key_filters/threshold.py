"""The filter for `ORDER BY key ... LIMIT rows`, which tightens as rows arrive.

It rules out a key only once `rows` rows have been seen that sort strictly before it. So ties are
kept, for later sort keys to decide, and each filter is sound on its own.
"""

import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.types import Type
from kalends_common.plan.key_filters.key_filter import KeyFilter
from kalends_common.plan.key_filters.ordinals import (
    MAX_BOUND_BYTES,
    Ordinal,
    bound_above,
    bound_below,
    ordinal_type,
    ordinals_of,
)


class TopKThreshold:
    """Makes the filters for `ORDER BY key LIMIT rows`, from the keys that have arrived so far.

    It holds the `rows` keys that sort first. A filter rules out whatever sorts after the last of
    those, and a new one is made each time that this bound tightens.
    """

    MAX_ROWS = 100_000
    """The longest LIMIT that gets a filter, since a key is held for each of its rows."""

    def __init__(self, type_: Type, rows: int, *, descending: bool, nulls_first: bool) -> None:
        self._type, self._descending, self._nulls_first = type_, descending, nulls_first
        self._wanted = rows
        """How many keys to hold: the LIMIT, less the NULLs seen so far if NULLs sort first."""
        self._best = pa.array([], ordinal_type(type_))
        self._bound: pa.Scalar | None = None
        self._published: Ordinal | None = None

    def tighten(self, values: pa.Array) -> KeyFilter | None:
        """Takes in the keys of more rows. Returns a filter if it is tighter than the last."""
        if self._wanted <= 0:
            return None
        ordinals = ordinals_of(values, self._type)
        nulls_ahead = ordinals.null_count if self._nulls_first else 0
        self._wanted -= nulls_ahead
        if self._wanted <= 0:
            return KeyFilter.listing(self._type, self._best[:0], keeps_null=True)
        contenders = self._contenders(ordinals)
        if not len(contenders) and not nulls_ahead:
            return None
        self._best = pa.concat_arrays([self._best, contenders])
        if len(self._best) < self._wanted:
            return None
        self._select()
        return self._filter()

    def _contenders(self, ordinals: pa.Array) -> pa.Array:
        """Returns the keys that sort strictly before the bound.

        While there is no bound, that is every key that is not NULL.
        """
        if ordinals.type == pa.binary():
            # Cutting keeps the order, and one byte more than a bound's shows that there was more.
            ordinals = pc.binary_slice(ordinals, 0, MAX_BOUND_BYTES + 1)
        if self._bound is None:
            return ordinals.drop_null()
        beats = pc.greater if self._descending else pc.less
        return ordinals.filter(beats(ordinals, self._bound))

    def _select(self) -> None:
        """Keeps only the `_wanted` keys that sort first, and makes the last of those the bound."""
        count, wanted = len(self._best), self._wanted
        pivot = count - wanted if self._descending else wanted - 1
        order = pc.partition_nth_indices(self._best, pivot=pivot)
        self._bound = self._best[order[pivot].as_py()]
        self._best = self._best.take(order[pivot:] if self._descending else order[:wanted])

    def _filter(self) -> KeyFilter | None:
        assert self._bound is not None
        ordinal = self._bound.as_py()
        bound = bound_below(ordinal) if self._descending else bound_above(ordinal)
        if bound == self._published:
            return None
        self._published = bound
        low, high = (bound, None) if self._descending else (None, bound)
        return KeyFilter.between(self._type, low, high, keeps_null=self._nulls_first)
