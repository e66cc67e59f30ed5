"""Thin corrections are merged in the background, at a bounded cost in writes and in memory."""

from dataclasses import replace

import pytest

from kalends_common.catalog.types import BIGINT
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import AggregateFunction, Aggregation, Fragment, PartialAggregate
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage import maintenance
from kalends_datanode.storage.region import store
from kalends_datanode.storage.region.flusher import THIN_INTERVAL_MS
from kalends_datanode.storage.rows import segments
from kalends_datanode.storage.table.corrections import LATE_MS, REST_MS
from kalends_datanode.storage.table.merging import Merger, decoded_bytes
from tests.datanode.rig import METER, REGION, Rig, site_is

SHARD_MS = 1_000 * LATE_MS
TABLE = replace(METER, shard_duration=SHARD_MS)
SUM = Fragment(
    aggregation=Aggregation(
        tags=(),
        slices=None,
        aggregates=(PartialAggregate(AggregateFunction.SUM, Ref("kwh", BIGINT)),),
    )
)


class Meters:
    """Three sites' readings, 1,000 of each to a shard, beside the values that they must have."""

    def __init__(self, rig):
        self.rig = rig
        self.kwh = {}

    def write(self, steps, kwh, sites="abc"):
        written = {(step * LATE_MS, site): kwh for step in steps for site in sites}
        self.rig.write([(*key, kwh) for key in written], TABLE)
        self.kwh |= written

    def wait(self, duration_ms):
        self.rig.now_ms += duration_ms
        self.rig.settle()

    def rows_read(self):
        """Checks the rows and their sum, and returns how many the sum had to read."""
        assert self.rig.rows(TABLE) == sorted((*key, kwh) for key, kwh in self.kwh.items())
        assert self.rig.scan(TABLE, SUM) == [(sum(self.kwh.values()),)]
        return self.rig.stats(SUM, TABLE).rows_read

    @property
    def files(self):
        return self.rig.contents(TABLE).files.all


@pytest.fixture
def meters(tmp_path, monkeypatch):
    """Three shards, each in one file."""
    monkeypatch.setattr(store, "MIN_CORRECTED_ROWS", 5_000)
    with Rig(tmp_path, TABLE) as rig:
        rig.now_ms = 4_001 * LATE_MS
        meters = Meters(rig)
        meters.write(range(3_000), 1)
        rig.flush()
        assert len(meters.files) == 3
        yield meters


def test_unflushed_corrections_cost_no_pre_aggregates_after_a_rest(meters):
    untouched = meters.files[1]
    meters.write([5, 2_500], 7, "b")
    meters.wait(REST_MS - 1)
    assert meters.rows_read()
    meters.wait(maintenance.THIN_CHECK_MS)
    assert not meters.rows_read()
    assert [file is untouched for file in meters.files] == [False, True, False]
    meters.rig.restart()
    assert not meters.rows_read()


def test_a_deleted_row_costs_no_pre_aggregates_after_a_rest(meters):
    meters.rig.delete([(5 * LATE_MS, 5 * LATE_MS)], site_is("a"), TABLE)
    del meters.kwh[5 * LATE_MS, "a"]
    assert meters.rows_read()
    meters.wait(REST_MS)
    assert not meters.rows_read()


