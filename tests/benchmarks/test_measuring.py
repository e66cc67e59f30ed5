"""Tiny runs against real servers. No test judges a time."""

from dataclasses import replace

import psutil
import pytest

from benchmarks import BenchmarkError, clients, runs
from benchmarks.engine_run import stored_bytes
from benchmarks.engines.arrow import Arrow
from benchmarks.engines.clickhouse import ClickHouse
from benchmarks.engines.cluster import Cluster
from benchmarks.engines.duckdb import DuckDB
from benchmarks.engines.influxdb import InfluxDB
from benchmarks.engines.kalends import Kalends
from benchmarks.engines.victoriametrics import VictoriaMetrics
from benchmarks.figures import beside, paused
from benchmarks.measuring import measure
from benchmarks.workloads import cpu, head_end, metering
from benchmarks.workloads.feed import Feed

CANNOT = {InfluxDB: {"tariff-join"}, VictoriaMetrics: {"high-cpu-1", "high-cpu-all", "late-repair"}}
WORKLOADS = {
    "cpu-only": lambda: cpu.generate("cpu-only", hosts=9, hours=13, runs=3, seed=1),
    "metering": lambda: metering.generate(meters=3, runs=3, seed=1),
    "head-end": lambda: head_end.generate(meters=30, hours=2, seed=1),
}


def measured(engine, workload, folder):
    """With one restart, since most of a tiny run is spent starting servers."""
    queries = [replace(query, is_cold=not n) for n, query in enumerate(workload.queries)]
    feed = Feed(replace(workload, queries=queries), folder)
    comparison, _ = measure([engine], feed, folder, 0.001, print)
    return comparison[engine.name]


def spoiled(workload, wrong):
    def answer(question):
        right = workload.answer(question)
        return right._replace(values=right.values + (question == wrong))

    return replace(workload, answer=answer)


@pytest.mark.long
@pytest.mark.parametrize(
    "kind", [Kalends, Arrow, Cluster, InfluxDB, VictoriaMetrics, ClickHouse, DuckDB]
)
@pytest.mark.parametrize("name", WORKLOADS)
def test_each_engine_answers_rightly_all_that_it_can_express(kind, name, tmp_path):
    try:
        engine = kind()
    except BenchmarkError as missing:
        pytest.skip(str(missing))
    workload = WORKLOADS[name]()
    figures = measured(engine, workload, tmp_path)
    assert figures.faults == {}
    names = {query.name for query in workload.queries} - CANNOT.get(kind, set())
    if name == "cpu-only":
        during = beside(cpu.SMALL_QUERY, cpu.LARGE_SCAN)
        names |= {during, paused(during), beside(cpu.LARGE_SCAN, cpu.SMALL_QUERY)}
    timed = {query for query, timing in figures.timings.items() if timing}
    assert timed == (names if engine.is_queried else set())
    assert figures.load.stored_bytes > 0


@pytest.mark.long
def test_a_wrong_warm_answer_costs_only_its_own_query_its_figures(tmp_path):
    workload = cpu.generate("cpu-only", hosts=2, hours=2, runs=1, seed=1)
    first, second, *_ = workload.queries
    workload = spoiled(replace(workload, queries=[first, second]), first.questions[2])
    figures = measured(Kalends(), workload, tmp_path)
    assert list(figures.timings) == [second.name]
    assert "WRONG ANSWER from Kalends" in figures.faults[first.name]


@pytest.mark.long
def test_a_wrong_answer_to_any_of_several_clients_is_found(tmp_path):
    workload = cpu.generate("cpu-only", hosts=2, hours=2, runs=1, seed=1)
    (crowd,) = (query for query in workload.queries if query.clients > 1)
    workload = spoiled(replace(workload, queries=[crowd]), crowd.questions[crowd.clients - 1])
    assert "WRONG ANSWER from Kalends" in measured(Kalends(), workload, tmp_path).faults[crowd.name]


def test_clients_speed_is_over_the_time_from_the_first_start_to_the_last_end():
    run = runs.Run([], elapsed_s=1)
    outcomes = [clients.Outcome([run] * 2, 10, 13), clients.Outcome([run] * 4, 11, 14)]
    assert clients.runs_per_s(outcomes) == 6 / 4


def test_a_wrong_answer_after_the_load_ends_it_before_any_timing_and_leaves_no_server(tmp_path):
    workload = cpu.generate("cpu-only", hosts=2, hours=1, runs=1, seed=1)
    children, said = set(psutil.Process().children()), []
    feed = Feed(spoiled(workload, workload.proofs[0]), tmp_path)
    comparison, (fault,) = measure([Kalends()], feed, tmp_path, 1, said.append)
    assert comparison == {}
    assert "WRONG ANSWER from Kalends" in fault
    assert said == ["loading Kalends", fault]
    assert set(psutil.Process().children()) <= children


@pytest.mark.parametrize(
    ("budget_s", "turns_s"), [(1, [2, 2, 2]), (9, [2, 2, 2, 2, 2]), (99, [4, 4, 4, 4])]
)
def test_runs_come_in_turns_until_the_budget_is_spent_and_three_are_made(budget_s, turns_s):
    made, taken_s = runs.WarmRuns([["a request"]] * 8, budget_s), []
    while not made.is_over:
        taken_s.append(made.take_turn(lambda _: runs.Run([], elapsed_s=2)))
    assert taken_s == turns_s


@pytest.mark.parametrize(
    ("kind", "package"), [(InfluxDB, "influxdb"), (VictoriaMetrics, "victoria-metrics")]
)
def test_a_missing_peer_is_answered_with_how_to_install_it(kind, package, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BenchmarkError, match=f"apt-get install {package}"):
        kind()


def test_files_count_at_every_depth_unless_they_are_scratch(tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "a").write_bytes(b"x" * 300)
    (tmp_path / "below" / "b").write_bytes(b"x" * 50)
    assert stored_bytes(tmp_path) == 350
    assert stored_bytes(tmp_path, ["bel*"]) == 300
