"""The runs under way, one at most for each task."""

from collections.abc import Iterator
from dataclasses import dataclass

from kalends_confignode.scheduler.task import SECOND_NS, Task
from kalends_confignode.scheduler.workload import SILENCE_NS, Workload

MIN_PATIENCE_NS = 300 * SECOND_NS


@dataclass(eq=False, slots=True)
class Run:
    """One attempt at a task. It is its own identity in the events that report on it."""

    task: Task
    frontend: str
    started_ns: int
    heard_ns: int

    @property
    def late_ns(self) -> int:
        return self.started_ns + self.task.planned.timeout_ms * 1_000_000

    @property
    def abandon_ns(self) -> int:
        return max(self.late_ns, self.started_ns + MIN_PATIENCE_NS)

    @property
    def silent_ns(self) -> int:
        return self.heard_ns + SILENCE_NS


class Runs:
    def __init__(self) -> None:
        self.workload = Workload()
        self._by_task: dict[Task, Run] = {}

    def __iter__(self) -> Iterator[Run]:
        return iter(list(self._by_task.values()))

    def of(self, task: Task) -> Run | None:
        return self._by_task.get(task)

    def start(self, task: Task, frontend: str, steady_ns: int) -> Run:
        run = self._by_task[task] = Run(task, frontend, steady_ns, steady_ns)
        self.workload.add(frontend)
        return run

    def end(self, run: Run) -> bool:
        """False if it had ended already: the report is then a duplicate, or comes too late."""
        if self._by_task.get(run.task) is not run:
            return False
        del self._by_task[run.task]
        self.workload.remove(run.frontend)
        return True
