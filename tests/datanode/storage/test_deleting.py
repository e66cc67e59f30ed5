"""Deletes, expiry, and the merges that free their space."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kalends.errors import SemanticError
from kalends.v1 import datanode_pb2 as pb
from kalends_common.calendar import Duration
from kalends_common.catalog.schema import Retention
from kalends_common.catalog.types import BIGINT, BOOLEAN
from kalends_common.plan.expressions import Call, Literal, Ref
from kalends_datanode.storage.maintenance import EXPIRY_MS, MAX_UNFLUSHED_DELETES
from kalends_datanode.storage.rows import segments
from kalends_datanode.storage.table.merging import Merger
from tests.datanode import rig as rigs
from tests.datanode.rig import METER, REGIONS, ROLLUP, Rig, site_is


def stored_rows(rig):
    return sum(file.entry.rows for file in rig.contents().files.all)


def with_ttl(rig, ticks):
    return rig.alter(METER, retention=Retention(Duration(ticks=ticks)))


@pytest.mark.parametrize("between", [Rig.settle, Rig.flush, Rig.restart, Rig.compact])
def test_a_repeated_delete_leaves_what_was_written_since(rig, between):
    rig.write([(1, "a", 1)], request_id="both")
    rig.delete(request_id="both")
    assert rig.rows() == []
    for region in REGIONS:
        rig.write([(1, str(region), 2)], region=region)
    between(rig)
    rig.delete(request_id="both")
    assert len(rig.rows()) == 2


def test_a_delete_names_the_same_series_after_a_replay_that_numbers_them_otherwise(rig):
    rig.write([(1, "a", 1)], request_id="once")
    rig.write([(1, "numbered and never logged", 1)], request_id="once")
    rig.write([(1, "b", 1), (1, "c", 1)])
    rig.delete(condition=site_is("b"))
    rig.restart()
    assert rig.rows() == [(1, "a", 1), (1, "c", 1)]


def test_a_delete_from_a_lookup_table_is_by_its_tags(tmp_path):
    table = replace(METER, columns=METER.columns[1:])
    with Rig(tmp_path, table) as rig:
        rig.write([("a", 1), ("b", 2)], table)
        rig.flush()
        rig.delete(condition=site_is("a"), table=table)
        assert rig.rows(table) == [("b", 2)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"table": ROLLUP}, "is derived"),
        ({"ranges": [(5, 9), (1, 2)]}, "ascending"),
        ({"condition": Call("=", (Ref("kwh", BIGINT), Literal(1, BIGINT)), BOOLEAN)}, "tags alone"),
    ],
)
def test_a_delete_that_may_not_be_done_is_refused(rig, options, words):
    rig.write([(1, "a", 1)])
    with pytest.raises(SemanticError, match=words):
        rig.delete(**options)
    assert rig.rows() == [(1, "a", 1)]


def test_many_small_deletes_are_applied_to_the_files_in_the_background(rig):
    rig.write([(time, "a", 1) for time in range(1_000)])
    rig.flush()
    for time in range(MAX_UNFLUSHED_DELETES):
        rig.delete([(time, time)], site_is("a"))
    rig.settle()
    assert not rig.contents().deletions
    assert stored_rows(rig) == 1_000 - MAX_UNFLUSHED_DELETES


@pytest.mark.parametrize("is_flushed", [False, True])
def test_neither_an_earlier_clock_nor_a_longer_ttl_revives_a_row_after_a_restart(rig, is_flushed):
    table, rig.now_ms = with_ttl(rig, 100), 100
    rig.write([(9, "a", 1), (10, "a", 2)], table)
    if is_flushed:
        rig.flush()
    rig.now_ms = 110
    assert rig.rows(table) == [(10, "a", 2)]
    rig.now_ms = 0
    rig.restart()
    table = with_ttl(rig, 10**6)
    assert rig.rows(table) == [(10, "a", 2)]
    rig.write([(8, "a", 3)], table)
    assert rig.rows(table) == [(8, "a", 3), (10, "a", 2)]


def test_a_scan_that_meets_no_newly_expired_row_logs_nothing(rig):
    table, rig.now_ms = with_ttl(rig, 100), 100
    rig.write([(50, "a", 1)], table)
    rig.now_ms = 150
    assert list(rig.stream(table))[-1].offsets[REGIONS[0]] == 1
    assert rig.store.open(REGIONS[0]).region.log.offset == 1


def test_expired_files_are_dropped_whole_and_compacting_trims_the_rest(rig):
    table, rig.now_ms = with_ttl(rig, EXPIRY_MS), 0
    rig.write([(time, site, 1) for site in "abc" for time in range(3_000)], table)
    rig.flush()
    rig.settle()
    rig.files()[0].write_bytes(b"never read again")
    rig.now_ms = EXPIRY_MS + 1_500
    rig.settle()
    assert (len(rig.files()), stored_rows(rig)) == (2, 6_000)
    rig.compact()
    assert (len(rig.files()), stored_rows(rig)) == (2, 4_500)


def test_compacting_more_than_fits_in_memory_leaves_ordered_files_of_bounded_size(rig, monkeypatch):
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 100)
    for kwh in range(3):
        rig.write([(time, site, kwh) for site in "abcd" for time in range(kwh, 1_000, 2)])
        rig.flush()
    before, rig.maintenance._merge_bytes = rig.rows(), 16_000
    rig.compact()
    listed = rig.service.ListFiles(pb.ListFilesRequest(region_ids=REGIONS), rigs.Call()).files
    assert sorted(rig.folder / file.path for file in listed) == rig.files()
    assert all(file.is_ordered and file.rows < 1_500 for file in listed)
    assert sum(file.rows for file in listed) == len(before)
    assert rig.rows() == before


def test_many_late_rows_are_merged_into_the_ordered_file_in_the_background(rig):
    for start in (0, 1):
        rig.write([(time, site, 1) for site in "abcde" for time in range(start, 999, 2)])
        rig.flush()
    assert [file.entry.is_ordered for file in rig.contents().files.all] == [True, False]
    rig.settle()
    assert [file.entry.is_ordered for file in rig.contents().files.all] == [True]


def test_writes_deletes_and_flushes_go_on_during_a_compaction(rig, monkeypatch):
    for time in range(3):
        rig.write([(time, "a", 1), (time, "b", 1)])
        rig.flush()
    started, resumed, write = threading.Event(), threading.Event(), Merger.write

    def paused(*arguments):
        started.set()
        resumed.wait()
        return write(*arguments)

    monkeypatch.setattr(Merger, "write", paused)
    with ThreadPoolExecutor(1) as threads:
        compacting = threads.submit(rig.compact)
        started.wait()
        try:
            rig.delete([(0, 1)], site_is("b"))
            rig.write([(0, "a", 2)])
            rig.flush()
        finally:
            resumed.set()
        compacting.result()
    rig.restart()
    assert rig.rows() == [(0, "a", 2), (1, "a", 1), (2, "a", 1), (2, "b", 1)]
