"""Takes engines through a workload.

They load one after another. They answer each query by turns, since a shared machine's speed changes
from one minute to the next, and that must fall on all alike.
"""

import os
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from itertools import cycle
from pathlib import Path

import psutil

import kalends
from benchmarks import BenchmarkError
from benchmarks.contention import contend
from benchmarks.engines import Engine
from benchmarks.entrant import Entrant
from benchmarks.figures import Comparison, Figures, Load, Timing, beside, paused
from benchmarks.questions import Repair
from benchmarks.runs import Pass
from benchmarks.trials import Say
from benchmarks.workloads import Query, Workload
from benchmarks.workloads.cpu import LARGE_SCAN, SMALL_QUERY
from benchmarks.workloads.feed import Feed
from kalends_common.limits import GIB

FAILURES = (BenchmarkError, kalends.Error, psutil.Error)

# A 99th percentile needs more runs than a median.
_CONTENTION_BUDGETS = 3
# After a longer turn, a server may still be collecting its garbage.
_LONG_TURN_S = 0.5


def measure(
    engines: Sequence[Engine], feed: Feed, folder: Path, budget_s: float, say: Say
) -> tuple[Comparison, list[str]]:
    """The figures, and the faults. After one, the other queries and engines still run."""
    workload, faults = feed.workload, []
    loads: dict[Entrant, Load] = {}
    with ExitStack() as running:
        for engine in engines:
            say(f"loading {engine.name}")
            (home := folder / engine.name).mkdir()
            entrant = Entrant(engine, feed, home)
            running.callback(entrant.stop)
            with _excusing(entrant, "loading", say):
                loads[entrant] = entrant.load()
            faults += [f"{engine.name}: {fault}" for fault in entrant.faults.values()]
        together = [each for each in loads if not each.engine.is_restless]
        for group in (together, *([each] for each in loads if each not in together)):
            _time_all(group, workload, budget_s, say)
    description = f"{workload.description}; {workload.rows:,} rows; seed {workload.seed}"
    comparison = {}
    for entrant, load in loads.items():
        name, found = entrant.engine.name, (entrant.timings, entrant.faults)
        setting = workload.name, description, name, entrant.engine.version, machine()
        comparison[name] = Figures(*setting, load, *found)
        faults += [f"{name}, {query}: {fault}" for query, fault in entrant.faults.items()]
    return comparison, faults


def machine() -> str:
    software = (f"{package} {version(package)}" for package in ("pyarrow", "numpy"))
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / GIB:.0f} GiB, "
        f"Python {platform.python_version()}, {', '.join(software)}"
    )


def _time_all(group: Sequence[Entrant], workload: Workload, budget_s: float, say: Say) -> None:
    for query in workload.queries if group else ():
        say(f"{query.name}: {', '.join(each.engine.name for each in group)}")
        _time(group, query, budget_s, say)
        for entrant in group if query.name == LARGE_SCAN else ():
            if entrant.timings.get(SMALL_QUERY) and entrant.timings.get(LARGE_SCAN):
                with _excusing(entrant, beside(SMALL_QUERY, LARGE_SCAN), say):
                    _time_together(entrant, workload, budget_s)
    for entrant in group:
        entrant.stop()


def _time(group: Sequence[Entrant], query: Query, budget_s: float, say: Say) -> None:
    firsts: dict[Entrant, float] = {}
    for entrant in group:
        if not (questions := entrant.asked(query.questions[:1])):
            entrant.timings[query.name] = None
            continue
        with _excusing(entrant, query.name, say):
            if isinstance(first := questions[0], Repair):
                entrant.engine.roll_up(entrant.server(), first.calendar)
            if query.is_cold:
                entrant.stop()
            (firsts[entrant],) = entrant.checked([first], [entrant.run(entrant.engine.ask(first))])
            entrant.server().wait_until_idle()
    rest = {each: each.asked(query.questions[1:]) for each in firsts}
    asks = {each: list(map(each.engine.ask, rest[each])) for each in firsts}
    untouched = {each: Pass(asks[each] * query.is_prewarmed, budget_s) for each in firsts}
    _by_turns(untouched, query.name, say)
    warm = {e: Pass(asks[e][: len(untouched[e].runs) or None], budget_s) for e in firsts}
    _by_turns(warm, query.name, say)
    for entrant in (each for each in firsts if query.name not in each.faults):
        with _excusing(entrant, query.name, say):
            timing = Timing(
                entrant.checked(rest[entrant], warm[entrant].runs),
                is_nearest=rest[entrant] != list(query.questions[1:]),
                untouched_s=entrant.checked(rest[entrant], untouched[entrant].runs),
            )
            if query.is_cold:
                peak_bytes = entrant.server().peak_memory_bytes()
                timing = replace(timing, cold_s=firsts[entrant], peak_memory_bytes=peak_bytes)
            entrant.timings[query.name] = timing


def _by_turns(passes: Mapping[Entrant, Pass], query: str, say: Say) -> None:
    while waiting := [e for e in passes if not passes[e].is_over and query not in e.faults]:
        for entrant in waiting:
            with _excusing(entrant, query, say):
                if passes[entrant].take_turn(entrant.run) > _LONG_TURN_S:
                    entrant.server().wait_until_idle()


def _time_together(entrant: Entrant, workload: Workload, budget_s: float) -> None:
    questions = {query.name: query.questions for query in workload.queries}
    small, (scan, *_) = (entrant.asked(questions[name]) for name in (SMALL_QUERY, LARGE_SCAN))
    ask, server = entrant.engine.ask, entrant.server()
    found = contend(server.address, [*map(ask, small)], ask(scan), budget_s * _CONTENTION_BUDGETS)
    during = beside(SMALL_QUERY, LARGE_SCAN)
    entrant.timings |= {
        during: Timing(entrant.checked(cycle(small), found.unpaused)),
        paused(during): Timing(entrant.checked(cycle(small), found.paused)),
        beside(LARGE_SCAN, SMALL_QUERY): Timing(entrant.checked(cycle([scan]), found.scans)),
    }
    server.wait_until_idle()


@contextmanager
def _excusing(entrant: Entrant, what: str, say: Say) -> Iterator[None]:
    """A failure costs the entrant this figure, and its server is started afresh for the next."""
    try:
        yield
    except FAILURES as error:
        entrant.faults[what] = str(error)
        say(f"{entrant.engine.name}: {error}")
        with suppress(*FAILURES):
            entrant.stop()
