"""Runs the real state machine and scheduler through dozens of months or days, under faults.

    python -m tests.confignode.simulation --seeds 100000
    python -m tests.confignode.simulation --first 4711 --seeds 1     # replays one seed

Raft is taken at its word: one order of commands, each applied at most once for each time that it
was sent. All else may go wrong. Runs fail, hang and report twice; commits are lost, lose their
replies, or land windows late; leaders crash, or carry on after they are deposed; the clock steps
both ways; and a query is dropped and created again under its name, with clashing indexes. Runs are
also told to wait, and late rows arrive, each of which must be repaired in the end.
"""

import heapq
import itertools
import random
from dataclasses import dataclass, field, replace

from kalends.v1.frontend_pb2 import RunProgress
from kalends_common.calendar import Precision
from kalends_common.catalog.continuous import Policy
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_confignode.scheduler.clock import Now
from kalends_confignode.scheduler.core import CancelRun, CommitProgress, Scheduler, StartRun
from kalends_confignode.scheduler.refresh_task import RefreshTask, TableChange
from kalends_confignode.scheduler.task import Phase
from kalends_confignode.state.machine import ConfigMachine
from tests.confignode.commands import DAY, HOUR, SECOND, Log, definition, instant
from tests.simulating import BrokenPromiseError, run_seeds

FRONTENDS = ("frontend-1", "frontend-2")
ZONES = ("UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe")
BOUNDARIES = tuple(
    map(instant, ("2023-01-01T00:00:00Z", "2023-01-31T00:00:00Z", "2020-02-29T01:30:00Z"))
)
MAX_STEPS = 5_000
BUSY_TICK = 20 * SECOND
AT_REST = (Phase.SCHEDULED, Phase.WAITING, Phase.STOPPED)


@dataclass(frozen=True)
class Pace:
    """The EVERY of a query, of one that rolls it up, and of one that does so under DISCARD."""

    fine: str
    coarse: str
    discarding: str
    start: int
    beat: int
    """A thirtieth of `fine`, in which the run and its faults are measured."""


