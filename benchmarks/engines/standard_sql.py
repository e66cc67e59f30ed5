"""The pieces of SQL that Kalends, ClickHouse and DuckDB spell alike."""

from collections.abc import Sequence

from benchmarks.questions import PRICE_SCALE, Downsample, LocalSums
from benchmarks.workloads import Tariff

PRICE_TYPE = f"DECIMAL(6,{PRICE_SCALE})"

_AGGREGATES = {"avg": "avg({0})", "max": "max({0})", "sum of squares": "sum({0} * {0})"}


def aggregates(question: Downsample) -> list[str]:
    return list(map(_AGGREGATES[question.function].format, question.fields))


def reporting(question: LocalSums, keyword: str = "WHERE") -> str:
    """Returns a condition, after `keyword`, that leaves out any rows without the summed field."""
    return f" {keyword} {question.field} IS NOT NULL" if question.is_sparse else ""


def insert_tariffs(tariffs: Sequence[Tariff]) -> str:
    rows = ", ".join(f"('{meter}', '{tariff}', {price})" for meter, tariff, price in tariffs)
    return f"INSERT INTO meters VALUES {rows}"
