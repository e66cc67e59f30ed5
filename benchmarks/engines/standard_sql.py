"""The pieces of SQL that Kalends, ClickHouse and DuckDB spell alike."""

from collections.abc import Sequence

from benchmarks.questions import PRICE_SCALE, Downsample
from benchmarks.workloads import Tariff

PRICE_TYPE = f"DECIMAL(6,{PRICE_SCALE})"

_AGGREGATES = {"avg": "avg({0})", "max": "max({0})", "sum of squares": "sum({0} * {0})"}


def aggregates(question: Downsample) -> list[str]:
    return list(map(_AGGREGATES[question.function].format, question.fields))


def insert_tariffs(tariffs: Sequence[Tariff]) -> str:
    rows = ", ".join(f"('{meter}', '{tariff}', {price})" for meter, tariff, price in tariffs)
    return f"INSERT INTO meters VALUES {rows}"
