"""Tiny runs of the trials against real servers. No test judges a time."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import kalends
from benchmarks import BenchmarkError, report
from benchmarks.trials import (
    Findings,
    at_least,
    at_most,
    catalog,
    events,
    fanout,
    freshness,
    importing,
    joins,
    late,
    pinning,
    pushdown,
    refresh,
    replicas,
    scale,
    series,
    tpch,
)
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, alternate


def cells(found, label):
    return [row[1:] for row in found.figures if row[0].strip() == label]


@pytest.mark.long
def test_the_decoding_query_of_scale_reads_every_row(tmp_path):
    found = scale.run(hosts=2, hours=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert cells(found, "rows read")[-1] == ["720", "7,200"]


@pytest.mark.long
def test_pinning_scans_every_row_and_splits_them_between_two_datanodes(tmp_path):
    found = pinning.run(hosts=4, hours=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert cells(found, "rows read") == [["5,760", "5,760"]]
    ((one, two),) = cells(found, "of them on the fullest datanode")
    assert one == "100.0%" != two


@pytest.mark.long
def test_fanout_finds_that_a_write_costs_the_frontend_and_the_datanodes(tmp_path):
    found = fanout.run(hosts=40, hours=2, runs=1, seed=1, folder=tmp_path, say=print)
    for label in ("a write, frontend", "a write, all datanodes"):
        ((small, large, _),) = cells(found, label)
        assert min(float(small), float(large)) > 0


@pytest.mark.long
def test_pushdown_ships_a_row_for_each_month_of_decimals_and_of_integers(tmp_path):
    found = pushdown.run(meters=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert cells(found, "rows shipped") == [["12", "12", "35,136"]]


@pytest.mark.long
def test_series_reads_one_series_by_either_tag(tmp_path):
    found = series.run(count=50, runs=1, seed=1, folder=tmp_path, say=print)
    assert cells(found, "rows read") == [["4", "4"], ["4", "4"]]


@pytest.mark.long
def test_events_keeps_every_id_and_absorbs_a_retry(tmp_path):
    found = events.run(rows=2_000, customers=50, seed=1, folder=tmp_path, say=print)
    assert found.description.startswith("2,000 rows of 50 customers")
    assert len(found.targets) == 6


@pytest.mark.long
def test_catalog_creates_every_table_alone_and_on_a_cluster(tmp_path):
    found = catalog.run(tables=20, folder=tmp_path, say=print)
    assert found.figures[0] == ["", "kalends serve", "a cluster"]
    assert len(found.targets) == 4


@pytest.mark.long
def test_late_stores_every_row_in_either_order(tmp_path):
    found = late.run(hosts=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert len(found.targets) == 2


@pytest.mark.long
def test_import_stores_the_rows_that_posting_does(tmp_path):
    found = importing.run(size_mb=1, meters=200, seed=1, folder=tmp_path, say=print)
    assert found.description.startswith("38,400 readings")
    assert int(cells(found, "client peak memory, MB")[0][1]) > 0


@pytest.mark.long
def test_replicas_stores_every_row_on_either_side(tmp_path):
    found = replicas.run(hosts=1, hours=1, seed=1, folder=tmp_path, say=print)
    assert len(cells(found, "rows/s")[0]) == 2


@pytest.mark.long
def test_refresh_gives_the_right_totals_after_each_kind_of_write(tmp_path):
    found = refresh.run(hosts=2, hours=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert len(found.targets) == 3


@pytest.mark.long
def test_freshness_sees_the_last_write_reach_all_ten_tables(tmp_path):
    found = freshness.run(hosts=2, hours=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert sum(row[0].startswith("lag of") for row in found.figures) == 10


@pytest.mark.long
def test_joins_without_filters_ship_every_reading_unless_the_sum_goes_below_the_join(tmp_path):
    found = joins.run(count=100, days=2, keys=50, runs=1, seed=1, folder=tmp_path, say=print)
    assert [off for _, off in cells(found, "rows shipped")[:4]] == ["4,801", "4,900", "101", "200"]


def test_a_tenth_of_the_rows_arrive_late_by_hours_to_weeks():
    times_s = np.arange(100_000) * 600
    arrived_s = times_s[late.arrival_order(times_s, np.random.default_rng(1))]
    behind_h = (np.maximum.accumulate(arrived_s) - arrived_s) / 3_600
    assert np.array_equal(np.sort(arrived_s), times_s)
    assert np.mean(behind_h > 0) == pytest.approx(0.1, abs=0.001)
    assert behind_h[behind_h > 0].min() < 2
    assert 14 * 24 < behind_h.max() <= 21 * 24


def test_a_wrong_answer_in_any_round_ends_a_trial(standalone):
    right, wrong = (Ask(standalone.http, "SELECT 1", [Row(0, "", (n,))]) for n in (1, 2))
    with pytest.raises(BenchmarkError, match="WRONG ANSWER"):
        alternate([right, right], [right, wrong])


@pytest.mark.parametrize(
    ("line", "read", "verdicts"),
    [
        ("BLOOM, 9 keys, 2,097,152 bytes", "3,999", [True, True]),
        ("BLOOM, 9 keys, 2,097,153 bytes", "4,000", [False, False]),
        ("never sent, 0 keys, 0 bytes", "4,000", [False, False]),
    ],
)
def test_a_large_filter_must_be_sent_fit_its_budget_and_prune(line, read, verdicts):
    plan = (
        f"Scan readings\n dynamic filter 1 on site: {line}\n series: {read} read of 4,000\n"
        "Scan watched\n series: 1 read of 9"
    )
    assert [target.is_met for target in joins.filter_targets("keys", plan)] == verdicts


@pytest.mark.parametrize(
    ("ours", "theirs", "agree"),
    [
        ([Decimal("0.333333")], [1 / 3], True),
        ([Decimal("0.333334")], [1 / 3], False),
        ([Decimal("1.00")], [Decimal("1.001")], False),
        ([datetime(1995, 3, 1, tzinfo=UTC)], [date(1995, 3, 1)], True),
        ([datetime(1995, 3, 1, 1, tzinfo=UTC)], [date(1995, 3, 1)], False),
        ([None], [0], False),
        ([1, 2], [2, 1], False),
        ([1], [1, 1], False),
    ],
)
def test_tpch_answers_must_match_in_order_to_the_digits_that_both_keep(ours, theirs, agree):
    assert (tpch.difference(pa.table({"a": ours}), pa.table({"b": theirs})) is None) == agree


def test_tpch_goes_on_past_a_refusal_and_misses_its_target(standalone, database):
    tables = {"sales": pa.table({"sold": [date(1995, 3, 1)] * 2, "price": [Decimal("1.25")] * 2})}
    queries = {
        "only DuckDB's": "SELECT * FROM range(1)",
        "mean": "SELECT sold, avg(price), count(*) FROM sales GROUP BY sold",
    }
    with kalends.connect(standalone.grpc, database=database.name) as db:
        found = tpch.compare("sales", db, tables, queries, runs=1)
    assert [row[1] for row in found.figures[1:]] == ["REFUSED", "equal"]
    assert len(found.faults) == 1
    assert not found.targets[0].is_met


def test_a_target_is_met_at_its_limit_and_missed_just_past_it():
    met = [at_most("a", 2, 2, ".0f"), at_least("b", 2, 2, ".0f")]
    missed = [at_most("c", 2.001, 2, ".0f"), at_least("d", 1.999, 2, ".0f")]
    lines = report.findings("trial", Findings("", [["", "x"]], met + missed)).splitlines()
    assert [line.split()[-2] for line in lines[-4:]] == ["met", "met", "MISSED", "MISSED"]
