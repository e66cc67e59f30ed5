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
from benchmarks import BenchmarkError, clients
from benchmarks.contention import contend
from benchmarks.engine_run import EngineRun
from benchmarks.engines import Engine
from benchmarks.figures import Comparison, Figures, Load, Timing, beside, paused
from benchmarks.questions import Repair
from benchmarks.runs import WarmRuns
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
    """Returns every engine's figures, and what went wrong. A failure stops no other query."""
    workload, faults = feed.workload, []
    loads: dict[EngineRun, Load] = {}
    with ExitStack() as running:
        for engine in engines:
            say(f"loading {engine.name}")
            (home := folder / engine.name).mkdir()
            engine_run = EngineRun(engine, feed, home)
            running.callback(engine_run.stop)
            with _recording_failure(engine_run, "loading", say):
                loads[engine_run] = engine_run.load()
            faults += [f"{engine.name}: {fault}" for fault in engine_run.faults.values()]
        queried = [each for each in loads if each.engine.is_queried]
        together = [each for each in queried if not each.engine.is_busy_when_idle]
        for group in (together, *([each] for each in queried if each not in together)):
            _time_all(group, workload, budget_s, say)
    comparison = {}
    for engine_run, load in loads.items():
        name, found = engine_run.engine.name, (engine_run.timings, engine_run.faults)
        setting = workload.name, workload.summary, name, engine_run.engine.version, machine()
        comparison[name] = Figures(*setting, load, *found)
        faults += [f"{name}, {query}: {fault}" for query, fault in engine_run.faults.items()]
    return comparison, faults


def machine() -> str:
    software = (f"{package} {version(package)}" for package in ("pyarrow", "numpy"))
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / GIB:.0f} GiB, "
        f"Python {platform.python_version()}, {', '.join(software)}"
    )


def _time_all(group: Sequence[EngineRun], workload: Workload, budget_s: float, say: Say) -> None:
    for query in workload.queries if group else ():
        say(f"{query.name}: {', '.join(each.engine.name for each in group)}")
        if query.clients == 1:
            _time(group, query, budget_s, say)
        else:
            for engine_run in group:
                with _recording_failure(engine_run, query.name, say):
                    _time_crowd(engine_run, query, budget_s)
        for engine_run in group if query.name == LARGE_SCAN else ():
            if engine_run.timings.get(SMALL_QUERY) and engine_run.timings.get(LARGE_SCAN):
                with _recording_failure(engine_run, beside(SMALL_QUERY, LARGE_SCAN), say):
                    _time_together(engine_run, workload, budget_s)
    for engine_run in group:
        engine_run.stop()


def _time(group: Sequence[EngineRun], query: Query, budget_s: float, say: Say) -> None:
    firsts: dict[EngineRun, float] = {}
    for engine_run in group:
        if not (questions := engine_run.asked(query.questions[:1])):
            engine_run.timings[query.name] = None
            continue
        with _recording_failure(engine_run, query.name, say):
            if isinstance(first := questions[0], Repair):
                engine_run.engine.roll_up(engine_run.server(), first.calendar)
            if query.is_cold:
                engine_run.stop()
            (firsts[engine_run],) = engine_run.checked(
                [first], [engine_run.run(engine_run.engine.ask(first))]
            )
            engine_run.server().wait_until_idle()
    rest = {each: each.asked(query.questions[1:]) for each in firsts}
    asks = {each: list(map(each.engine.ask, rest[each])) for each in firsts}
    untouched = {each: WarmRuns(asks[each] * query.is_prewarmed, budget_s) for each in firsts}
    _by_turns(untouched, query.name, say)
    warm = {e: WarmRuns(asks[e][: len(untouched[e].runs) or None], budget_s) for e in firsts}
    _by_turns(warm, query.name, say)
    for engine_run in (each for each in firsts if query.name not in each.faults):
        with _recording_failure(engine_run, query.name, say):
            timing = Timing(
                engine_run.checked(rest[engine_run], warm[engine_run].runs),
                is_nearest=rest[engine_run] != list(query.questions[1:]),
                untouched_s=engine_run.checked(rest[engine_run], untouched[engine_run].runs),
            )
            if query.is_cold:
                peak_bytes = engine_run.server().peak_memory_bytes()
                timing = replace(timing, cold_s=firsts[engine_run], peak_memory_bytes=peak_bytes)
            engine_run.timings[query.name] = timing


def _by_turns(passes: Mapping[EngineRun, WarmRuns], query: str, say: Say) -> None:
    while waiting := [e for e in passes if not passes[e].is_over and query not in e.faults]:
        for engine_run in waiting:
            with _recording_failure(engine_run, query, say):
                if passes[engine_run].take_turn(engine_run.run) > _LONG_TURN_S:
                    engine_run.server().wait_until_idle()


def _time_crowd(engine_run: EngineRun, query: Query, budget_s: float) -> None:
    questions, server = engine_run.asked(query.questions), engine_run.server()
    shares = [questions[n :: query.clients] for n in range(query.clients)]
    ask = engine_run.engine.ask
    outcomes = clients.together(
        [clients.Task(server.address, [*map(ask, share)], budget_s) for share in shares]
    )
    times_s = []
    for share, outcome in zip(shares, outcomes, strict=True):
        times_s += engine_run.checked(share, outcome.runs)
    engine_run.timings[query.name] = Timing(
        times_s,
        is_nearest=questions != list(query.questions),
        runs_per_s=clients.runs_per_s(outcomes),
    )
    server.wait_until_idle()


def _time_together(engine_run: EngineRun, workload: Workload, budget_s: float) -> None:
    questions = {query.name: query.questions for query in workload.queries}
    small, (scan, *_) = (engine_run.asked(questions[name]) for name in (SMALL_QUERY, LARGE_SCAN))
    ask, server = engine_run.engine.ask, engine_run.server()
    found = contend(server.address, [*map(ask, small)], ask(scan), budget_s * _CONTENTION_BUDGETS)
    during = beside(SMALL_QUERY, LARGE_SCAN)
    engine_run.timings |= {
        during: Timing(engine_run.checked(cycle(small), found.unpaused)),
        paused(during): Timing(engine_run.checked(cycle(small), found.paused)),
        beside(LARGE_SCAN, SMALL_QUERY): Timing(engine_run.checked(cycle([scan]), found.scans)),
    }
    server.wait_until_idle()


@contextmanager
def _recording_failure(engine_run: EngineRun, what: str, say: Say) -> Iterator[None]:
    """Records a failure in the block in place of its figure, and restarts the engine's server."""
    try:
        yield
    except FAILURES as error:
        engine_run.faults[what] = str(error)
        say(f"{engine_run.engine.name}: {error}")
        with suppress(*FAILURES):
            engine_run.stop()
