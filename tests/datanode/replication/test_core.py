"""Scripts for the races that the simulation seldom meets."""

from dataclasses import replace

import pytest

from kalends_common.catalog.catalog import Catalog, Database, Node, Region, Role
from kalends_datanode.replication.protocol.core import ReplicationCore
from kalends_datanode.replication.protocol.follower import (
    AppendRecords,
    CopyImage,
    Follower,
    RejectAppend,
    ReportLostRecords,
    TruncateLog,
)
from kalends_datanode.replication.protocol.leases import LEASE_MS, SILENCE_MS
from kalends_datanode.replication.protocol.messages import (
    AppendRequest,
    AppendResponse,
    FollowerStatus,
    LeaseGrant,
    LeaseRequest,
)
from kalends_datanode.replication.protocol.primary import STALL_MS, RefusalReason
from kalends_datanode.storage.wal.epochs import EpochHistory, LogPosition

REGION = Region(1, "a", 1, frozenset("abc"), frozenset("ab"), version=1)


def catalog(region):
    nodes = {name: Node(name, Role.DATANODE, name, "", "", 1) for name in "abc"}
    return Catalog(region.version, "", nodes, {"d": Database("d", regions=(region,), replicas=3)})


class Script:
    """The datanode `a`."""

    def __init__(self, region=REGION):
        self.core, self.now_ms = ReplicationCore("a"), 0
        self.follow(region)
        self.hear("bc", version=1)

    @property
    def primary(self):
        return self.core.primaries[1]

    def follow(self, region):
        if self.core.follow(catalog(region), self.now_ms) and region.primary == "a":
            self.core.open(self.primary, LogPosition(), self.now_ms)

    def hear(self, peers, version=1, **epochs):
        for peer in peers:
            self.core.granted(peer, LeaseGrant(version, **epochs), self.now_ms, self.now_ms)

    def write(self):
        self.core.appended(self.primary, self.primary.end + 1)
        self.core.synced(self.primary, self.primary.end, self.now_ms)

    def deliver(self, peers, version=1, status=FollowerStatus.MATCHED):
        self.core.tick(self.now_ms)
        for peer in peers:
            for primary, append_request in self.core.append_requests(peer, self.now_ms):
                response = AppendResponse(status, primary.end, version)
                self.core.receive(peer, primary, append_request, response, self.now_ms)

    def proposed(self):
        self.core.tick(self.now_ms)
        return ["".join(sorted(each.in_sync)) for each in self.core.propose(self.now_ms)]


def test_a_proposed_follower_is_waited_for_until_the_proposal_can_no_longer_land():
    a = Script()
    a.deliver("bc")
    assert a.proposed() == ["abc"]
    a.now_ms += SILENCE_MS + 1
    a.hear("b")
    a.write()
    a.deliver("b")
    assert a.primary.committed == 0
    assert a.primary.refusal_reason(a.now_ms, to_write=False) is RefusalReason.NO_LEASE
    assert a.proposed() == ["ab"]
    a.follow(replace(REGION, version=2))
    assert a.primary.committed == 1
    assert a.proposed() == []


def test_a_follower_is_not_proposed_while_it_may_yet_act_on_an_older_placement():
    a = Script(replace(REGION, version=3))
    a.deliver("bc", version=1)
    assert a.proposed() == []
    a.deliver("c", version=3)
    assert a.proposed() == ["abc"]


def test_a_follower_that_answers_and_takes_nothing_is_dropped_only_if_a_majority_remains():
    a = Script(replace(REGION, in_sync=frozenset("abc")))
    a.deliver("bc")
    a.write()
    a.deliver("bc", status=FollowerStatus.BUSY)
    a.now_ms += STALL_MS + 1
    a.hear("bc")
    assert a.proposed() == []
    a.deliver("b")
    assert a.proposed() == ["ab"]


@pytest.mark.parametrize("has_stepped_down", [False, True])
def test_a_new_primary_waits_out_its_grant_unless_the_holder_has_seen_the_new_epoch(
    has_stepped_down,
):
    a = Script(replace(REGION, primary="b"))
    a.now_ms = 10_000
    a.core.grant(LeaseRequest("b", 1), a.now_ms)
    a.follow(replace(REGION, epoch=2, version=2))
    a.now_ms += LEASE_MS - 1
    a.hear("b", version=1 + has_stepped_down)
    assert (a.primary.refusal_reason(a.now_ms, to_write=False) is None) == has_stepped_down
    assert a.primary.refusal_reason(a.now_ms + 1, to_write=False) is None


def test_an_epoch_that_a_peer_has_told_of_deposes_the_primary_of_a_catalog_that_comes_later():
    a = Script(replace(REGION, primary="b"))
    a.hear("b", version=3, epochs={1: 3})
    a.follow(replace(REGION, epoch=2, version=2))
    assert a.primary.refusal_reason(a.now_ms, to_write=False) is RefusalReason.DEPOSED


@pytest.mark.parametrize(
    ("own", "end", "committed", "step"),
    [
        ([], 0, 0, AppendRecords()),
        ([1, 1], 4, 0, AppendRecords()),
        ([1, 1], 7, 5, TruncateLog(5)),
        ([1, 1], 7, 6, ReportLostRecords()),
        ([1, 1, 2, 4], 7, 0, TruncateLog(3)),
        ([1, 1, 3, 6], 12, 0, TruncateLog(8)),
        ([1, 1, 3, 6, 5, 9], 99, 0, AppendRecords()),
        ([4, 7], 9, 6, CopyImage()),
    ],
)
def test_a_probe_cuts_a_log_where_its_epoch_history_leaves_the_primarys(own, end, committed, step):
    follower = Follower("b", replace(REGION, epoch=5))
    log = LogPosition(end, committed, EpochHistory.of(own))
    assert follower.receive(AppendRequest(1, 5, first=end + 1), log) == RejectAppend()
    assert (
        follower.receive(
            AppendRequest(1, 5, epoch_history=EpochHistory.of([1, 1, 3, 6, 5, 9])), log
        )
        == step
    )
