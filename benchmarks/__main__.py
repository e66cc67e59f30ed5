"""The command `python -m benchmarks`, which prints figures to stdout and progress to stderr."""

import argparse
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import BenchmarkError, figures, report, targets
from benchmarks.engines import Engine
from benchmarks.engines.arrow import Arrow
from benchmarks.engines.clickhouse import ClickHouse
from benchmarks.engines.cluster import Cluster
from benchmarks.engines.duckdb import DuckDB
from benchmarks.engines.influxdb import InfluxDB
from benchmarks.engines.kalends import Kalends
from benchmarks.engines.victoriametrics import VictoriaMetrics
from benchmarks.measuring import FAILURES, machine, measure
from benchmarks.trials import (
    Findings,
    Say,
    catalog,
    corrections,
    events,
    fanout,
    freshness,
    importing,
    joins,
    large_rollup,
    late,
    late_repair,
    pinning,
    pushdown,
    refresh,
    replicas,
    rollups,
    scale,
    series,
    small_tables,
    strays,
    thin_corrections,
    tpch,
)
from benchmarks.workloads import Workload, cpu, head_end, metering
from benchmarks.workloads.feed import Feed

_Flags = argparse.Namespace

_LARGE_GROWTH = 10
_METERS, _TRIAL_METERS = 1_000, 200
_HEAD_END_METERS, _MANY_METERS = 50_000, 200_000
_SHORT_FORM = ("cpu-only", "metering", "head-end")

_ENGINES: dict[str, Callable[[], Engine]] = {
    engine.name.lower(): engine
    for engine in (Kalends, Arrow, Cluster, InfluxDB, VictoriaMetrics, ClickHouse, DuckDB)
}
_WORKLOADS: dict[str, Callable[[_Flags], Workload]] = {
    "cpu-only": lambda f: cpu.generate("cpu-only", f.hosts, f.hours, f.runs, f.seed),
    "cpu-large": lambda f: cpu.generate(
        "cpu-large", f.hosts * _LARGE_GROWTH, f.hours, f.runs, f.seed
    ),
    "metering": lambda f: metering.generate(f.meters or _METERS, f.runs, f.seed),
    "head-end": lambda f: head_end.generate(f.meters or _HEAD_END_METERS, f.hours, f.seed),
}
_TRIALS: dict[str, Callable[[_Flags], Callable[[Path, Say], Findings]]] = {
    "pinning": lambda f: partial(pinning.run, f.hosts, f.hours, f.runs, f.seed),
    "fanout": lambda f: partial(fanout.run, f.hosts, f.hours, f.runs, f.seed),
    "pushdown": lambda f: partial(pushdown.run, f.meters or _TRIAL_METERS, f.runs, f.seed),
    "scale": lambda f: partial(scale.run, f.hosts, f.hours, f.runs, f.seed),
    "series": lambda f: partial(series.run, f.series, f.runs, f.seed),
    "events": lambda f: partial(events.run, f.events, f.customers, f.seed),
    "catalog": lambda f: partial(catalog.run, f.tables),
    "late": lambda f: partial(late.run, f.hosts, f.runs, f.seed),
    "thin-corrections": lambda f: partial(
        thin_corrections.run, f.meters or _METERS, f.rest_s, f.runs, f.seed
    ),
    "replicas": lambda f: partial(replicas.run, f.hosts, f.hours, f.seed),
    "refresh": lambda f: partial(refresh.run, f.hosts, f.hours, f.runs, f.seed),
    "freshness": lambda f: partial(freshness.run, f.hosts, f.hours, f.runs, f.seed),
    "joins": lambda f: partial(joins.run, f.sites, f.days, f.keys, f.runs, f.seed),
    "repair": lambda f: partial(rollups.run_repair, f.hosts, f.hours, f.runs, f.seed),
    "backfill": lambda f: partial(rollups.run_backfill, f.meters or _TRIAL_METERS, f.runs, f.seed),
    "large-rollup": lambda f: partial(large_rollup.run, f.series, f.seed),
    "corrections": lambda f: partial(corrections.run, f.meters or _MANY_METERS, f.runs, f.seed),
    "late-repair": lambda f: partial(
        late_repair.run, f.first_release, f.meters or _METERS, f.runs, f.seed
    ),
    "strays": lambda f: partial(strays.run, f.strays, f.runs, f.seed),
    "small-tables": lambda f: partial(
        small_tables.run, f.first_release, f.dynamic_tables, f.runs, f.seed
    ),
    "import": lambda f: partial(importing.run, f.import_mb, f.meters or _TRIAL_METERS, f.seed),
    "tpch": lambda f: partial(tpch.run, f.tpch_percent / 100, f.runs),
}


def main() -> None:
    flags = _parser().parse_args()
    # As exceptions, these signals stop the server and remove its files on their way out.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    engines = _engines(flags.engines) if _WORKLOADS.keys() & flags.only else []
    print(f"{machine()}, load average {os.getloadavg()[0]:.1f}.", flush=True)
    faults = []
    with TemporaryDirectory(prefix="kalends-figures-") as unsaved:
        saved = flags.save or Path(unsaved)
        for name in flags.only:
            with TemporaryDirectory(prefix="kalends-bench-") as folder:
                if name in _WORKLOADS:
                    faults += _compare(name, flags, engines, Path(folder), saved)
                else:
                    faults += _try(name, _TRIALS[name](flags), Path(folder), saved)
        if engines and (workloads := figures.workloads(saved)):
            for part in (report.setting, report.peers_wins, report.verdicts):
                print(f"\n{part(workloads)}")
    if faults:
        sys.exit("\n".join(faults))


