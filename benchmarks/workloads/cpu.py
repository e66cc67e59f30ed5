"""Data and queries in the shape of `cpu-only` from the Time Series Benchmark Suite (TSBS)."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks import answers
from benchmarks.answers import MEAN_TOLERANCE, Answer
from benchmarks.questions import Downsample, Exceeding, LastBuckets, LastPoint, Question
from benchmarks.workloads import Column, Query, Workload, line_protocol

START_S = int(datetime(2016, 1, 1, tzinfo=UTC).timestamp())
STEP_S = 10
HOUR_S = 3_600

_MODES = "user system idle nice iowait irq softirq steal guest guest_nice"
FIELDS = tuple(f"usage_{mode}" for mode in _MODES.split())

_ZONES_BY_REGION = {
    "us-east-1": "abce",
    "us-west-1": "ab",
    "us-west-2": "abc",
    "eu-west-1": "abc",
    "eu-central-1": "ab",
    "ap-southeast-1": "ab",
    "ap-southeast-2": "ab",
    "ap-northeast-1": "ac",
    "sa-east-1": "abc",
}
_CHOICES_BY_TAG: dict[str, Sequence[object]] = {
    "rack": range(100),
    "os": ("Ubuntu15.10", "Ubuntu16.04LTS", "Ubuntu16.10"),
    "arch": ("x64", "x86"),
    "team": ("CHI", "LON", "NYC", "SF"),
    "service": range(20),
    "service_version": range(2),
    "service_environment": ("production", "staging", "test"),
}
TAGS = ("hostname", "region", "datacenter", *_CHOICES_BY_TAG)

# A query of a few milliseconds needs more runs for a steady median.
SHORT_QUERY_RUNS_FACTOR = 10
_FEW_HOSTS_RUNS_FACTOR = 30

_AGGREGATES: dict[str, Callable[..., NDArray[Any]]] = {
    "avg": np.mean,
    "max": np.max,
    "sum of squares": lambda values, axes: np.sum(values.astype(np.int64) ** 2, axes),
}

SMALL_QUERY = "single-groupby-1-1-1"
LARGE_SCAN = "full-scan"
CLIENTS = 8
CROWD_QUERY = f"{CLIENTS}-clients"
"""This is the small query again, from several clients at once."""


def generate(name: str, hosts: int, hours: int, runs: int, seed: int) -> Workload:
    random = np.random.default_rng(seed)
    end_s = START_S + hours * HOUR_S
    times_s = np.arange(START_S, end_s, STEP_S, dtype=np.int64)
    names = [f"host_{n}" for n in range(hosts)]
    series = pa.Table.from_pylist([draw_tags(host, random) for host in names])
    usage = next(walks(len(times_s), hosts, random))

    def window(length_hours: int) -> tuple[int, int]:
        length_s = min(length_hours, hours) * HOUR_S
        start_s = int(random.integers(START_S, end_s - length_s, endpoint=True))
        return start_s, start_s + length_s

    def some(count: int) -> tuple[str, ...]:
        return tuple(names[n] for n in random.choice(hosts, min(count, hosts), replace=False))

    def single_groupby(fields: int, count: int) -> Question:
        return Downsample("max", FIELDS[:fields], *window(1), 60, some(count))

    def max_all(count: int) -> Question:
        return Downsample("max", FIELDS, *window(8), HOUR_S, some(count))

    def double_groupby(fields: int) -> Question:
        return Downsample("avg", FIELDS[:fields], *window(12), HOUR_S)

    def high_cpu(count: int) -> Question:
        return Exceeding(FIELDS, 90, *window(12), some(count))

    def last_minutes() -> Question:
        return LastBuckets(FIELDS[0], window(1)[1], 60, 5)

    def few(draw: Callable[..., Question], *sizes: int) -> list[Question]:
        return [draw(*sizes) for _ in range(1 + runs)]

    def short(name: str, draw: Callable[[], Question], *, is_cold: bool = True) -> Query:
        questions = [draw() for _ in range(1 + runs * _FEW_HOSTS_RUNS_FACTOR)]
        return Query(name, questions, is_cold, is_prewarmed=True)

    def crowd() -> Query:
        drawn = (single_groupby(1, 1) for _ in range(CLIENTS * runs * _FEW_HOSTS_RUNS_FACTOR))
        return Query(CROWD_QUERY, list(dict.fromkeys(drawn)), is_cold=False, clients=CLIENTS)

    # No pre-aggregate holds a sum of squares, so every engine must read every row.
    scan = Downsample("sum of squares", FIELDS[:1], START_S, end_s, HOUR_S)
    small, *others = [
        short(SMALL_QUERY, partial(single_groupby, 1, 1)),
        Query(LARGE_SCAN, [scan] * (1 + runs), is_cold=False),
        short("single-groupby-1-8-1", partial(single_groupby, 1, 8), is_cold=False),
        short("single-groupby-5-8-1", partial(single_groupby, 5, 8), is_cold=False),
        short("cpu-max-all-1", partial(max_all, 1)),
        short("cpu-max-all-8", partial(max_all, 8), is_cold=False),
        Query("double-groupby-1", few(double_groupby, 1)),
        Query("double-groupby-all", few(double_groupby, len(FIELDS))),
        Query("high-cpu-all", few(high_cpu, 0)),
        short("high-cpu-1", partial(high_cpu, 1), is_cold=False),
        Query("lastpoint", [LastPoint(FIELDS, end_s - STEP_S)] * (1 + runs)),
        Query("groupby-orderby-limit", few(last_minutes)),
    ]
    return Workload(
        name=name,
        description=f"{hosts:,} hosts, every {STEP_S} s for {hours} h",
        seed=seed,
        table="cpu",
        series=series,
        times_s=times_s,
        fields=dict(zip(FIELDS, map(Column, usage), strict=True)),
        answer=cache(partial(_answer, times_s, names, usage)),
        proofs=[scan],
        queries=[small, crowd(), *others],
    )


def draw_tags(hostname: str, random: np.random.Generator) -> dict[str, str]:
    def pick(choices: Sequence[object]) -> str:
        return str(choices[int(random.integers(len(choices)))])

    region = pick(list(_ZONES_BY_REGION))
    datacenter = region + pick(_ZONES_BY_REGION[region])
    values = (hostname, region, datacenter, *map(pick, _CHOICES_BY_TAG.values()))
    return dict(zip(TAGS, values, strict=True))


def line_head(tags: dict[str, str]) -> str:
    return line_protocol.head("cpu", tags)


def line_fields(usage: NDArray[np.uint8]) -> dict[str, line_protocol.Field]:
    spellings = [f"{value}i" for value in range(101)]
    return {name: line_protocol.Field(usage[n], spellings) for n, name in enumerate(FIELDS)}


def walks(steps: int, hosts: int, random: np.random.Generator) -> Iterator[NDArray[np.uint8]]:
    """Yields random walks for ever, `steps` at a time, indexed by field, time and host.

    A walk keeps its fraction; only what it reports is truncated.
    """
    position = random.uniform(0, 100, (len(FIELDS), hosts))
    while True:
        usage = np.empty((len(FIELDS), steps, hosts), np.uint8)
        for step in range(steps):
            usage[:, step] = position
            position = np.clip(position + random.standard_normal(position.shape), 0, 100)
        yield usage


def _answer(
    times_s: NDArray[np.int64], names: list[str], usage: NDArray[np.uint8], question: Question
) -> Answer:
    def read(asked: Downsample | Exceeding) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
        steps = slice(*np.searchsorted(times_s, [asked.start_s, asked.end_s]))
        hosts = [names.index(host) for host in asked.hosts] or slice(None)
        return times_s[steps], np.array(
            [usage[FIELDS.index(f), steps][:, hosts] for f in asked.fields]
        )

    match question:
        case Downsample(function=function, bucket_s=bucket_s, hosts=hosts):
            inside_s, block = read(question)
            buckets_s, firsts = np.unique(inside_s - inside_s % bucket_s, return_index=True)
            axes = (1, 2) if hosts else (1,)
            results = [_AGGREGATES[function](part, axes) for part in np.split(block, firsts[1:], 1)]
            tolerance = MEAN_TOLERANCE if function == "avg" else 0
            groups = [""] if hosts else names
            return answers.from_grid(buckets_s, groups, np.stack(results, axis=1), tolerance)
        case LastBuckets(field, end_s, bucket_s, count):
            last_s = int(times_s[times_s < end_s][-1])
            start_s = (last_s // bucket_s - count + 1) * bucket_s
            same = Downsample("max", (field,), start_s, end_s, bucket_s, tuple(names))
            return _answer(times_s, names, usage, same)
        case Exceeding(threshold=threshold, hosts=hosts):
            inside_s, block = read(question)
            steps, owners = np.nonzero(block[0] > threshold)
            owned = pa.array(hosts or names).take(owners)
            return Answer(inside_s[steps], owned, block[:, steps, owners])
        case LastPoint(fields):
            return answers.from_grid(
                times_s[-1:], names, usage[list(map(FIELDS.index, fields)), -1]
            )
    raise ValueError(f"{question} is not about hosts")
