"""The CPU time that many small dynamic tables take, while their source gets ten rows a second."""

import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import BenchmarkError
from benchmarks.client import connected
from benchmarks.engines.kalends import Kalends, create_table
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.asking import rows_of

_ROWS_PER_S = 10
_HOSTS = 10
_WARM_UP_S = 5
_SECONDS_PER_RUN = 3

# The tables take these in turn. Each has a number of its own, so that no two are the same.
_QUERIES = (
    "SELECT host, count(*) AS n, max(v) + {} AS peak FROM events GROUP BY host",
    "SELECT time, host, sum(v) + {} AS total FROM events GROUP BY(1m), host",
    "SELECT time, count(*) + {} AS n FROM events GROUP BY(1h)",
    "SELECT time, host, v FROM events WHERE v > {}",
)


class _Upkeep(NamedTuple):
    """What one server spent on its tables, and how well it kept them."""

    share_of_a_core: float
    greatest_age_s: float
    """The age of the oldest table's snapshot when the last row had been written."""


def run(
    first_release: Path | None, tables: int, runs: int, seed: int, folder: Path, say: Say
) -> Findings:
    """`first_release`, if given, is the Python of an environment with that release installed."""
    engines = {"the first release": Kalends(first_release)} if first_release else {}
    engines["this one"] = Kalends()
    queries = [_QUERIES[number % len(_QUERIES)].format(number) for number in range(tables)]
    seconds, found = runs * _SECONDS_PER_RUN, []
    for name, engine in engines.items():
        say(f"measuring {name}")
        (home := folder / name).mkdir()
        with engine.serve(home) as server:
            found.append(_measure(server, queries, seconds, np.random.default_rng(seed)))
    figures = [
        ["", *engines],
        ["CPU, of one core", *(f"{each.share_of_a_core:.1%}" for each in found)],
        ["the oldest table's age, s", *(f"{each.greatest_age_s:.1f}" for each in found)],
    ]
    targets = [
        at_most("CPU, of one core", found[-1].share_of_a_core, 0.25, ".1%"),
        at_most("the oldest table's age, seconds", found[-1].greatest_age_s, 5, ".1f"),
    ]
    description = f"{tables:,} dynamic tables under {_ROWS_PER_S} rows a second, for {seconds} s"
    return Findings(description, figures, targets)


def _measure(
    server: Server, queries: list[str], seconds: int, random: np.random.Generator
) -> _Upkeep:
    address = server.address
    rows_of(address, create_table("events", ["host"], {"v": "BIGINT"}))
    for number, query in enumerate(queries):
        rows_of(address, f"CREATE DYNAMIC TABLE table_{number} AS {query}")
    _write(server, _WARM_UP_S, random)
    cpu_before_s, started_s = server.cpu_s(), time.perf_counter()
    _write(server, seconds, random)
    share = (server.cpu_s() - cpu_before_s) / (time.perf_counter() - started_s)
    ages = "SELECT epoch(now()) - epoch(min(last_refresh)) FROM system.dynamic_tables"
    ((age_s,),) = rows_of(address, ages)
    for number, query in enumerate(queries):
        rows_of(address, f"REFRESH DYNAMIC TABLE table_{number}")
        kept = rows_of(address, f"SELECT * FROM table_{number}")
        if not kept or sorted(kept) != sorted(rows_of(address, query)):
            raise BenchmarkError(f"WRONG ANSWER from the dynamic table of {query}")
    return _Upkeep(share, float(age_s))


def _write(server: Server, seconds: int, random: np.random.Generator) -> None:
    """Writes rows one by one at a steady pace, each of a random host at the present time."""
    started_s = time.perf_counter()
    with connected(server.address) as send:
        for number in range(1, seconds * _ROWS_PER_S + 1):
            host, value = random.integers(_HOSTS), random.integers(1_000)
            send(Kalends().write(f"events,host=host_{host} v={value}i {time.time_ns()}".encode()))
            time.sleep(max(0, started_s + number / _ROWS_PER_S - time.perf_counter()))
