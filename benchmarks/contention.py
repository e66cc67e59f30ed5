"""Times small queries while a large scan repeats. The scan's client has its own process and GIL."""

import pickle
import random
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from benchmarks import ROOT, BenchmarkError, runs
from benchmarks.client import Request, connected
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
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT
    ) as other:
        assert other.stdin
        assert other.stdout
        try:
            with connected(address) as send:
                for requests in small:  # The server may have restarted since it last saw these.
                    runs.once(send, requests)
                pickle.dump((address, scan, budget_s), other.stdin)
                other.stdin.flush()
                other.stdout.readline()
                found, pauses = Contention([], [], []), random.Random(0)
                for done in cycle([found.unpaused] * _BLOCK_RUNS + [found.paused] * _BLOCK_RUNS):
                    if done is found.paused:
                        time.sleep(pauses.uniform(*_PAUSE_S))
                    run = runs.once(send, small[len(done) % len(small)])
                    if found.paused and select.select([other.stdout], [], [], 0)[0]:
                        break
                    done.append(run)
            return found._replace(scans=pickle.load(other.stdout))
        except EOFError:
            raise BenchmarkError("The client of the large scan failed, as it says above.") from None
        finally:
            other.kill()


def _scan() -> None:
    """Runs the large scan in this process.

    It prints a line as it starts, and its runs at the end.
    """
    address, requests, budget_s = pickle.load(sys.stdin.buffer)
    with connected(address) as send:
        print(flush=True)
        scans: list[Run] = []
        end_s = time.monotonic() + budget_s
        while not scans or time.monotonic() < end_s:
            scans.append(runs.once(send, requests))
    pickle.dump(scans, sys.stdout.buffer)
    sys.stdout.flush()


if __name__ == "__main__":
    _scan()