def test_rows_that_are_on_time_neither_cause_a_flush_nor_put_off_a_merge(meters):
    before = meters.files
    meters.write([3_000], 1)
    meters.wait(REST_MS)
    assert meters.files == before
    meters.write([5], 7)
    for step in range(3_001, 3_005):
        meters.write([step], 1)
        meters.wait(REST_MS // 4)
    assert all(file.entry.is_ordered for file in meters.files)
    assert before[0] not in meters.files


def test_steady_corrections_have_a_file_written_again_once_an_hour(meters):
    seen = set()
    for number in range(8):
        meters.rig.now_ms += THIN_INTERVAL_MS // 4
        meters.write([number], 7)
        meters.rig.flush()
        meters.rig.settle()
        seen.add(meters.files[0])
    assert len(seen) == 2
    assert meters.rows_read()


def test_the_shard_with_most_corrections_goes_first_and_the_rest_wait_for_the_budget(
    meters, monkeypatch
):
    before = meters.files
    monkeypatch.setattr(maintenance, "THIN_BYTES_PER_HOUR", decoded_bytes(before[:1]) // 2)
    meters.write([5, 1_005, 1_006, 2_005], 7)
    meters.rig.flush()
    meters.write([1_007], 8)
    meters.wait(REST_MS)
    assert [file in meters.files for file in before] == [True, False, True]
    assert meters.rows_read()
    meters.wait(THIN_INTERVAL_MS // 2)
    assert sum(file in meters.files for file in before) == 2
    for _ in range(2):
        meters.wait(3 * THIN_INTERVAL_MS)
    assert not meters.rows_read()


def test_a_late_row_has_only_the_files_that_it_overlaps_written_again(meters):
    for start in (3_000, 3_300, 3_600):
        meters.write(range(start, start + 300), 1)
        meters.rig.flush()
    before = meters.files
    meters.write([3_400], 7)
    meters.wait(REST_MS)
    assert [file for file in before if file not in meters.files] == [before[4]]
    assert all(file.entry.is_ordered for file in meters.files)
    assert not meters.rows_read()


def test_a_file_of_other_series_between_two_corrected_ones_keeps_the_shard_in_order(meters):
    for first, stop, sites in [(3_000, 3_400, "abc"), (3_400, 3_500, "a"), (3_500, 3_900, "abc")]:
        meters.write(range(first, stop), 1, sites)
        meters.rig.flush()
    for steps, site in [([3_005, 3_600], "c"), ([3_007, 3_300], "b")]:
        meters.write(steps, 7, site)
        meters.wait(REST_MS)
        assert not meters.rows_read()


def test_a_row_from_the_future_makes_no_correction_of_those_that_are_on_time(meters):
    meters.write([1_000_000], 1, "a")
    meters.rig.flush()
    before = meters.files
    meters.write([4_001], 1)
    meters.wait(REST_MS)
    assert meters.files == before


def test_a_flush_that_fails_during_a_merge_is_tried_again_before_the_merge_ends(
    meters, monkeypatch
):
    def refuse():
        raise StaleCatalogError("A replica is slow.")

    before = meters.files
    meters.write([3_000], 1)
    meters.rig.now_ms += maintenance.MAX_AGE_MS
    with monkeypatch.context() as failing:
        failing.setattr(meters.rig.store.open(REGION).flusher, "flush", refuse)
        meters.rig.maintenance._during_merge()
    meters.rig.now_ms += maintenance.RETRY_MS
    meters.rig.maintenance._during_merge()
    assert len(meters.files) == len(before) + 1


def test_a_shard_of_any_size_is_merged_with_few_files_open_while_flushes_go_on(meters, monkeypatch):
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 100)
    meters.rig.maintenance._merge_bytes = max_bytes = 8_000
    for start in range(3_000, 4_000, 100):
        meters.write(range(start, start + 100), 1)
        meters.rig.flush()
    meters.write([3_000, 3_999], 7)

    open_files, most_open = set(), 0
    row_groups = Merger._row_groups

    def watched(merger, file):
        nonlocal most_open
        if not most_open:
            meters.write([4_000], 1)
            meters.rig.now_ms += maintenance.MAX_AGE_MS
        open_files.add(file)
        most_open = max(most_open, len(open_files))
        yield from row_groups(merger, file)
        open_files.remove(file)

    monkeypatch.setattr(Merger, "_row_groups", watched)
    meters.rig.now_ms += REST_MS
    assert meters.rig.maintenance.step()
    assert meters.files[-1].times.first == 4_000 * LATE_MS
    meters.rig.settle()
    assert 2 <= most_open <= max_bytes // 1_600
    assert all(file.entry.is_ordered for file in meters.files)
    assert max(file.entry.decoded_bytes for file in meters.files[3:]) < 2 * max_bytes
    assert sorted(file.path for file in meters.files) == meters.rig.files()
    assert meters.rows_read() <= 3
