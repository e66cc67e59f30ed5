"""Monthly sums of decimals, against the same as integers and the same without pushdown."""

from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pyarrow as pa

from benchmarks import report
from benchmarks.engines.kalends import Kalends, create_table
from benchmarks.questions import KWH_SCALE, LocalSums
from benchmarks.trials import Findings, Say
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, alternate
from benchmarks.trials.loading import load, readings
from benchmarks.workloads import metering
from benchmarks.workloads.metering import MONTHS


def run(meters: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    workload = metering.generate(meters, runs, seed)
    wh = pa.array(workload.fields["kwh"].units.ravel())
    kwh = wh.cast(pa.decimal128(12, 0)).view(pa.decimal128(12, KWH_SCALE))
    right = workload.answer(LocalSums(MONTHS))
    totals_wh = (right.values[0] * 10**KWH_SCALE).round().astype(int).tolist()
    sums = list(zip(right.times_s.tolist(), right.groups.to_pylist(), totals_wh, strict=True))
    with Kalends().serve(folder) as server, Kalends().connect(folder) as db:
        say("loading")
        db.query(create_table("readings", ["meter"], {**workload.types, "wh": "BIGINT"}))
        load(db, "readings", [readings(workload.series, workload.times_s, {"kwh": kwh, "wh": wh})])
        server.wait_until_idle()
        say("checking and timing")
        decimals, integers = (
            Ask(
                server.address,
                f"SELECT time, meter, sum({field}) FROM readings GROUP BY(1mo), meter",
                [Row(time_s, meter, (Decimal(n).scaleb(-scale),)) for time_s, meter, n in sums],
                settings={"tz": MONTHS.zone},
            )
            for field, scale in (("kwh", KWH_SCALE), ("wh", 0))
        )
        plain = replace(
            decimals, settings={"tz": MONTHS.zone, "enable_aggregate_pushdown": "false"}
        )
        sides = alternate(*([ask] * (1 + runs) for ask in (decimals, integers, plain)))
    figures = [
        ["", "DECIMAL", "BIGINT", "DECIMAL, no pushdown"],
        ["warm ms", *(report.spread(side.times_s) for side in sides)],
        ["rows shipped", *(f"{side.most('rows_shipped'):,}" for side in sides)],
    ]
    return Findings(f"{workload.description}; {workload.rows:,} rows", figures, [])
