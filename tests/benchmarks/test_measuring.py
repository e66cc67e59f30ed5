"""Tiny runs against a real `kalends serve`. None needs a peer."""

from dataclasses import replace

import psutil
import pytest

from benchmarks import BenchmarkError, report
from benchmarks.engines.influxdb import InfluxDB
from benchmarks.engines.kalends import Kalends
from benchmarks.measuring import Figures, Load, Timing, measure, stored_bytes
from benchmarks.workloads import cpu, metering


@pytest.mark.long
def test_a_run_checks_and_times_monthly_sums_with_and_without_pushdown(tmp_path):
    workload = metering.generate(meters=1, runs=2, seed=1)
    figures = measure(workload, [Kalends()], tmp_path, print)
    timings = figures["Kalends"].timings.values()
    assert [timing.rows_shipped for timing in timings] == [12, 12, workload.rows]
    assert [len(timing.warm_s) for timing in timings] == [2, 2, 2]
    assert 0 < figures["Kalends"].load.bytes_per_value < 8
    assert "monthly-sum-no-pushdown, warm ms" in report.comparison(workload, figures)


def test_a_wrong_answer_ends_the_run_before_any_timing_and_leaves_no_server(tmp_path):
    workload = cpu.generate(hosts=2, hours=1, runs=1, seed=1)
    *right, last = workload.trials
    wrong = replace(last, untimed=replace(last.untimed, expected=last.untimed.expected[1:]))
    children, said = set(psutil.Process().children()), []
    with pytest.raises(BenchmarkError, match="WRONG ANSWER from Kalends to single-groupby-1-1-1"):
        measure(replace(workload, trials=[*right, wrong]), [Kalends()], tmp_path, said.append)
    assert not any("timing" in line for line in said)
    assert set(psutil.Process().children()) <= children


def test_a_missing_influxd_is_answered_with_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BenchmarkError, match="apt-get install influxdb"):
        InfluxDB()


def test_files_count_at_every_depth(tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "a").write_bytes(b"x" * 300)
    (tmp_path / "below" / "b").write_bytes(b"x" * 50)
    assert stored_bytes(tmp_path) == 350


def figures_of(rows_per_s, bytes_per_value, one_s, all_s):
    seconds = {"double-groupby-1": one_s, "double-groupby-all": all_s}
    timings = {name: Timing(99, [0.5, s, 99], None, None) for name, s in seconds.items()}
    return Figures(Load(rows_per_s, 1, None, bytes_per_value), timings)


@pytest.mark.parametrize(
    ("kalends", "verdict"),
    [(figures_of(200, 0.6, 1, 2), "met"), (figures_of(199, 0.61, 1.01, 2.01), "MISSED")],
)
def test_each_target_is_met_at_its_threshold_and_missed_just_past_it(kalends, verdict):
    assert report.targets(kalends, figures_of(100, 1.5, 3, 6)).count(f" {verdict} |") == 4
