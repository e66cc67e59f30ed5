import numpy as np
import pytest

from kalends_common.calendar import Calendar, Precision, Zone

# Half-hour shifts, a skipped day, changes at midnight, negative summer time, and no rules at all.
AWKWARD = [
    ("UTC", "ns"),
    ("-03:30", "us"),
    ("Europe/Berlin", "ns"),
    ("Europe/Dublin", "us"),
    ("America/New_York", "ms"),
    ("America/Havana", "ns"),
    ("Australia/Lord_Howe", "ms"),
    ("Pacific/Apia", "ns"),
]


@pytest.fixture(params=AWKWARD, ids="-".join)
def calendar(request):
    zone, precision = request.param
    return Calendar(Zone.named(zone), Precision(precision))


@pytest.fixture
def rng():
    return np.random.default_rng(20240229)


@pytest.fixture
def modern(calendar, rng):
    """Instants from 1875 to 2065."""
    reach = 3 * 10**9 * calendar.precision.ticks_per_second
    return rng.integers(-reach, reach, 200)


@pytest.fixture
def anywhere(modern, rng):
    """Instants from the whole of int64, both of its ends included."""
    ends = [-(2**63), -(2**63) + 1, -1, 0, 2**63 - 2, 2**63 - 1]
    return np.concatenate([ends, modern, rng.integers(-(2**63), 2**63 - 1, 100)])
