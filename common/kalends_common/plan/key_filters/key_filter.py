"""The payload of a dynamic filter, which says whether a value, or any in a range, is needed."""

import enum
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends import ipc
from kalends.v1 import filters_pb2
from kalends_common.catalog.types import Type
from kalends_common.columnar.arrays import Mask, mask_of
from kalends_common.plan.key_filters import bloom
from kalends_common.plan.key_filters.ordinals import Ordinal, ordinal_type, ordinals_of


class FilterKind(enum.Enum):
    """The way in which a `KeyFilter` holds its keys."""

    IN_LIST = filters_pb2.KeyFilter.IN_LIST
    MIN_MAX = filters_pb2.KeyFilter.MIN_MAX
    BLOOM = filters_pb2.KeyFilter.BLOOM
    """A MIN_MAX whose keys must also pass a bloom filter."""


@dataclass(frozen=True, eq=False)
class KeyFilter:
    """A set that holds every key that a query may need: a list, or bounds and perhaps a bloom."""

    kind: FilterKind
    type: Type
    keeps_null: bool
    ordinals: pa.Array
    """An IN_LIST's keys, ascending. Otherwise two inclusive bounds, where NULL is unbounded."""
    words: bloom.Words | None = None
    """The bloom filter's bits, for the kind BLOOM alone."""

    @classmethod
    def listing(cls, type_: Type, ordinals: pa.Array, *, keeps_null: bool) -> Self:
        """Returns the filter that keeps exactly these keys."""
        return cls(FilterKind.IN_LIST, type_, keeps_null, ordinals.drop_null().unique().sort())

    @classmethod
    def between(
        cls,
        type_: Type,
        low: Ordinal | None,
        high: Ordinal | None,
        words: bloom.Words | None = None,
        *,
        keeps_null: bool,
    ) -> Self:
        """Returns the filter that keeps the keys from `low` through `high` that pass `words`."""
        kind = FilterKind.MIN_MAX if words is None else FilterKind.BLOOM
        return cls(kind, type_, keeps_null, pa.array([low, high], ordinal_type(type_)), words)

    @property
    def size_bytes(self) -> int:
        return int(self.ordinals.nbytes) + (0 if self.words is None else self.words.nbytes)

    def mask(self, values: pa.Array) -> Mask:
        """Returns which of the values to keep."""
        ordinals = ordinals_of(values, self.type)
        if self.kind is FilterKind.IN_LIST:
            kept = mask_of(pc.is_in(ordinals, self.ordinals))
        else:
            kept = self._meets_bounds(ordinals, ordinals)
            self._probe(kept, kept, ordinals)
        if self.keeps_null and ordinals.null_count:
            kept |= mask_of(ordinals.is_null())
        return kept

    def may_hold(self, mins: pa.Array, maxs: pa.Array, has_nulls: Mask) -> Mask:
        """Returns, for each `i`, whether any value from `mins[i]` through `maxs[i]` may be kept.

        `has_nulls` marks the ranges that hold NULL too, and a range with NULL bounds has only
        NULLs. The bounds are in SQL's order: a range that holds NaN has it as its maximum.
        """
        lows, highs = ordinals_of(mins, self.type), ordinals_of(maxs, self.type)
        if self.kind is FilterKind.IN_LIST:
            before = pc.search_sorted(self.ordinals, lows, side="left")
            kept = mask_of(pc.less(before, pc.search_sorted(self.ordinals, highs, side="right")))
        else:
            kept = self._meets_bounds(lows, highs)
            self._probe(kept, kept & mask_of(pc.equal(lows, highs)), lows)
        return kept | has_nulls if self.keeps_null else kept

    def _meets_bounds(self, lows: pa.Array, highs: pa.Array) -> Mask:
        low, high = self.ordinals
        meets = pc.greater_equal(highs, low) if low.is_valid else highs.is_valid()
        return mask_of(pc.and_(meets, pc.less_equal(lows, high)) if high.is_valid else meets)

    def _probe(self, kept: Mask, where: Mask, ordinals: pa.Array) -> None:
        """Sets `kept` to the bloom filter's answer at the rows that `where` marks."""
        if self.words is not None:
            positions = np.flatnonzero(where)
            probed = ordinals if len(positions) == len(ordinals) else ordinals.take(positions)
            kept[positions] = bloom.may_contain(self.words, probed)

    def to_proto(self) -> filters_pb2.KeyFilter:
        return filters_pb2.KeyFilter(
            kind=self.kind.value,
            type=self.type.to_proto(),
            keeps_null=self.keeps_null,
            ordinals=ipc.encode(pa.record_batch([self.ordinals], names=["ordinal"])),
            bloom=b"" if self.words is None else self.words.astype("<u8").tobytes(),
        )

    @classmethod
    def from_proto(cls, message: filters_pb2.KeyFilter) -> Self | None:
        """Decodes a filter. Returns None if it is malformed, or of an unknown kind or type."""
        try:
            kind, type_ = FilterKind(message.kind), Type.from_proto(message.type)
            (column,) = ipc.decode(message.ordinals).columns
            column.validate(full=True)
            words = np.frombuffer(message.bloom, "<u8") if kind is FilterKind.BLOOM else None
        except (ValueError, OSError, pa.ArrowException):
            return None
        if column.type != ordinal_type(type_):
            return None
        ordinals = column.combine_chunks()
        if kind is FilterKind.IN_LIST:
            rises = mask_of(pc.less(ordinals[:-1], ordinals[1:]))
            is_whole = not ordinals.null_count and bool(rises.all())
        else:
            is_whole = len(ordinals) == 2 and (words is None or len(words) > 0)
        return cls(kind, type_, message.keeps_null, ordinals, words) if is_whole else None
