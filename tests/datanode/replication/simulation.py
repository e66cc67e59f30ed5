"""Runs the replication core on four datanodes, under seeded faults, and checks its promises.

Messages are lost, repeated and held up. Nodes are cut off, paused, killed with what they had not
synced, and damaged. Their clocks drift. The config nodes promote, shrink and move whenever they
like, and each datanode hears of it late.
"""

import heapq
import itertools
import random
from dataclasses import replace
from functools import partial

from kalends_common.catalog.catalog import Catalog, Database, Node, Region, Role
from kalends_datanode.replication.protocol.core import ReplicationCore
from kalends_datanode.replication.protocol.follower import (
    AppendRecords,
    CopyImage,
    ReportLostRecords,
    TruncateLog,
)
from kalends_datanode.replication.protocol.messages import AppendResponse, FollowerStatus
from kalends_datanode.storage.wal.epochs import EpochHistory, LogPosition
from tests.simulating import BrokenPromiseError, run_seeds

NAMES = "abcd"
NODES = {name: Node(name, Role.DATANODE, name, "", "", 1) for name in NAMES}
REGION = 1
MAJORITY = 2
FAULTY_MS, CALM_MS = 20_000, 15_000


def require(condition, promise):
    if not condition:
        raise BrokenPromiseError(promise)


