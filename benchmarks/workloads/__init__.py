"""A workload is data, questions about it, and their right answers, all made from a seed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks.answers import Answer
from benchmarks.questions import Question


class Column(NamedTuple):
    units: NDArray[np.integer[Any]]
    """By time, then series, in units of the last digit. None is negative."""
    scale: int = 0

    @property
    def sql_type(self) -> str:
        return f"DECIMAL(12,{self.scale})" if self.scale else "BIGINT"


class Tariff(NamedTuple):
    meter: str
    tariff: str
    price: str


@dataclass(frozen=True)
class Query:
    name: str
    questions: Sequence[Question]
    """One for the first run, and one for each warm run that there may be time for."""
    is_cold: bool = True
    """Whether the server restarts for it. A variant of the query before it needs no restart."""
    is_prewarmed: bool = False
    """Whether each question is asked once before it is timed, since it reads rows of its own."""


@dataclass(frozen=True)
class Workload:
    name: str
    description: str
    seed: int
    table: str
    series: pa.Table
    """A row of tags for each. The first tag alone tells them apart."""
    times_s: NDArray[np.int64]
    fields: Mapping[str, Column]
    answer: Callable[[Question], Answer]
    """By NumPy from the generated values, with no engine's help."""
    proof: Question
    """It spans all the rows, so its answer shows that a load lost none."""
    queries: Sequence[Query]
    tariffs: Sequence[Tariff] = ()

    @property
    def rows(self) -> int:
        return len(self.series) * len(self.times_s)

    @property
    def types(self) -> dict[str, str]:
        return {name: column.sql_type for name, column in self.fields.items()}


def decimal_text(units: int, scale: int) -> str:
    return f"{units // 10**scale}.{units % 10**scale:0{scale}}"
