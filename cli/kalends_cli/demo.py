"""`kalends demo`: a tour of a real cluster, in which every figure is read back from it."""

import os
import shlex
import shutil
import tempfile
import textwrap
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

import kalends
from kalends_cli.addresses import Address
from kalends_cli.client import connections
from kalends_cli.local.cluster import LocalCluster
from kalends_cli.terminal import display, interruption, results
from kalends_common.calendar import Calendar, Precision, Zone

_SIZES = {"confignode": 3, "datanode": 2, "frontend": 1}
_BERLIN = Calendar(Zone.named("Europe/Berlin"), Precision.NS)
_MEAN_WATTS = {"bakery": 9_000, "school": 14_000, "workshop": 5_000}
_SECOND_NS = 10**9
_HOUR_NS = 3_600 * _SECOND_NS
_LIVE_STEP_NS = _SECOND_NS // 4
_LIVE_SECONDS = 4
_TIMEOUT_S = 60

_DATABASE = "CREATE DATABASE demo WITH (time_zone = 'Europe/Berlin')"
_TABLE = "CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh DECIMAL(12,3))"
_LIVE_QUERY = """\
CREATE CQ pulse RESAMPLE EVERY 1s DELAY 500ms BEGIN
  SELECT count(*) AS readings, sum(kwh) AS kwh INTO per_second FROM meter GROUP BY(1s)
END"""
_MONTHLY_QUERY = """\
CREATE CQ bill BEGIN
  SELECT count(*) AS hours, sum(kwh) AS kwh INTO monthly FROM meter GROUP BY(1mo), site
END"""
_BACKFILL = "REFRESH CONTINUOUS QUERY bill FROM '2024-01-01' TO '2025-01-01'"
_BILLS = "SELECT time, site, hours, kwh FROM monthly WHERE site = 'bakery' ORDER BY time"
_LATE = "INSERT INTO meter VALUES ('2024-03-31 23:30', 'bakery', 100)"
_CORRECTION = """\
SELECT op, time, site, hours, kwh FROM changes('monthly')
WHERE site = 'bakery' AND time = '2024-03-01'"""
_CLOSE = "CLOSE CONTINUOUS QUERY bill UNTIL '2024-04-01'"
_TOO_LATE = "INSERT INTO meter VALUES ('2024-03-31 23:45', 'bakery', 25)"
_INVOICED = """\
SELECT time, site, hours, kwh FROM monthly
WHERE site = 'bakery' AND time = '2024-03-01'"""
_ADJUSTMENTS = "SELECT time, site, hours, kwh FROM adjustments('monthly')"
_TO_TRY = (
    "SELECT count(*) AS hours, sum(kwh) FROM meter WHERE site = 'school' "
    "GROUP BY(['2024-03-30', '2024-04-02'), 1cd)",
    "SHOW CQS",
)


def run(keep: bool) -> None:
    """Starts a cluster in a temporary directory, gives the tour, and removes it unless `keep`."""
    with ExitStack() as cleanup:
        folder = Path(tempfile.mkdtemp(prefix="kalends-demo-"))
        cleanup.callback(interruption.postponed()(shutil.rmtree), folder)
        os.environ["TMPDIR"] = str(folder)  # The nodes then leave nothing outside it.
        with LocalCluster(folder, _SIZES) as cluster:
            cleanup.callback(cluster.stop, cluster.nodes)
            _heading("1. A cluster: three config nodes, two datanodes and a frontend")
            with display.waiting("Starting six processes"):
                cluster.start(cluster.nodes)
        (frontend,) = cluster.of_role("frontend")
        _tour(Address.parse(frontend.grpc))
        _heading("What to try next")
        if keep:
            _suggest(f"http://{frontend.http}", folder)
            cleanup.pop_all()
        else:
            _suggest_without_cluster()
    if not keep:
        display.say("\nThe cluster is stopped, and its files are removed.", "dim")


def _tour(address: Address) -> None:
    with connections.connect(address, "public", None) as db:
        _show(db, "SELECT name, role, state, is_leader FROM system.nodes ORDER BY name")
        _heading("2. A year of hourly meter readings, as exact decimals")
        _execute(db, _DATABASE)
    with connections.connect(address, "demo", None) as db:
        _execute(db, _TABLE)
        year = np.arange(_BERLIN.parse("2024-01-01"), _BERLIN.parse("2025-01-01"), _HOUR_NS)
        stored = db.write("meter", _readings(year, _HOUR_NS))
        display.say(f"Stored {stored:,} readings from {len(_MEAN_WATTS)} sites.")
        _live_rollup(db)
        _monthly_rollup(db)
        _late_reading(db)
        _closed_month(db)


