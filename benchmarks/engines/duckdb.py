"""DuckDB: one table in the order of series and time, with tags as ENUMs."""

from calendar import timegm
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

from benchmarks.client import Request
from benchmarks.engines.embedded import Embedded, run, statements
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
)
from benchmarks.server import Server
from benchmarks.workloads import Workload

_US = 10**6
_HOUR_S = 3_600
_DAY_US = 24 * _HOUR_S * _US


class DuckDB(Embedded):
    """The peer DuckDB, asked in its own SQL."""

    name = "DuckDB"
    version = version("duckdb")

    def create(self, server: Server, workload: Workload) -> None:
        columns = ["time TIMESTAMP"]
        for tag in workload.series.column_names:
            values = ", ".join(map(repr, workload.series[tag].unique().to_pylist()))
            run(server, f"CREATE TYPE {tag}_tag AS ENUM ({values})")
            columns.append(f"{tag} {tag}_tag")
        columns += map(" ".join, workload.types.items())
        run(server, f"CREATE TABLE {workload.table} ({', '.join(columns)})")
        if workload.tariffs:
            run(
                server,
                f"CREATE TABLE meters (meter meter_tag, tariff VARCHAR, price {PRICE_TYPE})",
                insert_tariffs(workload.tariffs),
            )

    def flush(self, server: Server, folder: Path, table: str) -> None:
        run(server, "CHECKPOINT")

    def roll_up(self, server: Server, days: Calendar) -> None:
        run(server, f"CREATE TABLE daily AS {_sums(LocalSums(days))} ORDER BY meter, start_s")

    def ask(self, question: Question) -> list[Request]:
        match question:
            case Downsample(_, fields, start_s, end_s, bucket_s, hosts):
                text = (
                    f"SELECT {_bucket(bucket_s)}, {'' if hosts else 'hostname, '}"
                    f"{', '.join(aggregates(question))} FROM cpu "
                    f"WHERE {_within(start_s, end_s, hosts)} GROUP BY ALL"
                )
                return statements(_json(text, len(fields), is_grouped=not hosts))
            case LastBuckets(field, end_s, bucket_s, count):
                text = (
                    f"SELECT {_bucket(bucket_s)}, max({field}) FROM cpu "
                    f"WHERE time < {_instant(end_s)} GROUP BY 1 ORDER BY 1 DESC LIMIT {count}"
                )
                return statements(_json(text, is_grouped=False))
            case Exceeding(fields, threshold, start_s, end_s, hosts):
                text = (
                    f"SELECT {_bucket(1)}, hostname, {', '.join(fields)} FROM cpu "
                    f"WHERE {fields[0]} > {threshold} AND {_within(start_s, end_s, hosts)}"
                )
                return statements(_json(text, len(fields)))
            case LastPoint(fields):
                text = (
                    f"SELECT {_bucket(1)}, hostname, {', '.join(fields)} FROM cpu SEMI JOIN "
                    "(SELECT hostname, max(time) AS time FROM cpu GROUP BY hostname) "
                    "USING (hostname, time)"
                )
                return statements(_json(text, len(fields)))
            case LocalSums():
                return statements(_json(_sums(question)))
            case Costs(calendar):
                text = (
                    f"SELECT start_s, tariff, sum(kwh * price) FROM ({_sums(LocalSums(calendar))}) "
                    "JOIN meters USING (meter) GROUP BY ALL"
                )
                return statements(_json(text))
            case Repair(calendar, meter, time_s, kwh):
                row = f"meter = '{meter}'::meter_tag AND start_s = {calendar.around(time_s)[0]}"
                return statements(
                    f"BEGIN; INSERT INTO readings VALUES ({_instant(time_s)}, '{meter}', {kwh}); "
                    f"UPDATE daily SET kwh = kwh + {kwh} WHERE {row}; COMMIT; "
                    + _json(f"FROM daily WHERE {row}")
                )


def _json(query: str, values: int = 1, is_grouped: bool = True) -> str:
    names = ", ".join(f"c{n}" for n in range(1 + is_grouped + values))
    return f"SELECT json_array({names}) || '\n' AS line FROM ({query}) AS rows({names})"


def _instant(time_s: int) -> str:
    return f"make_timestamp({time_s * _US})"


def _bucket(width_s: int) -> str:
    return f"epoch_us(time) // {width_s * _US} * {width_s}"


def _within(start_s: int, end_s: int, hosts: Sequence[str]) -> str:
    among = f" AND hostname IN ({', '.join(map(repr, hosts))})" if hosts else ""
    return f"time >= {_instant(start_s)} AND time < {_instant(end_s)}{among}"


def _sums(question: LocalSums) -> str:
    """Returns SQL that sums by local day in integers, and only then applies ICU's calendar.

    The client knows the zone's offsets. That is ten times as fast as ICU's `date_trunc` on each
    row, and beats every join to the edges.
    """
    calendar, field = question.calendar, question.field
    days = (
        f"SELECT (epoch_us(time) + {_offset_us(calendar)}) // {_DAY_US} AS day, meter, "
        f"sum({field}) AS {field} FROM readings{reporting(question)} GROUP BY ALL"
    )
    first, last = (f"TIMESTAMP '{calendar.year}-{day}'" for day in ("01-01", "12-31"))
    starts = (
        f"SELECT epoch_us(midnight) // {_DAY_US} AS day, epoch_us(date_trunc('{calendar.unit}', "
        f"midnight) AT TIME ZONE '{calendar.zone}') // {_US} AS start_s "
        f"FROM generate_series({first}, {last}, INTERVAL 1 DAY) AS days(midnight)"
    )
    joined = f"FROM ({days}) JOIN ({starts}) USING (day)"
    if calendar.unit == "day":
        return f"SELECT start_s, meter, {field} {joined}"
    return f"SELECT start_s, meter, sum({field}) AS {field} {joined} GROUP BY ALL"


def _offset_us(calendar: Calendar) -> str:
    zone = ZoneInfo(calendar.zone)
    start_s, *_, end_s = calendar.edges_s()
    offsets = [
        (time_s, (timegm(datetime.fromtimestamp(time_s, zone).timetuple()) - time_s) * _US)
        for time_s in range(start_s, end_s, _HOUR_S)
    ]
    changes = " ".join(
        f"WHEN time < {_instant(time_s)} THEN {before}"
        for (_, before), (time_s, after) in pairwise(offsets)
        if before != after
    )
    return f"CASE {changes} ELSE {offsets[-1][1]} END"
