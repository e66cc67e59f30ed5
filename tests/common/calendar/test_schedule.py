from itertools import count

import numpy as np
import pytest

from kalends.errors import LimitError, OutOfRangeError, SemanticError
from kalends_common.calendar import Buckets, Calendar, Precision, Schedule, Zone, parse_duration


def in_zone(name):
    return Calendar(Zone.named(name), Precision.NS)


def schedule(calendar, every, start=None, end="0s", boundary="2011-10-31 02:30"):
    durations = (parse_duration(text, calendar.precision) for text in (every, start or every, end))
    return Schedule(calendar, calendar.parse(boundary), *durations)


UTC = in_zone("UTC")
NOW = UTC.parse("2026-01-15")
SHAPES = [("1h",), ("1cd",), ("1mo",), ("1mo3d", "2mo3d", "1mo"), ("1h", "1cd1h", "1h")]


@pytest.mark.parametrize("shape", SHAPES, ids=" ".join)
def test_scalars_columns_and_searches_follow_the_definition(calendar, shape):
    s, ns = schedule(calendar, *shape), range(-15, 70)

    def at(n, *offsets):
        return calendar.apply(s.boundary, sum((-offset for offset in offsets), s.every * n))

    times, windows = [at(n) for n in ns], [(at(n, s.start_offset), at(n, s.end_offset)) for n in ns]
    assert [s.execution_time(n) for n in ns] == s.execution_times(np.array(ns)).tolist() == times
    assert [s.window(n) for n in ns] == list(zip(*s.windows(np.array(ns)), strict=True)) == windows
    assert [s.timeout_ms(n) for n in ns] == s.timeouts_ms(np.array(ns)).tolist()
    for t in (time + nudge for time in times[1:-1] for nudge in (-1, 0, 1)):
        assert s.last_due(t) == max(n for n, time in zip(ns, times, strict=True) if time <= t)
        assert s.lower_bound(t) == next(n for n in count() if times[n + 15] >= t)
    for a, b in ((windows[30][0], windows[30][1]), (times[9] - 1, times[20] + 1)):
        pairs = zip(ns, windows, strict=True)
        assert list(s.overlapping(a, b)) == [n for n, (lo, hi) in pairs if lo < b and a < hi]


@pytest.mark.parametrize("every", ["90m", "1cd", "1mo"])
def test_windows_have_the_edges_of_group_by(calendar, every):
    s = schedule(calendar, every)
    _, starts, ends = s.buckets(1, 90, s.every, limit=90)
    grouped = Buckets.over(calendar, s.boundary, s.execution_time(90), s.every, limit=90)
    assert (starts.tolist(), ends.tolist()) == (grouped.starts.tolist(), grouped.ends.tolist())


@pytest.mark.parametrize(
    "texts",
    [("1mo", "1cd", "1cd"), ("1mo", "10cd", "7cd"), ("1y", "1mo", "1mo"), ("1cw", "1h", "23h")],
)
def test_buckets_are_added_to_the_occurrences_own_vector(calendar, texts):
    s = schedule(calendar, texts[0])
    interval, step = (parse_duration(text, calendar.precision) for text in texts[1:])
    expected = {}
    for n in range(-1, 7):
        end = s.window(n)[1]
        for k in count():
            vector = s.every * n - s.start_offset + step * k
            if (start := calendar.apply(s.boundary, vector)) >= end:
                break
            expected[n, start] = min(end, calendar.apply(s.boundary, vector + interval))
    rows = np.column_stack(s.buckets(-1, 6, interval, step, limit=999)).tolist()
    assert rows == [[n, start, end] for (n, start), end in expected.items() if start < end]


def test_buckets_are_counted_before_they_are_built():
    s, tick = schedule(UTC, "1mo"), parse_duration("1ns", Precision.NS)
    for last_n, interval in ((5, tick), (10**15, s.every)):
        with pytest.raises(LimitError, match="max_buckets"):
            s.buckets(0, last_n, interval, limit=10**6)
    assert [len(column) for column in s.buckets(1, 0, s.every, limit=1)] == [0, 0, 0]


def test_a_timeout_is_rounded_up():
    assert schedule(UTC, "1h1ns").timeout_ms(0) == 3_600_001


def test_an_occurrence_past_the_range_is_an_overflow():
    with pytest.raises(OutOfRangeError):
        schedule(UTC, "1y").execution_time(300)
    with pytest.raises(OutOfRangeError):
        schedule(UTC, "1h").windows(np.array([2**62]))


@pytest.mark.parametrize(
    ("zone", "window", "interval", "fits"),
    [
        ("Europe/Berlin", "1mo", "1cd", True),
        ("Europe/Berlin", "1mo", "1h", True),
        ("Europe/Berlin", "1y", "3mo", True),
        ("Europe/Berlin", "2cw", "1cw", True),
        ("Europe/Berlin", "1mo", "7cd", False),
        ("Europe/Berlin", "1y", "5mo", False),
        ("Europe/Berlin", "1mo", "1d", False),
        ("Europe/Berlin", "1d", "1cd", False),
        ("Australia/Lord_Howe", "1cd", "1h", False),
        ("UTC", "1mo", "1d", True),
        ("UTC", "1mo", "7h", False),
        ("UTC", "1mo", "7cd", False),
        ("UTC", "1cw", "7h", True),
        ("UTC", "30d", "1mo", False),
    ],
)
def test_an_interval_fits_only_if_it_fits_every_window(zone, window, interval, fits):
    s = schedule(in_zone(zone), window)
    assert s.divides_window(parse_duration(interval, Precision.NS)) is fits


@pytest.mark.parametrize("shape", [*SHAPES, ("1s",), ("1y",)], ids=" ".join)
def test_create_accepts_a_sound_schedule(shape):
    schedule(UTC, *shape).check(10**9, NOW)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        (("0s",), "EVERY must be positive"),
        (("1h", "1h", "-1h"), "RANGE 1h, -1h has a negative"),
        (("1mo", "30d"), "RANGE 30d and EVERY 1mo are incomparable"),
        (("1d", "1cd"), "RANGE 1cd and EVERY 1d are incomparable"),
        (("1mo", "2mo", "1mo40d"), "RANGE.* 2mo .* 1mo40d are incomparable"),
        (("1mo", "1y", "12mo"), "RANGE.* 12mo is not greater .* 12mo"),
        (("2mo", "1mo"), "RANGE 1mo is less than EVERY 2mo"),
        (("10ms",), "EVERY 10ms .* is 1s"),
        (("400y",), "EVERY 4800mo overflows"),
        (("260y",), "first occurrence"),
        (("1y", "400y"), "first occurrence"),
    ],
)
def test_create_names_the_clause_and_both_values(shape, words):
    with pytest.raises(SemanticError, match=words):
        schedule(UTC, *shape).check(10**9, NOW)
