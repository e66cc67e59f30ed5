"""Real threads, gRPC and files."""

import errno
import json
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest

from kalends import errors
from kalends.v1 import raft_pb2 as pb
from kalends.v1.raft_pb2_grpc import RaftServiceStub
from kalends_common import rpc
from kalends_common.files.disk import AppendFile, room_for
from kalends_common.limits import MIB
from kalends_confignode.raft import MAX_COMMAND_BYTES, Raft, node
from tests.crashable_disk import CrashableDisk, CrashError


def wait_for(condition):
    deadline_s = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.01)
    return result


class Machine:
    """Keeps each command with the members at its position."""

    def __init__(self, padding_bytes):
        self.history = []
        self.padding_bytes = padding_bytes
        self.restores = 0
        self.may_apply = threading.Event()
        self.may_apply.set()

    @property
    def commands(self):
        return [command for command, _ in self.history]

    def apply(self, command, members):
        self.may_apply.wait()
        self.history.append([command[:20].decode("latin-1"), "".join(sorted(members))])
        return b"%d" % len(command)

    def snapshot(self):
        return json.dumps(self.history).encode() + b" " * self.padding_bytes

    def restore(self, snapshot):
        self.history = json.loads(snapshot)
        self.restores += 1


class Links(rpc.Channels):
    """Sends what must not arrive to a server of the test's that has no Raft on it."""

    def __init__(self, group, name):
        super().__init__()
        self.group, self.name = group, name

    def stub(self, kind, address):
        cut_off = {self.group.nodes[name].address for name in self.group.cut_off}
        if self.name in self.group.cut_off or address in cut_off:
            address = self.group.nowhere.address
        return super().stub(kind, address)


class Node:
    def __init__(self, group, name):
        self.name = name
        self.server = rpc.Server("127.0.0.1:0")
        self.address = self.server.address
        self.channels = Links(group, name)
        self.machine = Machine(group.padding_bytes)
        self.failed = threading.Event()
        self.changes = []
        self.raft = None

    def start(self, peers, disk, snapshot_every):
        self.raft = Raft(
            self.name,
            peers,
            disk.root,
            self.machine,
            self.server,
            self.channels,
            lambda: self.changes.append(self.raft.leader_term),
            disk,
            snapshot_every,
            self.failed.set,
        )
        self.server.start()
        self.raft.start()

    def stop(self):
        self.machine.may_apply.set()
        if self.raft:
            self.raft.stop()
        self.server.stop(0)
        self.channels.close()


class Group:
    def __init__(self, folder):
        self.folder = folder
        self.nodes, self.disks = {}, {}
        self.cut_off = set()
        self.snapshot_every, self.padding_bytes = 1_000, 0
        self.nowhere = rpc.Server("127.0.0.1:0")
        self.nowhere.start()

    def start(self, names, peers=None):
        """Each start is on a new port."""
        self.nodes |= {name: Node(self, name) for name in names}
        addresses = {name: self.nodes[name].address for name in peers or names}
        for name in names:
            disk = self.disks.setdefault(name, CrashableDisk(self.folder / name))
            self.nodes[name].start(addresses, disk, self.snapshot_every)
        return self.nodes[names[0]]

    def stop(self, names=None):
        for name in names or list(self.nodes):
            self.nodes.pop(name).stop()

    def leader(self):
        def leaders():
            reachable = [n for n in self.nodes.values() if n.name not in self.cut_off]
            return [node for node in reachable if node.raft.leader_term]

        return wait_for(leaders)[0]

    def follower(self):
        leader = self.leader()
        return next(node for node in self.nodes.values() if node is not leader)

    def at_leader(self, call):
        """As a client does, since a busy machine can cause an election at any time."""

        def attempt():
            with suppress(rpc.NotLeaderError, errors.OutcomeUnknownError):
                return [call(self.leader().raft)]

        return wait_for(attempt)[0]

    def propose(self, *commands):
        for command in commands:
            self.at_leader(lambda raft, command=command: raft.propose(command))


@pytest.fixture
def group(tmp_path):
    group = Group(tmp_path)
    yield group
    group.stop()
    group.nowhere.stop(0)


def test_a_sole_member_leads_at_once_and_keeps_its_state_on_a_new_port(group):
    group.snapshot_every = 4
    a = group.start("a")
    assert a.raft.leader_term == 1
    assert [a.raft.propose(b"x" * size) for size in (1, 2, 3)] == [b"1", b"2", b"3"]
    group.stop()
    assert a.changes == [1, None]
    with pytest.raises(rpc.NotLeaderError):
        a.raft.propose(b"late")
    a = group.start("a")
    assert (a.raft.leader_term, a.machine.commands) == (2, ["x", "xx", "xxx"])
    assert (a.raft.leader_address, a.raft.members) == (a.address, {"a": a.address})


