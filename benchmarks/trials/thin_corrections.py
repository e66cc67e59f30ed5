"""A year's total before and after a few scattered readings are corrected, with no COMPACT."""

import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks import report
from benchmarks.engines.kalends import Kalends, create_table
from benchmarks.questions import KWH_SCALE
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, alternate
from benchmarks.trials.loading import load, readings
from benchmarks.workloads import metering

_CORRECTED_SHARE = 0.0005
_LOADED_STEPS = 1_024


def run(meters: int, rest_s: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    workload = metering.generate(meters, runs, seed)
    series, times_s, wh = workload.series, workload.times_s, workload.fields["kwh"].units
    random = np.random.default_rng(seed)
    places = random.choice(wh.size, round(wh.size * _CORRECTED_SHARE), replace=False)
    steps, of_meters = np.divmod(places, meters)
    new_wh = random.integers(0, 1_000, len(places), np.int32)
    corrections = pa.table(
        {
            "time": pa.array(times_s[steps] * 10**9, pa.timestamp("ns", "UTC")),
            "meter": series["meter"].take(of_meters),
            "kwh": _kwh(new_wh),
        }
    )
    clean_wh = int(wh.sum(dtype=np.int64))
    totals_wh = {"clean": clean_wh, "corrected": clean_wh + int((new_wh - wh.flat[places]).sum())}
    parts = [slice(at, at + _LOADED_STEPS) for at in range(0, len(times_s), _LOADED_STEPS)]

    with Kalends().serve(folder) as server, Kalends().connect(folder) as db:
        say("loading")
        for table in totals_wh:
            db.query(create_table(table, ["meter"], workload.types))
            load(db, table, (readings(series, times_s[at], {"kwh": _kwh(wh[at])}) for at in parts))
        server.wait_until_idle()
        asks = [
            Ask(
                server.address,
                f"SELECT sum(kwh) FROM {table}",
                [Row(0, "", (Decimal(total).scaleb(-KWH_SCALE),))],
            )
            for table, total in totals_wh.items()
        ]
        say("correcting")
        db.write("corrected", corrections)
        rested_s = time.monotonic() + rest_s
        at_once = alternate(*([ask] * 4 for ask in asks))
        cpu_before_s = server.cpu_s()
        time.sleep(max(0, rested_s - time.monotonic()))
        cpu_s = server.cpu_s() - cpu_before_s
        rested = alternate(*([ask] * (1 + runs) for ask in asks))

    figures = [
        ["", "Clean", f"{len(places):,} rows corrected"],
        ["sum at once, ms", *(report.spread(side.times_s) for side in at_once)],
        ["  rows read", *(f"{side.most('rows_read'):,}" for side in at_once)],
        [f"sum after {rest_s} s, ms", *(report.spread(side.times_s) for side in rested)],
        ["  rows read", *(f"{side.most('rows_read'):,}" for side in rested)],
        ["server CPU s meanwhile", "", f"{cpu_s:.1f}"],
    ]
    ratio = rested[1].median_s / rested[0].median_s
    return Findings(
        f"{workload.description}; {workload.rows:,} rows",
        figures,
        [at_most(f"sum after {rest_s} s, times as long", ratio, 1.5, ".2f")],
    )


def _kwh(wh: NDArray[np.integer]) -> pa.Array:
    return pa.array(wh.ravel()).cast(pa.decimal128(12, 0)).view(pa.decimal128(12, KWH_SCALE))
