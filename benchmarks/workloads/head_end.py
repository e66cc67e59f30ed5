"""Meter readings as a head-end system forwards them: no two requests have the same meters.

Each quarter of an hour every meter reports once, in an order of its own. So the series of a request
are never those of an earlier one, and its lines do not all have the same fields.
"""

from collections.abc import Mapping
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks import answers
from benchmarks.answers import Answer
from benchmarks.questions import KWH_SCALE, LocalSums, Question
from benchmarks.workloads import Column, Workload
from benchmarks.workloads.metering import MONTHS, STEP_S, consumption_wh

_STEPS_PER_HOUR = 3_600 // STEP_S
_METERS_PER_REACTIVE = 5


def generate(meters: int, hours: int, seed: int) -> Workload:
    random = np.random.default_rng(seed)
    first_s, *_, end_s = MONTHS.edges_s()
    times_s = np.arange(first_s, end_s, STEP_S, dtype=np.int64)[: hours * _STEPS_PER_HOUR]
    names = [f"meter_{n}" for n in range(meters)]
    is_reactive = random.permutation(meters) % _METERS_PER_REACTIVE == 0
    fields = {
        "kwh": Column(consumption_wh(times_s, meters, random), KWH_SCALE),
        "kvarh": Column(consumption_wh(times_s, meters, random) // 4, KWH_SCALE, is_reactive),
    }
    in_time_order = np.arange(len(times_s) * meters).reshape(len(times_s), meters)
    return Workload(
        name="head-end",
        description=(
            f"{meters:,} meters in a new order every 15 min for {hours} h, "
            f"one in {_METERS_PER_REACTIVE} with a second field"
        ),
        seed=seed,
        table="readings",
        series=pa.table({"meter": names}),
        times_s=times_s,
        fields=fields,
        answer=cache(partial(_answer, times_s, names, fields)),
        proofs=[LocalSums(MONTHS), LocalSums(MONTHS, "kvarh", is_sparse=True)],
        queries=[],
        arrival=random.permuted(in_time_order, axis=1).ravel(),
    )


def _answer(
    times_s: NDArray[np.int64], names: list[str], fields: Mapping[str, Column], question: Question
) -> Answer:
    if not isinstance(question, LocalSums):
        raise ValueError(f"{question} is not a sum of readings")
    column, edges_s = fields[question.field], np.array(question.calendar.edges_s())
    starts_s, firsts = np.unique(
        edges_s[np.searchsorted(edges_s, times_s, "right") - 1], return_index=True
    )
    reporting = np.flatnonzero(column.is_reported)
    sums = np.add.reduceat(column.units[:, reporting], firsts, dtype=np.int64)
    return answers.from_grid(starts_s, [names[n] for n in reporting], sums[None] / 10**KWH_SCALE)