def test_a_group_restarts_on_new_addresses(group):
    group.start("abc")
    group.propose(b"kept")
    group.stop()
    group.start("abc")
    assert "kept" in group.leader().machine.commands


def test_a_follower_names_the_leader_and_forwards_nothing(group):
    group.start("abc")

    def refusal_names_the_leader():
        follower = group.follower()
        for call in (follower.raft.confirm_leadership, lambda: follower.raft.propose(b"no")):
            with pytest.raises(rpc.NotLeaderError) as refusal:
                call()
        return refusal.value.leader_address == group.leader().address

    wait_for(refusal_names_the_leader)
    group.propose(b"yes")
    assert set(group.leader().machine.commands) == {"yes"}


@pytest.mark.slow
def test_concurrent_proposals_each_get_their_own_result_and_one_order(group):
    group.start("abc")

    def propose(size):
        return group.at_leader(lambda raft: raft.propose(b"x" * size, 60))

    sizes = [*range(200), MAX_COMMAND_BYTES]
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(propose, sizes)) == [b"%d" % size for size in sizes]
    a, b, c = (node.machine for node in group.nodes.values())
    wait_for(lambda: a.history == b.history == c.history)
    with pytest.raises(errors.LimitError, match="16,777,216"):
        propose(MAX_COMMAND_BYTES + 1)


@pytest.mark.slow
def test_a_cut_off_leader_confirms_no_read_and_acknowledges_no_command(group):
    group.start("abc")
    old = group.leader()
    group.cut_off = {old.name}
    with ThreadPoolExecutor() as threads:
        read = threads.submit(old.raft.confirm_leadership, 60)
        write = threads.submit(old.raft.propose, b"lost", 60)
        group.propose(b"new")
        assert isinstance(read.exception(), rpc.NotLeaderError)
        assert isinstance(write.exception(), errors.OutcomeUnknownError | rpc.NotLeaderError)
    assert old.changes[-1] is None
    group.cut_off = set()
    wait_for(lambda: set(old.machine.commands) == {"new"})


@pytest.mark.slow
def test_a_new_leader_confirms_no_read_until_it_has_applied_earlier_terms(group):
    group.start("abc")
    old = group.leader()
    others = [node for node in group.nodes.values() if node is not old]
    for other in others:
        other.machine.may_apply.clear()
    old.raft.propose(b"acknowledged", 60)
    group.stop(old.name)
    (new,) = wait_for(lambda: [n for n in others if n.raft.leader_address == n.address])
    with pytest.raises(rpc.NotLeaderError):
        new.raft.confirm_leadership(0.5)
    assert new.raft.leader_term is None
    for other in others:
        other.machine.may_apply.set()
    group.at_leader(Raft.confirm_leadership)
    assert group.leader().machine.commands == ["acknowledged"]


def test_a_proposal_that_times_out_may_still_take_effect(group):
    a = group.start("a")
    a.machine.may_apply.clear()
    with pytest.raises(errors.OutcomeUnknownError):
        a.raft.propose(b"slow", 1)
    a.machine.may_apply.set()
    wait_for(lambda: a.machine.commands == ["slow"])


@pytest.mark.slow
def test_a_20_mb_snapshot_installs_on_a_lagging_member_without_a_fork(group, monkeypatch):
    monkeypatch.setattr(os, "fork", None)
    group.snapshot_every, group.padding_bytes = 10, 20 * MIB
    group.start("abc")
    lagging = group.follower()
    group.cut_off = {lagging.name}
    group.propose(*(b"%d" % number for number in range(12)))
    wait_for(lambda: (group.folder / group.leader().name / "snapshot").exists())
    changes = len(lagging.changes)
    group.cut_off = set()
    wait_for(lambda: lagging.machine.history == group.leader().machine.history)
    assert lagging.machine.restores == 1
    wait_for(lambda: len(lagging.changes) > changes)


def test_members_join_and_leave_and_each_command_sees_those_of_its_position(group):
    group.snapshot_every = 5
    group.start("a")
    group.propose(b"alone")
    for name in "bc":
        joiner = group.start(name, peers="a")
        for _ in range(2):
            group.at_leader(lambda raft, new=joiner: raft.add_member(new.name, new.address))
        group.propose(name.encode())
    for _ in range(2):
        group.at_leader(lambda raft: raft.remove_member("a"))
    group.propose(b"after")
    seen = {"alone": "a", "b": "ab", "c": "abc", "after": "bc"}
    for name in "bc":
        wait_for(lambda name=name: dict(group.nodes[name].machine.history) == seen)
    assert group.leader().raft.members == {name: group.nodes[name].address for name in "bc"}
    group.at_leader(lambda raft: raft.remove_member("b"))
    with pytest.raises(errors.SemanticError, match="last config node"):
        group.at_leader(lambda raft: raft.remove_member("c"))
    group.stop()
    assert list(group.start("c").raft.members) == ["c"]


