"""ClickHouse through chDB: a MergeTree in the order of series and time, synced on each insert."""

from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from benchmarks import BenchmarkError
from benchmarks.client import Request, send_all
from benchmarks.engines.embedded import Embedded, run, statements
from benchmarks.engines.standard_sql import PRICE_TYPE, aggregates, insert_tariffs, reporting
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
from benchmarks.server import Server
from benchmarks.workloads import Column, Workload

_TABLE_SETTINGS = (
    "SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, "
    # Only so that old parts are gone in a second, and not in thirty.
    "cleanup_delay_period = 1, max_cleanup_delay_period = 1, cleanup_delay_period_random_add = 0"
)
# Grouping in the table's own order needs no hash table.
_IN_ORDER = "SETTINGS optimize_aggregation_in_order = 1"
_DATES = {"day": "toDate", "month": "toStartOfMonth"}


class ClickHouse(Embedded):
    """The peer ClickHouse, asked in its own SQL."""

    name = "ClickHouse"

    def __init__(self) -> None:
        try:
            self.version = version("chdb-core")
        except PackageNotFoundError:
            raise BenchmarkError(
                "chdb is not installed. `make bench` installs it, as does "
                "`pip install -c constraints.txt -e '.[bench]'`."
            ) from None

    def create(self, server: Server, workload: Workload) -> None:
        tags = workload.series.column_names
        columns = [
            "time DateTime('UTC') CODEC(Delta, LZ4)",
            *(f"{tag} LowCardinality(String)" for tag in tags),
            *(f"{name} {_field_type(column)}" for name, column in workload.fields.items()),
        ]
        run(
            server,
            f"CREATE TABLE {workload.table} ({', '.join(columns)}) "
            f"ENGINE MergeTree ORDER BY ({tags[0]}, time) {_TABLE_SETTINGS}",
        )
        if workload.tariffs:
            run(
                server,
                f"CREATE TABLE meters (meter String, tariff String, price {PRICE_TYPE}) "
                "ENGINE MergeTree ORDER BY meter",
                insert_tariffs(workload.tariffs),
            )

    def flush(self, server: Server, folder: Path, table: str) -> None:
        run(server, f"OPTIMIZE TABLE {table} FINAL")
        # The parts that were merged away are removed in the background.
        server.wait_for(lambda: _is_one_part(server, table), "ClickHouse to remove old parts")

    def roll_up(self, server: Server, days: Calendar) -> None:
        """Makes a materialized view, which adds each insert to the rollup as it is stored."""
        run(
            server,
            f"CREATE TABLE daily (day Date, meter String, kwh Decimal(38, {KWH_SCALE})) "
            f"ENGINE SummingMergeTree ORDER BY (meter, day) {_TABLE_SETTINGS}",
            f"INSERT INTO daily {_sums(LocalSums(days))}",
            f"CREATE MATERIALIZED VIEW upkeep TO daily AS {_sums(LocalSums(days))}",
        )

    def ask(self, question: Question) -> list[Request]:
        match question:
            case Downsample(_, _, start_s, end_s, bucket_s, hosts):
                group = "" if hosts else "hostname, "
                text = (
                    f"SELECT toUInt32({_bucket(bucket_s)} AS bucket), {group}"
                    f"{', '.join(aggregates(question))} FROM cpu "
                    f"WHERE {_within(start_s, end_s, hosts)} GROUP BY {group}bucket "
                    f"{'' if hosts else _IN_ORDER}"
                )
            case LastBuckets(field, end_s, bucket_s, count):
                text = (
                    f"SELECT toUInt32({_bucket(bucket_s)}) AS bucket, max({field}) FROM cpu "
                    f"WHERE time < {end_s} GROUP BY bucket ORDER BY bucket DESC LIMIT {count}"
                )
            case Exceeding(fields, threshold, start_s, end_s, hosts):
                text = (
                    f"SELECT toUInt32(time), hostname, {', '.join(fields)} FROM cpu "
                    f"WHERE {fields[0]} > {threshold} AND {_within(start_s, end_s, hosts)}"
                )
            case LastPoint(fields):
                lasts = ", ".join(f"argMax({field}, time)" for field in fields)
                text = (
                    f"SELECT toUInt32(max(time)), hostname, {lasts} FROM cpu "
                    f"GROUP BY hostname {_IN_ORDER}"
                )
            case LocalSums(calendar, field):
                text = f"SELECT {_start(calendar)}, meter, {field} FROM ({_sums(question)})"
            case Costs(calendar):
                text = (
                    f"SELECT {_start(calendar)}, tariff, sum(kwh * price) "
                    f"FROM ({_sums(LocalSums(calendar))}) "
                    "AS sums JOIN meters USING (meter) GROUP BY day, tariff"
                )
            case Repair(calendar, meter, time_s, kwh):
                return statements(
                    f"INSERT INTO readings VALUES ({time_s}, '{meter}', {kwh})",
                    f"SELECT {_start(calendar)}, meter, sum(kwh) FROM daily "
                    f"WHERE meter = '{meter}' AND day = toDate({time_s}, '{calendar.zone}') "
                    "GROUP BY day, meter",
                )
        return statements(text)


def _field_type(column: Column) -> str:
    kind = column.sql_type if column.only is None else f"Nullable({column.sql_type})"
    # T64 reads several times as fast as Delta. ZSTD gains nothing on the decimals' noise.
    return f"{kind} CODEC(T64, {'LZ4' if column.scale else 'ZSTD'})"


def _is_one_part(server: Server, table: str) -> bool:
    counting = statements(f"SELECT count() FROM system.parts WHERE table = '{table}'")
    return send_all(server.address, counting)[0].body.strip() == b"[1]"


def _bucket(width_s: int) -> str:
    return {60: "toStartOfMinute(time)", 3_600: "toStartOfHour(time)"}[width_s]


def _within(start_s: int, end_s: int, hosts: Sequence[str]) -> str:
    among = f" AND hostname IN ({', '.join(map(repr, hosts))})" if hosts else ""
    return f"time >= {start_s} AND time < {end_s}{among}"


def _sums(question: LocalSums) -> str:
    calendar, field = question.calendar, question.field
    return (
        f"SELECT {_DATES[calendar.unit]}(time, '{calendar.zone}') AS day, meter, "
        f"sum({field}) AS {field} FROM readings GROUP BY meter, day"
        f"{reporting(question, 'HAVING')} {_IN_ORDER}"
    )


def _start(calendar: Calendar) -> str:
    return f"toUInt32(toDateTime(day, '{calendar.zone}'))"
