"""Replicas that fall behind, move, fill up or are damaged."""

import shutil
import threading

import pytest

from kalends.errors import LimitError, OutcomeUnknownError
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage.wal import log
from tests.cluster.harness import wait_for
from tests.datanode.replication.group import Group, writing

ROWS = [(1, "a", 1), (2, "b", 2)]


def rows_of(group, name):
    group.wait_until_in_sync(group.region.replicas)
    group.promote(name)
    rows = group.rows()
    assert group.region.primary == name
    return rows


@pytest.mark.parametrize("is_retained", [True, False], ids=["from the log", "from files"])
def test_a_replica_that_missed_a_flush_catches_up(group, monkeypatch, is_retained):
    if not is_retained:
        monkeypatch.setattr(log, "MAX_RETAINED_BYTES", 0)
    group.write(ROWS[:1])
    group.stop("c")
    group.change(in_sync="ab")
    group.write(ROWS[1:], "once")
    group.flush()
    assert len(group.files("a", "*.log")) == 1 + is_retained
    group.start("c")
    group.wait_until_in_sync("abc")
    assert bool(group.files("c", "*.parquet")) != is_retained
    wait_for(lambda: len(group.files("a", "*.log")) == 1, "the log to be trimmed")
    assert rows_of(group, "c") == ROWS
    group.write([(2, "b", 99)], "once")
    assert group.rows() == ROWS


def test_a_lone_region_moves_under_writes_and_can_come_back(tmp_path, hurried):
    written, done = [], threading.Event()

    def write():
        while not done.is_set():
            row = (len(written), f"site {len(written) % 7}", 1)
            try:
                group.write([row], str(row))
            except OutcomeUnknownError:
                continue
            written.append(row)
            if len(written) % 20 == 1:
                group.flush()

    with Group(tmp_path, names="ab", replicas="a") as group:
        writer = threading.Thread(target=write)
        writer.start()
        try:
            for old, new in ("ab", "ba"):
                enough = len(written) + 2
                wait_for(lambda: len(written) > enough, "writes")  # noqa: B023
                group.change(replicas="ab")
                group.wait_until_in_sync("ab")
                group.promote(new, replicas=new, in_sync=new)
                wait_for(lambda: not group.files(old, "*"), "the old copy to go")  # noqa: B023
        finally:
            done.set()
            writer.join()
        assert set(group.rows()) >= set(written)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("a", "*.parquet"), ("a", "manifest"), ("b", "*.log"), ("b", "101")],
    ids=["a primary's file", "a primary's manifest", "a follower's log", "a follower's folder"],
)
def test_a_damaged_replica_is_copied_again_and_nobody_sees_the_damage(group, name, pattern):
    group.write(ROWS[:1])
    group.flush()
    group.write(ROWS[1:])
    group.stop(name)
    path = group.files(name, pattern)[-1]
    if path.is_dir():
        shutil.rmtree(path)
    else:
        data = path.read_bytes()
        path.write_bytes(data[:40] + bytes([data[40] ^ 1]) + data[41:])
    group.start(name)
    assert group.rows() == ROWS
    wait_for(lambda: not group.running[name].node.replication.context.core.damaged, "the copy")
    group.write(ROWS)
    assert rows_of(group, name) == ROWS


def restart_with_holes(group, names):
    """Writes a large record, and zeroes a sector of it on these replicas while all are down."""
    rows = [(n, f"site-{n}", n * 7_919) for n in range(10, 400)]
    group.write(rows)
    for name in list(group.running):
        group.stop(name)
    for name in names:
        path = group.files(name, "*.log")[-1]
        data = path.read_bytes()
        start = (len(data) // 512 - 2) * 512
        path.write_bytes(data[:start] + bytes(512) + data[start + 512 :])
    for name in group.disks:
        group.start(name)
    return rows


def test_an_acknowledged_record_that_loses_a_sector_on_the_primary_is_kept_by_the_others(group):
    group.write(ROWS)
    later = restart_with_holes(group, "a")
    assert group.rows() == ROWS + later


@pytest.mark.parametrize("names", ["a", "abc"])
def test_a_region_opens_though_its_last_record_lacks_a_sector_on_every_replica(tmp_path, names):
    with Group(tmp_path, names, names) as group:
        group.write(ROWS)
        restart_with_holes(group, names)
        assert group.rows() == ROWS
        group.write([(3, "c", 3)])
        assert group.rows() == [*ROWS, (3, "c", 3)]


def test_a_damaged_follower_that_is_promoted_hands_over_rather_than_serve_nothing(group):
    group.write(ROWS)
    group.stop("b")
    shutil.rmtree(group.folder / "b" / "regions")
    group.stop("a")
    group.promote("b", in_sync="bc")
    group.start("b")
    assert group.rows() == ROWS
    assert group.region.primary == "c"


def test_a_primary_whose_sync_fails_hands_over(group):
    group.write(ROWS[:1])
    group.disks["a"].fails_to_sync = True
    with pytest.raises(OutcomeUnknownError):
        group.write(ROWS[1:], "again")
    group.write(ROWS[1:], "again")
    group.disks["a"].fails_to_sync = False
    assert rows_of(group, "a") == ROWS


def test_one_full_disk_stops_no_write_and_two_stop_writes_but_no_read(group):
    group.write(ROWS[:1])
    group.disks["c"].is_full = True
    group.write(ROWS[1:])
    assert group.region.in_sync == {"a", "b"}
    group.disks["b"].is_full = True
    with pytest.raises(OutcomeUnknownError, match="full"):
        group.write([(3, "c", 3)], "again")
    with pytest.raises(LimitError, match="full"):
        group.write([(4, "d", 4)])
    assert group.rows() == ROWS
    group.disks["b"].is_full = group.disks["c"].is_full = False
    group.wait_until_in_sync("abc")
    wait_for(lambda: len(group.rows()) == 3, "the record to be committed")
    group.write([(3, "c", 99)], "again")
    assert rows_of(group, "c") == [*ROWS, (3, "c", 3)]


def test_a_primary_with_a_full_disk_hands_over(group):
    group.write(ROWS[:1])
    group.disks["a"].is_full = True
    with pytest.raises(LimitError, match="full"):
        group.write(ROWS[1:])
    group.wait_until_in_sync("bc")
    group.write(ROWS[1:])
    assert group.rows() == ROWS


def test_no_write_is_taken_while_less_than_a_majority_is_in_sync(group):
    group.write(ROWS[:1])
    group.cut |= {"b", "c"}
    group.promote("a", in_sync="a")
    with pytest.raises(StaleCatalogError, match=r"majority|taking it over"):
        group.ask("a", writing(ROWS[1:]))
    group.cut.remove("b")
    group.spread()
    group.write(ROWS[1:])
    assert group.region.in_sync == {"a", "b"}


def test_a_primary_whose_disk_went_back_in_time_is_copied_and_not_copied_from(group):
    group.write(ROWS[:1])
    (path,) = group.files("a", "*.log")
    older = path.read_bytes()
    group.write(ROWS[1:])
    wait_for(lambda: group.log("c").committed == 2, "a follower to hear of the commit")
    group.stop("a")
    path.write_bytes(older)
    group.start("a")
    assert group.rows() == ROWS
    assert rows_of(group, "a") == ROWS
