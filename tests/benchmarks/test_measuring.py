"""Tiny runs against real servers. No test judges a time."""

from dataclasses import replace

import psutil
import pytest

from benchmarks import BenchmarkError, runs
from benchmarks.engine_run import stored_bytes
from benchmarks.engines.clickhouse import ClickHouse
from benchmarks.engines.cluster import Cluster
from benchmarks.engines.duckdb import DuckDB
from benchmarks.engines.influxdb import InfluxDB
from benchmarks.engines.kalends import Kalends
from benchmarks.engines.victoriametrics import VictoriaMetrics
from benchmarks.figures import beside, paused
from benchmarks.measuring import measure
from benchmarks.workloads import cpu, metering
from benchmarks.workloads.feed import Feed

CANNOT = {InfluxDB: {"tariff-join"}, VictoriaMetrics: {"high-cpu-1", "high-cpu-all", "late-repair"}}


def measured(engine, workload, folder):
    """With one restart, since most of a tiny run is spent starting servers."""
    first, *rest = workload.queries
    queries = [first, *(replace(query, is_cold=False) for query in rest)]
    feed = Feed(replace(workload, queries=queries), folder)
    comparison, _ = measure([engine], feed, folder, 0.001, print)
    return comparison[engine.name]


def spoiled(workload, wrong):
    def answer(question):
        right = workload.answer(question)
        return right._replace(values=right.values + (question == wrong))

    return replace(workload, answer=answer)


@pytest.mark.long
@pytest.mark.parametrize("kind", [Kalends, Cluster, InfluxDB, VictoriaMetrics, ClickHouse, DuckDB])
@pytest.mark.parametrize("name", ["cpu-only", "metering"])
def test_each_engine_answers_rightly_all_that_it_can_express(kind, name, tmp_path):
    try:
        engine = kind()
    except BenchmarkError as missing:
        pytest.skip(str(missing))
    workload = metering.generate(3, 3, 1) if name == "metering" else cpu.generate(name, 9, 13, 3, 1)
    figures = measured(engine, workload, tmp_path)
    assert figures.faults == {}
    names = {query.name for query in workload.queries} - CANNOT.get(kind, set())
    if name == "cpu-only":
        during = beside(cpu.SMALL_QUERY, cpu.LARGE_SCAN)
        names |= {during, paused(during), beside(cpu.LARGE_SCAN, cpu.SMALL_QUERY)}
    assert {query for query, timing in figures.timings.items() if timing} == names
    assert figures.load.stored_bytes > 0


@pytest.mark.long
def test_a_wrong_warm_answer_costs_only_its_own_query_its_figures(tmp_path):
    workload = cpu.generate("cpu-only", hosts=2, hours=2, runs=1, seed=1)
    first, second, *_ = workload.queries
    workload = spoiled(replace(workload, queries=[first, second]), first.questions[2])
    figures = measured(Kalends(), workload, tmp_path)
    assert list(figures.timings) == [second.name]
    assert "WRONG ANSWER from Kalends" in figures.faults[first.name]


def test_a_wrong_answer_after_the_load_ends_it_before_any_timing_and_leaves_no_server(tmp_path):
    workload = cpu.generate("cpu-only", hosts=2, hours=1, runs=1, seed=1)
    children, said = set(psutil.Process().children()), []
    feed = Feed(spoiled(workload, workload.proof), tmp_path)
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
