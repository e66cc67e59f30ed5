"""Times the runs of a query, and decides how many there are."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.client import Request, Send

LEAST_RUNS = 3
_TURNS = 5


class Run(NamedTuple):
    """The responses to one asking of a question, and the time that they took in all."""

    bodies: list[bytes]
    elapsed_s: float


def once(send: Send, requests: Sequence[Request]) -> Run:
    exchanges = list(map(send, requests))
    return Run([each.body for each in exchanges], sum(each.elapsed_s for each in exchanges))


class WarmRuns:
    """Asks some questions in order, until the budget is spent and at least three runs are made."""

    def __init__(self, asks: Sequence[Sequence[Request]], budget_s: float) -> None:
        self.runs: list[Run] = []
        self._asks, self._budget_s, self._spent_s = asks, budget_s, 0.0

    @property
    def is_over(self) -> bool:
        is_spent = self._spent_s >= self._budget_s and len(self.runs) >= LEAST_RUNS
        return is_spent or len(self.runs) == len(self._asks)

    def take_turn(self, run: Callable[[Sequence[Request]], Run]) -> float:
        """Makes a fifth of the runs, and returns their time.

        Engines take turns, to share any noise.
        """
        start, before_s = len(self.runs), self._spent_s
        for requests in self._asks[start : start + math.ceil(len(self._asks) / _TURNS)]:
            self.runs.append(run(requests))
            self._spent_s += self.runs[-1].elapsed_s
            if self.is_over or self._spent_s - before_s >= self._budget_s / _TURNS:
                break
        return self._spent_s - before_s
