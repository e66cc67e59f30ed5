"""A year of quarter-hourly meter readings, summed by the local calendar across clock changes."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks import answers
from benchmarks.answers import Answer
from benchmarks.questions import (
    KWH_SCALE,
    PRICE_SCALE,
    Calendar,
    Costs,
    LocalSums,
    Question,
    Repair,
)
from benchmarks.workloads import Column, Query, Tariff, Workload, decimal_text

STEP_S = 15 * 60
MONTHS = Calendar("month", 2024, "Europe/Berlin")
DAYS = replace(MONTHS, unit="day")

_PRICES = {"day": "0.3412", "night": "0.2275", "flat": "0.3050", "peak": "0.4199"}


def generate(meters: int, runs: int, seed: int) -> Workload:
    random = np.random.default_rng(seed)
    days_s = DAYS.edges_s()
    times_s = np.arange(days_s[0], days_s[-1], STEP_S, dtype=np.int64)
    names = [f"meter_{n}" for n in range(meters)]
    wh = consumption_wh(times_s, meters, random)
    offers = list(_PRICES.items())
    tariffs = [Tariff(name, *offers[random.integers(len(offers))]) for name in names]
    # No two share a day, so no answer depends on how many repairs came before it.
    repairs = [
        Repair(
            DAYS,
            names[random.integers(meters)],
            day_s + STEP_S // 2,
            decimal_text(int(random.integers(1, 1_000)), KWH_SCALE),
        )
        for day_s in random.permutation(days_s[:-1])[: 1 + runs].tolist()
    ]
    return Workload(
        name="metering",
        description=f"{meters:,} meters, every 15 min for {DAYS.year} in {DAYS.zone}",
        seed=seed,
        table="readings",
        series=pa.table({"meter": names}),
        times_s=times_s,
        fields={"kwh": Column(wh, KWH_SCALE)},
        answer=cache(partial(_answer, times_s, tariffs, wh)),
        proofs=[LocalSums(MONTHS)],
        queries=[
            Query("monthly-sums", [LocalSums(MONTHS)] * (1 + runs)),
            Query("local-day-sums", [LocalSums(DAYS)] * (1 + runs)),
            Query("tariff-join", [Costs(MONTHS)] * (1 + runs)),
            Query("late-repair", repairs),
        ],
        tariffs=tariffs,
    )


def consumption_wh(
    times_s: NDArray[np.int64], meters: int, random: np.random.Generator
) -> NDArray[np.int32]:
    """Returns readings by time and meter: a level for each, a daily swing, and skewed noise."""
    level_wh = random.uniform(50, 500, meters)
    swing = 1 - np.cos(2 * np.pi * (times_s % 86_400) / 86_400) / 2
    noise = random.gamma(4, 1 / 4, (len(times_s), meters))
    return (np.outer(swing, level_wh) * noise).astype(np.int32)


def _answer(
    times_s: NDArray[np.int64], tariffs: list[Tariff], wh: NDArray[np.int32], question: Question
) -> Answer:
    names = [each.meter for each in tariffs]
    match question:
        case LocalSums(calendar) | Costs(calendar):
            starts_s = calendar.edges_s()[:-1]
            parts = np.split(wh, np.searchsorted(times_s, starts_s[1:]))
            sums = np.array([part.sum(axis=0, dtype=np.int64) for part in parts])
            if isinstance(question, LocalSums):
                return answers.from_grid(starts_s, names, sums[None] / 10**KWH_SCALE)
            used = sorted({each.tariff for each in tariffs})
            prices = [[_units(t.price) * (t.tariff == name) for name in used] for t in tariffs]
            costs = sums @ np.array(prices) / 10 ** (KWH_SCALE + PRICE_SCALE)
            return answers.from_grid(starts_s, used, costs[None])
        case Repair(calendar, meter, time_s, kwh):
            start_s, end_s = calendar.around(time_s)
            total = wh[(start_s <= times_s) & (times_s < end_s), names.index(meter)].sum()
            repaired = np.array([[[total + _units(kwh)]]]) / 10**KWH_SCALE
            return answers.from_grid([start_s], [meter], repaired)
    raise ValueError(f"{question} is not about meters")


def _units(text: str) -> int:
    return int(text.replace(".", ""))
