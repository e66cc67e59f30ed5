"""Times small queries while another client repeats a large scan."""

import random
import time
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from benchmarks import runs
from benchmarks.client import Request, connected
from benchmarks.clients import Task, client
from benchmarks.runs import Run

_PAUSE_S = (0.002, 0.008)
_BLOCK_RUNS = 25


class Contention(NamedTuple):
    """The runs of the small queries and of the large scan that went on at the same time."""

    unpaused: list[Run]
    """These small queries were each sent as soon as the last was answered, as on an idle server."""
    paused: list[Run]
    """These small queries were each sent after a pause of a few milliseconds."""
    scans: list[Run]


def contend(
    address: str, small: Sequence[Sequence[Request]], scan: Sequence[Request], budget_s: float
) -> Contention:
    """Repeats the scan for the budget, beside blocks of small queries with and without pauses."""
    task = Task(address, [scan], budget_s, is_repeated=True)
    with client(task) as scanner, connected(address) as send:
        for requests in small:  # The server may have restarted since it last saw these.
            runs.once(send, requests)
        scanner.start()
        found, pauses = Contention([], [], []), random.Random(0)
        for done in cycle([found.unpaused] * _BLOCK_RUNS + [found.paused] * _BLOCK_RUNS):
            if done is found.paused:
                time.sleep(pauses.uniform(*_PAUSE_S))
            run = runs.once(send, small[len(done) % len(small)])
            if found.paused and scanner.is_done():
                break
            done.append(run)
        return found._replace(scans=scanner.outcome().runs)
