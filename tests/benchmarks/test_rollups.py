"""Tiny runs, in which every answer is checked. No test judges a time."""

import sys
from pathlib import Path

import pytest

from benchmarks import BenchmarkError
from benchmarks.trials import (
    corrections,
    late_repair,
    rollups,
    small_tables,
    strays,
    thin_corrections,
)


@pytest.mark.long
def test_repair_sets_a_table_against_one_ten_times_as_large(tmp_path):
    found = rollups.run_repair(hosts=2, hours=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert found.figures[0] == ["", "720 rows", "7,200 rows"]


@pytest.mark.long
def test_backfill_covers_a_leap_year(tmp_path):
    found = rollups.run_backfill(meters=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert f"{366 * 96:,} rows" in found.description


@pytest.mark.long
def test_corrections_leave_every_bill_right_under_each_kind_of_table(tmp_path):
    found = corrections.run(meters=50, runs=1, seed=1, folder=tmp_path, say=print)
    assert found.figures[0] == ["", "5 meters", "50 meters"]


@pytest.mark.long
def test_late_repair_reads_the_right_row_back_from_both_releases(tmp_path):
    found = late_repair.run(Path(sys.executable), 1, runs=1, seed=1, folder=tmp_path, say=print)
    assert found.figures[0] == ["", "the first release", "this one"]


def test_late_repair_says_how_to_name_the_release_that_it_lacks(tmp_path):
    with pytest.raises(BenchmarkError, match="--first-release"):
        late_repair.run(None, 1, runs=1, seed=1, folder=tmp_path, say=print)


@pytest.mark.long
def test_strays_get_a_window_each_however_far_apart_they_are(tmp_path):
    found = strays.run(rows=5, runs=1, seed=1, folder=tmp_path, say=print)
    assert found.figures[0][-1] == "scattered over 49 years"


@pytest.mark.long
def test_small_tables_of_each_shape_end_equal_to_their_queries(tmp_path):
    found = small_tables.run(None, tables=4, runs=1, seed=1, folder=tmp_path, say=print)
    assert found.figures[0] == ["", "this one"]


@pytest.mark.long
def test_thin_corrections_are_counted_in_the_sum_before_they_are_merged(tmp_path):
    found = thin_corrections.run(meters=2, rest_s=0, runs=1, seed=1, folder=tmp_path, say=print)
    assert found.figures[0] == ["", "Clean", "35 rows corrected"]