def _live_rollup(db: kalends.Connection) -> None:
    _heading("3. A continuous query, run every second by the config nodes' leader")
    with _without_advice_to_backfill():
        _execute(db, _LIVE_QUERY)
    deadline = time.monotonic() + _TIMEOUT_S
    next_ns = (time.time_ns() // _SECOND_NS + 1) * _SECOND_NS
    with display.waiting("Writing live readings, and waiting for their rollup"):
        while len(db.query("SELECT time FROM per_second")) < _LIVE_SECONDS:
            _pause(deadline, "wrote too little")
            due = np.arange(next_ns, time.time_ns(), _LIVE_STEP_NS)
            if len(due):
                db.write("meter", _readings(due, _HOUR_NS // 60))
                next_ns = int(due[-1]) + _LIVE_STEP_NS
    _show(db, f"SELECT * FROM per_second ORDER BY time LIMIT {_LIVE_SECONDS}")


def _monthly_rollup(db: kalends.Connection) -> None:
    _heading("4. A monthly bill, by Berlin's calendar")
    with _without_advice_to_backfill():
        _execute(db, _MONTHLY_QUERY)
    _execute(db, _BACKFILL)
    hours = _show(db, _BILLS).column("hours").to_pylist()
    march, october = hours[2], hours[9]
    display.say(
        f"\nMarch has {march} hours and October {october}, not 744: the clocks changed.\n"
        "Every month starts at local midnight, whatever the offset.",
        "bold green",
    )


def _late_reading(db: kalends.Connection) -> None:
    _heading("5. A reading arrives late, and nobody asks for a refresh")
    _execute(db, _LATE)
    deadline = time.monotonic() + _TIMEOUT_S
    with display.waiting("Waiting for the repair"):
        while "+U" not in db.query(_CORRECTION).column("op").to_pylist():
            _pause(deadline, "repaired nothing")
    *_, before, after = _show(db, _CORRECTION).column("kwh").to_pylist()
    display.say(
        f"\nMarch was corrected by {after - before} kWh, by itself.\n"
        "The changelog says what the figure was, and what it is now.",
        "bold green",
    )


def _closed_month(db: kalends.Connection) -> None:
    _heading("6. March is invoiced and closed, and then another reading arrives")
    _execute(db, _CLOSE)
    _execute(db, _TOO_LATE)
    deadline = time.monotonic() + _TIMEOUT_S
    with display.waiting("Waiting for the adjustment"):
        while not len(db.query(_ADJUSTMENTS)):
            _pause(deadline, "adjusted nothing")
    (invoiced,) = _show(db, _INVOICED).column("kwh").to_pylist()
    display.say("")
    (owed,) = _show(db, _ADJUSTMENTS).column("kwh").to_pylist()
    display.say(
        f"\nMarch stays at {invoiced} kWh, as it was invoiced.\n"
        f"The adjustment of {owed} kWh goes on the next invoice.",
        "bold green",
    )


def _pause(deadline: float, failure: str) -> None:
    """Sleeps between two polls, or reports the `failure` once the deadline has passed."""
    if time.monotonic() > deadline:
        raise kalends.UnavailableError(
            f"The continuous query {failure} in {_TIMEOUT_S} s. "
            "Run the demo again when the machine is less busy."
        )
    time.sleep(_LIVE_STEP_NS / _SECOND_NS)


def _readings(instants: np.ndarray, span_ns: int) -> pa.Table:
    """Invents a meter reading for each site at each instant, higher by day and in winter.

    Each reading is the energy used in a period of `span_ns`.
    """
    days = instants / (24 * _HOUR_NS)
    rhythm = 1 - 0.5 * np.cos(2 * np.pi * days) + 0.3 * np.cos(2 * np.pi * days / 365.25)
    watts = np.outer(list(_MEAN_WATTS.values()), rhythm)
    watts *= np.random.default_rng(instants[0]).uniform(0.9, 1.1, watts.shape)
    watt_hours = pa.array((watts.ravel() * span_ns / _HOUR_NS).astype(np.int64))
    return pa.table(
        {
            "time": pa.array(np.tile(instants, len(_MEAN_WATTS)), pa.timestamp("ns", "UTC")),
            "site": np.repeat(list(_MEAN_WATTS), len(instants)),
            "kwh": watt_hours.cast(pa.decimal128(19, 0)).view(pa.decimal128(19, 3)),
        }
    )


def _suggest(url: str, folder: Path) -> None:
    display.say("The cluster is still running. Query it, and stop it when you are done:\n")
    for statement in _TO_TRY:
        display.say(f'  kalends sql --url {url} --db demo "{statement}"', "cyan")
    place = shlex.quote(str(folder))
    display.say(f"  kalends cluster status --dir {place}", "cyan")
    display.say(f"  kalends cluster down --dir {place} && rm -r {place}", "cyan")


def _suggest_without_cluster() -> None:
    for command, purpose in {
        "kalends demo --keep": "the same, left running for your own queries",
        "kalends serve --data-dir data": "a database of your own, in one process",
        "kalends import readings.csv --table meter": "load a file into it",
        'kalends sql "SHOW TABLES"': "query it",
    }.items():
        display.console().print(f"  {command:<44}", style="cyan", end="")
        display.say(f"# {purpose}", "dim")


@contextmanager
def _without_advice_to_backfill() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*REFRESH", kalends.KalendsWarning)
        yield


def _heading(text: str) -> None:
    display.say(f"\n{text}\n", "bold")


def _execute(db: kalends.Connection, statement: str) -> pa.Table:
    """Prints a statement, and runs it."""
    display.say(textwrap.indent(statement, "  ") + ";\n", "cyan")
    return db.query(statement)


def _show(db: kalends.Connection, statement: str) -> pa.Table:
    """Prints a statement, runs it, and prints its result."""
    result = _execute(db, statement)
    results.as_table(result.to_reader())
    return result
