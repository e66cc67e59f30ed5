"""Ingest of the same lines in time order, and with a tenth of them arriving late."""

import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from benchmarks.client import Request, send_all
from benchmarks.engines.kalends import Kalends, create_table, sql
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_least
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, checked
from benchmarks.workloads import cpu, line_protocol
from benchmarks.workloads.cpu import FIELDS, HOUR_S, START_S

_LATE_SHARE = 0.1
_STEP_S = 15 * 60
_WEEKS = 6
_WEEK_S = 7 * 24 * HOUR_S
_DELAYS_S = (HOUR_S, 3 * _WEEK_S)
_MAX_ROUNDS = 3
# Before a flush a late row only joins a memtable. After one, it makes files overlap.
_FLUSHES = {"one FLUSH at the end": 1, f"{_WEEKS} FLUSHes": _WEEKS}


class _Ingest(NamedTuple):
    elapsed_s: float
    cpu_s: float


def run(hosts: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    random = np.random.default_rng(seed)
    times_s = np.arange(START_S, START_S + _WEEKS * _WEEK_S, _STEP_S, dtype=np.int64)
    names = [f"host_{n}" for n in range(hosts)]
    series = [cpu.line_head(cpu.draw_tags(name, random)) for name in names]
    usage = next(cpu.walks(len(times_s), hosts, random))
    rows = hosts * len(times_s)
    bodies = [
        [
            list(line_protocol.requests(series, times_s, cpu.line_fields(usage), part))
            for part in np.array_split(order, _WEEKS)
        ]
        for order in (np.arange(rows), arrival_order(np.repeat(times_s, hosts), random))
    ]
    sums = usage.sum(axis=1, dtype=np.int64).T.tolist()
    expected = [Row(0, name, (len(times_s), *sums[n])) for n, name in enumerate(names)]

    figures, targets = [["", "In order", f"{_LATE_SHARE:.0%} late"]], []
    with Kalends().serve(folder) as server:
        for name, flushes in _FLUSHES.items():
            say(f"timing with {name}")
            sides: tuple[list[_Ingest], list[_Ingest]] = ([], [])
            for number in range(min(runs, _MAX_ROUNDS)):
                for side in (1, 0) if number % 2 else (0, 1):
                    sides[side].append(_ingest(server, _requests(bodies[side], flushes), expected))
            rates = [[rows / each.elapsed_s for each in side] for side in sides]
            cpu_s = [statistics.median(each.cpu_s for each in side) for side in sides]
            figures += [
                [f"{name}, rows/s", *map(_spread, rates)],
                ["  server CPU s, until idle", *(f"{each:.1f}" for each in cpu_s)],
            ]
            kept = statistics.median(rates[1]) / statistics.median(rates[0])
            targets.append(at_least(f"speed kept with {name}", kept, 0.7, ".1%"))
    description = f"{hosts:,} hosts, every 15 min for {_WEEKS} weeks; {rows:,} rows"
    return Findings(description, figures, targets)


def arrival_order(times_s: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.int64]:
    """Returns the order of lines, a tenth of them late by hours, days or weeks alike."""
    late = random.choice(len(times_s), round(len(times_s) * _LATE_SHARE), replace=False)
    arrivals_s = times_s.astype(np.float64)
    least, greatest = np.log(_DELAYS_S)
    arrivals_s[late] += np.exp(random.uniform(least, greatest, len(late)))
    return np.argsort(arrivals_s, kind="stable")


def _requests(parts: Sequence[Sequence[bytes]], flushes: int) -> list[Request]:
    requests: list[Request] = []
    for number, bodies in enumerate(parts, 1):
        requests += map(Kalends().write, bodies)
        if number % (len(parts) // flushes) == 0:
            requests.append(sql("FLUSH"))
    return requests


def _ingest(server: Server, requests: list[Request], expected: Sequence[Row]) -> _Ingest:
    send_all(server.address, [sql(create_table("cpu", cpu.TAGS, dict.fromkeys(FIELDS, "BIGINT")))])
    cpu_before_s, started_s = server.cpu_s(), time.perf_counter()
    send_all(server.address, requests)
    elapsed_s = time.perf_counter() - started_s
    server.wait_until_idle()
    cpu_s = server.cpu_s() - cpu_before_s
    sums = ", ".join(f"sum({name})" for name in FIELDS)
    text = f"SELECT hostname, count(*), {sums} FROM cpu GROUP BY hostname"
    checked(Ask(server.address, text, expected))
    send_all(server.address, [sql("DROP TABLE cpu")])
    return _Ingest(elapsed_s, cpu_s)


def _spread(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f})"
