"""From made-up figures to verdicts, tables, the chart and the manual."""

import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import ROOT, BenchmarkError, chart, figures, report, targets
from benchmarks.figures import Figures, Load, Timing, beside
from benchmarks.publish import PAGES, publish
from benchmarks.trials import Findings, at_least
from benchmarks.workloads.cpu import CROWD_QUERY, LARGE_SCAN, SMALL_QUERY

BUSY = beside(SMALL_QUERY, LARGE_SCAN)


def made_up(engine, rows_per_s, size=9, warm=(), *, cold=1, first=1, crowd=1, memory=1):
    """Figures with a warm time for each query, and one time of each other kind for all of them."""
    timings = {
        name: s and Timing([0.5, s, 999], cold, 2**20, untouched_s=[first])
        for name, s in dict(warm).items()
    }
    if timings:
        timings[CROWD_QUERY] = Timing([1], runs_per_s=1 / crowd)
    load = Load(rows_per_s, 1, memory, 1_000, size)
    return Figures("cpu-only", "some hosts", engine, "1.0", "a machine", load, timings, {})


def at_the_limits(slower, workload="cpu-only", ingest=5):
    one, every = "double-groupby-1", "double-groupby-all"
    months, days, high = "monthly-sums", "local-day-sums", "high-cpu-all"
    ours = {
        **dict.fromkeys((one, every, months, days, high, "lastpoint"), 5),
        SMALL_QUERY: 3,
        BUSY: 6,
    }
    ours = {name: s * slower for name, s in ours.items()}
    others = {"cold": 2 * slower, "first": slower, "crowd": 5 * slower, "memory": 2 * slower}
    victoria = {one: 20, every: 6, "lastpoint": None, SMALL_QUERY: 3}
    engines = [
        made_up("Kalends", 4 / slower, slower, ours, **others),
        made_up("Arrow", 4 / slower),
        made_up("InfluxDB", 1, 9, {one: 50, every: 50, "lastpoint": 25, SMALL_QUERY: 1, BUSY: 99}),
        made_up("VictoriaMetrics", 4 / ingest, 1, victoria, cold=3, first=0.33),
        made_up("ClickHouse", 8, 9, {months: 10, days: 99, high: 5}, cold=2),
        made_up("DuckDB", 1, 9, {months: 99, days: 10, high: 99}, cold=99),
    ]
    return {each.engine: replace(each, workload=workload) for each in engines}


def runs_slower_by(*factors):
    return {"cpu-only": [at_the_limits(factor) for factor in factors]}


def rows(table):
    lines = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return [cells for cells in lines if cells and not cells[0].startswith("--")]


@pytest.mark.parametrize(("slower", "verdict"), [(1, "met"), (1.001, "MISSED")])
@pytest.mark.parametrize(
    ("workload", "ingest"), [("cpu-only", 5), ("cpu-large", 5), ("metering", 2), ("head-end", 1.5)]
)
def test_each_target_is_met_at_its_limit_and_missed_just_past_it(slower, verdict, workload, ingest):
    _, *judged = rows(report.verdicts({workload: [at_the_limits(slower, workload, ingest)] * 5}))
    # Two of the three targets of ingest beside VictoriaMetrics are for other workloads.
    assert [cell.split()[-1] for _, cell in judged] == [verdict] * (len(targets.PEER_TARGETS) - 2)


@pytest.mark.parametrize(
    ("factors", "cell"),
    [
        ((9, 1, 0.5, 0.8, 8), "4.00 (0.44-8.00) met"),
        ((0.1, 2, 0.1, 2, 2), "2.00 (2.00-40.00) MISSED"),
        ((1, 1), "4.00 (4.00-4.00) met in 2 runs"),
    ],
)
def test_the_median_run_decides_a_target_and_fewer_than_five_are_pointed_out(factors, cell):
    _, (_, ingest), *_ = rows(report.verdicts(runs_slower_by(*factors)))
    assert ingest == cell.replace("-", "\N{EN DASH}")


def test_a_target_has_no_verdict_without_every_peer_that_it_names_in_the_same_run():
    first, second = at_the_limits(1), at_the_limits(1)
    del first["DuckDB"], second["ClickHouse"]
    assert "sums" not in report.verdicts({"cpu-only": [first, second]})


