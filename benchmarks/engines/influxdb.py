"""InfluxDB 1, as Debian packages it, syncing its log on every write and asked in InfluxQL."""

import json
import re
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise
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
    Calendar,
    Costs,
    Downsample,
    Exceeding,
    LastBuckets,
    LastPoint,
    LocalSums,
    Question,
    Repair,
)
from benchmarks.server import Server, serving
from benchmarks.workloads import Workload
from benchmarks.workloads.feed import Feed

_CONFIG = """\
# Debian renamed the setting for usage reports, so it is here under both names.
reporting-enabled = false
reporting-disabled = true
bind-address = "127.0.0.1:0"

[meta]
dir = {meta}

[data]
dir = {shards}
wal-dir = {wal}
wal-fsync-delay = "0s"
query-log-enabled = false
cache-max-memory-size = 0
max-series-per-database = 0
max-values-per-tag = 0
# By default ten minutes and four hours. No load pauses this long, so these act only after it.
cache-snapshot-write-cold-duration = "3s"
compact-full-write-cold-duration = "5s"

[coordinator]
write-timeout = "10m"

[monitor]
store-enabled = false

[continuous_queries]
enabled = false

[http]
bind-address = "127.0.0.1:0"
log-enabled = false
max-body-size = 0
max-row-limit = 0

[logging]
format = "logfmt"
"""

_WRITE = "/write?db=bench"
_FUNCTIONS = {"avg": "mean", "max": "max"}


class InfluxDB(Engine):
    """The peer InfluxDB 1, written to in line protocol."""

    name = "InfluxDB"

    def __init__(self) -> None:
        if shutil.which("influxd") is None:
            raise BenchmarkError(
                "influxd is not on the PATH. On Debian or Ubuntu, install it with "
                "`sudo apt-get install influxdb`. Its service need not run."
            )
        banner = subprocess.run(["influxd", "version"], capture_output=True, text=True).stdout
        found = re.search(r"InfluxDB v?(1\.\S+)", banner)
        if found is None:
            raise BenchmarkError(f"The benchmark needs InfluxDB 1, but influxd says {banner!r}.")
        self.version = found[1]

    def serve(self, folder: Path) -> AbstractContextManager[Server]:
        paths = {
            name: json.dumps(str(folder / "data" / name), ensure_ascii=False)
            for name in ("meta", "shards", "wal")
        }
        config = folder / "influxdb.conf"
        config.write_text(_CONFIG.format(**paths))
        return serving(["influxd", "run", "-config", config], folder / "log", _address)

    def create(self, server: Server, workload: Workload) -> None:
        # With the default of a week, a query over a year would open 53 shards.
        (reply,) = send_all(
            server.address, [_query("CREATE DATABASE bench WITH SHARD DURATION 1000w")]
        )
        _results(reply.body)

    def writes(self, feed: Feed) -> list[Request]:
        return [Request(_WRITE, lines) for lines in feed.lines]

    def flush(self, server: Server, folder: Path, table: str) -> None:
        server.wait_for(lambda: _is_compacted(folder / "data"), "InfluxDB to compact")

    def roll_up(self, server: Server, days: Calendar) -> None:
        text = f"SELECT sum(kwh) AS kwh INTO daily {_by_day(days)}"
        _results(send_all(server.address, [_query(text)])[0].body)

    def nearest(self, question: Question) -> Question | None:
        match question:
            case Downsample(function="sum of squares"):
                # Squares would need a slow subquery, and here a mean reads every row as well.
                return replace(question, function="avg")
            case LastBuckets(end_s=end_s, bucket_s=bucket_s):
                # With LIMIT it reads the whole past, so it is told the range of whole buckets.
                return replace(question, end_s=end_s - end_s % bucket_s)
            case Costs():
                return None
        return question

    def ask(self, question: Question) -> list[Request]:
        match question:
            case Downsample(function, fields, start_s, end_s, bucket_s, hosts):
                results = ", ".join(f"{_FUNCTIONS[function]}({field})" for field in fields)
                text = (
                    f"SELECT {results} FROM cpu WHERE {_during(start_s, end_s)}{_among(hosts)} "
                    f"GROUP BY time({bucket_s}s){'' if hosts else ', hostname'} fill(none)"
                )
            case LastBuckets(field, end_s, bucket_s, count):
                during = _during(end_s - count * bucket_s, end_s)
                text = f"SELECT max({field}) FROM cpu WHERE {during} GROUP BY time({bucket_s}s)"
            case Exceeding(fields, threshold, start_s, end_s, hosts):
                text = (
                    f"SELECT {', '.join(fields)} FROM cpu WHERE {fields[0]} > {threshold} "
                    f"AND {_during(start_s, end_s)}{_among(hosts)} GROUP BY hostname"
                )
            case LastPoint(fields):
                text = (
                    f"SELECT {', '.join(fields)} FROM cpu "
                    "GROUP BY hostname ORDER BY time DESC LIMIT 1"
                )
            case LocalSums(calendar, field) if calendar.unit == "day":
                text = f"SELECT sum({field}) {_by_day(calendar)}"
            case LocalSums(calendar, field):
                # InfluxQL has no month buckets, so the client works out their edges.
                text = "; ".join(
                    f"SELECT sum({field}) FROM readings WHERE {_during(*month)} GROUP BY meter"
                    for month in pairwise(calendar.edges_s())
                )
            case Repair(calendar, meter, time_s, kwh):
                during = _during(*calendar.around(time_s))
                day = f"WHERE {during} AND meter = '{meter}' GROUP BY meter"
                text = (
                    f"SELECT sum(kwh) AS kwh INTO daily FROM readings {day}; "
                    f"SELECT kwh FROM daily {day}"
                )
                line = f"readings,meter={meter} kwh={kwh} {time_s * 10**9}"
                return [Request(_WRITE, line.encode()), _query(text)]
            case Costs():
                raise ValueError("InfluxQL has no joins")
        return [_query(text)]

    def read(self, question: Question, bodies: Sequence[bytes]) -> Answer:
        results = _results(bodies[-1])
        rows = []
        for result in results[1:] if isinstance(question, Repair) else results:
            for series in result.get("series", ()):
                (group,) = series.get("tags", {"": ""}).values()
                for row in series["values"]:
                    row.insert(1, group)
                rows += series["values"]
        answer = answers.from_rows(rows, is_grouped=True)
        if isinstance(question, LocalSums | Repair):
            # It has no decimals: its sums of floats need only round to the right ones.
            return answer._replace(values=answer.values.round(KWH_SCALE))
        return answer


