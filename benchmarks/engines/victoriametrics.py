"""Single-node VictoriaMetrics, as Debian packages it, fed line protocol and asked in MetricsQL."""

import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import orjson

from benchmarks import BenchmarkError, answers
from benchmarks.answers import Answer
from benchmarks.client import Request, send_all
from benchmarks.engines import Engine
from benchmarks.questions import (
    KWH_SCALE,
    PRICE_SCALE,
    Costs,
    Downsample,
    Exceeding,
    LastBuckets,
    LastPoint,
    LocalSums,
    Question,
    Repair,
    is_grouped,
)
from benchmarks.server import Server, serving
from benchmarks.workloads import Workload
from benchmarks.workloads.feed import Feed

_PROGRAM = "victoria-metrics"
_FLAGS = (
    "-httpListenAddr=127.0.0.1:0",
    "-http.connTimeout=1h",
    "-retentionPeriod=100y",
    "-search.disableCache",
    "-search.maxQueryDuration=10m",
)
_FUNCTIONS = {"avg": "avg_over_time", "max": "max_over_time", "sum of squares": "sum2_over_time"}


class VictoriaMetrics(Engine):
    """The peer VictoriaMetrics, which does not sync each write."""

    name = "VictoriaMetrics"
    scratch = ("cache", "tmp")

    def __init__(self) -> None:
        if shutil.which(_PROGRAM) is None:
            raise BenchmarkError(
                f"{_PROGRAM} is not on the PATH. On Debian or Ubuntu, install it with "
                f"`sudo apt-get install {_PROGRAM}`. Its service need not run."
            )
        self.version = _version()

    def serve(self, folder: Path) -> AbstractContextManager[Server]:
        command = [_PROGRAM, f"-storageDataPath={folder / 'data'}", *_FLAGS]
        return serving(command, folder / "log", Server.listener)

    def create(self, server: Server, workload: Workload) -> None:
        """Stores each price as a series with one sample, at the start of the data."""
        lines = "".join(
            f"meters,meter={meter},tariff={tariff} price={price} {workload.times_s[0] * 10**9}\n"
            for meter, tariff, price in workload.tariffs
        )
        send_all(server.address, [Request("/write", lines.encode())])

    def writes(self, feed: Feed) -> list[Request]:
        return [Request("/write", lines) for lines in feed.lines]

    def flush(self, server: Server, folder: Path, table: str) -> None:
        def post(path: str) -> bytes:
            return send_all(server.address, [Request(path, b"")])[0].body

        for step in ("force_flush", "force_merge"):
            # Parsing and merging both go on after a reply, and a busy part is left unmerged.
            server.wait_until_idle()
            post(f"/internal/{step}")
        server.wait_until_idle()
        server.wait_for(lambda: b"\nvm_active_force_merges 0\n" in post("/metrics"), "a merge")

    def nearest(self, question: Question) -> Question | None:
        """Adapts a question to an engine that answers only on a grid of whole buckets.

        It neither returns rows nor stores rollups.
        """
        match question:
            case Downsample(start_s=start_s, end_s=end_s, bucket_s=bucket_s):
                shift_s = start_s % bucket_s
                return replace(question, start_s=start_s - shift_s, end_s=end_s - shift_s)
            case LastBuckets(end_s=end_s, bucket_s=bucket_s):
                return replace(question, end_s=end_s - end_s % bucket_s)
            case Exceeding() | Repair():
                return None
        return question

    def ask(self, question: Question) -> list[Request]:
        # Its windows hold their end and not their start, so each is asked for a millisecond early.
        return [
            _form(
                "/api/v1/query_range",
                query=_expression(question, f"[{width_s}s]"),
                start=f"{ends_s[0] - 1}.999",
                end=f"{ends_s[-1] - 1}.999",
                step=f"{width_s}s",
            )
            for width_s, ends_s in _grids(question)
        ]

    def read(self, question: Question, bodies: Sequence[bytes]) -> Answer:
        fields = question.fields if isinstance(question, Downsample | LastPoint) else ()
        places = {f"cpu_{field}": n for n, field in enumerate(fields)}
        tag = "hostname" if fields else "tariff" if isinstance(question, Costs) else "meter"
        rows: list[tuple[Any, ...]] = []
        for (width_s, _), body in zip(_grids(question), bodies, strict=True):
            groups: dict[str, dict[int, list[Any]]] = defaultdict(dict)
            for series in orjson.loads(body)["data"]["result"]:
                labels = series["metric"]
                group = labels[tag] if is_grouped(question) else ""
                groups[group][places.get(labels.get("__name__"), 0)] = series["values"]
            for group, by_field in groups.items():
                columns = [by_field[place] for place in sorted(by_field)]
                times_s = [round(end_s) - width_s for end_s, _ in columns[0]]
                texts = ([text for _, text in column] for column in columns)
                rows += zip(times_s, [group] * len(times_s), *texts, strict=True)
        answer = answers.from_rows(rows, is_grouped=True)
        if isinstance(question, LocalSums | Costs):
            # It has no decimals: its sums of floats need only round to the right ones.
            scale = KWH_SCALE + PRICE_SCALE * isinstance(question, Costs)
            return answer._replace(values=answer.values.round(scale))
        return answer


