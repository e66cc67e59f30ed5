"""What a new primary knows, and what an old one may no longer do."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kalends.errors import DataError, OutcomeUnknownError
from kalends.v1.datanode_pb2 import SyncCatalogRequest
from kalends.v1.derived_pb2 import ReadJournalsRequest, ReadLedgerRequest
from kalends_common.calendar import Duration
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog.schema import Retention
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.replication import quorum
from kalends_datanode.replication.protocol import leases, primary
from tests.cluster.harness import wait_for
from tests.datanode.replication.group import Group, reading, writing
from tests.datanode.rig import (
    METER,
    REGION,
    ROLLUP,
    delete_request,
    named,
    replace_requests,
    site_is,
    write_request,
)


def strand(group, rows, request_id, reaches=""):
    """Leaves a write of `a` unacknowledged, in its own log and in those that it `reaches`."""
    offset = group.log("a").offset + 1
    for name in set("bc") - set(reaches):
        group.running[name].node.replication.is_started = False
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(group.write, rows, request_id)
        wait_for(lambda: all(group.log(n).synced == offset for n in "a" + reaches), "the record")
        assert rows[0] not in group.rows()
        group.stop("a")
        assert write.exception()
    for name in "bc":
        group.running[name].node.replication.is_started = True


def test_a_write_is_acknowledged_only_once_every_replica_has_synced_the_same_bytes(group):
    for time in range(5):
        group.write([(time, "a", time)])
        assert [group.log(name).synced for name in "abc"] == [time + 1] * 3
    assert len({group.files(name, "*.log")[0].read_bytes() for name in "abc"}) == 1
    for call in (reading(), writing([(9, "a", 9)])):
        with pytest.raises(StaleCatalogError, match=f"region {REGION}"):
            group.ask("b", call)


def test_a_region_that_is_never_written_to_has_no_folder(group):
    assert group.rows() == []
    group.promote("b")
    assert group.rows() == []
    assert not any(group.files(name, "*") for name in "abc")


@pytest.mark.slow
def test_a_primary_that_is_cut_off_serves_nothing_once_its_successor_does(group):
    group.write([(1, "a", 1)])
    group.cut.add("a")
    group.promote("b", in_sync="bc")
    group.write([(2, "a", 2)])
    for call in (reading(), writing([(3, "a", 3)])):
        # A call that was on its way before the cut may have told it of its successor.
        with pytest.raises(StaleCatalogError, match=r"does not answer|taken it over"):
            group.ask("a", call)
    group.cut = {frozenset(["a", "config"])}
    wait_for(lambda: not group.log("a").quorum.is_primary, "a follower to tell it")
    assert group.rows() == [(1, "a", 1), (2, "a", 2)]


@pytest.mark.slow
@pytest.mark.parametrize("reaches", ["", "c"])
def test_an_uncommitted_tail_is_never_seen_or_flushed_and_its_request_can_be_repeated(
    group, reaches
):
    group.write([(1, "a", 1)])
    strand(group, [(2, "lost", 2)], "again", reaches)
    group.promote("b", in_sync="bc")
    group.write([(3, "kept", 3)])
    group.cut.add(frozenset("ab"))
    group.start("a")
    with pytest.raises(StaleCatalogError, match="have not reached"):
        group.store("a").replica(REGION).flusher.flush()
    assert not group.files("a", "*.parquet")
    group.cut.clear()
    group.wait_until_in_sync("abc")
    for name in "ac":
        group.promote(name)
        assert group.rows() == [(1, "a", 1), (3, "kept", 3)]
    group.write([(2, "lost", 2)], "again")
    assert len(group.rows()) == 3


def test_a_tail_that_the_new_primary_has_is_committed_and_its_repeat_is_ignored(group):
    group.write([(1, "a", 1)])
    strand(group, [(2, "a", 2)], "again", reaches="b")
    group.promote("b", in_sync="bc")
    group.write([(2, "a", 99)], "again")
    group.start("a")
    group.promote("c")
    assert group.rows() == [(1, "a", 1), (2, "a", 2)]


def test_a_write_in_flight_at_a_handover_is_of_unknown_outcome(group):
    group.write([(1, "a", 1)])
    group.running["b"].node.replication.is_started = False
    with ThreadPoolExecutor(1) as pool:
        write = pool.submit(group.write, [(2, "a", 2)])
        wait_for(lambda: group.log("a").offset == 2, "the record")
        group.promote("c")
        assert isinstance(write.exception(), OutcomeUnknownError)


def test_a_fence_fails_for_as_long_as_a_commit_in_its_region_may_yet_land(group, monkeypatch):
    def fencing(*region_ids):
        request = SyncCatalogRequest(version=group.catalog.version, region_ids=region_ids)
        return lambda stubs: stubs.data.SyncCatalog(request)

    group.write([(1, "a", 1)])
    follower = group.running["b"].node.replication
    follower.is_started = False
    with monkeypatch.context() as patch:
        patch.setattr(quorum, "COMMIT_TIMEOUT_MS", 0)
        requests = replace_requests(ROLLUP, [(0, 9)], [(2, "a", 2)])
        with pytest.raises(OutcomeUnknownError):
            group.insist(lambda stubs: stubs.derived.Commit(requests))
        group.insist(fencing())
        with pytest.raises(OutcomeUnknownError):
            group.insist(fencing(REGION))
    follower.is_started = True
    group.insist(fencing(REGION))
    assert group.log("a").committed == 2


def test_a_datanode_that_drains_finishes_its_writes_and_takes_no_more(tmp_path):
    with Group(tmp_path, "a", "a") as group, ThreadPoolExecutor(2) as pool:
        group.write([(1, "a", 1)])
        node, log = group.running["a"].node, group.log("a")
        with log._sync_lock:
            write = pool.submit(group.ask, "a", writing([(2, "a", 2)]))
            wait_for(lambda: log.offset == 2, "the record")
            drained = pool.submit(lambda: node.drain() or log.committed)
            wait_for(lambda: not node._service.serving, "the drain")
            with pytest.raises(StaleCatalogError, match="stopping"):
                group.ask("a", writing([(3, "a", 3)]))
        assert (drained.result(), write.exception()) == (2, None)


def test_deletes_staged_files_journals_and_ledgers_mean_the_same_on_every_replica(
    tmp_path, hurried
):
    rollup = [(time, f"site {time % 50}", time) for time in range(20_000)]
    journal = ReadJournalsRequest(with_series=True)
    journal.parts.add(table=named(METER), region_id=REGION, since=0)
    ledger = ReadLedgerRequest(table=named(ROLLUP), region_id=REGION)

    def state():
        return (
            group.rows(),
            group.rows(ROLLUP),
            group.insist(lambda stubs: stubs.derived.ReadJournals(journal)),
            group.insist(lambda stubs: stubs.derived.ReadLedger(ledger)),
        )

    with Group(tmp_path, memory_bytes=8 << 20) as group:
        group.write([(1, "a", 1)], "once")
        group.write([(1, "numbered but never logged", 1)], "once")
        group.write([(1, "b", 2), (1, "c", 3)])
        deletion = delete_request(METER, (ALL_TIME, site_is("b")), regions=[REGION])
        group.insist(lambda stubs: stubs.data.Delete(deletion))
        commit = [*replace_requests(ROLLUP, [(0, 99_999)], rollup, offsets={REGION: 3})]
        group.insist(lambda stubs: stubs.derived.Commit(iter(commit)))
        assert group.files("b", "*.parquet")
        before = state()
        assert before[:2] == ([(1, "a", 1), (1, "c", 3)], rollup)
        for name in "bca":
            group.promote(name)
            assert state() == before
            group.flush()


def test_only_a_primarys_clock_expires_rows_and_a_successor_revives_none(group):
    table = replace(METER, retention=Retention(Duration(ticks=10)))
    group.change(tables={table.id: table})
    group.now_ms |= {"a": 10, "b": 0, "c": 999}
    group.write([(1, "a", 1), (5, "a", 5)])
    group.now_ms["a"] = 13
    assert group.rows() == [(5, "a", 5)]
    group.store("c").replica(REGION).region.expire()
    group.now_ms["c"] = 0
    for name in "bc":
        group.promote(name)
        assert group.rows() == [(5, "a", 5)]


def test_a_successor_whose_clock_is_ahead_destroys_no_row_and_forgets_no_request(tmp_path):
    def write(rows, checksum):
        request = write_request(table, {REGION: rows}, "the-id")
        request.fingerprint.checksum = checksum
        group.insist(lambda stubs: stubs.data.Write(request))

    table = replace(METER, retention=Retention(Duration(ticks=10)))
    group = Group(tmp_path)
    group.now_ms |= {"a": 10, "b": 10**11, "c": 10}
    with group:
        group.change(tables={table.id: table})
        write([(5, "a", 5)], 1)
        group.promote("b")
        assert group.rows() == []
        write([(10**11, "a", 6)], 1)
        with pytest.raises(DataError, match="other rows"):
            write([(10**11, "a", 7)], 2)
        group.write([(10**11, "b", 8)])
        group.promote("c")
        assert sorted(group.rows()) == [(5, "a", 5), (10**11, "b", 8)]


@pytest.mark.slow
def test_with_no_config_nodes_a_region_serves_until_an_in_sync_replica_is_lost(group):
    group.write([(1, "a", 1)])
    group.cut.add("config")
    group.write([(2, "a", 2)])
    assert len(group.rows()) == 2
    group.stop("c")
    with pytest.raises((OutcomeUnknownError, StaleCatalogError), match="does not answer"):
        group.ask("a", writing([(3, "a", 3)]))
    group.cut.clear()
    group.write([(3, "a", 3)])
    assert group.region.in_sync == {"a", "b"}


def test_a_primary_that_reaches_neither_follower_hands_over(group, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE_MS", 700)
    monkeypatch.setattr(primary, "ISOLATED_MS", 0)
    group.write([(1, "a", 1)])
    group.cut |= {frozenset("ab"), frozenset("ac")}
    group.wait_until_in_sync("bc")
    group.write([(2, "a", 2)])
    assert len(group.rows()) == 2
