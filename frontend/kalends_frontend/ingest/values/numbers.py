"""Converts text and numbers to the numeric types. A value that does not fit becomes NULL.

Arrow's casts do the work, but each refuses a whole array for one bad value, and accepts some
spellings that are not numbers here. So a cast is first tried on the whole array, and failing that
on the values that match a pattern.
"""

import decimal
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.types import MAX_DIGITS, Kind, Type
from kalends_common.columnar.arrays import Mask, bytes_of, mask_of, null_unless
from kalends_common.kernels.numbers import to_decimal_words

_INTEGER = r"^-?0*[0-9]{1,20}$"
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_NOT_FINITE = r"[+-]?(?i:nan|inf|infinity)"

_DOUBLE_DIGITS = 15
_WHOLE = Type(Kind.DECIMAL, MAX_DIGITS, 0)


class Converted(NamedTuple):
    """Values in a column's type, with NULL for each that did not fit."""

    values: pa.Array
    rounded: Mask | None = None
    """Which values lost digits, or None if none can have."""


def parse_integers(texts: pa.Array, kind: Type) -> pa.Array:
    """Parses texts that are an optional minus sign and digits, and nothing else."""
    if bytes_of(texts).max(initial=0) <= ord("9"):  # Arrow would read 0x1f.
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind.arrow)
    return _narrow(_matching(texts, _INTEGER).cast(_WHOLE.arrow), kind)


def parse_doubles(texts: pa.Array) -> pa.Array:
    """Parses texts to the nearest doubles, which must be finite."""
    try:
        values = texts.cast(pa.float64())
    except pa.ArrowInvalid:
        values = _matching(texts, f"^{_NUMBER}$").cast(pa.float64())
    if not values.null_count and np.isfinite(values.to_numpy()).all():
        return values
    return null_unless(values, pc.is_finite(values))


def from_text(texts: pa.Array, kind: Type) -> Converted:
    """Parses numbers in any usual spelling.

    Only a DECIMAL rounds, and does so half away from zero.
    """
    if kind.kind is Kind.DECIMAL:
        return _parse_decimals(texts, kind)
    values = parse_integers(texts, kind) if kind.is_integer else parse_doubles(texts)
    if values.null_count == texts.null_count:
        return Converted(values)
    if kind.is_integer:
        return Converted(_narrow(unrounded(_parse_decimals(texts, _WHOLE)), kind))
    return Converted(pc.coalesce(values, _matching(texts, f"^{_NOT_FINITE}$").cast(pa.float64())))


def from_short_doubles(nearest: pa.DoubleArray, kind: Type) -> pa.Array | None:
    """Returns the DECIMALs that some texts stand for, given only the doubles nearest to them.

    The texts must have had up to 15 characters and no exponent. It scales and rounds the doubles,
    and checks that each result converts back to the same double. That is exact, since no two
    numbers of up to 15 digits have the same nearest double. It returns None if `kind` is no
    DECIMAL, or a value does not fit it exactly.
    """
    if kind.kind is not Kind.DECIMAL or kind.scale > _DOUBLE_DIGITS:
        return None
    words = to_decimal_words(nearest.to_numpy(), kind.scale, min(kind.digits, _DOUBLE_DIGITS))
    if words is None:
        return None
    return pa.Array.from_buffers(kind.arrow, len(nearest), [None, pa.py_buffer(words)], 0)


def from_number(values: pa.Array, kind: Type) -> Converted:
    """Converts numbers to a numeric type. One that the type cannot hold exactly becomes NULL.

    The exception is a DECIMAL, which rounds to its scale. It reads a float by its shortest digits,
    so the double nearest 0.1 becomes exactly 0.1.
    """
    if values.type == kind.arrow:
        return Converted(values)
    if pa.types.is_floating(values.type):
        if kind.kind is Kind.DECIMAL:
            return _parse_decimals(values.cast(pa.string()), kind)
        return Converted(_from_floats(values.cast(pa.float64()), kind))
    if pa.types.is_decimal(values.type):
        return _from_decimals(values, kind)
    with suppress(pa.ArrowInvalid):
        return Converted(values.cast(kind.arrow))
    if kind.kind is Kind.DOUBLE:
        nearest = values.cast(pa.float64(), safe=False)
        back = _from_floats(
            nearest, Type(Kind.BIGINT if values.type == pa.int64() else Kind.UBIGINT)
        )
        return Converted(null_unless(nearest, pc.equal(back, values)))
    return _from_decimals(values.cast(pa.decimal128(20, 0)), kind)


def _from_floats(values: pa.DoubleArray, kind: Type) -> pa.Array:
    if not kind.is_integer:
        return values
    bounds = np.iinfo(np.int64 if kind.kind is Kind.BIGINT else np.uint64)
    floats = values.to_numpy(zero_copy_only=False)
    fits = (floats >= float(bounds.min)) & (floats < float(bounds.max + 1))
    fits &= floats == np.floor(floats)
    return pa.array(np.where(fits, floats, 0).astype(bounds.dtype), mask=~fits)


