"""What each level skips. That skipping changes no result is the model test's job."""

from dataclasses import replace

import pyarrow as pa
import pytest

from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP
from kalends_common.plan.expressions import Call, Literal, Ref
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    DynamicFilter,
    FixedSlices,
    Fragment,
    Head,
    HeadOrder,
    PartialAggregate,
)
from kalends_common.plan.key_filters import KeyFilter
from kalends_common.plan.key_filters.ordinals import ordinals_of
from kalends_datanode.scan import pipeline
from kalends_datanode.scan.reading import sources
from kalends_datanode.storage import memtable
from kalends_datanode.storage.index import matching
from kalends_datanode.storage.index.series import SeriesSnapshot
from kalends_datanode.storage.rows import segments
from tests.datanode.rig import METER, REGION, REGIONS, Rig, rows_in, site_is

TIME, SITE, KWH = Ref("time", TIMESTAMP), Ref("site", STRING), Ref("kwh", BIGINT)
TABLE = replace(METER, shard_duration=4_000)
ALL = Fragment(columns=tuple(TABLE.by_name))
ROWS = 6 * 12_000


def total(*, slices=None, function=AggregateFunction.SUM, tags=()):
    return Fragment(aggregation=Aggregation(tags, slices, (PartialAggregate(function, KWH),)))


def above(value):
    return Call(">", (KWH, Literal(value, BIGINT)), BOOLEAN)


@pytest.fixture
def rig(tmp_path):
    """Three shards in each of two regions, each a file of three chunks of four segments."""
    with Rig(tmp_path, TABLE) as started:
        for region, sites in zip(REGIONS, ("abc", "def"), strict=True):
            rows = [(time, site, time) for site in sites for time in range(12_000)]
            started.write(rows, region=region)
        started.flush()
        yield started


def test_each_level_says_how_many_there_were_and_how_many_were_read(rig):
    fragment = Fragment((TimeRange(4_990, 5_009),), site_is("b"), above(4_994), ("kwh",))
    stats = rig.stats(fragment, regions=REGIONS[:1], skipped_region_ids=REGIONS[1:])
    levels = ("shard_groups", "shards", "files", "series", "chunks", "segments", "rows")
    found = [(getattr(stats, f"{x}_read"), getattr(stats, f"{x}_total")) for x in levels]
    assert found == [(1, 3), (1, 6), (1, 6), (1, 6), (1, 18), (2, 72), (2_000, ROWS)]
    assert stats.rows_matched == 15


def test_a_field_condition_skips_segments_unless_the_scan_is_plain(rig):
    fragment = replace(ALL, series_condition=site_is("a"), row_condition=above(10_999))
    assert rig.stats(fragment).rows_read == 1_000
    assert rig.stats(replace(fragment, is_plain=True)).rows_read == ROWS


def test_other_fields_are_decoded_only_where_some_row_meets_the_condition(tmp_path):
    table = replace(METER, columns=(*METER.columns, Column("volts", BIGINT)), shard_duration=10**6)
    with Rig(tmp_path, table) as rig:
        rig.write([(time, "a", time % 2 * 10, -time) for time in range(5_000)], table)
        rig.flush()
        for kwh, rows, columns in ((5, 0, 2), (10, 2_500, 3)):
            condition = Call("=", (KWH, Literal(kwh, BIGINT)), BOOLEAN)
            stats = rig.stats(Fragment(row_condition=condition, columns=("volts",)), table=table)
            assert (stats.rows_read, stats.rows_matched) == (5_000, rows)
            assert stats.bytes_decoded == columns * 8 * 5_000


def test_segments_inside_a_slice_are_summarised_and_those_across_an_edge_are_read(rig):
    stats = rig.stats(total())
    assert (stats.segments_summarised, stats.rows_read, stats.bytes_decoded) == (72, 0, 0)
    stats = rig.stats(total(slices=FixedSlices(500, 6_000)))
    assert (stats.segments_summarised, stats.segments_read) == (60, 12)


@pytest.mark.parametrize("is_flushed", [False, True])
def test_late_rows_cost_only_the_queries_on_their_own_times(rig, is_flushed):
    rig.write([(10, "a", 0), (3_990, "a", 0), (12_000, "a", 0)])
    if is_flushed:
        rig.flush()
        kinds = [(file.entry.rows, file.entry.is_ordered) for file in rig.contents().files.all]
        assert sum(rows for rows, is_ordered in kinds if not is_ordered) == 2
    between = rig.stats(replace(total(), time_ranges=(TimeRange(1_000, 2_999),)))
    assert (between.rows_read, between.files_read) == (0, 2)
    assert rig.stats(total()).rows_read == 2 * 1_001 + 1


@pytest.mark.parametrize(("order", "time"), [(HeadOrder.LATEST, 11_999), (HeadOrder.EARLIEST, 0)])
def test_a_head_reads_one_segment_of_each_series_and_opens_no_other_shard(rig, order, time):
    for file in rig.contents().files.all:
        if not file.times.first <= time <= file.times.last:
            file.path.unlink()
    fragment = replace(ALL, head=Head(2, order))
    assert {row[0] for row in rig.scan(TABLE, fragment)} == {time}
    assert rig.stats(fragment).segments_read == 6