def _grids(question: Question) -> Iterator[tuple[int, list[int]]]:
    """Yields the width and the ends of each run of equal buckets, as MetricsQL has no months."""
    edges_s: Sequence[int]
    match question:
        case Downsample(start_s=start_s, end_s=end_s, bucket_s=bucket_s):
            edges_s = range(start_s, end_s + 1, bucket_s)
        case LastBuckets(_, end_s, bucket_s, count):
            edges_s = range(end_s - count * bucket_s, end_s + 1, bucket_s)
        case LastPoint(now_s=now_s):
            edges_s = [now_s, now_s + 1]
        case LocalSums(calendar) | Costs(calendar):
            edges_s = calendar.edges_s()
        case Exceeding() | Repair():
            raise ValueError(f"MetricsQL cannot express {question}")
    for width_s, buckets in groupby(pairwise(edges_s), lambda bucket: bucket[1] - bucket[0]):
        yield width_s, [end_s for _, end_s in buckets]


def _expression(question: Question, window: str) -> str:
    match question:
        case Downsample(function, fields, hosts=hosts):
            rollup = f"{_FUNCTIONS[function]}({_selector(fields, hosts)}{window})"
            return f"max({rollup}) by (__name__)" if len(hosts) > 1 else _by_host(rollup)
        case LastBuckets(field):
            return f"max(max_over_time(cpu_{field}{window}))"
        case LastPoint(fields):
            return _by_host(f"last_over_time({_selector(fields)}[5m])")
        case LocalSums(field=field):
            return f"sum_over_time(readings_{field}{window})"
        case Costs():
            return (
                f"sum(sum_over_time(readings_kwh{window}) * on (meter) group_left (tariff) "
                "last_over_time(meters_price[367d])) by (tariff)"
            )
    raise ValueError(f"MetricsQL cannot express {question}")


def _by_host(expression: str) -> str:
    """Returns an expression without the other nine tags, which no other engine is asked for."""
    return f'label_keep({expression}, "__name__", "hostname")'


def _selector(fields: Sequence[str], hosts: Sequence[str] = ()) -> str:
    choices = {"__name__": [f"cpu_{field}" for field in fields], "hostname": hosts}
    filters = (
        f'{label}{"=~" if len(values) > 1 else "="}"{"|".join(values)}"'
        for label, values in choices.items()
        if values
    )
    return f"{{{','.join(filters)}}}"


def _form(path: str, **values: str) -> Request:
    return Request(path, urlencode(values).encode(), "application/x-www-form-urlencoded")


def _version() -> str:
    """Returns the package's version, since Debian's build does not know its own."""
    for command in ([_PROGRAM, "-version"], ["dpkg-query", "-W", _PROGRAM]):
        if shutil.which(command[0]):
            said = subprocess.run(command, capture_output=True, text=True)
            if found := re.search(r"\d+\.\d+\.\d+", said.stdout + said.stderr):
                return found[0]
    return "of unknown version"
