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
    """The generated values of one field, as integers with a decimal scale."""

    units: NDArray[np.integer[Any]]
    """The values are indexed by time, then series, in units of the last digit. None is negative."""
    scale: int = 0
    only: NDArray[np.bool_] | None = None
    """If only some series have the field, this says which."""

    @property
    def is_reported(self) -> NDArray[np.bool_]:
        """For each series, whether it has the field."""
        return np.ones(self.units.shape[1], np.bool_) if self.only is None else self.only

    @property
    def sql_type(self) -> str:
        return f"DECIMAL(12,{self.scale})" if self.scale else "BIGINT"


class Tariff(NamedTuple):
    """One row of the lookup table `meters`."""

    meter: str
    tariff: str
    price: str


@dataclass(frozen=True)
class Query:
    """A named line of the report, and the questions that are timed for it."""

    name: str
    questions: Sequence[Question]
    """There is a question for the first run, and one for each warm run that there is time for."""
    is_cold: bool = True
    """If True, the server restarts first. A variant of the query before it needs no restart."""
    is_prewarmed: bool = False
    """If True, each question is asked once before it is timed, since it reads rows of its own."""
    clients: int = 1
    """Several clients share the questions out and ask at the same time, and none is asked twice."""


@dataclass(frozen=True)
class Workload:
    """A table's generated rows, with the queries to time and their right answers."""

    name: str
    description: str
    seed: int
    table: str
    series: pa.Table
    """This has a row of tags for each series. The first tag alone tells them apart."""
    times_s: NDArray[np.int64]
    fields: Mapping[str, Column]
    answer: Callable[[Question], Answer]
    """This computes a right answer in NumPy from the generated values, with no engine's help."""
    proofs: Sequence[Question]
    """These questions span all the rows, so their answers show that a load lost none."""
    queries: Sequence[Query]
    tariffs: Sequence[Tariff] = ()
    arrival: NDArray[np.int64] | None = None
    """If lines do not come by time and then series, this lists their positions in that order."""

    @property
    def rows(self) -> int:
        return len(self.series) * len(self.times_s)

    @property
    def summary(self) -> str:
        """The words that tell this data from any other, as a report gives them."""
        return f"{self.description}; {self.rows:,} rows; seed {self.seed}"

    @property
    def values(self) -> int:
        """The number of values, each of which is one field of one row."""
        return len(self.times_s) * sum(int(c.is_reported.sum()) for c in self.fields.values())

    @property
    def types(self) -> dict[str, str]:
        return {name: column.sql_type for name, column in self.fields.items()}


def decimal_text(units: int, scale: int) -> str:
    return f"{units // 10**scale}.{units % 10**scale:0{scale}}"
