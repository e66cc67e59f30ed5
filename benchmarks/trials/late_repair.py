"""The query `late-repair` of `metering`, on this Kalends and on the first release by turns."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks import BenchmarkError, answers, report
from benchmarks.client import Send, connected, send_all
from benchmarks.engines.kalends import Kalends
from benchmarks.questions import Question
from benchmarks.runs import once
from benchmarks.trials import Findings, Say, at_least
from benchmarks.trials.asking import in_turns
from benchmarks.workloads import Workload, metering
from benchmarks.workloads.feed import Feed

_RUNS_FACTOR = 10


def run(
    first_release: Path | None, meters: int, runs: int, seed: int, folder: Path, say: Say
) -> Findings:
    """`first_release` is the Python of an environment in which that release is installed."""
    if first_release is None:
        raise BenchmarkError("It needs a release to compare with. Name one by --first-release.")
    workload = metering.generate(meters, runs * _RUNS_FACTOR, seed)
    (repairs,) = (query.questions for query in workload.queries if query.name == "late-repair")
    feed, engines = Feed(workload, folder), {"first": Kalends(first_release), "this": Kalends()}
    with ExitStack() as stack:
        servers = []
        for name, engine in engines.items():
            say(f"loading {name} release")
            (home := folder / name).mkdir()
            servers.append(server := stack.enter_context(engine.serve(home)))
            engine.create(server, workload)
            send_all(server.address, engine.writes(feed))
            engine.flush(server, home, workload.table)
            engine.roll_up(server, metering.DAYS)
            server.wait_until_idle()
        say("checking and timing")
        sends = [stack.enter_context(connected(server.address)) for server in servers]
        sides = (partial(_repair_s, send, workload, iter(repairs)) for send in sends)
        first, this = in_turns(len(repairs) - 1, *sides)
    figures = [
        ["", "the first release", "this one"],
        ["late-repair, ms", *map(report.spread, (first, this))],
    ]
    gain = statistics.median(first) / statistics.median(this)
    return Findings(workload.description, figures, [at_least("times as fast", gain, 3, ".2f")])


def _repair_s(send: Send, workload: Workload, repairs: Iterator[Question]) -> float:
    """Times the next repair, and checks the row that it reads back."""
    engine, repair = Kalends(), next(repairs)
    bodies, elapsed_s = once(send, engine.ask(repair))
    answers.check(engine.read(repair, bodies), workload.answer(repair), f"Kalends to {repair}")
    return elapsed_s
