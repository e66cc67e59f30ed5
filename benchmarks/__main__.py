"""`python -m benchmarks`. Figures go to stdout and progress to stderr."""

import argparse
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import kalends
from benchmarks import BenchmarkError, report
from benchmarks.engines import Engine
from benchmarks.engines.influxdb import InfluxDB
from benchmarks.engines.kalends import Kalends
from benchmarks.measuring import measure
from benchmarks.trials import (
    Findings,
    Say,
    freshness,
    importing,
    joins,
    late,
    refresh,
    replicas,
    rollups,
    scale,
    series,
    tpch,
)
from benchmarks.workloads import Workload, cpu, metering

_Flags = argparse.Namespace

_WORKLOADS: dict[str, Callable[[_Flags], Workload]] = {
    "cpu-only": lambda f: cpu.generate(f.hosts, f.hours, f.runs, f.seed),
    "metering": lambda f: metering.generate(f.meters, f.runs, f.seed),
}
_TRIALS: dict[str, Callable[[_Flags], Callable[[Path, Say], Findings]]] = {
    "scale": lambda f: partial(scale.run, f.hosts, f.hours, f.runs, f.seed),
    "series": lambda f: partial(series.run, f.series, f.runs, f.seed),
    "late": lambda f: partial(late.run, f.hosts, f.runs, f.seed),
    "replicas": lambda f: partial(replicas.run, f.hosts, f.hours, f.seed),
    "refresh": lambda f: partial(refresh.run, f.hosts, f.hours, f.runs, f.seed),
    "freshness": lambda f: partial(freshness.run, f.hosts, f.hours, f.runs, f.seed),
    "joins": lambda f: partial(joins.run, f.sites, f.days, f.keys, f.runs, f.seed),
    "repair": lambda f: partial(rollups.run_repair, f.hosts, f.hours, f.runs, f.seed),
    "backfill": lambda f: partial(rollups.run_backfill, f.meters, f.runs, f.seed),
    "import": lambda f: partial(importing.run, f.import_mb, f.meters, f.seed),
    "tpch": lambda f: partial(tpch.run, f.tpch_percent / 100, f.runs),
}


def main() -> None:
    flags = _parser().parse_args()
    # As exceptions, these signals stop the server and remove its files on their way out.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    names = flags.only or list(_WORKLOADS)
    try:
        engines: list[Engine] = [Kalends()]
        if any(name in _WORKLOADS for name in names):
            engines.append(InfluxDB())
        print(report.setting(engines), flush=True)
        for name in names:
            with TemporaryDirectory(prefix="kalends-bench-") as folder:
                if name in _WORKLOADS:
                    _compare(_WORKLOADS[name](flags), engines, Path(folder))
                else:
                    _try(name, _TRIALS[name](flags), Path(folder))
    except (BenchmarkError, kalends.Error) as error:
        sys.exit(str(error))
    if not flags.only:
        _say(f'\nFor the other trials: make bench ARGS="--only {" ".join(_TRIALS)}"')


def _compare(workload: Workload, engines: list[Engine], folder: Path) -> None:
    figures = measure(workload, engines, folder, _say)
    print(f"\n{report.comparison(workload, figures)}", flush=True)
    if workload.name == "cpu-only":
        print(f"\n{report.targets(figures[Kalends.name], figures[InfluxDB.name])}", flush=True)


def _try(name: str, run: Callable[[Path, Say], Findings], folder: Path) -> None:
    found = run(folder, lambda step: _say(f"{name}: {step}"))
    print(f"\n{report.findings(name, found)}", flush=True)
    if found.faults:
        raise BenchmarkError("\n".join(found.faults))


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure Kalends beside InfluxDB, or against its own targets. "
        "A missed target still exits 0; a wrong answer exits 1.",
    )
    for flag, default, meaning in (
        ("--hosts", 400, "hosts in cpu-only, scale, late and replicas"),
        ("--hours", 24, "hours of cpu-only and replicas, and of the smaller side of scale"),
        ("--meters", 200, "meters in metering and import"),
        ("--import-mb", 1_000, "the size of the CSV file in import"),
        ("--series", 1_000_000, "series on the larger side of series"),
        ("--sites", 4_000, "sites in joins"),
        ("--days", 60, "days of readings in joins"),
        ("--keys", 1_000_000, "keys of the large build side in joins"),
        ("--tpch-percent", 10, "the scale of tpch, in hundredths"),
        ("--runs", 10, "warm runs of each query"),
        ("--seed", 1, "seed of the data and the queries"),
    ):
        parser.add_argument(
            flag, type=_positive, default=default, metavar="N", help=f"{meaning} ({default})"
        )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=(*_WORKLOADS, *_TRIALS),
        help=f"what to run ({' '.join(_WORKLOADS)})",
    )
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


if __name__ == "__main__":
    main()
