import random
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING
from kalends_common.limits import KIB, MIB, Limits
from kalends_common.plan.expressions import Call, Ref
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    FixedSlices,
    Fragment,
    ListedSlices,
    PartialAggregate,
)
from kalends_datanode.scan import seeking
from kalends_datanode.scan.pruning.pruner import Pruner
from kalends_datanode.storage.rows import segments
from tests.datanode.rig import METER, Rig, rows_in, site_is

SPAN = 3_000
KWH = Ref("kwh", BIGINT)
AGGREGATES = tuple(PartialAggregate(function, KWH) for function in AggregateFunction)


def change(rig, pick, values, *, deletes):
    start = pick.randrange(SPAN)
    times = range(start, min(SPAN, start + pick.choice([3, 150])), pick.choice([1, 1, 7]))
    sites = pick.sample("abcd", pick.randint(1, 3))
    rig.write([(time, site, pick.choice(values)) for site in sites for time in times])
    if pick.random() < 0.6:
        rig.flush()
    if deletes:
        rig.delete((TimeRange(start, start + 5),), pick.choice([None, site_is("a")]))


def random_fragment(pick):
    first = pick.randrange(SPAN)
    ranges = (TimeRange(first, first + pick.choice([0, 40, 400, 400, 1_500])),)
    condition = Call("or", tuple(map(site_is, pick.sample("abcdz", 2))), BOOLEAN)
    listed = ListedSlices(np.arange(0, SPAN, 9), 2 * SPAN)
    slices = pick.choice([None, FixedSlices(3, 5), FixedSlices(0, 500), listed])
    if pick.random() < 0.4:
        return Fragment(ranges, condition, columns=("time", "site", "kwh"))
    return Fragment(ranges, condition, aggregation=Aggregation(("site",), slices, AGGREGATES))


def outcome(rig, fragment):
    responses = list(rig.stream(METER, fragment))
    stats = responses[-1].stats
    stats.elapsed_us = stats.bytes_decoded = 0
    return sorted(rows_in(responses, METER, fragment), key=repr), stats


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "values"), [(0, [None, -3, 1, 8]), (1, [-3, 1, 8]), (2, [None, 2**40, *range(60)])]
)
def test_seeking_gives_the_rows_and_counts_of_a_full_scan(rig, monkeypatch, seed, values):
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 16)
    pick, found, read = random.Random(seed), [], seeking.read
    monkeypatch.setattr(seeking, "read", lambda *given: found.extend(given[0]) or read(*given))
    for step in range(15):
        change(rig, pick, values, deletes=step >= 12)
        for fragment in (random_fragment(pick) for _ in range(12)):
            quick = outcome(rig, fragment)
            with monkeypatch.context() as plainly:
                plainly.setattr(seeking, "suits", lambda *_: False)
                assert quick == outcome(rig, fragment), fragment
    assert len(found) > 20


@pytest.mark.parametrize("later", [300, 2**40, None])
def test_a_slice_that_spans_two_files_has_the_rows_of_both(rig, later):
    for rows in ([(1, "a", 2), (1, "b", 3)], [(2, "a", later), (2, "b", 4), (11, "b", 5)]):
        rig.write(rows)
        rig.flush()
    sums = Aggregation(
        ("site",), FixedSlices(0, 10), (PartialAggregate(AggregateFunction.SUM, KWH),)
    )
    both = Call("or", (site_is("a"), site_is("b")), BOOLEAN)
    rows, stats = outcome(rig, Fragment((TimeRange(0, 20),), both, aggregation=sums))
    assert rows == [(0, "a", 2 + (later or 0)), (0, "b", 7), (10, "b", 5)]
    assert stats.files_read > 1


def test_the_long_texts_of_one_series_are_not_all_held_at_once(tmp_path):
    columns = (*METER.columns[:2], Column("note", STRING))
    table = replace(METER, columns=columns, shard_duration=SPAN)
    with Rig(tmp_path / "data", table) as rig:
        rig.write([(time, "a", f"{time:{32 * KIB}}") for time in range(2_048)], table)
        rig.flush()
        rig.limits = Limits(memory_bytes=64 * MIB)
        rig.restart()
        fragment = Fragment((TimeRange(0, SPAN),), site_is("a"), columns=("time", "note"))
        before = pa.total_allocated_bytes()
        held = [pa.total_allocated_bytes() - before for _ in rig.stream(table, fragment)]
    assert max(held) < 32 * MIB


def test_late_rows_of_a_few_series_are_merged_without_a_full_scan(rig, monkeypatch):
    rig.write([(time, site, time) for site in "ab" for time in (1, 5, 9)])
    rig.flush()
    rig.write([(5, "a", 50), (9, "a", None), (7, "b", 70), (30, "b", 1)])
    monkeypatch.delattr(Pruner, "selection_groups")
    both = Call("or", (site_is("a"), site_is("b")), BOOLEAN)
    rows, _ = outcome(rig, Fragment((TimeRange(2, 20),), both, columns=("site", "time", "kwh")))
    assert rows == [("a", 5, 50), ("a", 9, 9), ("b", 5, 5), ("b", 7, 70), ("b", 9, 9)]
