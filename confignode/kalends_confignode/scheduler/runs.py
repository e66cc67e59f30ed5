"""The runs that are under way, at most one for each task, and the choice of a frontend for each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from kalends_confignode.scheduler.clock import SECOND_NS
from kalends_confignode.scheduler.refresh_task import RefreshTask
from kalends_confignode.scheduler.task import Task

MAX_RUNS_PER_FRONTEND = 16
RESERVED_RUNS = 4
"""So many of a frontend's runs are kept for occurrences, and as many for refreshes."""
SILENCE_NS = 10 * SECOND_NS
"""A run whose frontend reports nothing for this long goes to another frontend."""
BACKOFF_NS = SECOND_NS
"""How long a frontend that did not answer gets no run, so that a dead one is not tried in a loop.
"""

AnyTask: TypeAlias = Task | RefreshTask


@dataclass(eq=False, slots=True)
class Run:
    """One attempt by one frontend to compute an occurrence, or to refresh a derived table.

    The events that report on a run name it by this very object.
    """

    task: AnyTask
    frontend: str
    started_ns: int
    """When the run started, on the steady clock."""
    heard_ns: int
    """When its frontend last reported on it, on the steady clock."""
    waits_until_ns: int | None = None
    """The wall time before which the occurrence cannot be computed, if its frontend has said so."""
    next_task: AnyTask | None = None
    """The other task of the same table, if that is due and is waiting for this run to end."""


class ActiveRuns:
    """The runs that are under way.

    Each frontend has its own limit, so one that stalls holds up only the runs that it was given.
    """

    def __init__(self) -> None:
        self._by_task: dict[AnyTask, Run] = {}
        self._load: Counter[str] = Counter()
        self._load_by_kind: Counter[tuple[str, type[AnyTask]]] = Counter()
        self._backoff_until_ns: dict[str, int] = {}

    def __iter__(self) -> Iterator[Run]:
        return iter(list(self._by_task.values()))

    def __contains__(self, run: Run) -> bool:
        return self._by_task.get(run.task) is run

    def of(self, task: AnyTask) -> Run | None:
        return self._by_task.get(task)

    def frontend_for(self, task: AnyTask, live: Sequence[str], steady_ns: int) -> str | None:
        """Returns the least busy frontend that has room for the task's run, or None.

        Among equals it picks the one that has gone longest without failing to answer.
        """
        backoff = self._backoff_until_ns
        willing = [
            name
            for name in live
            if self._load[name] < MAX_RUNS_PER_FRONTEND
            and self._load_by_kind[name, type(task)] < MAX_RUNS_PER_FRONTEND - RESERVED_RUNS
            and backoff.get(name, steady_ns) <= steady_ns
        ]
        return min(willing, key=lambda name: (self._load[name], backoff.get(name, 0)), default=None)

    def start(self, task: AnyTask, frontend: str, steady_ns: int) -> Run:
        run = self._by_task[task] = Run(task, frontend, steady_ns, steady_ns)
        self._load[frontend] += 1
        self._load_by_kind[frontend, type(task)] += 1
        return run

    def end(self, run: Run) -> None:
        del self._by_task[run.task]
        self._load[run.frontend] -= 1
        self._load_by_kind[run.frontend, type(run.task)] -= 1

    def back_off(self, frontend: str, steady_ns: int) -> None:
        """Gives no run for a while to a frontend that did not answer."""
        self._backoff_until_ns[frontend] = steady_ns + BACKOFF_NS
