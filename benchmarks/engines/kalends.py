"""`kalends serve`, asked in SQL with parameters."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import urlencode

import orjson

import kalends
from benchmarks import answers
from benchmarks.answers import Answer, Order
from benchmarks.client import Request, send_all
from benchmarks.engines import Engine
from benchmarks.engines.standard_sql import PRICE_TYPE, aggregates, insert_tariffs, reporting
from benchmarks.questions import (
    Calendar,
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
from kalends_cli.node import cluster_file
from kalends_common.cluster.member import VERSION

COMMAND = (sys.executable, "-P", "-m", "kalends_cli")
# The one setting that is not the default: the largest `high-cpu-all` has over a million rows.
FLAGS = ("--max-json-rows", "100000000")

_RETRY_S = 120
_WIDTHS = {"day": "1cd", "month": "1mo"}
_DURING = "time >= $1 AND time < $2"


class Kalends(Engine):
    """Kalends as one process, written to in line protocol."""

    name = "Kalends"
    version = VERSION

    def __init__(self, python: Path | None = None, flags: Sequence[str] = ()) -> None:
        """With `python`, it runs the release that is installed in that one's environment.

        `flags` are given to the server besides the usual ones.
        """
        self._flags = [*FLAGS, *flags]
        self._command = COMMAND if python is None else (str(python), *COMMAND[1:])

    def serve(self, folder: Path) -> AbstractContextManager[Server]:
        data = folder / "data"
        ports = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--pg", "127.0.0.1:0"]
        cluster_file.remove(data)
        return serving(
            [*self._command, "serve", "--data-dir", data, *ports, *self._flags],
            folder / "log",
            lambda _: next((entry.http for entry in cluster_file.read(data)), None),
        )

    def connect(self, folder: Path, database: str = "public") -> kalends.Connection:
        """Returns a Python client to the server that runs in `folder`.

        It waits out back-pressure.
        """
        # Frontends are listed last.
        *_, entry = cluster_file.read(folder / "data")
        return kalends.connect(entry.grpc, database=database, retry_s=_RETRY_S)

    def create(self, server: Server, workload: Workload) -> None:
        texts = [create_table(workload.table, workload.series.column_names, workload.types)]
        if workload.tariffs:
            texts.append(
                f"CREATE TABLE meters (meter STRING TAG, tariff STRING, price {PRICE_TYPE})"
            )
            texts.append(insert_tariffs(workload.tariffs))
        send_all(server.address, map(sql, texts))

    def write(self, lines: bytes | memoryview) -> Request:
        return Request("/write?db=public", lines)

    def writes(self, feed: Feed) -> list[Request]:
        return list(map(self.write, feed.lines))

    def flush(self, server: Server, folder: Path, table: str) -> None:
        send_all(server.address, [sql("FLUSH"), sql(f"COMPACT {table}")])

    def roll_up(self, server: Server, days: Calendar) -> None:
        texts = [
            "CREATE CQ daily BEGIN "
            "SELECT sum(kwh) AS kwh INTO daily FROM readings GROUP BY(1cd), meter END",
            "REFRESH CQ daily FROM '{}' TO '{}'".format(*_year(days)),
        ]
        send_all(server.address, [sql(text, tz=days.zone) for text in texts])

    def ask(self, question: Question) -> list[Request]:
        match question:
            case Downsample(_, _, start_s, end_s, bucket_s, hosts):
                group = "" if hosts else ", hostname"
                text = (
                    f"SELECT time{group}, {', '.join(aggregates(question))} FROM cpu "
                    f"WHERE {_DURING}{_among(hosts)} GROUP BY({bucket_s}s){group}"
                )
                return [sql(text, [instant(start_s), instant(end_s), *hosts])]
            case LastBuckets(field, end_s, bucket_s, count):
                text = (
                    f"SELECT time, max({field}) FROM cpu WHERE time < $1 "
                    f"GROUP BY({bucket_s}s) ORDER BY time DESC LIMIT {count}"
                )
                return [sql(text, [instant(end_s)])]
            case Exceeding(fields, threshold, start_s, end_s, hosts):
                text = (
                    f"SELECT time, hostname, {', '.join(fields)} FROM cpu "
                    f"WHERE {fields[0]} > {threshold} AND {_DURING}{_among(hosts)}"
                )
                return [sql(text, [instant(start_s), instant(end_s), *hosts])]
            case LastPoint(fields):
                lasts = ", ".join(f"last({field})" for field in fields)
                return [sql(f"SELECT max(time), hostname, {lasts} FROM cpu GROUP BY hostname")]
            case LocalSums(calendar):
                return [sql(_sums(question), _year(calendar), tz=calendar.zone)]
            case Costs(calendar):
                text = (
                    f"SELECT time, tariff, sum(kwh * price) FROM ({_sums(LocalSums(calendar))}) "
                    "AS sums JOIN meters USING (meter) GROUP BY time, tariff"
                )
                return [sql(text, _year(calendar), tz=calendar.zone)]
            case Repair(calendar, meter, time_s, kwh):
                day = instant(calendar.around(time_s)[0])
                return [
                    self.write(f"readings,meter={meter} kwh={kwh} {time_s * 10**9}".encode()),
                    sql("REFRESH CQ daily"),
                    sql(
                        "SELECT time, meter, kwh FROM daily WHERE time = $1 AND meter = $2",
                        [day, meter],
                    ),
                ]

    def order(self, question: Question) -> Order:
        match question:
            case LastBuckets():
                return Order.NEWEST_FIRST
            case Downsample() | LocalSums():
                # Grouping by buckets promises this order without an ORDER BY.
                return Order.BY_TIME_AND_GROUP
        return Order.ANY

    def read(self, question: Question, bodies: Sequence[bytes]) -> Answer:
        return answers.from_rows(orjson.loads(bodies[-1])["rows"], is_grouped(question))


def create_table(table: str, tags: Sequence[str], fields: Mapping[str, str]) -> str:
    columns = [
        "time TIMESTAMP",
        *(f"{name} STRING TAG" for name in tags),
        *(f"{name} {type_}" for name, type_ in fields.items()),
    ]
    return f"CREATE TABLE {table} ({', '.join(columns)})"


def sql(text: str, parameters: Sequence[str] = (), /, **settings: str) -> Request:
    body = json.dumps({"sql": text, "params": parameters}).encode()
    return Request(f"/sql?{urlencode(settings)}", body, "application/json")


def instant(time_s: int) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat()


def _among(hosts: Sequence[str]) -> str:
    """Returns a condition on the hosts, which are the parameters after the two of the window."""
    places = ", ".join(f"${3 + n}" for n in range(len(hosts)))
    if len(hosts) > 1:
        return f" AND hostname IN ({places})"
    return f" AND hostname = {places}" if hosts else ""


def _sums(question: LocalSums) -> str:
    return (
        f"SELECT time, meter, sum({question.field}) AS {question.field} FROM readings "
        f"WHERE {_DURING}{reporting(question, 'AND')} "
        f"GROUP BY({_WIDTHS[question.calendar.unit]}), meter"
    )


def _year(calendar: Calendar) -> list[str]:
    return [f"{calendar.year}-01-01", f"{calendar.year + 1}-01-01"]