def test_a_head_goes_on_until_enough_rows_meet_its_condition(rig):
    rare = Call(
        "=", (Call("%", (KWH, Literal(5_000, BIGINT)), BIGINT), Literal(1, BIGINT)), BOOLEAN
    )
    fragment = Fragment(series_condition=site_is("a"), row_condition=rare, columns=("time",))
    found = rig.scan(TABLE, replace(fragment, head=Head(2, HeadOrder.LATEST)))
    assert sorted(found)[-2:] == [(5_001,), (10_001,)]


def test_a_head_in_any_order_stops_in_the_first_file(rig):
    fragment = replace(ALL, head=Head(3, HeadOrder.ANY))
    assert (len(rig.scan(TABLE, fragment)), rig.stats(fragment).files_read) == (3, 1)


def test_the_last_row_of_each_series_comes_from_its_last_segment(rig):
    rig.write([(5, "silent since", 5)])
    last = total(function=AggregateFunction.LAST, tags=("site",))
    expected = [*((site, 11_999, 11_999) for site in "abcdef"), ("silent since", 5, 5)]
    assert sorted(rig.scan(TABLE, last)) == expected
    stats = rig.stats(last)
    assert stats.segments_read + stats.segments_summarised == 7


def test_a_last_segment_is_merged_with_one_that_ends_where_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(memtable, "SPARE_CUTS", 0)
    with Rig(tmp_path, TABLE) as rig:
        rig.write([(0, "a", 60), (5, "a", 100)])
        rig.flush()
        rig.write([(5, "a", 1), (9, "a", 1)])
        last = replace(total(function=AggregateFunction.LAST), row_condition=above(50))
        assert rig.scan(TABLE, last) == [(60, 0)]


def test_a_condition_on_a_tag_is_evaluated_once_for_each_of_its_values(tmp_path, monkeypatch):
    table = replace(TABLE, columns=(*TABLE.columns, replace(TABLE.columns[1], name="kind")))
    lengths, mask = [], matching.engine.mask
    monkeypatch.setattr(
        matching.engine, "mask", lambda *args: lengths.append(args[2]) or mask(*args)
    )
    with Rig(tmp_path, table) as rig:
        rig.write([(0, str(site), 1, "ab"[site % 2]) for site in range(2_000)], table)
        like = Call("like", (Ref("kind", STRING), Literal("a%", STRING)), BOOLEAN)
        assert len(rig.scan(table, replace(ALL, series_condition=like))) == 1_000
        assert len(rig.scan(table, replace(ALL, series_condition=site_is("7")))) == 1
    assert lengths == [2]


@pytest.mark.parametrize("low", [">", ">="])
@pytest.mark.parametrize("high", ["<", "<="])
@pytest.mark.parametrize("edges", [("b", "é"), ("bb", "cc"), ("c", "a"), ("", "\U0001f600")])
def test_a_range_of_a_tag_is_found_by_bisection(low, high, edges, monkeypatch):
    sites = pa.array(["c", None, "é", "a", "b", "", "c", "\uffff"])
    series = SeriesSnapshot(len(sites), {"site": sites})
    tests = zip((low, high), edges, strict=True)
    bounds = tuple(Call(test, (SITE, Literal(edge, STRING)), BOOLEAN) for test, edge in tests)
    condition = Call("and", bounds, BOOLEAN)
    expected = matching.matching_plainly(series, condition).tolist()
    monkeypatch.delattr(matching.engine, "mask")
    assert matching.matching(series, condition).tolist() == expected


def listing(key, *values):
    ordinals = ordinals_of(pa.array(values, key.type.arrow), key.type)
    return KeyFilter.listing(key.type, ordinals, keeps_null=False)


@pytest.mark.parametrize(
    ("key", "value", "files", "segments_read"),
    [(SITE, "b", 3, 12), (TIME, 7, 2, 6), (KWH, 7, 2, 6)],
)
def test_a_dynamic_filter_skips_files_and_segments(rig, key, value, files, segments_read):
    rig.push("query", 1, listing(key, value))
    fragment = replace(ALL, dynamic_filters=(DynamicFilter(1, key, is_awaited=True),))
    responses = list(rig.stream(TABLE, fragment, query_id="query"))
    stats, kept = responses[-1].stats, len(rows_in(responses, TABLE))
    assert (stats.files_read, stats.segments_read) == (files, segments_read)
    assert responses[-1].filters[1].rows_saved == ROWS - kept


def test_an_update_reaches_a_scan_that_is_inside_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_STRIPE_GROUPS", 4)
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 250)
    monkeypatch.setattr(pipeline, "SMALL_RUN_ROWS", 1)
    with Rig(tmp_path, TABLE) as rig:
        rig.write([(time, site, 1) for site in "abcd" for time in range(1_000)], region=REGION)
        rig.flush()
        fragment = replace(ALL, dynamic_filters=(DynamicFilter(1, SITE, is_awaited=False),))
        stream = rig.stream(TABLE, fragment, query_id="query")
        responses = [next(stream)]
        rig.push("query", 1, listing(SITE, "c"))
        responses += stream
    assert {row[1] for row in rows_in(responses, TABLE)} == {"a", "c"}
    assert responses[-1].stats.rows_read == 2_000
