"""A tiny run, in which every row is checked. No test judges a time or a peak."""

import pytest

from benchmarks.trials import large_rollup


@pytest.mark.long
def test_a_rollup_is_spread_over_all_four_datanodes(tmp_path):
    found = large_rollup.run(meters=10_000, seed=1, folder=tmp_path, say=print)
    assert sum("datanode" in label for label, _ in found.figures) == 4
    assert found.targets[-1].is_met
