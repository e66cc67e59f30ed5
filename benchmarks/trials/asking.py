"""Times queries against each other. The sides take turns, so that noise falls on all alike."""

import json
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from benchmarks.client import send_all
from benchmarks.engines.kalends import sql
from benchmarks.trials import answers
from benchmarks.trials.answers import Row


@dataclass(frozen=True)
class Ask:
    """A query whose columns are a time, a group and values, any of which may be left out."""

    address: str
    text: str
    expected: Sequence[Row]
    parameters: Sequence[str] = ()
    settings: Mapping[str, str] = field(default_factory=dict)


class TimedAnswer(NamedTuple):
    """How long a checked query took, and the statistics that came with its answer."""

    elapsed_s: float
    stats: Mapping[str, int]


class Side(NamedTuple):
    """The timed answers to one of the queries that are being compared."""

    first: TimedAnswer
    """The first answer is left out of the median, since it warms the caches."""
    rest: Sequence[TimedAnswer]

    @property
    def times_s(self) -> list[float]:
        return [answer.elapsed_s for answer in self.rest]

    @property
    def median_s(self) -> float:
        return statistics.median(self.times_s)

    def most(self, counter: str) -> int:
        return max(answer.stats[counter] for answer in (self.first, *self.rest))


def checked(ask: Ask) -> TimedAnswer:
    (exchange,) = send_all(ask.address, [sql(ask.text, ask.parameters, **ask.settings)])
    reply = json.loads(exchange.body)
    types = [column["type"] for column in reply["columns"]]
    rows = (_row(types, cells) for cells in reply["rows"])
    answers.check(rows, ask.expected, f"Kalends to {ask.text} {[*ask.parameters]} {ask.settings}")
    return TimedAnswer(exchange.elapsed_s, reply["stats"])


def alternate(*sides: Sequence[Ask]) -> list[Side]:
    """Asks once on every side in each round, in the reverse order of the round before."""
    results: list[list[TimedAnswer]] = [[] for _ in sides]
    for number, asks in enumerate(zip(*sides, strict=True)):
        for result, ask in list(zip(results, asks, strict=True))[:: -1 if number % 2 else 1]:
            result.append(checked(ask))
    return [Side(first, rest) for first, *rest in results]


def in_turns(runs: int, *sides: Callable[[], float]) -> list[list[float]]:
    """Times each side in every round, in the reverse order of the last. The first only warms up."""
    times_s: list[list[float]] = [[] for _ in sides]
    for number in range(1 + runs):
        for found, side in list(zip(times_s, sides, strict=True))[:: -1 if number % 2 else 1]:
            found.append(side())
    return [found[1:] for found in times_s]


def rows_of(address: str, text: str) -> list[list[Any]]:
    """Runs a statement, and returns its rows as JSON has them."""
    rows: list[list[Any]] = json.loads(send_all(address, [sql(text)])[0].body)["rows"]
    return rows


def _row(types: Sequence[str], cells: Sequence[Any]) -> Row:
    bucket_s, group, values = 0, "", []
    for type_, cell in zip(types, cells, strict=True):
        if type_ == "TIMESTAMP":
            bucket_s = int(datetime.fromisoformat(cell).timestamp())
        elif type_ == "STRING":
            group = cell
        else:
            values.append(Decimal(cell) if isinstance(cell, str) else cell)
    return Row(bucket_s, group, tuple(values))