PACES = (
    Pace("1mo", "1y", "3mo", instant("2023-11-15T12:00:00Z"), DAY),
    # Each of these runs into clock changes.
    Pace("1cd", "1cw", "3cd", instant("2024-03-08T12:00:00Z"), DAY // 30),
    Pace("1cd", "1cw", "3cd", instant("2024-10-04T12:00:00Z"), DAY // 30),
)


def require(condition, promise):
    if not condition:
        raise BrokenPromiseError(promise)


@dataclass
class History:
    """What has really happened under one token, as seen from outside the code under test."""

    schedule: object
    next_index: int
    windows: dict = field(default_factory=dict)
    """Of the occurrences that a frontend has completed, by index."""
    execution_times: dict = field(default_factory=dict)
    """Those that have been worked out, by index."""


@dataclass(eq=False)
class Leader:
    core: Scheduler = field(default_factory=Scheduler)
    running: dict = field(default_factory=dict)
    """The ids of the queries of its runs of occurrences, by run."""
    repairing: dict = field(default_factory=dict)
    """How many late rows each of its repairs has seen, by run."""
    is_new: bool = True

    @property
    def tasks(self):
        return self.core.occurrences.tasks


class Simulation:
    def __init__(self, seed):
        self.random = random.Random(seed)
        # The hidden parts of later versions are slow to make, and hardly concern the scheduler.
        self.log = Log(cluster_version=LATEST if self.chance(0.1) else ClusterVersion.FIRST)
        self.steady = 0
        self.pace = self.random.choice(PACES)
        self.beat, self.skew = self.pace.beat, self.pace.start
        self.events = []
        self.order = itertools.count()
        self.histories = {}
        self.leader = Leader()
        self.deposed = None
        self.calm_from = self.random.randint(2 * 365, 3 * 365) * self.beat
        self.fault_rate = self.random.uniform(0.02, 0.2)
        self.advances = 0
        self.late_rows = self.repaired_rows = 0

    def run(self):
        """Returns how many times progress moved."""
        shared = {"zone": self.random.choice(ZONES), "boundary": self.random.choice(BOUNDARIES)}
        shared["boundary_explicit"] = self.chance(0.7)
        pace, choice = self.pace, self.random.choice
        self.create(definition("fine", pace.fine, delay=choice((0, 0, 2 * self.beat)), **shared))
        self.create(definition("coarse", pace.coarse, delay=choice((0, HOUR)), **shared))
        if self.chance(0.25):
            self.create(definition("discarding", pace.discarding, policy=Policy.DISCARD, **shared))
        for _ in range(MAX_STEPS):
            self.tick()
            if not self.move_on():
                return self.advances
        raise BrokenPromiseError("a chain spins without end")

    # Time

    @property
    def now(self):
        return Now(self.steady + self.skew, self.steady)

    def chance(self, probability):
        return self.random.random() < probability

    def goes_wrong(self):
        return self.steady < self.calm_from and self.random.random() < self.fault_rate

    def after(self, most_ns, action, *arguments):
        at = self.steady + int(self.random.random() * most_ns)
        heapq.heappush(self.events, (at, next(self.order), action, arguments))

    def move_on(self):
        """To the next moment at which anything can happen. False once all is calm and done."""
        wake = self.events[0][0] if self.events else None
        if self.leader:
            core = self.leader.core
            if self.is_busy(self.leader):
                tick = self.steady + BUSY_TICK
            else:
                self.check_nothing_is_overdue()
                if not self.events and self.steady >= self.calm_from:
                    return False
                require(core.occurrences.next_due_ns is not None, "a chain stalled")
                tick = core.occurrences.next_due_ns - self.skew
            if wake is None or tick < wake:
                self.steady = tick
                return True
        self.steady, _, action, arguments = heapq.heappop(self.events)
        action(*arguments)
        return True

    def is_busy(self, leader):
        refreshes = leader.core.refreshes
        return (
            any(task.phase not in AT_REST for task in leader.tasks.values())
            or leader.repairing
            or refreshes.queue
            or refreshes.next_due_ns is not None
        )

    # The driver's part

    def tick(self):
        if leader := self.leader:
            leader.core.reconcile(self.log.state, self.now)
            if leader.is_new:
                # The target of "fine" is never polled, so only "fine" is repaired.
                leader.core.polled([TableChange(self.log.table("raw").id, 1)], self.now)
            leader.is_new = False
            self.carry_out(leader)
        if self.deposed:
            self.carry_out(self.deposed)

    def carry_out(self, leader):
        for instruction in leader.core.tick(self.now, FRONTENDS):
            match instruction:
                case StartRun(run) if isinstance(run.task, RefreshTask):
                    self.start_repair(leader, run)
                case StartRun(run):
                    self.check_start(leader, run)
                    leader.running[run] = run.task.query.definition.id
                    self.start(leader, run)
                case CancelRun(run):
                    leader.running.pop(run, None)
                    leader.repairing.pop(run, None)
                case CommitProgress(advance):
                    self.send(leader, advance)
            if self.goes_wrong():
                faults = (self.crash, self.depose, self.step_clock, self.create_again)
                self.after(SECOND, self.random.choice((*faults, self.write_late_row)))

    # Frontends

    def start(self, leader, run):
        if not self.goes_wrong():
            self.after(2 * SECOND, self.complete, leader, run)
            return
        match self.random.randrange(6):
            case 0:
                self.after(SECOND, self.report, leader, run, leader.core.run_failed, "failed")
            case 1:
                self.after(SECOND, self.report, leader, run, leader.core.run_unanswered, "gone")
            case 2:  # It goes silent, and finishes long after it was given up.
                self.after(70 * self.beat, self.complete, leader, run)
            case 3:
                self.after(2 * SECOND, self.complete, leader, run)
                self.after(40 * SECOND, self.complete, leader, run)
            case 4:  # It dies without a word.
                pass
            case 5:
                self.after(SECOND, self.wait, leader, run)

    def wait(self, leader, run):
        until_ns = self.now.wall_ns + self.random.choice((-SECOND, HOUR, 40 * self.beat))
        leader.core.run_heard(run, RunProgress(waits_until_ns=until_ns), self.now)
        self.report(leader, run, leader.core.run_failed, "waiting")

    def start_repair(self, leader, run):
        require(not leader.repairing, "a table had two repairs at once")
        self.check_turn(leader.running, run)
        leader.repairing[run] = self.late_rows
        if not self.goes_wrong():
            self.after(2 * SECOND, self.complete_repair, leader, run, self.late_rows)
        elif self.chance(0.7):  # Or else it dies without a word.
            event = self.random.choice((leader.core.run_failed, leader.core.run_unanswered))
            self.after(SECOND, self.report, leader, run, event, "failed")

    def complete_repair(self, leader, run, late_rows):
        self.repaired_rows = max(self.repaired_rows, late_rows)
        self.report(leader, run, leader.core.run_succeeded)

    def complete(self, leader, run):
        task = run.task
        window = (task.planned.start_time, task.planned.end_time)
        self.histories[task.query.token].windows[task.index] = window
        self.report(leader, run, leader.core.run_succeeded)

    def report(self, leader, run, event, *details):
        leader.running.pop(run, None)
        leader.repairing.pop(run, None)
        event(run, *details, self.now)

    # Raft

    def send(self, leader, advance):
        if leader is self.leader and not self.goes_wrong():
            self.after(SECOND, self.commit, leader, advance)
            return
        self.after(5 * SECOND, lambda: leader.core.committed(advance, None, self.now))
        if self.chance(0.7):
            self.after(
                self.random.choice((SECOND, 9 * SECOND, 90 * self.beat)), self.apply, advance
            )

    def commit(self, leader, advance):
        result = self.apply(advance)
        leader.core.committed(advance, result, self.now)
        if self.goes_wrong():
            self.after(40 * self.beat, lambda: leader.core.committed(advance, result, self.now))

    def apply(self, advance):
        result = self.log.advance(advance)
        self.check_progress(self.log.state.queries[advance.cq_id])
        return result

    # Faults

    def crash(self):
        """Every config node stops, perhaps for several windows, and comes back from its disk."""
        if self.leader:
            self.leader = None
            self.after(self.random.choice((5 * SECOND, 5 * SECOND, 150 * self.beat)), self.restart)

    def restart(self):
        snapshot = self.log.machine.snapshot()
        self.log.machine = ConfigMachine()
        self.log.machine.restore(snapshot)
        self.leader = Leader()

    def depose(self):
        """Another node takes over, and the old leader goes on for a while, unaware."""
        if self.leader:
            self.deposed, self.leader = self.leader, Leader()
            self.after(30 * SECOND, setattr, self, "deposed", None)

    def step_clock(self):
        self.skew += self.random.choice((-1, 1)) * self.random.choice(
            (SECOND, HOUR, 45 * self.beat)
        )

    def write_late_row(self):
        """Only a leader that is there hears of it. Another must find it by itself."""
        self.late_rows += 1
        if self.leader:
            change = TableChange(self.log.table("raw").id, 1, earliest=-(2**62), entries=1)
            self.leader.core.polled([change], self.now)

    def create_again(self):
        """With a boundary that gives its first occurrence the index that the old one had got to."""
        old = self.log.state.queries["public.fine"]
        schedule = self.histories[old.token].schedule
        shift = schedule.every * (schedule.lower_bound(self.now.wall_ns) - old.next_index)
        boundary = schedule.calendar.apply(schedule.boundary, shift)
        self.log.drop_query("fine")
        self.create(replace(old.definition, boundary=boundary, boundary_explicit=True))

    def create(self, definition):
        schedule = definition.schedule(Precision.NS)
        first = schedule.lower_bound(self.now.wall_ns)
        source = "raw" if definition.name == "fine" else "fine_out"
        query = self.log.create_query(definition, sources=[source], first_index=first)
        self.histories[query.token] = History(schedule, first)

    # Promises

    def execution_time(self, query):
        history, index = self.histories[query.token], query.next_index
        if index not in history.execution_times:
            history.execution_times[index] = history.schedule.execution_time(index)
        return history.execution_times[index]

    def check_turn(self, others, run):
        """A table's second run starts only beside one that has lasted a second."""
        for other in others:
            if other.task.query.target_id == run.task.query.target_id:
                require(self.steady - other.started_ns >= SECOND, "two runs did not take turns")

    def check_start(self, leader, run):
        task, queries = run.task, self.log.state.queries
        cq_id = task.query.definition.id
        require(cq_id not in leader.running.values(), "a chain doubled")
        self.check_turn(leader.repairing, run)
        if leader is not self.leader:
            return
        query = queries[cq_id]
        require(task.query.token == query.token, "a dropped query ran")
        require(task.index == query.next_index, "a window ran out of order")
        execution_time = self.execution_time(query)
        require(self.now.wall_ns >= execution_time + query.definition.delay, "a window ran early")
        require(task.planned.end_time == execution_time, "a run was given another window")
        if cq_id != "public.fine":
            upstream = self.execution_time(queries["public.fine"])
            require(upstream > execution_time, "a rollup missed its last window")

    def check_progress(self, query):
        history = self.histories[query.token]
        index = history.next_index
        if query.next_index == index:
            return
        require(query.next_index > index, "progress moved back")
        require(index in history.windows, "a window was skipped")
        if query.definition.policy is Policy.BLOCKED:
            require(query.next_index == index + 1, "a window was skipped")
            if before := history.windows.get(index - 1):
                require(before[1] == history.windows[index][0], "windows do not meet")
        history.next_index = query.next_index
        self.advances += 1

    def check_nothing_is_overdue(self):
        """With nothing under way, a query is not due, or waits for a window that is not."""
        queries, wall_ns = self.log.state.queries, self.now.wall_ns
        fine = queries["public.fine"]
        require(self.repaired_rows == self.late_rows, "a late row was never repaired")
        for cq_id, task in self.leader.tasks.items():
            if task.phase is Phase.WAITING and (task.waits_until_ns or 0) > wall_ns:
                continue
            if cq_id == "public.fine" or task.phase is not Phase.WAITING:
                query = queries[cq_id]
                due = self.execution_time(query) + query.definition.delay
                require(due > wall_ns, "a chain stalled")
            else:
                history = self.histories[fine.token]
                needed = history.schedule.window(fine.next_index)[0] < task.planned.end_time
                require(needed, "a chain waits for nothing")


def simulate(seed):
    try:
        return Simulation(seed).run()
    except BrokenPromiseError as error:
        raise BrokenPromiseError(f"seed {seed}: {error}") from error


if __name__ == "__main__":
    run_seeds(simulate, __doc__, "occurrences")
