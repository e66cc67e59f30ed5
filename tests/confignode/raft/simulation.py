"""Real replicas and journals on a made-up clock and network, checked for safety at every step."""

import json
import random
from dataclasses import dataclass, field

from kalends.v1 import raft_pb2 as pb
from kalends_confignode.raft import wire
from kalends_confignode.raft.core import RaftCore
from kalends_confignode.raft.journal import RaftJournal
from kalends_confignode.raft.messages import EntryKind, Members, RaftSnapshot, Vote
from tests.crashable_disk import CrashableDisk

STEP_S = 0.05


def addresses(names):
    return {name: f"address of {name}" for name in names}


@dataclass
class Member:
    core: RaftCore
    commands: list[str] = field(default_factory=list)
    members: Members = field(default_factory=dict)
    installs: int = 0

    def restore(self, snapshot):
        self.commands, self.members = json.loads(snapshot.state), snapshot.members


class Group:
    def __init__(self, folder, founders="abc", joiners="", seed=0, snapshot_every=10**9):
        self.founders = addresses(founders)
        self.rng = random.Random(seed)
        self.snapshot_every = snapshot_every
        self.now_s = 0.0
        self.disks = {name: CrashableDisk(folder / name) for name in founders + joiners}
        self.running = {}
        self.cut_off = set()
        self.fault_rate = 0.0
        """The share of requests and replies that is lost, and the share delayed or repeated."""
        self.acknowledged = []
        self.votes = {}
        self._delayed = []
        self._leaders = {}
        self._committed = {}

    def __getitem__(self, name):
        return self.running[name].core

    def start(self, names=None):
        for name in names or self.disks:
            disk = self.disks[name]
            journal = RaftJournal(disk, disk.root / "raft", name, self.founders)
            self.running[name] = Member(RaftCore(journal, self.rng, self.now_s))
            if journal.snapshot:
                self.running[name].restore(journal.snapshot)
        return self

    def cut_power(self, names=None, seed=None):
        for name in names or list(self.disks):
            if name in self.running:
                self.running.pop(name).core.journal.close()
            self.disks[name] = self.disks[name].power_cycle(seed)

    def close(self):
        while self.running:
            self.running.popitem()[1].core.journal.close()

    def leaders(self):
        return [n for n in self.running if self[n].leadership and n not in self.cut_off]

    def elect(self):
        self.run_until(lambda: [self[n].members_are_settled() for n in self.leaders()] == [True])
        return self.leaders()[0]

    def commit(self, *commands):
        for command in commands:
            self[self.elect()].propose(command.encode())
            self.run_until(lambda command=command: command in self.acknowledged)

    def run(self, seconds):
        for _ in range(round(seconds / STEP_S)):
            self.step()

    def run_until(self, condition):
        deadline_s = self.now_s + 30
        while not condition():
            assert self.now_s < deadline_s, "the group is stuck"
            self.step()

    def step(self):
        self.now_s += STEP_S
        for item in [item for item in self._delayed if item[0] <= self.now_s]:
            self._delayed.remove(item)
            item[1]()
        for name, member in list(self.running.items()):
            output = member.core.advance(self.now_s)
            if leadership := member.core.leadership:
                assert self._leaders.setdefault(leadership.term, name) == name, "two leaders"
            for item in output.committed:
                self._apply(member, item)
            for request in output.requests:
                self._send(member.core, request)

    def _apply(self, member, item):
        if isinstance(item, RaftSnapshot):
            member.restore(item)
            member.installs += 1
            return
        assert self._committed.setdefault(item.position, item) == item, "two histories"
        if item.kind is EntryKind.MEMBERS:
            member.members = wire.decode_members(item)
        elif item.kind is EntryKind.COMMAND:
            member.commands.append(item.payload.decode())
            if len(member.commands) > len(self.acknowledged):
                self.acknowledged.append(member.commands[-1])
            assert member.commands == self.acknowledged[: len(member.commands)], "a lost command"
        if item.position % self.snapshot_every == 0:
            state = json.dumps(member.commands).encode()
            member.core.compact(RaftSnapshot(item.position, item.term, member.members, state), 1)

    def _send(self, sender, request):
        def fail():
            sender.note_reply(request, None, self.now_s)

        def arrive():
            if request.recipient not in self.running or self.cut_off & ends:
                return fail()
            data = wire.encode_request(request).SerializeToString()
            received = wire.decode_request(pb.RaftRequest.FromString(data))
            self[request.recipient].check(received)
            reply = self[request.recipient].receive(received, self.now_s)
            if isinstance(request.body, Vote) and reply.accepted:
                self._note_vote(request.recipient, request)
            return self._carry(lambda: sender.note_reply(request, reply, self.now_s), fail)

        ends = {request.sender, request.recipient}
        if isinstance(request.body, Vote):
            self._note_vote(request.sender, request)
        # The call's deadline, which matters if a crash cuts the exchange short.
        self._delayed.append((self.now_s + 2, fail))
        self._delayed.append((self.now_s, lambda: self._carry(arrive, fail)))

    def _note_vote(self, voter, request):
        assert self.votes.setdefault((voter, request.term), request.sender) == request.sender

    def _carry(self, arrive, fail):
        if self.rng.random() < self.fault_rate:
            self._delayed.append((self.now_s + self.rng.uniform(0, 3), arrive))
        if self.rng.random() < self.fault_rate:
            fail()
        else:
            arrive()
