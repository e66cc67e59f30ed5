"""The client's search for rows that disagree under one key, against a plain dict of sets."""

from collections import defaultdict
from random import Random

import pyarrow as pa
import pytest

from kalends import conflicts
from kalends.errors import DataError

SCHEMA = pa.schema(
    {"site": pa.string(), "time": pa.timestamp("ns"), "n": pa.int64(), "note": pa.string()}
)
VALUES = {
    "site": ["a", "b", "c", None],
    "time": [-(2**63), -1, 0, 1, 2**62, 2**63 - 1],
    "n": [1, 1, 2, None],
    "note": ["x", "x", "y", None],
}


def disagree(rows, key):
    given = defaultdict(set)
    for row in rows:
        for field in row.keys() - set(key):
            if row[field] is not None:
                given[field, *(row[name] for name in key)].add(row[field])
    return any(len(values) > 1 for values in given.values())


@pytest.mark.parametrize("key", [["time"], ["site", "time"], ["site", "time", "n"]], ids="-".join)
def test_a_write_is_refused_exactly_when_two_of_its_rows_disagree(key):
    random, outcomes = Random(0), set()
    for _ in range(200):
        count = random.randint(2, 8)
        rows = [{name: random.choice(VALUES[name]) for name in VALUES} for _ in range(count)]
        table = pa.Table.from_pylist(rows, SCHEMA)
        pieces = [table.slice(0, count // 2), table.slice(count // 2)]
        checked = conflicts.checked(iter(pieces), lambda _: key, is_in_memory=True)
        if disagree(rows, key):
            with pytest.raises(DataError, match="Two rows have one key"):
                next(checked)
        else:
            assert list(checked) == pieces
        outcomes.add(disagree(rows, key))
    assert outcomes == {True, False}
