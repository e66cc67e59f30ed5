"""Evenly spaced rows, read without their times, against the plain scan."""

import random
from dataclasses import replace

import numpy as np
import pytest

from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import BIGINT, STRING
from kalends_common.plan.expressions import Call, Ref
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    FixedSlices,
    Fragment,
    ListedSlices,
    PartialAggregate,
)
from kalends_datanode.scan import evenly_spaced
from kalends_datanode.scan.aggregation import reductions
from kalends_datanode.storage.rows import segments
from tests.datanode.rig import METER, Rig

KWH = Ref("kwh", BIGINT)
TABLE = replace(METER, shard_duration=10_000)
AGGREGATES = [
    PartialAggregate(AggregateFunction.COUNT, None),
    PartialAggregate(AggregateFunction.SUM, Call("*", (KWH, KWH), BIGINT)),
    *(
        PartialAggregate(each, KWH)
        for each in (AggregateFunction.COUNT, AggregateFunction.SUM, AggregateFunction.MIN)
    ),
]


def readings(pick, site):
    """Spells of one step and one size of value, some with a gap between them or a NULL."""
    time = pick.randrange(-600, -500)
    while time < 600:
        step, size = pick.choice([1, 3, 3, 10]), pick.choice([2**7, 2**7, 2**15, 2**31])
        values = [-size, size - 1, pick.choice([0, 0, 0, size, None])]
        for _ in range(pick.randrange(1, 200)):
            yield (time := time + step), site, pick.choice(values)
        time += pick.choice([0, 0, 1, 40])


@pytest.mark.parametrize("seed", range(4))
def test_aggregates_are_those_of_a_scan_that_reads_every_time(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(evenly_spaced, "MIN_ROWS", 0)
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 50)
    monkeypatch.setattr(segments, "MAX_SEGMENT_ROWS", 20)
    pick, calls, read = random.Random(seed), [], evenly_spaced.read
    monkeypatch.setattr(evenly_spaced, "read", lambda *given: calls.append(given) or read(*given))
    with Rig(tmp_path, TABLE) as rig:
        rig.write([row for site in "abcd" for row in readings(pick, site)])
        rig.flush()
        for _ in range(40):
            starts = np.array(
                [-700, *sorted(pick.sample(range(-650, 700), pick.choice([0, 3, 30])))]
            )
            fixed = FixedSlices(pick.randrange(-50, 50), pick.choice([1, 3, 7, 60, 500]))
            slices = pick.choice([None, fixed, fixed, ListedSlices(starts, 9_000)])
            aggregates = tuple(pick.sample(AGGREGATES, pick.randint(1, 3)))
            fragment = Fragment(
                (TimeRange(*sorted(pick.choices(range(-700, 900), k=2))),),
                aggregation=Aggregation(pick.choice([(), ("site",)]), slices, aggregates),
            )
            plain = rig.scan(TABLE, replace(fragment, is_plain=True))
            assert sorted(rig.scan(TABLE, fragment)) == sorted(plain)
    assert len(calls) > 20


def test_the_cache_keeps_a_byte_for_each_small_reading_and_none_for_its_time(tmp_path):
    with Rig(tmp_path, TABLE) as rig:
        rig.write([(time, site, time % 100) for site in "abcdefgh" for time in range(10_000)])
        rig.flush()
        total = Aggregation((), FixedSlices(0, 70), (PartialAggregate(AggregateFunction.SUM, KWH),))
        sums = rig.scan(TABLE, Fragment(aggregation=total))
        assert sum(each for _, each in sums) == 8 * 100 * sum(range(100))
        assert 80_000 < rig.cache.used_bytes < 2 * 80_000


def test_a_file_whose_index_does_not_say_which_segments_are_even_has_its_times_read(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 50)
    monkeypatch.setattr(segments, "MAX_SEGMENT_ROWS", 20)
    with Rig(tmp_path, TABLE) as rig:
        rig.write([row for site in "ab" for row in readings(random.Random(site), site)])
        rig.flush()
        for file in rig.contents(TABLE).files.all:
            footer = file.read_footer()
            stored = file.read_evenly_spaced(footer).tolist()
            assert {*stored} == {True, False}
            assert file.read_evenly_spaced(replace(footer, evenly_spaced=b"")).tolist() == stored


def test_long_texts_are_held_a_stripe_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 100)
    table = replace(TABLE, columns=(*TABLE.columns, Column("note", STRING)))
    greatest = Aggregation(
        (), None, (PartialAggregate(AggregateFunction.MAX, Ref("note", STRING)),)
    )
    sizes, reduce = [], reductions.reduce

    def noted(aggregate, values, *rest):
        sizes.append(values.nbytes)
        return reduce(aggregate, values, *rest)

    monkeypatch.setattr(reductions, "reduce", noted)
    with Rig(tmp_path, table) as rig:
        rig.write([(time, "a", 0, f"{time:01000}") for time in range(10_000)], table)
        rig.flush()
        assert rig.scan(table, Fragment(aggregation=greatest)) == [(f"{9_999:01000}",)]
    assert max(sizes) < sum(sizes) // 2
