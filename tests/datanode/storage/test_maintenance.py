import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kalends.errors import BusyError
from kalends_common.catalog.catalog import Catalog
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage.maintenance import MAX_AGE_MS, Maintenance
from kalends_datanode.storage.writes import RegionWriter
from tests.datanode.rig import METER, REGION, ROLLUP, Rig, catalog_of, rows_in, write_request

SMALL_MEMORY = 400_000


def thousand(site):
    return [(time, site, time) for time in range(1_000)]


def test_a_memtable_is_flushed_once_it_is_old_and_its_log_is_trimmed(rig):
    rig.write([(1, "a", 1)])
    rig.now_ms += MAX_AGE_MS - 1
    rig.settle()
    assert not rig.files()
    rig.now_ms += 1
    rig.settle()
    assert len(rig.files()) == 1
    assert [(path.name, path.stat().st_size) for path in rig.files("*.log")] == [("2.log", 16)]


def test_writers_are_refused_while_flushing_lags_and_resume_after_it(tmp_path):
    with Rig(tmp_path, memory_bytes=SMALL_MEMORY) as rig:
        for site in "abcde":
            rig.write(thousand(site))
        with pytest.raises(BusyError, match="memory_bytes"):
            rig.write(thousand("f"))
        rig.settle()
        rig.write(thousand("f"))
        assert len(rig.rows()) == 6_000


def test_scans_see_a_growing_prefix_while_writers_are_slowed_by_background_flushes(tmp_path):
    with Rig(tmp_path, memory_bytes=SMALL_MEMORY) as rig, ThreadPoolExecutor(4) as threads:
        maintenance, done = (
            Maintenance(rig.store, rig.limits, stall_timeout_s=120),
            threading.Event(),
        )
        writer = RegionWriter(rig.store, maintenance, rig.limits)

        def write(site):
            for start in range(0, 2_000, 100):
                rows = [(time, site, 1) for time in range(start, start + 100)]
                writer.write(write_request(METER, {REGION: rows}))

        def scan():
            while not done.is_set():
                responses = list(rig.stream())
                rows = rows_in(responses, METER)
                assert len(rows) == len(set(rows)) == 100 * responses[-1].offsets[REGION]

        maintenance.start()
        scanning = threads.submit(scan)
        try:
            list(threads.map(write, "abc"))
        finally:
            done.set()
            maintenance.stop()
        scanning.result()
        assert rig.files()
        assert len(rig.rows()) == 6_000


@pytest.mark.slow
@pytest.mark.parametrize("shard_duration", [5, 10**9])
def test_endless_overlapping_replaces_pile_up_no_files_and_no_tombstones(rig, shard_duration):
    table = rig.alter(ROLLUP, shard_duration=shard_duration)
    for second in range(300):
        rows = [(time, "a", second) for time in range(second, second + 3)]
        rig.replace([(second, second + 2)], rows, table=table, offsets={7: second})
        if second % 10 == 9:
            rig.flush()
            rig.settle()
            assert len(rig.files()) <= 5
            assert len(rig.contents(table).tombstones) <= 10
    assert rig.rows(table) == [(time, "a", min(time, 299)) for time in range(302)]


def test_a_file_that_tombstones_cover_is_removed_with_them(rig):
    rig.replace([(0, 9)], [(1, "a", 1)])
    rig.flush()
    rig.replace([(0, 9), (50, 59)])
    assert len(rig.contents(ROLLUP).deletions) == 1
    rig.flush()
    rig.settle()
    assert not rig.files()
    assert not rig.contents(ROLLUP).deletions


def two_regions_in_files(rig):
    """A scan of them that has shipped the first region, and not opened the files of the second."""
    rig.write([(0, "first", 0)])
    for time in range(5):
        rig.write([(time, "second", time)], region=REGION + 1)
        rig.flush()
    stream = rig.stream()
    assert rows_in([next(stream)], METER) == [(0, "first", 0)]
    return stream, [(time, "second", time) for time in range(5)]


def test_a_scan_keeps_its_snapshot_through_writes_and_merges(rig):
    stream, rest = two_regions_in_files(rig)
    rig.write([(0, "second", 99)], region=REGION + 1)
    rig.flush()
    rig.settle()
    assert len(rig.files()) == 1 + 6 + 1
    responses = list(stream)
    assert rows_in(responses, METER) == rest
    assert dict(responses[-1].offsets) == {REGION: 1, REGION + 1: 5}
    rig.settle()
    assert len(rig.files()) == 2


@pytest.mark.parametrize("after", [catalog_of(ROLLUP, version=2), Catalog(version=2)])
def test_dropping_frees_files_and_memory_once_the_last_scan_ends(rig, after):
    stream, rest = two_regions_in_files(rig)
    rig.write([(7, "unflushed", 7)])
    rig.follow(after)
    rig.settle()
    with pytest.raises(StaleCatalogError):
        rig.scan()
    assert rows_in(stream, METER) == rest
    assert rig.cache.used_bytes
    rig.settle()
    assert not rig.files() + rig.files("series")
    assert not any(path.stat().st_size > 16 for path in rig.files("*.log"))
    assert not rig.cache.used_bytes
    assert not any(each.region.active_bytes for each in rig.store.regions())


@pytest.mark.parametrize("after", [catalog_of(ROLLUP, version=2), Catalog(version=2)])
def test_what_was_dropped_while_the_node_was_down_is_removed_at_start(rig, after):
    rig.write([(1, "a", 1)])
    rig.flush()
    rig.write([(2, "a", 2)])
    rig.catalog = after
    rig.restart()
    assert not rig.files() + rig.files("series")
    assert bool(rig.files("manifest")) == bool(after.databases)
