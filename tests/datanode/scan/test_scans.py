import numpy as np
import pytest

from kalends.errors import CancelledError, OutOfRangeError
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.types import BIGINT, BOOLEAN
from kalends_common.plan.expressions import Call, Literal, Ref
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    FixedSlices,
    Fragment,
    ListedSlices,
    PartialAggregate,
)
from kalends_datanode.storage.rows import sorting
from tests.datanode import rig as rigs
from tests.datanode.rig import METER, REGIONS, Rig, site_is

KWH = Ref("kwh", BIGINT)
SUM = (PartialAggregate(AggregateFunction.SUM, KWH),)


@pytest.fixture
def filled(rig):
    """Three shards in each of two regions, each with a file of three chunks of 1,000 rows."""
    for region, sites in zip(REGIONS, ("abc", "def"), strict=True):
        rig.write([(time, site, 1) for site in sites for time in range(3_000)], region=region)
    rig.flush()
    return rig


def test_a_scan_reads_one_chunk_for_one_series_in_one_shard(filled):
    fragment = Fragment((TimeRange(1_000, 1_009),), site_is("b"), columns=("time",))
    stats = filled.stats(fragment)
    assert (stats.shards_read, stats.shards_total) == (1, 6)
    assert (stats.files_read, stats.files_total) == (1, 6)
    assert (stats.segments_read, stats.segments_total) == (1, 18)
    assert stats.rows_read == 1_000
    both = filled.stats(Fragment(fragment.time_ranges, site_is("b"), columns=("time", "kwh")))
    assert 0 < stats.bytes_decoded < both.bytes_decoded


@pytest.mark.parametrize(
    "fragment",
    [
        Fragment(series_condition=site_is("nowhere"), columns=("kwh",)),
        Fragment((TimeRange(-9, -1), TimeRange(3_000, 9_000)), columns=("kwh",)),
        Fragment((), columns=("kwh",)),
    ],
)
def test_a_scan_that_can_match_nothing_opens_no_file(filled, fragment):
    for path in filled.files():
        path.unlink()
    (response,) = filled.stream(METER, fragment)
    assert (response.stats.shards_read, response.stats.rows_read) == (0, 0)


def test_a_group_is_shipped_once_however_many_series_files_and_regions_hold_it(filled):
    fragment = Fragment(aggregation=Aggregation((), FixedSlices(0, 2_000), SUM))
    assert sorted(filled.scan(METER, fragment)) == [(0, 12_000), (2_000, 6_000)]


def test_listed_slices_that_fall_short_are_answered_with_the_range_to_cover(filled):
    def listed(starts, last, **conditions):
        slices = ListedSlices(np.array(starts, np.int64), last)
        fragment = Fragment(**conditions, aggregation=Aggregation((), slices, SUM))
        return list(filled.stream(METER, fragment))

    for starts, last in [([1], 2_999), ([0], 2_998), ([], 0)]:
        (only,) = listed(starts, last)
        assert TimeRange.from_proto(only.uncovered) == (0, 2_999)
    filled.write([(10**6, "late", 1)])
    assert listed([0], 2_999, series_condition=site_is("a"))[-1].HasField("stats")
    assert listed([5], 9, time_ranges=(TimeRange(5, 9),))[-1].HasField("stats")


def test_only_segments_that_overlap_are_merged(filled, monkeypatch):
    merged, merge = [], sorting.merge
    monkeypatch.setattr(
        sorting, "merge", lambda runs, table: merged.extend(runs) or merge(runs, table)
    )
    filled.write([(1_500, "b", 11)])
    assert filled.scan(METER, Fragment(aggregation=Aggregation((), None, SUM))) == [(18_010,)]
    assert 2 <= sum(map(len, merged)) <= 1_001


def test_an_expression_never_sees_a_row_that_an_earlier_condition_leaves_out(rig):
    huge = 2**63 - 1
    rig.write([(1, "a", 1), (2, "a", huge), (3, "a", 2), (1, "b", huge)])
    doubled = Call("+", (KWH, KWH), BIGINT)
    positive = Call(">", (doubled, Literal(0, BIGINT)), BOOLEAN)
    ranges = (TimeRange(1, 1), TimeRange(3, 3))
    assert rig.scan(METER, Fragment(ranges, site_is("a"), positive, ("kwh",))) == [(1,), (2,)]
    total = Aggregation((), None, (PartialAggregate(AggregateFunction.SUM, doubled),))
    small = Call("<", (KWH, Literal(9, BIGINT)), BOOLEAN)
    assert rig.scan(METER, Fragment(row_condition=small, aggregation=total)) == [(6,)]
    with pytest.raises(OutOfRangeError):
        rig.scan(METER, Fragment(aggregation=total))


def test_a_cancelled_aggregation_stops_before_it_has_read_everything(filled):
    call = rigs.Call()
    call.active = False
    with pytest.raises(CancelledError):
        next(filled.stream(METER, Fragment(aggregation=Aggregation((), None, SUM)), call))
    assert filled.cache.used_bytes < 2 * 3_000 * 16


def test_long_tags_are_shipped_in_small_batches(rig):
    rig.write([(time, "x" * 100_000, time) for time in range(200)])
    sizes = [len(response.batch) for response in rig.stream()]
    assert sum(sizes) > 200 * 100_000
    assert max(sizes) < 5 << 20


def test_the_cache_stays_within_its_budget(tmp_path):
    with Rig(tmp_path, memory_bytes=400_000) as rig:
        for shard in range(6):
            rig.write([(shard * 1_000 + time, site, 1) for site in "abc" for time in range(1_000)])
            rig.flush()
        assert len(rig.rows()) == 18_000
        assert 0 < rig.cache.used_bytes <= 100_000
