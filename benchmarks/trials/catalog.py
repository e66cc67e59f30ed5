"""Tables created one after another, and many created by one write, alone and on a cluster."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import orjson

from benchmarks import BenchmarkError
from benchmarks.client import Request, send_all
from benchmarks.engines.kalends import Kalends, create_table, sql
from benchmarks.trials import Findings, Say, Target, at_most
from kalends_cli.local.cluster import LocalCluster

_CLUSTER_SIZES = {"confignode": 3, "datanode": 3, "frontend": 1}
_COMPARED_SHARE = 0.05
"""The share of the tables that is compared at each end: a hundred of 2,000."""
_ONE_WRITE_SHARE = 0.9
_MAX_GROWTH = 1.2
_MAX_ONE_WRITE_S = 20


class _Times(NamedTuple):
    first_s: float
    """The median time to create one of the first tables, and to write its first row."""
    last_s: float
    one_write_s: float


def run(tables: int, folder: Path, say: Say) -> Findings:
    compared = max(1, round(tables * _COMPARED_SHARE))
    at_once = round(tables * _ONE_WRITE_SHARE)
    sides = {}
    for name, start in {"kalends serve": _standalone, "a cluster": _cluster}.items():
        say(f"creating {tables:,} tables, and then {at_once:,} in one write, on {name}")
        with start(folder / name) as address:
            times_s = _create_in_turn(address, tables)
            sides[name] = _Times(
                first_s=statistics.median(times_s[:compared]),
                last_s=statistics.median(times_s[-compared:]),
                one_write_s=_create_by_one_write(address, at_once),
            )
    figures = [
        ["", *sides],
        [f"the first {compared:,}, ms each", *(f"{s.first_s * 1e3:.1f}" for s in sides.values())],
        [f"the last {compared:,}, ms each", *(f"{s.last_s * 1e3:.1f}" for s in sides.values())],
        [f"one write of {at_once:,}, s", *(f"{s.one_write_s:.1f}" for s in sides.values())],
    ]
    targets: list[Target] = []
    for name, side in sides.items():
        targets += [
            at_most(f"{name}, last of first", side.last_s / side.first_s, _MAX_GROWTH, ".2f"),
            at_most(f"{name}, one write, seconds", side.one_write_s, _MAX_ONE_WRITE_S, ".1f"),
        ]
    return Findings(f"{tables:,} tables of one row each", figures, targets)


@contextmanager
def _standalone(home: Path) -> Iterator[str]:
    home.mkdir()
    with Kalends().serve(home) as server:
        yield server.address


@contextmanager
def _cluster(home: Path) -> Iterator[str]:
    with LocalCluster(home, _CLUSTER_SIZES) as cluster:
        try:
            cluster.start(cluster.nodes)
            (frontend,) = cluster.of_role("frontend")
            yield frontend.http
        finally:
            cluster.stop(cluster.nodes)


def _create_in_turn(address: str, tables: int) -> list[float]:
    """Returns how long each table took to create and to write a row to, in seconds."""
    requests = []
    for number in range(tables):
        requests.append(sql(create_table(f"declared_{number}", ["site"], {"kwh": "BIGINT"})))
        requests.append(Request("/write?db=public", _line(f"declared_{number}", number)))
    times_s = [exchange.elapsed_s for exchange in send_all(address, requests)]
    _check_stored(address, "declared", tables)
    return [
        create_s + write_s for create_s, write_s in zip(times_s[::2], times_s[1::2], strict=True)
    ]


def _create_by_one_write(address: str, tables: int) -> float:
    """Returns how many seconds one write takes whose every line names a new table."""
    lines = b"\n".join(_line(f"written_{number}", number) for number in range(tables))
    (write,) = send_all(address, [Request("/write?db=public", lines)])
    _check_stored(address, "written", tables)
    return write.elapsed_s


def _line(table: str, number: int) -> bytes:
    return f"{table},site=s{number} kwh={number}i".encode()


def _check_stored(address: str, prefix: str, tables: int) -> None:
    """Raises unless all the tables are listed, and the last of them holds its row."""
    listing = sql(f"SELECT count(*) FROM system.tables WHERE name LIKE '{prefix}%'")
    last_row = sql(f"SELECT kwh FROM {prefix}_{tables - 1}")
    found = [orjson.loads(answer.body)["rows"] for answer in send_all(address, [listing, last_row])]
    if found != [[[tables]], [[tables - 1]]]:
        raise BenchmarkError(f"After {tables:,} tables, their count and last row are {found}.")
