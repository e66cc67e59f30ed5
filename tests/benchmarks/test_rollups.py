"""Tiny runs, in which every answer is checked. No test judges a time."""

import pytest

from benchmarks.trials import rollups


@pytest.mark.long
def test_repair_sets_a_table_against_one_ten_times_as_large(tmp_path):
    found = rollups.run_repair(hosts=2, hours=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert found.figures[0] == ["", "720 rows", "7,200 rows"]


@pytest.mark.long
def test_backfill_covers_a_leap_year(tmp_path):
    found = rollups.run_backfill(meters=1, runs=1, seed=1, folder=tmp_path, say=print)
    assert f"{366 * 96:,} rows" in found.description
