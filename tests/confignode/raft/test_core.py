"""Scripts of messages for one core: a test for each guard around the library."""

import pickle
from dataclasses import replace

import pytest

from kalends.errors import BusyError, DataError, IncompatibleError
from kalends_confignode.raft import MAX_COMMAND_BYTES, wire
from kalends_confignode.raft.messages import (
    AppendEntries,
    PreVote,
    RaftEntry,
    RaftReply,
    RaftRequest,
    RaftSnapshot,
    Vote,
)
from tests.confignode.raft.simulation import addresses

# A founder's log starts with two entries of term 0, so the first leader's starts at 3.


def entries(first, *terms):
    return tuple(RaftEntry(b"\0x", position, term) for position, term in enumerate(terms, first))


def tell(core, sender, term, body, now_s=0):
    request = RaftRequest(core.journal.group, sender, core.journal.name, term, body)
    core.check(request)
    return core.receive(request, now_s)


def terms(core):
    return [entry.term for entry in core.journal.entries[2:]]


def answer(core, requests, names, now_s):
    for request in requests:
        if request.recipient in names:
            core.note_reply(request, RaftReply(request.term, True), now_s)


def campaign(core, now_s):
    answer(core, core.advance(now_s).requests, "bcde", now_s)
    return core.advance(now_s).requests


def win(core, now_s):
    """Returns the new leader's first appends."""
    answer(core, campaign(core, now_s), "bcde", now_s)
    assert core.leadership
    return core.advance(now_s).requests


@pytest.fixture
def a(simulate):
    return simulate("abc")["a"]


@pytest.mark.parametrize("repeat", [entries(3, 1), ()])
def test_a_repeated_or_rewound_append_erases_nothing(a, repeat):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, 1, 1, 1), 2))
    assert tell(a, "b", 1, AppendEntries(2, 0, repeat, 2)) == RaftReply(1, True, 3 + len(repeat))
    assert terms(a) == [1, 1, 1]


def test_a_conflict_cuts_the_log_where_it_begins(a):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, 1, 1, 1), 2))
    tell(a, "c", 2, AppendEntries(2, 0, entries(3, 1, 2), 2))
    assert terms(a) == [1, 2]


def test_a_follower_commits_only_what_the_leader_has_matched(a):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, 1, 1, 1), 2))
    tell(a, "c", 2, AppendEntries(3, 1, (), committed=5))
    assert a.committed == 3


def test_a_mismatch_sends_the_leader_back_in_one_step(a):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, *[1] * 100), 3))
    assert tell(a, "c", 2, AppendEntries(90, 2, (), 90)) == RaftReply(2, False, 4)
    assert tell(a, "c", 2, AppendEntries(200, 2, (), 90)) == RaftReply(2, False, 103)
    assert a.committed == 3


def test_an_append_that_starts_in_the_trimmed_log_is_taken(a):
    tell(a, "b", 1, RaftSnapshot(5, 1, addresses("abc"), b"state"))
    assert tell(a, "b", 1, AppendEntries(3, 1, entries(4, 1, 1, 1), 6)) == RaftReply(1, True, 7)
    assert a.committed == 6


def test_a_late_snapshot_neither_erases_entries_nor_rewinds_the_machine(a):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, 1, 1, 1), 4))
    a.advance(0)
    assert tell(a, "b", 1, RaftSnapshot(3, 1, addresses("abc"), b"state")).accepted
    assert terms(a) == [1, 1, 1]
    assert a.advance(0).committed == []


def test_a_snapshot_replaces_a_conflicting_log_and_commits_none_of_it(a):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, 1, 1, 1), 2))
    a.advance(0)
    snapshot = RaftSnapshot(4, 2, addresses("acd"), b"state")
    tell(a, "c", 2, snapshot)
    assert a.advance(0).committed == [snapshot]
    assert (a.journal.last.position, a.journal.members) == (4, addresses("acd"))


def test_a_members_own_snapshot_never_replaces_a_later_one(a):
    later = RaftSnapshot(9, 1, addresses("abc"), b"later")
    tell(a, "b", 1, later)
    a.compact(RaftSnapshot(2, 0, addresses("abc"), b"earlier"), 0)
    assert a.journal.snapshot == later


def test_no_message_replaces_a_committed_entry(a):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, 1), 3))
    with pytest.raises(DataError, match="contradicts"):
        tell(a, "c", 2, AppendEntries(2, 0, entries(3, 2), 3))
    assert (a.journal.term, terms(a)) == (1, [1])


def test_a_repeated_vote_counts_once(simulate):
    a = simulate("abcde")["a"]
    votes = campaign(a, 10)
    answer(a, votes * 2, "b", 10)
    assert a.leadership is None
    answer(a, votes, "c", 10)
    assert a.leadership


def test_a_vote_from_an_earlier_election_does_not_count(a):
    earlier = campaign(a, 10)
    campaign(a, 20)
    answer(a, earlier, "bc", 20)
    assert (a.journal.term, a.leadership) == (2, None)