def _engines(names: list[str]) -> list[Engine]:
    try:
        return [_ENGINES[name]() for name in names]
    except BenchmarkError as error:
        sys.exit(f"{error} To go without it, name the others after --engines.")


def _compare(
    name: str, flags: _Flags, engines: list[Engine], folder: Path, saved: Path
) -> list[str]:
    """Makes a workload's runs, saves their figures, and returns what went wrong."""
    _say(name, "generating")
    workload = _WORKLOADS[name](flags)
    if flags.queries and workload.queries:
        chosen = [query for query in workload.queries if query.name in flags.queries]
        if not chosen:
            return [f"{name} has only {', '.join(query.name for query in workload.queries)}."]
        workload = replace(workload, queries=chosen)
    feed, budget_s = Feed(workload, folder), flags.budget_ms / 1_000
    repeats = list(figures.workloads(saved).get(name, ())) if flags.append else []
    if any(each.description != workload.summary for run in repeats for each in run.values()):
        return [f"{saved} has runs of {name} on other data. Leave out --append to replace them."]
    faults = []
    for number in range(1, flags.repeats + 1):
        say = partial(_say, f"{name}, run {number}")
        with TemporaryDirectory(dir=folder) as homes:
            comparison, found = measure(engines, feed, Path(homes), budget_s, say)
        faults += found
        if comparison:
            repeats.append(comparison)
            figures.save(saved, name, repeats)
    if repeats:
        print(f"\n{report.matrices(repeats)}", flush=True)
    return [f"{name}, {fault}" for fault in faults]


def _try(name: str, run: Callable[[Path, Say], Findings], folder: Path, saved: Path) -> list[str]:
    try:
        found = run(folder, partial(_say, name))
    except FAILURES as error:
        return [f"{name}: {error}"]
    figures.save_findings(saved, name, found)
    print(f"\n{report.findings(name, found)}", flush=True)
    return list(found.faults)


def _say(label: str, step: str) -> None:
    print(f"{time.strftime('%X')} {label}: {step}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure Kalends beside its peers, or against its own targets. "
        "A missed target still exits 0; a wrong answer exits 1.",
    )
    for flag, default, meaning in (
        ("--hosts", 400, "hosts in cpu-only and its trials; cpu-large has ten times as many"),
        ("--hours", 24, "hours of cpu-only, cpu-large, head-end and the smaller side of a trial"),
        ("--import-mb", 1_000, "the size of the CSV file in import"),
        ("--series", 1_000_000, "series on the larger side of series, and meters in large-rollup"),
        ("--events", 10_000_000, "rows on each side of events"),
        ("--customers", 10_000, "customers in events"),
        ("--tables", 2_000, "tables that catalog creates one after another"),
        ("--rest-s", 60, "seconds of rest in thin-corrections"),
        ("--strays", 600, "late rows in strays"),
        ("--dynamic-tables", 100, "dynamic tables in small-tables"),
        ("--sites", 4_000, "sites in joins"),
        ("--days", 60, "days of readings in joins"),
        ("--keys", 1_000_000, "keys of the large build side in joins"),
        ("--tpch-percent", 10, "the scale of tpch, in hundredths"),
        ("--repeats", targets.REPEATS, "runs of each workload, each from an empty server"),
        ("--runs", 10, "the most warm runs of a query; 30 times as many of a short one"),
        ("--budget-ms", 2_000, "the time after which a workload's query gets no more warm runs"),
        ("--seed", 1, "seed of the data and the queries"),
    ):
        parser.add_argument(
            flag, type=_positive, default=default, metavar="N", help=f"{meaning} ({default})"
        )
    parser.add_argument(
        "--meters",
        type=_positive,
        metavar="N",
        help=f"meters in metering and late-repair ({_METERS}), in head-end ({_HEAD_END_METERS}), "
        f"in corrections ({_MANY_METERS}) and in other trials ({_TRIAL_METERS})",
    )
    parser.add_argument(
        "--first-release",
        type=lambda text: Path(text).absolute(),
        metavar="PYTHON",
        help="the Python that has 92da4e6 installed, for late-repair and small-tables",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=(*_WORKLOADS, *_TRIALS),
        default=_SHORT_FORM,
        help=f"what to run ({' '.join(_SHORT_FORM)})",
    )
    parser.add_argument(
        "--engines",
        nargs="+",
        choices=_ENGINES,
        default=list(_ENGINES),
        help="whom to measure (all)",
    )
    parser.add_argument("--queries", nargs="+", metavar="NAME", help="which to time (all)")
    parser.add_argument(
        "--save",
        type=Path,
        metavar="DIR",
        help="keep the raw figures here, and report them with other workloads already there",
    )
    parser.add_argument(
        "--append",
        action="store_true",
        help="add a workload's runs to those that --save already has, in place of replacing them",
    )
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


if __name__ == "__main__":
    main()