def _address(server: Server) -> str | None:
    found = re.search(r'"Listening on HTTP".* addr=(\S+) ', server.log())
    return found[1] if found else None


def _is_compacted(data: Path) -> bool:
    """Returns whether the log is empty and each shard's files are of one generation."""
    try:
        if any(log.stat().st_size for log in data.glob("wal/bench/autogen/*/*.wal")):
            return False
    except FileNotFoundError:
        return False
    return all(
        not any(shard.glob("*.tmp"))
        and len({file.name.partition("-")[0] for file in shard.glob("*.tsm")}) == 1
        for shard in data.glob("shards/bench/autogen/*")
    )


def _query(text: str) -> Request:
    body = urlencode({"q": text}).encode()
    return Request("/query?db=bench&epoch=s", body, "application/x-www-form-urlencoded")


def _during(start_s: int, end_s: int) -> str:
    return f"time >= {start_s}s AND time < {end_s}s"


def _among(hosts: Sequence[str]) -> str:
    either = " OR ".join(f"hostname = '{host}'" for host in hosts)
    return f" AND ({either})" if hosts else ""


def _by_day(days: Calendar) -> str:
    start_s, *_, end_s = days.edges_s()
    return (
        f"FROM readings WHERE {_during(start_s, end_s)} "
        f"GROUP BY time(1d), meter fill(none) tz('{days.zone}')"
    )


def _results(body: bytes) -> list[Any]:
    """Returns the results in a response, or raises for a failed statement, which also gets 200."""
    results: list[Any] = orjson.loads(body)["results"]
    for result in results:
        if "error" in result:
            raise BenchmarkError(f"InfluxDB refused a statement: {result['error']}")
    return results
