"""Syncing: who waits for it, who sees what before it, and what a failing disk does."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pyarrow as pa
import pytest

from kalends.errors import LimitError, NotFoundError, OutcomeUnknownError, UnavailableError
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.calendar import Duration
from kalends_common.catalog.kinds import BaseTable
from kalends_common.catalog.schema import Retention
from kalends_common.files.disk import AppendFile, Disk
from kalends_common.writes.rows import Rows
from tests.datanode.rig import (
    METER,
    REGION,
    REGIONS,
    ROLLUP,
    Call,
    Rig,
    catalog_of,
    site_is,
    write_request,
)


class WatchedDisk(Disk):
    def __init__(self):
        self.before_sync = lambda path: None
        self.started = set()

    def open(self, path):
        disk = self

        class File(AppendFile):
            def start_sync(self):
                disk.started.add(path)
                super().start_sync()

            def sync(self):
                disk.before_sync(path)
                super().sync()

        return File(path)


class Gate:
    """Holds each sync of one kind of file until it is opened."""

    def __init__(self, disk, suffix):
        self.reached, self.opened = threading.Event(), threading.Event()
        self.suffix, self.syncs = suffix, 0
        disk.before_sync = self

    def __call__(self, path):
        if path.suffix == self.suffix:
            self.syncs += 1
            self.reached.set()
            assert self.opened.wait(60)


@pytest.fixture
def rig(tmp_path):
    with Rig(tmp_path, disk=WatchedDisk()) as started:
        for region in REGIONS:
            started.store.open(region)
        yield started


@pytest.fixture
def threads():
    with ThreadPoolExecutor(12) as pool:
        yield pool


def wait_for_offset(rig, offset):
    log = rig.store.open(REGION).region.log
    while log.offset < offset:
        os.sched_yield()


def test_writes_that_arrive_during_a_sync_share_the_next_and_are_unseen_until_then(rig, threads):
    gate = Gate(rig.disk, ".log")
    writes = [threads.submit(rig.write, [(0, "a", 0)])]
    gate.reached.wait()
    writes += [threads.submit(rig.write, [(time, "a", time)]) for time in range(1, 9)]
    wait_for_offset(rig, 9)
    (unsynced,) = rig.stream()
    assert unsynced.offsets[REGION] == 0
    assert not any(write.done() for write in writes)
    gate.opened.set()
    for write in writes:
        write.result()
    assert gate.syncs == 2
    assert len(rig.rows()) == 9


def test_a_repeat_waits_for_the_sync_of_the_original(rig):
    region, request = rig.store.open(REGION).region, write_request(METER, {REGION: [(0, "a", 0)]})
    rows = request.regions[0].rows
    request.request_id = "same"
    region.write(request, rows, region.table(METER).batch(Rows.from_proto(rows)))
    assert rig.rows() == []
    rig.write([(0, "a", 9)], request_id="same")
    assert rig.rows() == [(0, "a", 0)]


def test_the_disk_gets_every_region_of_a_request_before_the_first_is_waited_for(rig):
    started_by_each_sync = []
    rig.disk.before_sync = lambda path: started_by_each_sync.append(len(rig.disk.started))
    parts = {REGIONS[0]: [(1, "a", 1)], REGIONS[1]: [(1, "b", 2)]}
    rig.service.Write(write_request(METER, parts), Call())
    assert started_by_each_sync == [2, 2]
    assert rig.rows() == [(1, "a", 1), (1, "b", 2)]


def test_a_failed_sync_in_one_region_of_a_request_leaves_the_other_stored(rig):
    def fail_in_the_first(path):
        if path.parent.name == str(REGIONS[0]):
            raise OSError(errno.EIO, "Input/output error")

    rig.disk.before_sync = fail_in_the_first
    parts = {REGIONS[0]: [(1, "a", 1)], REGIONS[1]: [(1, "b", 2)]}
    with pytest.raises(OutcomeUnknownError):
        rig.service.Write(write_request(METER, parts), Call())
    assert rig.rows() == [(1, "b", 2)]


def test_rows_that_come_uncompressed_are_logged_as_an_older_follower_expects(rig):
    request = write_request(METER, {REGION: [(1, "a", 1)]})
    sent = request.regions[0].rows
    sent.CopyFrom(Rows.from_proto(sent).to_proto(is_compressed=False))
    rig.service.Write(request, Call())
    _, (payload,) = rig.store.open(REGION).region.log.read(1, 1 << 20)
    logged = LogRecord.FromString(payload).write.rows
    assert pa.decompress(logged.values, logged.values_bytes, "lz4_raw", asbytes=True) == sent.values
    rig.restart()
    assert rig.rows() == [(1, "a", 1)]


def test_after_a_failed_sync_writes_are_refused_until_a_restart_and_reads_go_on(rig):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error")

    rig.write([(1, "a", 1)])
    rig.disk.before_sync = fail
    with pytest.raises(OutcomeUnknownError):
        rig.write([(2, "a", 2)], request_id="again")
    rig.disk.before_sync = lambda path: None
    with pytest.raises(UnavailableError, match=r"1\.log.*restart"):
        rig.write([(3, "a", 3)])
    assert rig.rows() == [(1, "a", 1)]
    rig.restart()
    rig.write([(2, "a", 2)], request_id="again")
    assert rig.rows() == [(1, "a", 1), (2, "a", 2)]


@contextmanager
def room_for(count):
    """The disk is full once this many more bytes have been written."""
    real_write = os.write

    def write(descriptor, data):
        nonlocal count
        if not count:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = real_write(descriptor, data[:count])
        count -= written
        return written

    with patch("kalends_common.files.disk.os", SimpleNamespace(**vars(os) | {"write": write})):
        yield


@pytest.mark.parametrize("room_bytes", [0, 10, 300])
def test_on_a_full_disk_a_write_is_a_limit_reads_go_on_and_writes_resume(tmp_path, room_bytes):
    with Rig(tmp_path) as rig:
        rig.write([(1, "a", 1)])
        with room_for(room_bytes):
            for region in REGIONS:
                with pytest.raises(LimitError, match="full"):
                    rig.write([(9, "b", 9)], request_id="again", region=region)
            assert rig.rows() == [(1, "a", 1)]
        rig.write([(2, "a", 2)], request_id="again")
        rig.write([(3, "c", 3)], request_id="again", region=REGIONS[1])
        rig.restart()
        assert rig.rows() == [(1, "a", 1), (2, "a", 2), (3, "c", 3)]


def test_on_a_full_disk_a_delete_is_a_limit_and_expired_rows_still_vanish(rig):
    table, rig.now_ms = rig.alter(METER, retention=Retention(Duration(ticks=10))), 10
    rig.write([(1, "a", 1), (2, "a", 2), (3, "b", 3)], table)
    rig.now_ms = 12
    with room_for(0):
        with pytest.raises(LimitError, match="full"):
            rig.delete(condition=site_is("a"), table=table, request_id="again")
        assert rig.rows(table) == [(2, "a", 2), (3, "b", 3)]
    rig.delete(condition=site_is("a"), table=table, request_id="again")
    rig.restart()
    assert rig.rows(table) == [(3, "b", 3)]


def test_a_compaction_that_runs_out_of_room_at_any_point_changes_nothing(rig):
    for kwh in range(2):
        rig.write([(1, "a", kwh)])
        rig.flush()
    files = rig.files()
    for room_bytes in range(0, 10_000, 50):
        with suppress(LimitError), room_for(room_bytes):
            rig.compact()
            break
        assert rig.files() == files
    assert room_bytes > 500
    assert len(rig.files()) == 1
    rig.restart()
    assert rig.rows() == [(1, "a", 1)]


def test_a_flush_that_runs_out_of_room_at_any_point_leaves_no_file_and_can_be_repeated(rig):
    rig.write([(1, "a", 1)])
    for room_bytes in range(0, 10_000, 25):
        with suppress(LimitError), room_for(room_bytes):
            rig.flush()
            break
        assert not rig.files()
        assert rig.rows() == [(1, "a", 1)]
    assert room_bytes > 500
    assert len(rig.files()) == 1
    rig.restart()
    assert rig.rows() == [(1, "a", 1)]


def test_a_new_catalog_waits_for_what_the_old_one_allowed(rig, threads):
    gate = Gate(rig.disk, ".log")
    replacing = threads.submit(rig.replace, [(0, 9)], [(1, "a", 1)])
    gate.reached.wait()
    freed = replace(ROLLUP, kind=BaseTable(), version=2)

    def fence_and_read():
        rig.follow(catalog_of(METER, freed, version=2))
        return rig.rows(freed)

    fencing = threads.submit(fence_and_read)
    region = rig.store.open(REGION).region
    while not (region._append_lock.locked() or fencing.done()):
        os.sched_yield()
    gate.opened.set()
    assert fencing.result() == [(1, "a", 1)]
    assert replacing.result()
    with pytest.raises(NotFoundError):
        rig.replace([(0, 9)])


@pytest.mark.parametrize("work", ["flush", "merge"])
def test_reads_and_replaces_go_on_while_files_are_being_written(rig, threads, work):
    rig.replace([(0, 99)], [(time, "a", 1) for time in (1, 2, 3)])
    if work == "merge":
        for time in range(10, 15):
            rig.flush()
            rig.replace([(time, time)], [(time, "b", 1)])
    before = rig.rows(ROLLUP)
    gate = Gate(rig.disk, ".parquet")
    working = threads.submit(rig.flush if work == "flush" else rig.settle)
    gate.reached.wait()
    assert rig.rows(ROLLUP) == before
    rig.replace([(1, 2)], [(2, "a", None)])
    after = [(2, "a", None), *before[2:]]
    assert rig.rows(ROLLUP) == after
    gate.opened.set()
    working.result()
    assert rig.rows(ROLLUP) == after
    rig.restart()
    assert rig.rows(ROLLUP) == after
