"""The runs that are under way, at most one for each task, and the choice of a frontend for each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kalends_confignode.scheduler.task import SECOND_NS, Task

MIN_TIMEOUT_NS = 300 * SECOND_NS
"""A run is never cancelled for its length before it has had this long."""
MAX_RUNS_PER_FRONTEND = 16
SILENCE_NS = 10 * SECOND_NS
"""A run whose frontend reports nothing for this long goes to another frontend."""

BACKOFF_NS = SECOND_NS
"""How long a frontend that did not answer gets no run, so that a dead one is not tried in a loop.
"""


@dataclass(eq=False, slots=True)
class QueryRun:
    """One attempt by one frontend to compute a task's occurrence.

    The events that report on a run name it by this very object. Its times are on the steady clock.
    """

    task: Task
    frontend: str
    started_ns: int
    heard_ns: int

    @property
    def late_ns(self) -> int:
        """The time after which the run is shown as late, though it goes on."""
        return self.started_ns + self.task.planned.timeout_ms * 1_000_000

    @property
    def abandon_ns(self) -> int:
        """The time after which the run is cancelled, and counts as failed."""
        return max(self.late_ns, self.started_ns + MIN_TIMEOUT_NS)

    @property
    def silent_ns(self) -> int:
        """The time at which the run's frontend counts as silent, unless it reports first."""
        return self.heard_ns + SILENCE_NS


class ActiveRuns:
    """The runs that are under way, by their tasks."""

    def __init__(self) -> None:
        self.workload = Workload()
        self._by_task: dict[Task, QueryRun] = {}

    def __iter__(self) -> Iterator[QueryRun]:
        return iter(list(self._by_task.values()))

    def of(self, task: Task) -> QueryRun | None:
        return self._by_task.get(task)

    def start(self, task: Task, frontend: str, steady_ns: int) -> QueryRun:
        run = self._by_task[task] = QueryRun(task, frontend, steady_ns, steady_ns)
        self.workload.add(frontend)
        return run

    def end(self, run: QueryRun) -> bool:
        """Removes a run.

        Returns False if it had ended already, as when a report comes twice or late.
        """
        if self._by_task.get(run.task) is not run:
            return False
        del self._by_task[run.task]
        self.workload.remove(run.frontend)
        return True


class Workload:
    """Counts the runs on each frontend, and chooses the frontend for the next.

    Each has its own limit, so a frontend that stalls holds up only the runs that it was given.
    """

    def __init__(self) -> None:
        self._load: Counter[str] = Counter()
        self._backoff_until_ns: dict[str, int] = {}

    def frontend_with_room(self, live: Sequence[str], steady_ns: int) -> str | None:
        """Returns the least busy frontend that can take a run, or None.

        Among equals it picks the one that has gone longest without failing to answer.
        """
        backoff = self._backoff_until_ns
        willing = [
            name
            for name in live
            if self._load[name] < MAX_RUNS_PER_FRONTEND
            and backoff.get(name, steady_ns) <= steady_ns
        ]
        return min(willing, key=lambda name: (self._load[name], backoff.get(name, 0)), default=None)

    def add(self, frontend: str) -> None:
        self._load[frontend] += 1

    def remove(self, frontend: str) -> None:
        self._load[frontend] -= 1

    def back_off(self, frontend: str, steady_ns: int) -> None:
        self._backoff_until_ns[frontend] = steady_ns + BACKOFF_NS
