"""From made-up figures to verdicts, tables, the chart and the manual."""

import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import ROOT, BenchmarkError, chart, figures, report
from benchmarks.figures import Figures, Load, Timing, beside
from benchmarks.publish import publish
from benchmarks.trials import Findings, at_least
from benchmarks.workloads.cpu import LARGE_SCAN, SMALL_QUERY

GROUPBYS = ("double-groupby-1", "double-groupby-all")
SUMS = ("monthly-sums", "local-day-sums")
BUSY = beside(SMALL_QUERY, LARGE_SCAN)


def made_up(engine, rows_per_s, size, seconds):
    timings = {name: s and Timing([0.5, s, 999], 7, 2**20) for name, s in seconds.items()}
    load = Load(rows_per_s, 1, None, 1_000, size)
    return Figures("cpu-only", "some hosts", engine, "1.0", "a machine", load, timings, {})


def at_the_limits(slower):
    ours = {**dict.fromkeys((*GROUPBYS, *SUMS, "lastpoint"), 5), SMALL_QUERY: 3, BUSY: 6}
    influx = {**dict.fromkeys(GROUPBYS, 50), "lastpoint": 25, SMALL_QUERY: 1, BUSY: 99}
    every = [
        made_up("Kalends", 4 / slower, slower, {name: s * slower for name, s in ours.items()}),
        made_up("InfluxDB", 1, 9, influx),
        made_up("VictoriaMetrics", 2, 1, {**dict.fromkeys(GROUPBYS, 6), "lastpoint": None}),
        made_up("ClickHouse", 8, 9, dict(zip(SUMS, (10, 99), strict=True))),
        made_up("DuckDB", 1, 9, dict(zip(SUMS, (99, 10), strict=True))),
    ]
    return {each.engine: each for each in every}


def rows(table):
    lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return [cells for cells in lines if cells and not cells[0].startswith("--")]


@pytest.mark.parametrize(("slower", "verdict"), [(1, "met"), (1.001, "MISSED")])
def test_each_target_is_met_at_its_limit_and_missed_just_past_it(slower, verdict):
    _, *judged = rows(report.verdicts([at_the_limits(slower)]))
    assert [cell.split()[-1] for _, cell in judged] == [verdict] * 12


def test_a_target_has_no_verdict_without_every_peer_that_it_names():
    comparison = at_the_limits(1)
    del comparison["DuckDB"]
    assert "sums" not in report.verdicts([comparison])


def test_only_the_measures_in_which_a_peer_is_ahead_are_its_wins():
    _, *wins = rows(report.peers_wins([at_the_limits(1)]))
    assert wins == [["ingest", "ClickHouse 2.0"], [SMALL_QUERY, "InfluxDB 3.0"]]


def test_a_failure_an_equivalent_and_what_cannot_be_asked_each_look_different():
    base = made_up("Kalends", 1, 1, {})
    comparison = {
        "a": replace(base, faults={"q": "WRONG ANSWER"}),
        "b": replace(base, timings={"q": Timing([0.001, 0.002, 0.009], is_nearest=True)}),
        "c": replace(base, timings={"q": None}),
    }
    timed = "2.0 (1.0\N{EN DASH}9.0) \N{DAGGER}"
    assert ["q", "failed", timed, "\N{EM DASH}"] in rows(report.matrices(comparison))


def test_the_charts_scale_is_logarithmic_with_kalends_wins_to_the_right():
    ratios = {"InfluxDB": 0.01, "VictoriaMetrics": 1, "DuckDB": 100}
    drawn = ElementTree.fromstring(chart.svg({"a & b": {"query": ratios}}))
    marks = {each.get("class"): each.get("d") for each in drawn}
    worse, equal, better = (float(re.match(r"M(\S+)", marks[peer])[1]) for peer in ratios)
    assert better - equal == equal - worse > 0


def test_figures_come_back_as_saved_and_two_runs_are_never_mixed(tmp_path):
    comparison = at_the_limits(1)
    figures.save(tmp_path, "cpu-only", comparison)
    assert figures.comparisons(tmp_path) == [comparison]
    alone = {"Kalends": comparison["Kalends"]}
    figures.save(tmp_path, "cpu-only", alone)
    assert figures.comparisons(tmp_path) == [alone]


def test_publishing_replaces_only_the_parts_of_the_manual_that_have_figures(tmp_path):
    for name in ("benchmarks.md", "trials.md"):
        shutil.copy(ROOT / "docs" / name, tmp_path)
    saved, comparison = tmp_path / "saved", at_the_limits(1)
    with pytest.raises(BenchmarkError, match="no figures"):
        publish(saved, tmp_path)
    figures.save(saved, "cpu-only", comparison)
    found = Findings("two cores", [["", "x"], ["y", "1"]], [at_least("speed", 2, 1, ".0f")])
    figures.save_findings(saved, "pinning", found)
    publish(saved, tmp_path)
    publish(saved, tmp_path)
    page = (tmp_path / "benchmarks.md").read_text()
    parts = [report.verdicts([comparison]), report.peers_wins([comparison]), "(benchmarks.svg)"]
    parts += [report.matrices(comparison), report.findings("pinning", found), "\n## Method\n"]
    assert [page.count(part) for part in parts] == [1] * len(parts)
    assert (tmp_path / "benchmarks.svg").read_text().startswith("<svg")
    assert (tmp_path / "trials.md").read_text() == (ROOT / "docs" / "trials.md").read_text()