def _from_decimals(values: pa.Array, kind: Type) -> Converted:
    scale = values.type.scale
    if kind.kind is Kind.DOUBLE:
        nearest = parse_doubles(values.cast(pa.string()))
        own = Type(Kind.DECIMAL, MAX_DIGITS, min(max(scale, 0), MAX_DIGITS))
        given, back = (unrounded(from_number(each, own)) for each in (values, nearest))
        return Converted(null_unless(nearest, pc.equal(given, back)))
    if kind.is_integer:
        return Converted(_narrow(unrounded(from_number(values, _WHOLE)), kind))
    if 0 <= scale <= kind.scale and values.type.precision - scale <= kind.digits - kind.scale:
        return Converted(values.cast(kind.arrow))
    return _parse_decimals(values.cast(pa.string()), kind)


def _parse_decimals(texts: pa.Array, kind: Type) -> Converted:
    whole = f"[0-9]{{1,{kind.digits - kind.scale}}}" if kind.digits > kind.scale else "0"
    fraction = rf"(?:\.[0-9]{{1,{kind.scale}}})?" if kind.scale else ""
    if not pc.match_substring_regex(texts, f"^-?{whole}{fraction}$").false_count:
        return Converted(texts.cast(kind.arrow))
    plain = _matching(texts, rf"^[+-]?{whole}(?:\.[0-9]*)?$").cast(pa.string())
    values, rounded = _round(plain, kind)
    # What is left has an exponent or too many digits, which Arrow would let overflow.
    unusual = mask_of(pc.and_(plain.is_null(), pc.match_substring_regex(texts, f"^{_NUMBER}$")))
    if unusual.any():
        spellings = texts.filter(unusual).cast(pa.string()).to_pylist()
        exact, lost = zip(*(_parse_decimal(text, kind) for text in spellings), strict=True)
        values = pc.replace_with_mask(values, pa.array(unusual), pa.array(exact, kind.arrow))
        rounded[unusual] = lost
    return Converted(values, rounded)


def _round(plain: pa.StringArray, kind: Type) -> tuple[pa.Array, Mask]:
    """Rounds texts such as `-1.255` to a DECIMAL, and also returns which of them lost digits.

    It cuts the text at the scale, and steps away from zero if the next digit is 5 or more. Arrow's
    own `round` is wrong for some wide decimals.
    """
    parts = pc.extract_regex(plain, rf"^(?P<kept>[^.]+(?:\.[0-9]{{0,{kind.scale}}})?)(?P<lost>.*)")
    kept, lost = parts.flatten()
    signs = np.where(mask_of(pc.starts_with(kept, "-")), -1, 1)
    rounds_away = mask_of(pc.greater_equal(lost, "5"))
    steps = pa.array(np.where(rounds_away, signs, 0)).cast(pa.decimal256(19, 0))
    units = pc.add(kept.cast(kind.arrow).view(_WHOLE.arrow), steps)
    units = null_unless(units, pc.less(pc.abs(units), pa.scalar(10**kind.digits, units.type)))
    rounded = mask_of(pc.and_(pc.match_substring_regex(lost, "[1-9]"), units.is_valid()))
    return units.cast(_WHOLE.arrow).view(kind.arrow), rounded


def _parse_decimal(text: str, kind: Type) -> tuple[decimal.Decimal | None, bool]:
    """Returns one text as a decimal, or None if it does not fit, and whether it was rounded."""
    context = decimal.Context(prec=kind.digits, rounding=decimal.ROUND_HALF_UP)
    try:
        given = decimal.Decimal(text)
        value = context.quantize(given, decimal.Decimal(f"1e-{kind.scale}"))
    except decimal.InvalidOperation:
        return None, False
    return value, value != given


def unrounded(converted: Converted) -> pa.Array:
    """Returns the values, with NULL for those that lost digits."""
    values, rounded = converted
    return values if rounded is None else null_unless(values, ~rounded)


def _narrow(wholes: pa.Array, kind: Type) -> pa.Array:
    """Casts whole decimals to an integer type, with NULL for those out of its range."""
    bounds = np.iinfo(np.int64 if kind.kind is Kind.BIGINT else np.uint64)
    least, most = (pa.scalar(decimal.Decimal(n), wholes.type) for n in (bounds.min, bounds.max))
    fits = pc.and_(pc.greater_equal(wholes, least), pc.less_equal(wholes, most))
    return null_unless(wholes, fits).cast(kind.arrow)


def _matching(texts: pa.Array, expression: str) -> pa.Array:
    """Returns the texts, with NULL for those that do not match the regular expression."""
    matches = pc.match_substring_regex(texts, expression)
    return null_unless(texts, matches) if matches.false_count else texts
