"""Readings joined to lookup tables, with dynamic filters and without."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

import kalends
from benchmarks import BenchmarkError, report
from benchmarks.engines.kalends import Kalends, create_table
from benchmarks.questions import KWH_SCALE
from benchmarks.trials import Findings, Say, Target, at_least, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, Side, alternate
from benchmarks.trials.loading import load, readings
from benchmarks.workloads.metering import MONTHS
from kalends_common.limits import Limits

_HOUR_S = 3_600
_BANDS = 100
_NO_PUSHDOWN = {"enable_aggregate_pushdown": "false"}
_TARIFFS = ("day", "night", "flat", "peak")
_PRICE_SCALE = 4
_KEY_SPACE = 10**9
_JOIN = "FROM readings m JOIN sites s ON m.site = s.site WHERE s.band < {bands}"
_FILTER = re.compile(r"dynamic filter \d+ on .*: ([\w ]+), [\d,]+ keys, ([\d,]+) bytes")


class _Sites:
    """The trial's sites. Each band is a random hundredth, so no range of keys sets one apart."""

    def __init__(self, count: int, days: int, keys: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        self._bands = random.permutation(count) % _BANDS
        self._tariffs = random.choice(_TARIFFS, count)
        self._prices = random.integers(1_000, 5_000, count)
        strangers = max(0, keys - int(np.sum(self._bands == 0)))
        numbers = random.choice(_KEY_SPACE, count + strangers, replace=False)
        self._names = pa.array([f"site_{number:09}" for number in numbers.tolist()])
        self._times_s = MONTHS.edges_s()[0] + _HOUR_S * np.arange(days * 24, dtype=np.int64)
        self._wh = random.integers(5_000, size=(len(self._times_s), count))
        self.rows = self._wh.size

    def load(self, db: kalends.Connection) -> None:
        own, strangers = self._names[: len(self._bands)], self._names[len(self._bands) :]
        db.query(create_table("readings", ["site"], {"kwh": "DECIMAL(12,3)"}))
        load(db, "readings", self._days(pa.table({"site": own})))
        db.query(
            "CREATE TABLE sites (site STRING TAG, band BIGINT, tariff STRING, price DECIMAL(6,4))"
        )
        prices = _decimals(self._prices, 6, _PRICE_SCALE)
        sites = {"site": own, "band": self._bands, "tariff": self._tariffs, "price": prices}
        load(db, "sites", [pa.table(sites)])
        db.query("CREATE TABLE watched (site STRING TAG, weight BIGINT)")
        watched = pa.concat_arrays([own.filter(self._bands == 0), strangers])
        load(
            db, "watched", [pa.table({"site": watched, "weight": np.ones(len(watched), np.int64)})]
        )

    def cost(self, address: str, bands: int) -> Ask:
        """Returns a query whose sum stays above the join, so that every reading must reach it."""
        total = int((self._wh.sum(axis=0) * self._prices)[self._bands < bands].sum())
        expected = [Row(0, "", (Decimal(total).scaleb(-KWH_SCALE - _PRICE_SCALE),))]
        text = f"SELECT sum(m.kwh * s.price) {_JOIN.format(bands=bands)}"
        return Ask(address, text, expected, settings=_NO_PUSHDOWN)

    def monthly(self, address: str, bands: int) -> Ask:
        """Returns a query that the datanode can sum by site and month before the join."""
        expected = []
        for start_s, end_s in pairwise(MONTHS.edges_s()):
            month = self._wh[(start_s <= self._times_s) & (self._times_s < end_s)]
            for tariff in _TARIFFS:
                wh = month[:, (self._bands < bands) & (self._tariffs == tariff)]
                if wh.size:
                    expected.append(Row(start_s, tariff, (_kwh(wh),)))
        text = (
            "SELECT date_trunc('month', m.time), s.tariff, sum(m.kwh) "
            f"{_JOIN.format(bands=bands)} GROUP BY 1, 2"
        )
        return Ask(address, text, expected, settings={"tz": MONTHS.zone})

    def watched(self, address: str) -> Ask:
        """Returns a query whose sum stays above the join, or the sums would be the smaller side."""
        text = "SELECT sum(m.kwh * w.weight) FROM readings m JOIN watched w ON m.site = w.site"
        return Ask(
            address,
            text,
            [Row(0, "", (_kwh(self._wh[:, self._bands == 0]),))],
            settings=_NO_PUSHDOWN,
        )

    def _days(self, series: pa.Table) -> Iterator[pa.Table]:
        for hour in range(0, len(self._times_s), 24):
            kwh = _decimals(self._wh[hour : hour + 24].ravel(), 12, KWH_SCALE)
            yield readings(series, self._times_s[hour : hour + 24], {"kwh": kwh})


def run(count: int, days: int, keys: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    if days > 366:
        raise BenchmarkError(f"The readings lie within {MONTHS.year}. Give at most 366 days.")
    sites = _Sites(count, days, keys, seed)
    figures, targets = [["", "Filters on", "Filters off"]], []
    with Kalends().serve(folder) as server, Kalends().connect(folder) as db:
        say(f"loading {sites.rows:,} rows")
        sites.load(db)
        server.wait_until_idle()

        def compare(name: str, ask: Ask, warm_runs: int) -> Sequence[Side]:
            say(f"checking and timing {name}")
            without = replace(ask, settings={**ask.settings, "enable_dynamic_filters": "false"})
            sides = alternate([ask] * (1 + warm_runs), [without] * (1 + warm_runs))
            figures.append([f"{name}, warm ms", *(report.spread(side.times_s) for side in sides)])
            for counter in ("segments_read", "rows_read", "rows_shipped"):
                label = f"  {counter.replace('_', ' ')}"
                figures.append([label, *(f"{side.most(counter):,}" for side in sides)])
            return sides

        # Telling 5% from noise takes many runs, and only the monthly sums are quick enough.
        for shape, make, factor in (("cost", sites.cost, 1), ("monthly", sites.monthly, 5)):
            name = f"{shape} of 1%"
            on, off = compare(name, make(server.address, 1), runs * factor)
            targets += [
                at_least(f"{name}, times as fast", off.median_s / on.median_s, 10, ".2f"),
                at_most(f"{name}, rows read", on.most("rows_read") / sites.rows, 0.02, ".2%"),
            ]
            name = f"{shape} of all"
            on, off = compare(name, make(server.address, _BANDS), runs * factor)
            targets.append(at_most(f"{name}, loss", on.median_s / off.median_s - 1, 0.05, ".1%"))
        name, watched = f"{keys:,} keys", sites.watched(server.address)
        compare(name, watched, runs)
        plan = db.query(f"EXPLAIN ANALYZE {watched.text}", (), **_NO_PUSHDOWN)["plan"].to_pylist()
    targets += filter_targets(name, "\n".join(plan))
    return Findings(
        f"{count:,} sites, hourly for {days} days; {sites.rows:,} rows", figures, targets
    )


def filter_targets(name: str, plan: str) -> list[Target]:
    """Returns the targets for the scan of `readings` alone, as `stats` counts both sides."""
    scan = plan.partition("Scan readings")[2].partition("Scan ")[0]
    series = re.search(r"series: ([\d,]+) read of ([\d,]+)", scan)
    if not series:
        raise BenchmarkError(f"EXPLAIN ANALYZE does not count the series of readings:\n{plan}")
    read, total = map(_number, series.groups())
    budget_bytes, found = Limits().max_filter_bytes, _FILTER.search(scan)
    return [
        Target(
            f"{name}, a filter of at most {budget_bytes:,} bytes",
            f"{found[1]}, {found[2]}" if found else "none",
            found is not None and 0 < _number(found[2]) <= budget_bytes,
        ),
        Target(f"{name}, some series are not read", f"{read:,} read of {total:,}", read < total),
    ]


def _number(text: str) -> int:
    return int(text.replace(",", ""))


def _kwh(wh: NDArray[np.int64]) -> Decimal:
    return Decimal(int(wh.sum())).scaleb(-KWH_SCALE)


def _decimals(units: NDArray[np.int64], precision: int, scale: int) -> pa.Array:
    return pc.cast(units, pa.decimal128(19, 0)).view(pa.decimal128(precision, scale))
