"""Ingest of `cpu-only` at full speed, alone and under ten dynamic tables."""

import statistics
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import BenchmarkError
from benchmarks.client import Request, send_all
from benchmarks.engines.kalends import Kalends, create_table, sql
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_least
from benchmarks.trials.asking import rows_of
from benchmarks.workloads import cpu, line_protocol
from benchmarks.workloads.cpu import FIELDS, HOUR_S, START_S, STEP_S

_FRESHNESS_S = 5
_LENGTH_FACTOR = 3
_MAX_ROUNDS = 3
_POLL_S = 0.2
_TIMEOUT_S = 600

# Each has a column `newest`, which shows how far it has got.
_NEWEST = "max(time) AS newest"
_QUERIES = {
    "alarms": "SELECT time AS newest, hostname, usage_user, usage_system FROM cpu "
    "WHERE (usage_user > 95 AND usage_system > 90) OR hostname = 'host_0'",
    "one_host": "SELECT time AS newest, usage_user + usage_system AS busy FROM cpu "
    "WHERE hostname = 'host_0'",
    "minutes": f"SELECT time, region, max(usage_user) AS peak, {_NEWEST} FROM cpu "
    "GROUP BY(1m), region",
    "hours": f"SELECT time, hostname, avg(usage_user) AS mean, max(usage_user) AS peak, {_NEWEST} "
    "FROM cpu GROUP BY(1h), hostname",
    "busy_hours": f"SELECT time, team, count(*) AS n, {_NEWEST} FROM cpu "
    "WHERE usage_idle < 20 OR hostname = 'host_0' GROUP BY(1h), team",
    "days": f"SELECT time, hostname, sum(usage_system) AS total, {_NEWEST} FROM cpu "
    "GROUP BY(1d), hostname",
    "months": f"SELECT time, datacenter, avg(usage_iowait) AS mean, {_NEWEST} FROM cpu "
    "GROUP BY(1mo), datacenter",
    "totals": f"SELECT hostname, count(*) AS n, max(usage_user) AS peak, {_NEWEST} FROM cpu "
    "GROUP BY hostname",
    "latest": f"SELECT hostname, last(usage_user) AS usage, {_NEWEST} FROM cpu GROUP BY hostname",
    "overall": f"SELECT count(*) AS n, min(usage_idle) AS idlest, {_NEWEST} FROM cpu",
}


class _Write(NamedTuple):
    request: Request
    newest_s: int
    """This is the time of the write's last reading of the first host."""


def run(hosts: int, hours: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    random = np.random.default_rng(seed)
    hours *= _LENGTH_FACTOR
    times_s = np.arange(START_S, START_S + hours * HOUR_S, STEP_S, dtype=np.int64)
    series = [cpu.line_head(cpu.draw_tags(f"host_{n}", random)) for n in range(hosts)]
    usage, rows = next(cpu.walks(len(times_s), hosts, random)), hosts * len(times_s)
    bodies = list(line_protocol.requests(series, times_s, cpu.line_fields(usage)))
    ends = np.minimum(np.arange(1, len(bodies) + 1) * line_protocol.LINES_PER_REQUEST, rows)
    writes = list(map(_Write, map(Kalends().write, bodies), times_s[(ends - 1) // hosts].tolist()))

    rates: tuple[list[float], list[float]] = ([], [])
    with Kalends().serve(folder) as server:
        for number in range(min(runs, _MAX_ROUNDS)):
            say(f"timing ingest, round {number + 1}")
            for side in (1, 0) if number % 2 else (0, 1):
                _create(server, has_tables=bool(side))
                started_s = time.perf_counter()
                rates[side].append(rows / (_ingest(server, writes)[-1] - started_s))
                _check_and_drop(server, has_tables=bool(side))
        # Watching takes a share of the cores, so it has a round of its own.
        say("watching the tables")
        _create(server, has_tables=True)
        lags_s = _lags_s(server, writes)
        _check_and_drop(server, has_tables=True)

    figures = [["", "Median", "Least", "Greatest"]]
    for label, side_rates in zip(("alone", f"under {len(_QUERIES)} tables"), rates, strict=True):
        figures.append([f"ingest {label}, rows/s", *_summary(side_rates, ",.0f")])
    figures += [[f"lag of {name}, s", *_summary(each, ".1f")] for name, each in lags_s.items()]
    kept = statistics.median(rates[1]) / statistics.median(rates[0])
    fresh = float(np.mean([np.array(each) <= _FRESHNESS_S for each in lags_s.values()]))
    targets = [
        at_least("speed of ingest kept", kept, 0.7, ".1%"),
        at_least(f"changes shown within {_FRESHNESS_S} s", fresh, 0.99, ".1%"),
    ]
    description = f"{hosts:,} hosts, every {STEP_S} s for {hours} h; {rows:,} rows"
    return Findings(description, figures, targets)


def _create(server: Server, *, has_tables: bool) -> None:
    texts = [create_table("cpu", cpu.TAGS, dict.fromkeys(FIELDS, "BIGINT"))]
    for name, query in _QUERIES.items() if has_tables else ():
        texts.append(f"CREATE DYNAMIC TABLE {name} FRESHNESS {_FRESHNESS_S}s AS {query}")
    send_all(server.address, list(map(sql, texts)))
    server.wait_until_idle()


def _ingest(server: Server, writes: Sequence[_Write]) -> list[float]:
    """Sends the writes in turn, and returns the time at which each was acknowledged."""
    acknowledged_s = []
    for write in writes:
        send_all(server.address, [write.request])
        acknowledged_s.append(time.perf_counter())
    return acknowledged_s


def _lags_s(server: Server, writes: Sequence[_Write]) -> dict[str, list[float]]:
    """Returns, for each table, how long after its acknowledgement each write showed there."""
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(_watch, server, writes[-1].newest_s, stop)
        try:
            acknowledged_s = np.array(_ingest(server, writes))
            sightings = watching.result(_TIMEOUT_S)
        finally:
            stop.set()
    lags_s = {}
    for name, seen in sightings.items():
        when_s, newest_s = np.array(seen).T
        shown_s = when_s[newest_s.searchsorted([write.newest_s for write in writes])]
        lags_s[name] = np.maximum(shown_s - acknowledged_s, 0).tolist()
    return lags_s


def _watch(server: Server, last_s: int, stop: threading.Event) -> dict[str, list[list[float]]]:
    """Polls each table, and returns the time of each poll with how far the table had got."""
    sightings = {name: [[0.0, 0.0]] for name in _QUERIES}
    while not stop.wait(_POLL_S) and any(seen[-1][1] < last_s for seen in sightings.values()):
        for name, seen in sightings.items():
            ((newest,),) = rows_of(server.address, f"SELECT max(newest) FROM {name}")
            if newest is not None:
                seen.append([time.perf_counter(), datetime.fromisoformat(newest).timestamp()])
    return sightings


def _check_and_drop(server: Server, *, has_tables: bool) -> None:
    for name, query in _QUERIES.items() if has_tables else ():
        rows_of(server.address, f"REFRESH DYNAMIC TABLE {name}")
        kept, batch = (
            sorted(rows_of(server.address, f"SELECT * FROM {rows}"))
            for rows in (name, f"({query})")
        )
        if not kept or kept != batch:
            raise BenchmarkError(f"WRONG ANSWER from the dynamic table of {query}")
        rows_of(server.address, f"DROP DYNAMIC TABLE {name}")
    rows_of(server.address, "DROP TABLE cpu")


def _summary(values: Sequence[float], spelling: str) -> list[str]:
    return [format(pick(values), spelling) for pick in (statistics.median, min, max)]