def test_a_reply_from_an_earlier_term_commits_nothing(a):
    earlier = win(a, 10)
    a.advance(20)
    win(a, 30)
    answer(a, earlier, "bc", 30)
    a.advance(30)
    assert [follower.matched for follower in a.leadership.followers.values()] == [0, 0]


def test_a_reply_to_an_earlier_request_confirms_no_read(a):
    earlier = win(a, 10)
    round_number = a.leadership.start_round()
    answer(a, earlier, "bc", 10)
    later = a.advance(10).requests
    answer(a, earlier, "bc", 10)
    assert a.leadership.answered(round_number) == {"a"}
    answer(a, later, "b", 10)
    assert a.leadership.answered(round_number) == {"a", "b"}


def test_a_stale_leader_is_told_the_term_and_steps_down(simulate):
    group = simulate("abc")
    a, b = group["a"], group["b"]
    (append,) = (request for request in win(a, 10) if request.recipient == "b")
    tell(b, "c", 7, Vote(2, 0))
    a.note_reply(append, b.receive(append, 10), 10)
    assert (a.leadership, a.journal.term, terms(b)) == (None, 7, [])


def test_a_leader_that_hears_from_no_majority_steps_down(a):
    win(a, 10)
    a.advance(12)
    assert a.leadership
    a.advance(13)
    assert (a.leadership, a.leader) == (None, "")


def test_a_pre_vote_is_backed_only_without_a_leader_and_for_a_full_log(a):
    tell(a, "b", 1, AppendEntries(2, 0, entries(3, 1), 2), now_s=10)
    assert not tell(a, "c", 1, PreVote(3, 1), now_s=10.5).accepted
    assert not tell(a, "c", 1, PreVote(2, 0), now_s=11).accepted
    assert tell(a, "c", 5, PreVote(3, 1), now_s=11).accepted
    assert (a.journal.term, a.journal.voted_for) == (1, "")


def test_a_vote_outlasts_a_power_cut(simulate):
    group = simulate("abc")
    assert tell(group["a"], "b", 1, Vote(2, 0)).accepted
    group.cut_power()
    assert not tell(group.start()["a"], "c", 1, Vote(2, 0)).accepted


def test_the_largest_command_travels_whole_and_unpickled(a, monkeypatch):
    monkeypatch.delattr(pickle, "dumps")
    answer(a, win(a, 10), "bc", 10)
    entry = a.propose(bytes(MAX_COMMAND_BYTES))
    assert [request.body.entries for request in a.advance(10).requests] == [(entry,), (entry,)]


def test_a_silent_follower_is_sent_one_request_at_a_time(a):
    win(a, 10)
    a.propose(b"x")
    assert a.advance(11).requests == []


def test_proposals_share_a_sync(simulate):
    group = simulate("a")
    group.elect()
    before = group.disks["a"].operations
    for number in range(100):
        group["a"].propose(b"%d" % number)
    group.step()
    assert (len(group.acknowledged), group.disks["a"].operations - before) == (100, 2)


def test_members_change_one_at_a_time_and_only_after_the_terms_first_commit(a):
    appends = win(a, 10)
    with pytest.raises(BusyError):
        a.propose_members(addresses("abcd"))
    answer(a, appends, "b", 10)
    a.advance(10)
    a.propose_members(addresses("abcd"))
    with pytest.raises(BusyError):
        a.propose_members(addresses("abcde"))


def test_a_change_of_members_holds_from_when_it_is_logged_until_it_is_cut(simulate):
    group = simulate("abc")
    change = RaftEntry(wire.encode_members(addresses("abcd")), 3, 1)
    tell(group["a"], "b", 1, AppendEntries(2, 0, (change,), 2))
    group.cut_power()
    a = group.start()["a"]
    assert a.journal.members == addresses("abcd")
    tell(a, "c", 2, AppendEntries(2, 0, entries(3, 2), 2))
    assert a.journal.members == addresses("abc")


def test_a_joining_node_neither_campaigns_nor_votes(simulate):
    d = simulate("abc", "d")["d"]
    assert d.advance(100).requests == []
    for body in (PreVote(9, 1), Vote(9, 1)):
        assert d.receive(RaftRequest("group", "a", "d", 1, body), 100) == RaftReply(0, False)
    founding = RaftEntry(wire.encode_members(addresses("abc")), 2, 0)
    assert d.receive(
        RaftRequest("group", "a", "d", 1, AppendEntries(1, 0, (founding,), 2)), 100
    ).accepted
    assert d.advance(200).requests == []


def test_a_request_for_another_node_or_group_is_refused(simulate, a):
    request = RaftRequest(a.journal.group, "b", "a", 1, Vote(2, 0))
    with pytest.raises(IncompatibleError, match="not 'c'"):
        a.check(replace(request, recipient="c"))
    with pytest.raises(IncompatibleError, match="founded with different peers"):
        simulate("a")["a"].check(request)