class Process:
    """A datanode from its start to its death. Its log outlives it."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.log = world.logs[name]
        """Each record is an epoch and a value."""
        self.synced = len(self.log)
        self.committed = 0
        self.core = ReplicationCore(name)
        self.paused_until_ms = 0
        self.waiting = []
        self.calling = set()
        self.rate, self.origin = world.random.uniform(0.98, 1.02), world.random.randrange(10**6)
        self.follow(world.catalog)
        for period_ms, work in ((400, self.renew_leases), (250, self.tick), (500, self.fetch)):
            self.repeat(period_ms, work)

    @property
    def now(self):
        return self.origin + int(self.world.now * self.rate)

    @property
    def primary(self):
        return self.core.primaries.get(REGION)

    def later(self, delay_ms, work):
        def run():
            if self.world.processes.get(self.name) is not self:
                return
            if self.world.now < self.paused_until_ms:
                self.later(self.paused_until_ms - self.world.now + self.world.delay(), work)
                return
            work()
            self.progress()

        self.world.at(delay_ms, run)

    def repeat(self, period_ms, work):
        self.later(self.world.random.randrange(period_ms), work)
        self.later(period_ms, partial(self.repeat, period_ms, work))

    def call(self, peer, handle, on_answer):
        """`on_answer` is called once, with None if no answer comes in time."""
        world, answered = self.world, []

        def answer(reply):
            if not answered:
                answered.append(True)
                on_answer(reply)

        def arrive(process):
            reply = handle(process)
            for delay_ms in world.deliveries(peer, self.name):
                self.later(delay_ms, partial(answer, reply))

        if process := world.processes.get(peer):
            for delay_ms in world.deliveries(self.name, peer):
                process.later(delay_ms, partial(arrive, process))
        self.later(700, partial(answer, None))

    def position(self):
        epoch_history = EpochHistory()
        for offset, (epoch, _) in enumerate(self.log, 1):
            epoch_history = epoch_history.with_record(epoch, offset)
        return LogPosition(len(self.log), self.committed, epoch_history)

    def fetch(self):
        for delay_ms in self.world.deliveries("config", self.name):
            self.later(delay_ms, partial(self.follow, self.world.catalog))

    def follow(self, catalog):
        changed = self.core.follow(catalog, self.now)
        if not (self.primary or self.core.followers):
            self.log.clear()
            self.synced = self.committed = 0
            self.world.damaged.discard(self.name)
        elif self.name in self.world.damaged:
            self.core.damaged.add(REGION)
        elif changed:
            self.synced = len(self.log)
            if self.primary:
                self.core.open(self.primary, self.position(), self.now)

    def renew_leases(self):
        request, asked_ms = self.core.lease_request(), self.now

        def granted(peer, grant):
            if grant:
                self.core.granted(peer, grant, asked_ms, self.now)

        for peer in self.core.peers:
            self.call(
                peer, lambda other: other.core.grant(request, other.now), partial(granted, peer)
            )

    def tick(self):
        self.core.dead = NODES.keys() - self.world.processes.keys()
        self.core.tick(self.now)
        for proposal in self.core.propose(self.now):
            for delay_ms in self.world.deliveries(self.name, "config"):
                self.world.at(delay_ms, partial(self.world.decide, proposal))

    def may_serve(self, *, to_write):
        return (
            self.primary
            and self.name not in self.world.damaged
            and not self.primary.refusal_reason(self.now, to_write=to_write)
        )

    def write(self):
        if not self.may_serve(to_write=True):
            return
        primary = self.primary
        self.log.append((primary.region.epoch, next(self.world.values)))
        offset = len(self.log)
        self.core.appended(primary, offset)
        self.waiting.append((primary, offset, self.log[-1]))

        def synced():
            if primary is self.primary and self.name not in self.world.damaged:
                self.synced = max(self.synced, offset)
                self.core.synced(primary, offset, self.now)

        self.later(self.world.delay(), synced)

    def read(self):
        if self.may_serve(to_write=False):
            self.world.check_read(self.primary.committed)

    def progress(self):
        if self.name in self.world.damaged or not (primary := self.primary):
            return
        self.commit(primary.committed)
        waiting, self.waiting = self.waiting, []
        for owner, offset, record in waiting:
            if owner is primary and offset <= primary.committed:
                self.world.acknowledge(offset, record, primary.region)
            elif owner is primary:
                self.waiting.append((owner, offset, record))
        for peer in self.core.peers:
            if peer not in self.calling:
                for each, append_request in self.core.append_requests(peer, self.now):
                    self.ship(peer, each, append_request)

    def commit(self, offset):
        if offset > self.committed:
            self.committed = offset
            self.world.check_committed(self.log[:offset])

    def ship(self, peer, primary, append_request):
        random_ = self.world.random
        if append_request.first and random_.random() < 0.02:  # The log has been trimmed.
            append_request = replace(
                append_request, first=max(append_request.first, self.committed + 1)
            )
        records = (
            self.log[append_request.first - 1 :][: random_.randint(1, 20)]
            if append_request.first
            else []
        )

        def answered(response):
            self.calling.remove(peer)
            self.core.receive(
                peer,
                primary,
                append_request,
                response or AppendResponse(FollowerStatus.BUSY),
                self.now,
            )

        self.calling.add(peer)
        self.call(peer, lambda other: other.accept(self, append_request, records), answered)

    def accept(self, sender, append_request, records):
        match self.core.accept(append_request, self.position()):
            case AppendRecords():
                self.log += records[len(self.log) + 1 - append_request.first :]
                self.synced = len(self.log)
                self.commit(min(append_request.committed, self.synced))
                version = self.core.followers[REGION].region.version
                return AppendResponse(FollowerStatus.MATCHED, self.synced, version)
            case TruncateLog(offset):
                del self.log[offset:]
                self.synced = offset
            case CopyImage():
                self.copy(sender, append_request.epoch)
                return AppendResponse(FollowerStatus.LACKING)
            case ReportLostRecords():
                return AppendResponse(FollowerStatus.AHEAD)
        return AppendResponse(FollowerStatus.BUSY)

    def copy(self, sender, epoch):
        source = sender.primary
        is_up = self.world.processes.get(sender.name) is sender
        if is_up and source and source.region.epoch == epoch and not sender.core.damaged:
            self.log[:] = sender.log
            self.synced, self.committed = len(self.log), 0
            self.core.followers[REGION].is_matched = False
            self.core.damaged.clear()
            self.world.damaged.discard(self.name)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0
        self.values = itertools.count()
        self.logs = {name: [] for name in NAMES}
        self.damaged = set()
        self.cut = set()
        self.history = []
        """Every record that any replica has taken for committed."""
        self.acknowledged = self.writes = 0
        self._events, self._order = [], itertools.count()
        self.catalog = Catalog()
        self.publish(Region(REGION, "a", 1, frozenset("abc"), frozenset("abc")))
        self.processes = {}
        for name in NAMES:
            self.processes[name] = Process(self, name)

    def run(self):
        for at_ms in range(0, FAULTY_MS + CALM_MS, 100):
            self.at(at_ms, self.use)
        for _ in range(20):
            self.at(self.random.randrange(FAULTY_MS), self.fault)
        self.at(FAULTY_MS, self.heal)
        self.run_until(FAULTY_MS + CALM_MS - 2_000)
        before = self.writes
        self.run_until(FAULTY_MS + CALM_MS)
        require(self.writes > before, "writes did not resume")
        require(self.region.in_sync == self.region.replicas, "a replica did not catch up")
        return self.writes

    def run_until(self, end_ms):
        while self._events[0][0] < end_ms:
            self.now, _, work = heapq.heappop(self._events)
            work()

    def at(self, delay_ms, work):
        heapq.heappush(self._events, (self.now + delay_ms, next(self._order), work))

    def delay(self):
        is_long = self.now < FAULTY_MS and self.random.random() < 0.05
        return self.random.randrange(1, 3_000 if is_long else 20)

    def deliveries(self, *ends):
        if frozenset(ends) in self.cut:
            return []
        chance = self.random.random() if self.now < FAULTY_MS else 0.5
        return [self.delay() for _ in range((chance > 0.03) + (chance > 0.95))]

    def use(self):
        """Clients ask every node, as those with old catalogs would."""
        for process in self.processes.values():
            if process.primary:
                process.later(self.delay(), self.random.choice([process.read, process.write]))

    def fault(self):
        name = self.random.choice([self.region.primary, *NAMES])
        faults = [self.kill, self.pause, self.isolate, self.sever, self.damage, self.move]
        self.random.choice([*faults, self.promote, self.fail_over, self.shrink])(name)

    def kill(self, name):
        if process := self.processes.pop(name, None):
            del process.log[self.random.randint(process.synced, len(process.log)) :]
            self.at(self.random.randrange(3_000), partial(self.start, name))

    def start(self, name):
        if self.region.primary == name:
            self.publish(replace(self.region, epoch=self.region.epoch + 1))
        self.processes[name] = Process(self, name)

    def pause(self, name):
        if process := self.processes.get(name):
            process.paused_until_ms = self.now + self.random.randrange(5_000)

    def isolate(self, name):
        for other in [*NAMES, "config"]:
            self.sever(name, other)

    def sever(self, name, other="config"):
        link = frozenset([name, other])
        self.cut.add(link)
        self.at(self.random.randrange(1_000, 6_000), partial(self.cut.discard, link))

    def damage(self, name):
        """One replica at a time, and while another in sync is whole."""
        process = self.processes.get(name)
        if process and not self.damaged and (process.primary or process.core.followers):
            self.damaged.add(name)
            process.core.damaged.add(REGION)
            process.log.clear()
            process.synced = process.committed = 0

    def promote(self, _):
        others = sorted(self.region.in_sync - {self.region.primary})
        name = self.random.choice(others)
        self.publish(replace(self.region, primary=name, epoch=self.region.epoch + 1))

    def fail_over(self, name):
        old = self.region.primary
        self.isolate(old)
        self.promote(name)
        self.shrink(old)

    def shrink(self, name):
        in_sync = self.region.in_sync - {name}
        if name != self.region.primary and len(in_sync) >= MAJORITY:
            self.publish(replace(self.region, in_sync=in_sync))

    def move(self, name):
        region = self.region
        in_sync = region.in_sync - {name}
        if len(region.replicas) == 3:
            self.publish(replace(region, replicas=frozenset(NAMES)))
        elif name != region.primary and len(in_sync) >= MAJORITY:
            self.publish(replace(region, replicas=region.replicas - {name}, in_sync=in_sync))

    def heal(self):
        self.cut.clear()

    def decide(self, proposal):
        region = self.region
        is_current = (proposal.epoch, proposal.version) == (region.epoch, region.version)
        if is_current and proposal.in_sync <= region.replicas:
            require(len(proposal.in_sync) >= MAJORITY, "a minority was proposed")
            region = replace(region, in_sync=proposal.in_sync)
            if proposal.successor:
                region = replace(region, primary=proposal.successor, epoch=region.epoch + 1)
            self.publish(region)

    def publish(self, region):
        version = self.catalog.version + 1
        self.region = replace(region, version=version)
        database = Database("public", regions=(self.region,), replicas=3)
        self.catalog = Catalog(version, "", NODES, {"public": database})
        self.check_in_sync()

    def acknowledge(self, offset, record, region):
        require(len(region.in_sync) >= MAJORITY, "a minority acknowledged a write")
        require(self.history[offset - 1] == record, "an acknowledged write was lost")
        self.acknowledged = max(self.acknowledged, offset)
        self.writes += 1
        self.check_in_sync()

    def check_in_sync(self):
        acknowledged = self.history[: self.acknowledged]
        for name in self.region.in_sync - self.damaged if acknowledged else ():
            process = self.processes.get(name)
            synced = self.logs[name][: process.synced if process else None]
            require(synced[: len(acknowledged)] == acknowledged, "an acknowledged write was lost")

    def check_committed(self, records):
        shared = min(len(records), len(self.history))
        require(records[:shared] == self.history[:shared], "a committed record was lost")
        self.history += records[shared:]

    def check_read(self, offset):
        require(offset >= self.acknowledged, "a read was stale")


def simulate(seed):
    try:
        return World(seed).run()
    except BrokenPromiseError as error:
        raise BrokenPromiseError(f"seed {seed}: {error}") from error


if __name__ == "__main__":
    run_seeds(simulate, __doc__, "writes")
