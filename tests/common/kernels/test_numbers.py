from decimal import Decimal
from fractions import Fraction
from random import Random

import numpy as np
import pytest

from kalends_common.kernels import numbers

UNITS_NS = [1, 10**3, 10**6, 10**9]
LEAST, MOST = -(2**63) + 2, 2**63 - 2


def some_integer(random):
    """Returns an int64 of any size, often round, and often at the edge of a unit or a range."""
    edges = [0, 5 * 10**9, 5 * 10**12, 5 * 10**15, 2**63 // random.choice(UNITS_NS)]
    any_size = random.randrange(10 ** random.randrange(1, 19))
    number = random.choice([any_size, any_size // 10**6 * 10**6, *edges])
    number = random.choice([1, -1]) * number + random.choice([0, 0, 1, -1, -2])
    return min(max(number, -(2**63)), 2**63 - 1)


def plain_ticks(count, unit_ns, tick_ns):
    if not unit_ns:
        fitting = (unit for unit in reversed(UNITS_NS) if abs(count) * unit < 5 * 10**18)
        unit_ns = next(fitting, 1)
    ticks = Fraction(count * unit_ns, tick_ns)
    if not LEAST <= ticks <= MOST:
        return 0, numbers.TOO_FAR
    return (int(ticks), 0) if ticks.denominator == 1 else (0, numbers.TOO_FINE)


@pytest.mark.parametrize("tick_ns", UNITS_NS)
@pytest.mark.parametrize("unit_ns", [0, *UNITS_NS, 3_600 * 10**9])
def test_times_scale_as_fractions_would(unit_ns, tick_ns):
    random = Random(unit_ns + tick_ns)
    for _ in range(60):
        counts = [some_integer(random) for _ in range(random.randrange(8))]
        expected = [plain_ticks(count, unit_ns, tick_ns) for count in counts]
        ticks, faults = numbers.to_ticks(np.array(counts, np.int64), unit_ns, tick_ns, LEAST, MOST)
        assert (faults is None) == (not any(fault for _, fault in expected))
        faults = [0] * len(counts) if faults is None else faults.tolist()
        assert list(zip(ticks.tolist(), faults, strict=True)) == expected


def test_doubles_become_decimals_only_if_their_texts_fit_exactly():
    random = Random(1)
    for _ in range(2_000):
        digits, scale = random.randint(1, 15), random.randint(0, 6)
        values = [
            Decimal(random.randrange(-bound, bound)).scaleb(-random.randint(0, scale + 1))
            for bound in random.choices([10, 10**4, 10**14], k=random.randrange(3))
        ]
        counts = [value.scaleb(scale) for value in values]
        words = numbers.to_decimal_words(np.array(values, np.float64), scale, digits)
        if all(count == int(count) and abs(count) < 10**digits for count in counts):
            expected = b"".join(int(count).to_bytes(16, "little", signed=True) for count in counts)
            assert words.tobytes() == expected
        else:
            assert words is None


def test_bounds_are_the_least_and_the_greatest():
    random = Random(1)
    for size in range(1, 70):
        values = [some_integer(random) for _ in range(size)]
        assert numbers.bounds(np.array(values, np.int64)) == (min(values), max(values))


def test_runs_of_ids_begin_and_end_where_a_neighbour_is_missing():
    random = Random(1)
    for _ in range(500):
        start, width = random.choice([0, 77, 2**31 - 900]), random.choice([1, 9, 900])
        ids = [start + random.randrange(width) for _ in range(random.choice([0, 1, 2, 40, 400]))]
        ids += random.choices([0, 2**31 - 1], k=random.choice([0, 0, 2]))
        among = set(ids)
        edges = numbers.id_runs(np.array(ids, np.int32)).tolist()
        assert edges[0::2] == sorted(id_ for id_ in among if id_ - 1 not in among)
        assert edges[1::2] == sorted(id_ for id_ in among if id_ + 1 not in among)
