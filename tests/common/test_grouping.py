import numpy as np
import pytest

from kalends_common.columnar.grouping import Numbered, are_distinct, ascending, packed


@pytest.mark.parametrize("spans", [(), (3,), (40, 40), (2**31, 2**31), (2**31, 3, 2**31, 2**31)])
def test_packed_keys_sort_and_repeat_as_their_tuples_do(spans):
    pick = np.random.default_rng(0)
    for count in [0, 1, 2, 5, 9, 200] * 3:
        keys = [Numbered(pick.choice([0, 1, span - 1], count), span) for span in spans]
        rows = [tuple(key.numbers[row] for key in keys) for row in range(count)]
        key = packed(keys, count)
        assert ascending(key).tolist() == sorted(range(count), key=rows.__getitem__)
        assert are_distinct(key) == (len(set(rows)) == count)
