"""`kalends import` of a large CSV file, beside the same rows posted as line protocol."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import BenchmarkError
from benchmarks.client import send_all
from benchmarks.engines.kalends import Kalends, create_table, sql
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_least, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, checked
from benchmarks.workloads import line_protocol
from benchmarks.workloads.metering import STEP_S
from kalends_common.columnar.arrays import bytes_of

_ZONE = ZoneInfo("Europe/Berlin")
# The day before the clocks go back, so that a file of any size has a repeated hour to place.
_START_S = int(datetime(2024, 10, 26, tzinfo=_ZONE).timestamp())
_STEPS_AT_ONCE = 192
_MAX_WH = 20_000
_REQUESTS_AT_ONCE = 20
_POLL_S = 0.02
_MB = 10**6


class _Run(NamedTuple):
    elapsed_s: float
    server_cpu_s: float
    client_cpu_s: float = 0
    client_peak_bytes: int = 0


class _Readings:
    """The same quarter-hourly readings as line protocol, and as CSV with local times."""

    def __init__(self, folder: Path, size_bytes: int, meters: int, seed: int) -> None:
        self.csv, self._lines = folder / "readings.csv", folder / "readings.lp"
        self.rows = self.wh = 0
        self._request_sizes: list[int] = []
        names = [f"meter_{n}" for n in range(meters)]
        kwh = [f"{n // 1000}.{n % 1000:03}" for n in range(_MAX_WH)]
        random = np.random.default_rng(seed)
        with self.csv.open("wb") as csv, self._lines.open("wb") as lines:
            csv.write(b"time,meter,kwh,wh\n")
            while csv.tell() < size_bytes:
                steps = self.rows // meters + np.arange(_STEPS_AT_ONCE, dtype=np.int64)
                times_s = _START_S + STEP_S * steps
                wh = random.integers(_MAX_WH, size=(len(times_s), meters))
                local = [f"{datetime.fromtimestamp(s, _ZONE):%F %T}" for s in times_s.tolist()]
                rows = pc.binary_join_element_wise(
                    pa.array(local).take(np.repeat(np.arange(len(local)), meters)),
                    pa.array(names * len(local)),
                    pa.array(kwh).take(wh.ravel()),
                    pa.array([f"{n}\n" for n in range(_MAX_WH)]).take(wh.ravel()),
                    ",",
                )
                csv.write(bytes_of(rows).data)
                fields = {
                    "kwh": line_protocol.Field(wh, kwh),
                    "wh": line_protocol.Field(wh, [f"{n}i" for n in range(_MAX_WH)]),
                }
                series = [f"readings,meter={name}" for name in names]
                self._request_sizes += map(
                    lines.write, line_protocol.requests(series, times_s, fields)
                )
                self.rows, self.wh = self.rows + wh.size, self.wh + int(wh.sum())

    def requests(self) -> Iterator[bytes]:
        with self._lines.open("rb") as lines:
            yield from map(lines.read, self._request_sizes)


def run(size_mb: int, meters: int, seed: int, folder: Path, say: Say) -> Findings:
    say(f"writing {size_mb:,} MB of CSV")
    readings = _Readings(folder, size_mb * _MB, meters, seed)
    runs = []
    for name, load in (("posting", _post), ("importing", _import)):
        say(name)
        (home := folder / name).mkdir()
        with Kalends().serve(home) as server:
            table = create_table("readings", ["meter"], {"kwh": "DECIMAL(12,3)", "wh": "BIGINT"})
            send_all(server.address, [sql(table)])
            server.wait_until_idle()
            cpu_before_s, started_s = server.cpu_s(), time.perf_counter()
            client = load(readings, server)
            runs.append(
                _Run(time.perf_counter() - started_s, server.cpu_s() - cpu_before_s, *client)
            )
            totals = Row(0, "", (readings.rows, Decimal(readings.wh).scaleb(-3), readings.wh))
            checked(
                Ask(server.address, "SELECT count(*), sum(kwh), sum(wh) FROM readings", [totals])
            )
    posted, imported = runs
    peak_mb = imported.client_peak_bytes / _MB
    figures = [
        ["", "line protocol", "kalends import"],
        ["rows/s", *(f"{readings.rows / each.elapsed_s:,.0f}" for each in runs)],
        ["server CPU, s", *(f"{each.server_cpu_s:.1f}" for each in runs)],
        ["client CPU, s", "", f"{imported.client_cpu_s:.1f}"],
        ["client peak memory, MB", "", f"{peak_mb:,.0f}"],
    ]
    targets = [
        at_least("speed, of line protocol's", posted.elapsed_s / imported.elapsed_s, 0.5, ".2f"),
        at_most("client memory, MB", peak_mb, 500, ",.0f"),
    ]
    size = f"{readings.csv.stat().st_size / _MB:,.0f} MB"
    return Findings(
        f"{readings.rows:,} readings of {meters:,} meters, {size} of CSV", figures, targets
    )


def _post(readings: _Readings, server: Server) -> tuple[float, int]:
    requests = map(Kalends().write, readings.requests())
    while some := list(islice(requests, _REQUESTS_AT_ONCE)):
        send_all(server.address, some)
    return 0, 0


def _import(readings: _Readings, server: Server) -> tuple[float, int]:
    """Runs the command as on a terminal, and returns its CPU time and peak memory."""
    command = [sys.executable, "-P", "-m", "kalends_cli", "import", str(readings.csv)]
    command += ["--table", "readings", "--tz", _ZONE.key, "--url", server.address]
    environment = {k: v for k, v in os.environ.items() if not k.startswith("KALENDS")}
    environment |= {"FORCE_COLOR": "1", "TERM": "xterm"}
    log = readings.csv.with_suffix(".log")
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    client, cpu_s, peak_bytes = Server([process.pid], log), 0.0, 0
    try:
        while process.poll() is None:
            resident_bytes = psutil.Process(process.pid).memory_info().rss
            peak_bytes = max(peak_bytes, client.peak_memory_bytes() or resident_bytes)
            cpu_s = client.cpu_s()
            time.sleep(_POLL_S)
    finally:
        process.terminate()
        process.wait()
    if process.returncode:
        raise BenchmarkError(f"The import failed:\n{client.log()[-2_000:]}")
    return cpu_s, peak_bytes