def test_a_member_can_move_to_a_new_address(group):
    group.start("abc")
    name = group.follower().name
    group.stop(name)
    moved = group.start(name)
    group.at_leader(lambda raft: raft.add_member(name, moved.address))
    group.propose(b"found")
    wait_for(lambda: "found" in moved.machine.commands)
    wait_for(lambda: all(n.raft.members[name] == moved.address for n in group.nodes.values()))


def test_a_node_that_cannot_follow_is_not_added(group, monkeypatch):
    monkeypatch.setattr(node, "CATCH_UP_S", 0.5)
    a, b = group.start("a"), group.start("b")

    def refusal_gives_the_cause():
        with pytest.raises(errors.UnavailableError, match="was not added") as refusal:
            a.raft.add_member("b", b.address)
        return "founded with different peers" in refusal.value.message

    wait_for(refusal_gives_the_cause)
    assert (list(a.raft.members), a.raft.propose(b"x")) == (["a"], b"1")


@pytest.mark.slow
def test_a_removal_that_would_leave_no_majority_is_refused(group):
    group.start("abc")
    down = group.follower().name
    group.stop(down)
    with pytest.raises(errors.UnavailableError, match="too few config nodes"):
        group.at_leader(lambda raft: raft.remove_member(group.follower().name))
    group.at_leader(lambda raft: raft.remove_member(down))
    assert set(group.leader().raft.members) == set(group.nodes)


@pytest.fixture
def unpickled(monkeypatch):
    calls = []
    for name in ("load", "loads", "_load", "_loads"):
        monkeypatch.setattr(pickle, name, lambda *arguments: calls.append(arguments))
    return calls


