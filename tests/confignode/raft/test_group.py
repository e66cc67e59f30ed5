"""Whole groups in simulation. `Group` fails on two leaders, two histories or a lost command."""

import itertools
import os

import pytest

from tests.confignode.raft.simulation import Group, addresses
from tests.crashable_disk import CrashError

SEEDS = int(os.environ.get("KALENDS_RAFT_SEEDS", "30"))


def without(names, name):
    return [other for other in names if other != name]


def test_a_member_that_was_cut_off_returns_without_an_election(simulate):
    group = simulate("abc")
    leader = group.elect()
    leadership = group[leader].leadership
    group.cut_off = {without("abc", leader)[0]}
    group.run(20)
    group.cut_off = set()
    group.run(5)
    assert group[leader].leadership is leadership
    assert {group[name].leader for name in "abc"} == {leader}


def test_a_removed_member_that_keeps_running_disturbs_nobody(simulate):
    group = simulate("abc")
    leader = group.elect()
    leadership = group[leader].leadership
    removed = without("abc", leader)[0]
    group[leader].propose_members(addresses(without("abc", removed)))
    group.run(20)
    assert group[leader].leadership is leadership
    group.cut_power(leader)
    group.run(20)
    assert {member.core.journal.term for member in group.running.values()} == {leadership.term}


@pytest.mark.parametrize("seed", range(10))
def test_a_new_leader_is_ready_within_three_seconds(simulate, seed):
    group = simulate("abc", seed=seed)
    group.cut_power(group.elect())
    failed_at_s = group.now_s
    group.elect()
    assert group.now_s - failed_at_s < 3


def test_a_follower_just_behind_a_snapshot_is_sent_entries(simulate):
    group = simulate("abc", snapshot_every=5)
    group.commit("1")
    leader = group.elect()
    slow = without("abc", leader)[0]
    group.cut_off = {slow}
    group.commit("2")
    assert group[leader].journal.snapshot.position == 5
    group.cut_off = set()
    group.run_until(lambda: group.running[slow].commands == ["1", "2"])
    assert group.running[slow].installs == 0


def eventful_life(group):
    """Founding, votes, appends, a cut log, snapshots, trims, an install and a restart."""
    group.start()
    group.commit("1")
    first = group.elect()
    group.cut_off = {first}
    group[first].propose(b"never committed")
    group.commit("2")
    group.cut_off = set()
    group.run_until(lambda: group.running[first].commands == ["1", "2"])
    group.cut_off = {first}
    group.commit(*"345678")
    group.cut_off = set()
    group.run_until(lambda: group.running[first].installs)
    group.close()
    group.start()
    group.commit("9")


@pytest.mark.slow
@pytest.mark.parametrize("tear", [False, True], ids=["dropped", "torn"])
@pytest.mark.parametrize("victim", "abc")
def test_no_crash_point_loses_an_acknowledged_command_or_a_vote(tmp_path, victim, tear):
    for point in itertools.count(1):
        group = Group(tmp_path / str(point), snapshot_every=6)
        group.disks[victim].crash_at = point
        try:
            eventful_life(group)
        except CrashError:
            pass
        else:
            break
        group.cut_power(seed=point if tear else None)
        group.start()
        for (voter, term), candidate in group.votes.items():
            journal = group[voter].journal
            assert journal.term > term or (journal.term, journal.voted_for) == (term, candidate)
        for command in group.acknowledged:
            assert sum(stores(member, command) for member in group.running.values()) >= 2
        group.cut_off = {without("abc", victim)[point % 2]}
        group.commit("after")
        group.run_until(lambda group=group: group.running[victim].commands == group.acknowledged)
        group.close()
    group.close()
    assert point > 50


def stores(member, command):
    logged = [entry.payload for entry in member.core.journal.entries]
    return command in member.commands or command.encode() in logged


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_one_history_survives_lost_late_and_repeated_messages_crashes_and_new_members(
    simulate, seed
):
    group = simulate("abc", "de", seed=seed, snapshot_every=7)
    rng = group.rng
    group.fault_rate = 0.15
    for step in range(1_200):
        name = rng.choice("abcde")
        for leader in [other for other in group.running if group[other].leadership]:
            members = set(group[leader].journal.members)
            if rng.random() < 0.2:
                group[leader].propose(b"%d" % step)
            elif rng.random() < 0.05 and name != leader and group[leader].members_are_settled():
                if name in members or group[leader].leadership.holds(name, 2):
                    group[leader].propose_members(addresses(sorted(members ^ {name})))
                else:
                    group[leader].leadership.add_learner(name, "address")
        if rng.random() < 0.02:
            group.cut_off = set(rng.sample("abcde", rng.randint(0, 2)))
        if rng.random() < 0.03:
            group.disks[name].crash_at = group.disks[name].operations + rng.randint(1, 9)
        try:
            group.step()
        except CrashError:
            crashed = [name for name, disk in group.disks.items() if disk.crashed]
            group.cut_power(crashed, seed=step)
            group.start(crashed)
    group.fault_rate, group.cut_off = 0, set()
    group.cut_power()
    group.start().run(4)
    group.commit("last")
    members = group[group.elect()].journal.members
    group.run_until(lambda: all(group.running[n].commands == group.acknowledged for n in members))
