import random

import numpy as np
import pyarrow as pa
import pytest

from kalends_cli.importing.buffers import SpillFile
from kalends_cli.importing.keys import grouping
from kalends_cli.importing.keys.duplicates import IN_GAP, DuplicateFinder

SCHEMA = pa.schema(
    {
        "time": pa.int64(),
        "tag": pa.string(),
        "v": pa.float64(),
        grouping.LINE: pa.int64(),
        IN_GAP: pa.bool_(),
    }
)
KEY = ["time", "tag"]


@pytest.mark.parametrize("partition_bytes", [1 << 20, 300])
@pytest.mark.parametrize("last_wins", [False, True])
def test_duplicates_and_conflicts_are_those_that_a_dictionary_finds(
    partition_bytes, last_wins, tmp_path, monkeypatch
):
    monkeypatch.setattr(grouping, "PARTITION_BYTES", partition_bytes)
    for seed in range(20):
        rng = random.Random(seed)
        values = rng.sample([1.0, 2.0, None, float("nan")], rng.randint(1, 2))
        rows = [
            (
                rng.randint(-20, 20),
                rng.choice(["a", "b", "", None]),
                rng.choice(values),
                line,
                False,
            )
            for line in range(rng.randint(1, 90))
        ]
        duplicates = DuplicateFinder(tmp_path, KEY, len(rows), last_wins=last_wins)
        spilled = SpillFile(tmp_path)
        for first in range(0, len(rows), 25):
            block = pa.table(list(zip(*rows[first : first + 25], strict=True)), schema=SCHEMA)
            spilled.add(block)
            duplicates.add(grouping.hashes(block, KEY))
        last = {row[:2]: row[3] for row in rows}
        if conflict := duplicates.find(spilled):
            earlier, later = rows[conflict.earlier_line], rows[conflict.later_line]
            assert (last_wins, earlier[:2]) == (False, later[:2]), seed
            assert repr(earlier[2]) != repr(later[2]), seed
        else:
            assert last_wins or len({repr(row[:3]) for row in rows}) == len(last), seed
            kept = np.flatnonzero(~duplicates.replaced.holds(np.arange(len(rows))))
            assert kept.tolist() == sorted(last.values()), seed
