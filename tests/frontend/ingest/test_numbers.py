import math
import random
import re
from decimal import Decimal
from fractions import Fraction

import pyarrow as pa
import pytest

from kalends_common.catalog import types
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines import field_types
from kalends_frontend.ingest.lines.parsing import parse
from kalends_frontend.ingest.values import numbers

TARGETS = [
    types.BIGINT,
    types.UBIGINT,
    types.DOUBLE,
    *(types.decimal(*shape) for shape in [(1, 0), (3, 3), (12, 3), (38, 0), (38, 10), (38, 38)]),
]
EDGES = [0, 1, 9, 999, 2**53, 2**63, 2**64, 10**9, 10**37, 10**38]
RANGES = {types.BIGINT: range(-(2**63), 2**63), types.UBIGINT: range(2**64)}


def plainly(number: Fraction, kind):
    """The plain twin: the stored value or None, and whether it was rounded."""
    if kind.is_integer:
        fits = number.denominator == 1 and int(number) in RANGES[kind]
        return (int(number) if fits else None), False
    units = math.floor(abs(number) * 10**kind.scale + Fraction(1, 2))
    if units >= 10**kind.digits:
        return None, False
    value = Decimal(f"{'-' * (number < 0)}{units}e-{kind.scale}")
    return value, Fraction(value) != number


def outcomes(converted):
    values, rounded = converted
    values.validate(full=True)
    rounded = [False] * len(values) if rounded is None else rounded.tolist()
    return list(zip(values.to_pylist(), rounded, strict=True))


def random_text(rng):
    whole = rng.choice([str(abs(rng.choice(EDGES) + rng.randint(-1, 1))), "0", "007", ""])
    fraction = rng.choice(["", "", ".", ".0", ".5", ".0005", ".9995", ".4" + "9" * 45])
    exponent = rng.choice(["", "", "", "e3", "E-2", "e+40", "e-60", "e400", "e", "x1"])
    return rng.choice(["", "", "-", "+"]) + whole + fraction + exponent


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS, ids=str)
def test_text_is_read_by_its_digits_whatever_stands_beside_it(kind):
    def expected(text):
        if text is None or not re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", text):
            return None, False
        if kind == types.DOUBLE:
            return (float(text) if math.isfinite(float(text)) else None), False
        return plainly(Fraction(Decimal(text)), kind)

    rng = random.Random(1)
    texts = [None, *(random_text(rng) for _ in range(1_500))]
    for some in [texts, *([text] for text in texts[:300])]:
        converted = numbers.from_text(pa.array(some, pa.string()), kind)
        assert converted.values.type == kind.arrow
        assert outcomes(converted) == list(map(expected, some))


def sources():
    near = [sign * edge + step for edge in EDGES for sign in (1, -1) for step in (-1, 0, 1)]
    yield pa.array([n for n in near if n in RANGES[types.BIGINT]], pa.int64())
    yield pa.array([n for n in near if n in RANGES[types.UBIGINT]], pa.uint64())
    yield pa.array([*map(float, near), 0.1, 2.675, -0.0005, 1e-9, 1e300, math.nan, math.inf])
    for digits, scale in [(5, 2), (12, 3), (20, 4), (38, 0), (38, 20), (50, 4), (10, -2)]:
        units = [n for n in [*near, 5, 15, -1995] if abs(n) < 10 ** min(digits, 38)]
        kind = (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
        yield pa.array([Decimal(f"{n}e{-scale}") for n in units], kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TARGETS, ids=str)
def test_a_number_changes_type_exactly_or_not_at_all(kind):
    def expected(value):
        if kind == types.DOUBLE:
            same = Decimal(repr(float(value))) if isinstance(value, Decimal) else float(value)
            return (float(value) if same == value else None), False
        if not math.isfinite(value):
            return None, False
        is_by_digits = isinstance(value, float) and not kind.is_integer
        return plainly(Fraction(Decimal(repr(value)) if is_by_digits else value), kind)

    for values in sources():
        if values.type != kind.arrow:
            for some in [values, *(values[n : n + 1] for n in range(len(values)))]:
                converted = numbers.from_number(some, kind)
                assert converted.values.type == kind.arrow
                assert outcomes(converted) == list(map(expected, some.to_pylist())), some


def test_text_may_name_a_double_that_is_not_finite():
    values, _ = numbers.from_text(pa.array(["NaN", "-Infinity", "inf", "1e999"]), types.DOUBLE)
    assert str(values.to_pylist()) == "[nan, -inf, inf, None]"


def test_an_absurd_exponent_costs_nothing():
    texts = pa.array(["1e999999999999999999999", "1e-999999999", "0e999999999"])
    assert outcomes(numbers.from_text(texts, types.decimal(5, 2))) == [
        (None, False),
        (Decimal(0), True),
        (Decimal(0), False),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*TARGETS, types.decimal(15, 0), types.decimal(18, 15)], ids=str)
def test_text_is_read_the_same_by_way_of_its_nearest_doubles(kind):
    rng = random.Random(2)

    def short_text():
        digits = "".join(rng.choices("00123456789", k=rng.randint(1, 17)))
        point = max(len(digits) - rng.choice([0, 1, 3, 3, 4, 10]), 0)
        return f"{rng.choice(['', '-', '+'])}{digits[:point]}.{digits[point:]}".removesuffix(".")

    samples = [[short_text() for _ in range(rng.randint(1, 2))] for _ in range(200)]
    for some in [*samples, ["1e-999"], ["-0.0"], ["999999999.999"], ["1000000000"], ["-"]]:
        texts = pa.array(some, pa.binary())
        (points,) = parse("\n".join(f"m v={text}" for text in some).encode(), Limits())[0].values()
        (raw,) = points.fields.values()
        doubles = field_types.read(raw, types.DOUBLE)
        found = field_types.for_column(doubles, raw, types.DOUBLE, kind, None)
        assert outcomes(found) == outcomes(numbers.from_text(texts, kind)), some
