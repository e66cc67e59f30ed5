import numpy as np
import pytest

from kalends.errors import LimitError, OutOfRangeError, SemanticError
from kalends_common.calendar import (
    MAX_TICKS,
    MIN_TICKS,
    UTC,
    Buckets,
    Calendar,
    Duration,
    Grid,
    Precision,
    Zone,
    parse_duration,
)

NANOS = Calendar(UTC, Precision.NS)
APIA = Calendar(Zone.named("Pacific/Apia"), Precision.NS)
DAY, MONTH = Duration(days=1), Duration(months=1)


def dates(calendar, instants):
    return [calendar.format(instant)[5:10] for instant in instants]


@pytest.mark.parametrize("width", ["7m", "1cd", "1cw", "1mo", "1y", "1mo3cd5h"])
def test_every_instant_is_in_the_bucket_that_it_is_floored_to(calendar, modern, width):
    width = parse_duration(width, calendar.precision)
    grid = Grid(calendar, calendar.parse("2024-01-31 02:30"), width)
    edges = grid.edges(np.arange(-40, 40))
    assert edges.tolist() == [calendar.apply(grid.origin, width * k) for k in range(-40, 40)]
    for instants in (modern, np.concatenate([edges, edges - 1])):
        ks = np.array([grid.index_of(instant) for instant in instants.tolist()])
        assert (grid.edges(ks) <= instants).all()
        assert (instants < grid.edges(ks + 1)).all()
        assert grid.floor(instants).tolist() == grid.edges(ks).tolist()


@pytest.mark.parametrize("width", [Duration(ticks=1), Duration(ticks=2**62 + 1), DAY, MONTH])
def test_a_grid_spans_the_whole_range_at_the_cost_of_its_rows(calendar, anywhere, width):
    grid = Grid(calendar, MIN_TICKS, width)
    expected = [grid.edge(grid.index_of(instant)) for instant in anywhere.tolist()]
    assert grid.floor(anywhere).tolist() == expected
    assert grid.starts_between(MAX_TICKS, MAX_TICKS).tolist() == [max(expected)]


@pytest.mark.parametrize("width", [Duration(ticks=1_000), MONTH])
def test_an_edge_outside_the_range_is_an_overflow(width):
    grid = Grid(NANOS, 0, width)
    with pytest.raises(OutOfRangeError):
        grid.floor(np.array([0, MIN_TICKS]))
    for k in (MIN_TICKS, 2**62, MAX_TICKS):
        with pytest.raises(OutOfRangeError):
            grid.edges(np.array([0, k]))


@pytest.mark.parametrize("width", [Duration(), -DAY, MONTH - DAY])
def test_a_width_must_be_positive(width):
    with pytest.raises(SemanticError, match="positive"):
        Grid(NANOS, 0, width)
    with pytest.raises(SemanticError, match="positive"):
        Buckets.over(NANOS, 0, 1, DAY, width, limit=10)


def test_every_edge_comes_from_the_origin_and_the_last_bucket_is_cut():
    start, end = NANOS.parse("2024-01-31"), NANOS.parse("2024-04-02")
    buckets = Buckets.over(NANOS, start, end, MONTH, limit=3)
    assert dates(NANOS, buckets.starts) == ["01-31", "02-29", "03-31"]
    assert dates(NANOS, buckets.ends) == ["02-29", "03-31", "04-02"]
    assert dates(NANOS, buckets.cuts()) == ["01-31", "02-29", "03-31", "04-02"]


def test_a_skipped_day_is_never_shown():
    start, end = APIA.parse("2011-12-29"), APIA.parse("2012-01-02")
    expected = ["12-29", "12-31", "01-01"]
    assert dates(APIA, Grid(APIA, start, DAY).starts_between(start, end - 1)) == expected
    assert dates(APIA, Buckets.over(APIA, start, end, DAY, limit=9).starts) == expected
    sliding = Buckets.over(APIA, start, end, DAY * 2, DAY, limit=9)
    assert dates(APIA, sliding.starts) == expected
    assert dates(APIA, sliding.ends) == ["12-31", "01-02", "01-02"]


@pytest.mark.parametrize("width", [Duration(ticks=MAX_TICKS), MONTH, Duration(months=MAX_TICKS)])
def test_an_end_past_the_range_is_cut_like_any_other(width):
    buckets = Buckets.over(NANOS, MAX_TICKS - 5, MAX_TICKS, width, limit=1)
    assert (buckets.starts.tolist(), buckets.ends.tolist()) == ([MAX_TICKS - 5], [MAX_TICKS])


def test_too_many_buckets_are_counted_and_never_built():
    tick = Duration(ticks=1)
    assert Grid(NANOS, 0, tick).count_between(MIN_TICKS, MAX_TICKS) == 2**64
    with pytest.raises(LimitError, match="max_buckets"):
        Buckets.over(NANOS, MIN_TICKS, MAX_TICKS, tick, limit=10**6)


@pytest.mark.parametrize(("end", "width", "step"), [(40, 5, 5), (40, 7, 2), (40, 2, 7), (0, 1, 1)])
def test_a_row_is_assigned_to_each_bucket_that_holds_it(end, width, step, rng):
    buckets = Buckets.over(NANOS, 0, end, Duration(ticks=width), Duration(ticks=step), limit=99)
    instants = rng.integers(-5, 45, 100)
    holds = (buckets.starts <= instants[:, None]) & (instants[:, None] < buckets.ends)
    assert np.array_equal(buckets.assign(instants), np.nonzero(holds))
    assert buckets.count_assignments(instants).tolist() == holds.sum(axis=1).tolist()