def test_garbage_is_refused_changes_nothing_and_is_never_unpickled(group, unpickled):
    a = group.start("a")
    bait = pickle.dumps({"type": "append_entries", "term": 9})
    known = a.raft._driver.core.journal.group

    def request(**fields):
        defaults = {"group": known, "sender": "b", "recipient": "a", "term": 9}
        return pb.RaftRequest(**defaults | fields)

    def append(*entries, position=3):
        return pb.RaftAppend(previous_position=position, previous_term=1, entries=entries)

    members = pb.RaftMembers(addresses={"a": "here"})
    refused = [
        pb.RaftRequest(),
        request(),
        request(append=append(), group="another"),
        request(append=append(), recipient="c"),
        request(append=append(), sender="a"),
        request(append=append(), term=1),
        request(append=append(), term=2**64 - 1),
        request(append=append(position=0)),
        request(append=append(position=2)),
        request(append=append(pb.RaftEntry(term=10, data=b"\1"))),
        request(append=append(pb.RaftEntry(term=9, data=bytes(MAX_COMMAND_BYTES + 2)))),
        *(
            request(append=append(pb.RaftEntry(term=9, data=data)))
            for data in (b"", bait, b"\2", b"\2" + bait, b"\3" + bait)
        ),
        request(install=pb.RaftSnapshot(position=9, term=9, state=bait)),
        request(install=pb.RaftSnapshot(position=2, term=9, members=members, state=bait)),
        request(vote=pb.RaftLastEntry(position=9, term=10)),
    ]
    operations = group.disks["a"].operations
    with grpc.insecure_channel(a.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for message in refused:
            with pytest.raises((errors.DataError, errors.IncompatibleError)), rpc.calling("a"):
                RaftServiceStub(channel).Exchange(message)
        for data in (bait, b"\xff" * 100):
            with pytest.raises(grpc.RpcError):
                channel.unary_unary("/kalends.v1.RaftService/Exchange")(data)
    assert (a.raft.leader_term, group.disks["a"].operations) == (1, operations)
    assert unpickled == []


def test_commands_and_snapshots_are_never_unpickled(group, unpickled):
    group.snapshot_every = 3
    group.start("abc")
    group.propose(*[pickle.dumps(number) for number in range(5)])
    group.stop()
    group.start("abc")
    assert len(set(group.leader().machine.commands)) == 5
    assert unpickled == []


@pytest.mark.slow
def test_a_sole_member_loses_no_acknowledged_command_at_any_crash_point(group):
    group.snapshot_every = 3
    for point in range(1, 50):
        disk = group.disks["a"] = CrashableDisk(group.folder / str(point), point)
        acknowledged = []
        with suppress(CrashError, rpc.NotLeaderError, errors.OutcomeUnknownError):
            a = group.start("a")
            for number in range(100):
                a.raft.propose(b"%d" % number, 60)
                acknowledged.append(str(number))
        assert disk.crashed
        group.stop()
        group.disks["a"] = disk.power_cycle()
        assert group.start("a").machine.commands[: len(acknowledged)] == acknowledged
        group.stop()
    assert acknowledged


@pytest.fixture
def full(monkeypatch):
    """Add the start of a path to it, and no such file can grow."""
    starts, append = set(), AppendFile.append

    def refusing(file, data):
        if str(file.path).startswith(tuple(map(str, starts.copy()))):
            with room_for(file.path):
                raise OSError(errno.ENOSPC, "No space left on device")
        append(file, data)

    monkeypatch.setattr(AppendFile, "append", refusing)
    return starts


def takes(raft, command):
    with suppress(errors.LimitError, rpc.NotLeaderError):
        return raft.propose(command, 60)


def test_a_sole_member_with_a_full_disk_serves_reads_and_goes_on_when_there_is_room(group, full):
    a = group.start("a")
    full.add(group.folder)
    with pytest.raises(errors.OutcomeUnknownError, match="is full"):
        a.raft.propose(b"waits", 60)
    with pytest.raises(errors.LimitError, match="is full"):
        a.raft.propose(b"refused", 60)
    a.raft.confirm_leadership()
    assert a.machine.commands == []
    full.clear()
    wait_for(lambda: takes(a.raft, b"later"))
    group.stop()
    full.add(group.folder)
    a = group.start("a")
    full.clear()
    wait_for(lambda: a.machine.commands == ["waits", "later"])


@pytest.mark.parametrize("file", ["snapshot", "journal.tmp"])
def test_a_snapshot_that_finds_no_room_loses_nothing(group, full, file):
    group.snapshot_every = 2
    a = group.start("a")
    full.add(group.folder / "a" / file)
    for command in "uvwxyz":
        a.raft.propose(command.encode(), 60)
    group.stop()
    group.disks["a"] = group.disks["a"].power_cycle()
    assert group.start("a").machine.commands == list("uvwxyz")


@pytest.mark.parametrize("file", ["snapshot", "journal.tmp"])
def test_a_follower_installs_a_snapshot_once_there_is_room(group, full, file):
    group.snapshot_every = 2
    a = group.start("a")
    for command in "xyz":
        a.raft.propose(command.encode(), 60)
    wait_for((group.folder / "a" / "snapshot").exists)
    b = group.start("b", peers="a")
    full.add(group.folder / "b" / file)
    with ThreadPoolExecutor() as threads:
        adding = threads.submit(a.raft.add_member, "b", b.address)
        wait_for(lambda: "is full" in a.raft._driver.sender.failures.get("b", ""))
        full.clear()
        adding.result()
    wait_for(lambda: b.machine.commands == list("xyz"))


def test_a_leader_with_a_full_disk_gives_way_and_catches_up_later(group, full):
    group.start("abc")
    old = group.leader()
    full.add(group.folder / old.name)
    with pytest.raises(errors.OutcomeUnknownError):
        old.raft.propose(b"lost", 60)
    group.propose(b"new")
    full.clear()
    wait_for(lambda: set(old.machine.commands) == {"new"})


def test_a_snapshot_that_does_not_restore_stops_the_node(group, monkeypatch):
    group.snapshot_every = 2
    monkeypatch.setattr(Machine, "snapshot", lambda _: b"not JSON")
    a = group.start("a")
    wait_for((group.folder / "a" / "snapshot").exists)
    b = group.start("b", peers="a")
    with ThreadPoolExecutor() as threads:
        threads.submit(a.raft.add_member, "b", b.address)
        wait_for(b.failed.is_set)
        group.stop()
    with pytest.raises(json.JSONDecodeError):
        group.start("a")


FAILING_NODE = """
import pathlib, sys, threading
from kalends_common import rpc
from kalends_confignode.raft import Raft

class Machine:
    def apply(self, command, members):
        raise ValueError("a bug in the machine")

server = rpc.Server("127.0.0.1:0")
folder = pathlib.Path(sys.argv[1])
raft = Raft("a", {"a": server.address}, folder, Machine(), server, rpc.Channels(), lambda: None)
raft.start()
try:
    raft.propose(b"x")
finally:
    threading.Event().wait()
"""


def test_a_command_that_raises_ends_the_process_and_is_logged(tmp_path):
    command = [sys.executable, "-c", FAILING_NODE, tmp_path]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 1
    assert "raft cannot go on" in ended.stdout + ended.stderr
    assert "a bug in the machine" in ended.stdout + ended.stderr