def test_only_the_measures_in_which_a_peer_is_ahead_are_its_wins():
    _, *wins = rows(report.peers_wins(runs_slower_by(1)))
    assert wins == [
        ["Arrow ingest", "ClickHouse 2.0"],
        [SMALL_QUERY, "InfluxDB 3.0"],
        ["small query, first asked", "VictoriaMetrics 3.0"],
        ["small query, 8 clients", "ClickHouse 5.0, DuckDB 5.0, InfluxDB 5.0, VictoriaMetrics 5.0"],
    ]


def test_a_headline_has_the_ratio_of_its_target_and_kalends_median_figure():
    headlines = rows(
        report.headlines(runs_slower_by(9, 2, 1)).replace("\N{MULTIPLICATION SIGN}", "")
    )
    assert ["TSBS `double-groupby-1`", "10,000 ms", "5.0", "2.0", "", ""] in headlines
    assert not any("meters" in work for work, *_ in headlines)


def test_runs_are_pooled_by_their_medians_and_a_failure_in_one_is_not_hidden():
    first, *others = runs_slower_by(1, 2, 9)["cpu-only"]
    first["Kalends"] = replace(first["Kalends"], faults={"lastpoint": "WRONG ANSWER"})
    ours = figures.pooled([first, *others])["Kalends"]
    assert (ours.load.rows_per_s, ours.timings[SMALL_QUERY].cold_s) == (2, 4)
    assert len(ours.timings[SMALL_QUERY].warm_s) == 9
    assert "lastpoint" in ours.faults.keys() - ours.timings.keys()


def test_a_failure_an_equivalent_and_what_cannot_be_asked_each_look_different():
    base = made_up("Kalends", 1, 1, {})
    comparison = {
        "a": replace(base, faults={"q": "WRONG ANSWER"}),
        "b": replace(base, timings={"q": Timing([0.001, 0.002, 0.009], is_nearest=True)}),
        "c": replace(base, timings={"q": None}),
    }
    timed = "2.0 (1.0\N{EN DASH}9.0) \N{DAGGER}"
    assert ["q", "failed", timed, "\N{EM DASH}"] in rows(report.matrices([comparison]))


def test_the_charts_scale_is_logarithmic_with_kalends_wins_to_the_right():
    ratios = {"InfluxDB": 0.01, "VictoriaMetrics": 1, "DuckDB": 100}
    drawn = ElementTree.fromstring(chart.svg({"a & b": {"query": ratios}}))
    marks = {each.get("class"): each.get("d") for each in drawn}
    worse, equal, better = (float(re.match(r"M(\S+)", marks[peer])[1]) for peer in ratios)
    assert better - equal == equal - worse > 0


def test_runs_come_back_as_saved_and_replace_earlier_ones(tmp_path):
    for workloads in (runs_slower_by(1, 2), runs_slower_by(3)):
        figures.save(tmp_path, "cpu-only", workloads["cpu-only"])
        assert figures.workloads(tmp_path) == workloads


def test_publishing_replaces_only_the_parts_of_the_pages_that_have_figures(tmp_path):
    (docs := tmp_path / "docs").mkdir()
    for name in PAGES:
        shutil.copy(ROOT / name, tmp_path / name)
    saved, workloads = tmp_path / "saved", runs_slower_by(1, 2, 3)
    with pytest.raises(BenchmarkError, match="no figures"):
        publish(saved, tmp_path)
    figures.save(saved, "cpu-only", workloads["cpu-only"])
    found = Findings("two cores", [["", "x"], ["y", "1"]], [at_least("speed", 2, 1, ".0f")])
    figures.save_findings(saved, "pinning", found)
    publish(saved, tmp_path)
    publish(saved, tmp_path)
    page = (docs / "benchmarks.md").read_text()
    parts = [report.verdicts(workloads), report.peers_wins(workloads), "(benchmarks.svg)"]
    parts += [report.matrices(workloads["cpu-only"]), report.findings("pinning", found)]
    parts += ["\n## Method\n"]
    assert [page.count(part) for part in parts] == [1] * len(parts)
    assert (tmp_path / "README.md").read_text().count(report.headlines(workloads)) == 1
    assert (docs / "benchmarks.svg").read_text().startswith("<svg")
    assert (docs / "trials.md").read_text() == (ROOT / "docs" / "trials.md").read_text()
