"""TPC-H's queries, unchanged, over lookup tables on three datanodes, held to DuckDB's answers."""

import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from itertools import zip_longest
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

import kalends
from benchmarks import BenchmarkError, report
from benchmarks.trials import Findings, Say, Target, tpch_export
from kalends_cli.local.cluster import LocalCluster

# It brings the DuckDB that it was built for, so it is installed apart from ours.
_GENERATOR = "duckdb-extension-tpch==1.5.5"
_NODES = {"confignode": 1, "datanode": 3, "frontend": 1}
_FLOAT_TOLERANCE = 1e-12


def run(scale: float, runs: int, folder: Path, say: Say) -> Findings:
    say(f"installing {_GENERATOR} in a temporary folder, and generating")
    packages = folder / "packages"
    _python("-m", "pip", "install", "--only-binary=:all:", "--target", str(packages), _GENERATOR)
    _python("-P", tpch_export.__file__, str(scale), str(folder), PYTHONPATH=str(packages))
    tables = {path.stem: pq.read_table(path) for path in folder.glob("*.parquet")}
    queries = {path.stem: path.read_text() for path in sorted(folder.glob("*.sql"))}
    if not queries:
        raise BenchmarkError(f"{_GENERATOR} gave no queries.")
    with _cluster(folder / "cluster") as address, kalends.connect(address) as db:
        say("loading, checking and timing")
        return compare(f"TPC-H at scale {scale}, on three datanodes", db, tables, queries, runs)


def compare(
    title: str,
    db: kalends.Connection,
    tables: Mapping[str, pa.Table],
    queries: Mapping[str, str],
    runs: int,
) -> Findings:
    """Times and checks each query. It goes on past a failure, so that one run names them all."""
    figures, faults = [["Query", "Answer", "Rows", "Kalends, ms", "DuckDB, ms"]], []
    with duckdb.connect() as duck:
        for name, table in tables.items():
            duck.from_arrow(table).create(name)
            _load(db, name, table)
        for name, text in queries.items():
            sides = [partial(db.query, text), partial(_ask_duckdb, duck, text)]
            expected = _ask_duckdb(duck, text)
            try:
                verdict, fault = "WRONG", difference(db.query(text), expected)
            except kalends.Error as error:
                verdict, fault = "REFUSED", f"{error.code}: {error.message}"
            if fault:
                faults.append(f"{name} {verdict}. {fault}")
                figures.append([name, verdict, f"{len(expected):,}", "", ""])
            else:
                rounds = [[_seconds(side) for side in sides] for _ in range(runs)]
                times = [report.ms(statistics.median(each)) for each in zip(*rounds, strict=True)]
                figures.append([name, "equal", f"{len(expected):,}", *times])
    equal = f"{len(queries) - len(faults)} of {len(queries)}"
    return Findings(
        f"{title}; {sum(map(len, tables.values())):,} rows",
        figures,
        [Target("every query gives DuckDB's answer", equal, not faults)],
        faults,
    )


def difference(answer: pa.Table, expected: pa.Table) -> str | None:
    """Returns the first difference, or None.

    Rows are compared in order, and columns by position.
    """
    for number, (row, wanted) in enumerate(zip_longest(_rows(answer), _rows(expected)), 1):
        if not (row and wanted and len(row) == len(wanted) and all(map(_agrees, row, wanted))):
            return f"Row {number:,} is {row}, and DuckDB has {wanted}."
    return None


def _rows(table: pa.Table) -> Iterator[tuple[object, ...]]:
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


def _agrees(ours: object, theirs: object) -> bool:
    match ours, theirs:
        case Decimal() as exact, float() as near:
            # Kalends divides decimals into a decimal, and DuckDB into a float.
            half_a_digit = 0.5 * 10.0 ** int(exact.as_tuple().exponent)
            return abs(float(exact) - near) <= half_a_digit + abs(near) * _FLOAT_TOLERANCE
        case float() as one, float() as other:
            return math.isclose(one, other, rel_tol=_FLOAT_TOLERANCE)
        case datetime() as instant, date() as day if not isinstance(day, datetime):
            return instant == datetime(day.year, day.month, day.day, tzinfo=UTC)
    return ours == theirs


def _load(db: kalends.Connection, name: str, table: pa.Table) -> None:
    columns = ", ".join(f"{field.name} {_sql_type(field.type)}" for field in table.schema)
    db.query(f"CREATE TABLE {name} ({columns})")
    schema = pa.schema(
        field.with_type(pa.timestamp("s", "UTC")) if pa.types.is_date(field.type) else field
        for field in table.schema
    )
    db.write(name, table.cast(schema))
    db.query(f"FLUSH {name}")


def _sql_type(type_: pa.DataType) -> str:
    if pa.types.is_decimal(type_):
        return f"DECIMAL({type_.precision}, {type_.scale})"
    if pa.types.is_date(type_):
        return "TIMESTAMP"
    return "BIGINT" if pa.types.is_integer(type_) else "STRING"


def _ask_duckdb(duck: duckdb.DuckDBPyConnection, text: str) -> pa.Table:
    return duck.sql(text).to_arrow_table()


def _seconds(ask: Callable[[], object]) -> float:
    started_s = time.perf_counter()
    ask()
    return time.perf_counter() - started_s


@contextmanager
def _cluster(folder: Path) -> Iterator[str]:
    with LocalCluster(folder, _NODES) as cluster:
        try:
            cluster.start(cluster.nodes)
            yield cluster.of_role("frontend")[0].grpc
        finally:
            cluster.stop(cluster.nodes)


def _python(*arguments: str, **environment: str) -> None:
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{' '.join(command)} failed:\n{done.stderr[-2_000:]}")
