from random import Random

import pyarrow as pa
import pytest

from kalends_common.catalog.types import BIGINT, STRING
from kalends_common.plan.key_filters import TopKThreshold
from tests.common.key_filters.keys import TYPES, array, draw, rank, sent


def sorts_before(a, b, descending, nulls_first):
    if a is None or b is None:
        return a is not b and (a is None) == nulls_first
    return rank(a) > rank(b) if descending else rank(a) < rank(b)


@pytest.mark.slow
@pytest.mark.parametrize("nulls_first", [False, True])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_a_key_is_ruled_out_just_when_enough_rows_sort_before_it(type_, descending, nulls_first):
    for seed in range(15):
        random = Random(seed)
        rows, nulls = random.choice([1, 2, 7, 20]), random.choice([0, 0.1, 0.6])
        threshold = TopKThreshold(type_, rows, descending=descending, nulls_first=nulls_first)
        seen, payload = [], None
        for _ in range(6):
            batch = draw(random, type_, random.choice([0, 1, 4, 15]), nulls)
            seen += batch
            payload = threshold.tighten(array(batch, type_)) or payload
            probes = [*seen[-10:], *draw(random, type_, 10), None]
            mask = sent(payload).mask(array(probes, type_)) if payload else [True] * len(probes)
            for probe, kept in zip(probes, mask, strict=True):
                ahead = sum(sorts_before(each, probe, descending, nulls_first) for each in seen)
                is_cut_short = type_ == STRING and len((probe or "").encode()) >= 256
                if ahead < rows or not is_cut_short:
                    assert kept == (ahead < rows), (seed, probe)


def test_a_threshold_speaks_only_when_it_tightens():
    threshold = TopKThreshold(BIGINT, 2, descending=True, nulls_first=False)
    batches = [[5], [7], [5, 1, None], [7], [9], [9]]
    filters = [threshold.tighten(pa.array(batch, pa.int64())) for batch in batches]
    bounds = [each and each.ordinals.to_pylist() for each in filters]
    assert bounds == [None, [5, None], None, [7, None], None, [9, None]]
