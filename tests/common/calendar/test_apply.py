import csv
from pathlib import Path

import numpy as np
import pytest

from kalends.errors import OutOfRangeError
from kalends_common.calendar import (
    MAX_TICKS,
    MIN_TICKS,
    UTC,
    Calendar,
    Duration,
    Grid,
    Precision,
    Zone,
)

VECTORS = list(
    csv.DictReader(Path(__file__).with_name("calendar-vectors.csv").read_text().splitlines())
)
BERLIN = Calendar(Zone.named("Europe/Berlin"), Precision.NS)


@pytest.mark.parametrize("precision", Precision)
@pytest.mark.parametrize("zone", sorted({row["zone"] for row in VECTORS}))
def test_both_paths_give_what_java_time_gives(zone, precision):
    calendar = Calendar(Zone.named(zone), precision)
    rows = [row for row in VECTORS if row["zone"] == zone]
    origins = [calendar.parse(row["origin"]) for row in rows]
    parts = [
        (int(row["months"]), int(row["days"]), int(row["fixed_s"]) * precision.ticks_per_second)
        for row in rows
    ]
    expected = [calendar.parse(row["result"]) for row in rows]
    pairs = zip(origins, parts, strict=True)
    assert [calendar.apply(origin, Duration(*part)) for origin, part in pairs] == expected
    assert calendar.apply_column(np.array(origins), *np.array(parts).T).tolist() == expected


def test_a_column_gives_and_refuses_what_a_scalar_does(calendar, anywhere, rng):
    scale = rng.choice([0, 1, 1, 1, 10**3, 10**8, 10**16], (len(anywhere), 3))
    parts = rng.integers(-40, 40, scale.shape) * scale
    expected = {}
    for row, (instant, part) in enumerate(zip(anywhere.tolist(), parts.tolist(), strict=True)):
        try:
            expected[row] = calendar.apply(instant, Duration(*part))
        except OutOfRangeError:
            with pytest.raises(OutOfRangeError):
                calendar.apply_column(np.array([instant]), *part)
    rows = list(expected)
    assert calendar.apply_column(anywhere[rows], *parts[rows].T).tolist() == [*expected.values()]


def test_the_ends_of_the_range_are_reachable_and_never_passed(calendar):
    for end, outward in ((MAX_TICKS, 1), (MIN_TICKS, -1)):
        inside = calendar.apply(end, Duration(days=-outward))
        assert calendar.apply_column(np.array([inside]), 0, outward, 0).tolist() == [end]
        with pytest.raises(OutOfRangeError):
            calendar.apply_column(np.array([inside]), 0, outward, outward)
        with pytest.raises(OutOfRangeError):
            calendar.apply(end, Duration(ticks=outward))


def test_a_fixed_duration_keeps_the_second_pass_of_an_overlap():
    second_pass = BERLIN.parse("2024-10-27 02:30+01:00")
    moved = BERLIN.apply_column(np.array([second_pass] * 2), 0, np.array([0, 1]), 5)
    assert moved.tolist() == [second_pass + 5, BERLIN.parse("2024-10-28 02:30") + 5]


def test_wall_clock_times_are_classified_and_resolved_like_at_zone():
    wall = Calendar(UTC, Precision.NS)
    local = np.array([wall.parse(f"2024-{day} 02:30") for day in ("03-31", "10-27", "07-01")])
    in_gap, in_overlap = BERLIN.classify_local(local)
    assert (in_gap.tolist(), in_overlap.tolist()) == ([True, False, False], [False, True, False])
    for later, autumn in ((False, "+02:00"), (True, "+01:00")):
        assert BERLIN.format_column(BERLIN.resolve(local, later=later)).to_pylist() == [
            "2024-03-31T03:30:00+02:00",
            f"2024-10-27T02:30:00{autumn}",
            "2024-07-01T02:30:00+02:00",
        ]


def test_a_wall_clock_past_the_range_is_an_overflow():
    with pytest.raises(OutOfRangeError):
        BERLIN.to_local(np.array([MAX_TICKS]))
    with pytest.raises(OutOfRangeError):
        BERLIN.resolve(np.array([MIN_TICKS]))


def test_a_clock_reading_is_floored_to_a_tick():
    calendar = Calendar(UTC, Precision.MS)
    assert [calendar.from_nanos(ns) for ns in (1_999_999, -1)] == [1, -1]


def test_an_empty_column_gives_an_empty_column(calendar):
    empty = np.empty(0, np.int64)
    grid = Grid(calendar, 0, Duration(months=1))
    results = [calendar.apply_column(empty, 1, 1, 1), calendar.to_local(empty)]
    results += [calendar.resolve(empty), grid.floor(empty), grid.edges(empty)]
    results += [calendar.parse_column(calendar.format_column(empty))]
    assert [len(result) for result in results] == [0] * 6
