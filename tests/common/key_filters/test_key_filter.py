import tracemalloc
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from kalends import ipc
from kalends_common.catalog.types import BIGINT, DOUBLE, STRING, TIMESTAMP
from kalends_common.limits import KIB, Limits
from kalends_common.plan.key_filters import FilterKind, KeyFilter, from_keys
from tests.common.key_filters.keys import TYPES, array, draw, rank, sent

BUDGETS = {
    FilterKind.IN_LIST: Limits(),
    FilterKind.BLOOM: Limits(max_filter_list_bytes=0, max_filter_bytes=4 * KIB),
    FilterKind.MIN_MAX: Limits(max_filter_bytes=1),
}


def built(random, type_, kind):
    """A filter of random keys, and the plain twin of what it must keep."""
    parts = [draw(random, type_, random.choice([0, 1, 5, 60])) for _ in range(random.randint(0, 4))]
    keeps_null = random.random() < 0.5
    arrays = (array(part, type_) for part in parts)
    payload, _ = from_keys(arrays, type_, BUDGETS[kind], keeps_null=keeps_null)
    keys = [key for part in parts for key in part if key is not None]
    assert payload.kind is (kind if keys else FilterKind.IN_LIST)
    return sent(payload), keys, keeps_null


@pytest.mark.parametrize("kind", FilterKind)
@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_a_mask_keeps_every_key_and_a_list_keeps_nothing_else(type_, kind):
    for seed in range(25):
        random = Random(seed)
        payload, keys, keeps_null = built(random, type_, kind)
        values = [*keys, *draw(random, type_, random.choice([0, 100]))]
        ranks = set(map(rank, keys))
        for value, kept in zip(values, payload.mask(array(values, type_)), strict=True):
            if value is None:
                assert kept == keeps_null, seed
            elif payload.kind is FilterKind.IN_LIST or rank(value) in ranks:
                assert kept == (rank(value) in ranks), (seed, value)
            elif type_ != STRING and not min(ranks) <= rank(value) <= max(ranks):
                assert not kept, (seed, value)


@pytest.mark.parametrize("kind", FilterKind)
@pytest.mark.parametrize("type_", TYPES, ids=str)
def test_a_range_is_kept_if_a_key_lies_in_it_and_by_a_list_only_then(type_, kind):
    for seed in range(25):
        random = Random(seed)
        payload, keys, keeps_null = built(random, type_, kind)
        pool = [*keys, *draw(random, type_, 30, nulls=0.3)]
        segments = [random.sample(pool, random.randint(0, 3)) for _ in range(40)]
        present = [[value for value in each if value is not None] for each in segments]
        mins = [min(each, key=rank, default=None) for each in present]
        maxs = [max(each, key=rank, default=None) for each in present]
        has_nulls = np.array([None in each for each in segments])
        found = payload.may_hold(array(mins, type_), array(maxs, type_), has_nulls)
        for low, high, has_null, kept in zip(mins, maxs, has_nulls, found, strict=True):
            is_needed = (keeps_null and has_null) or (
                low is not None and any(rank(low) <= rank(key) <= rank(high) for key in keys)
            )
            if is_needed or low is None or payload.kind is FilterKind.IN_LIST:
                assert kept == is_needed, (seed, low, high)


def test_a_bloom_rules_out_ranges_beyond_its_bounds_and_absent_constants():
    payload, _ = from_keys(
        [pa.array([10, 20])], BIGINT, BUDGETS[FilterKind.BLOOM], keeps_null=False
    )
    mins, maxs = pa.array([0, 21, 15, 20, 11]), pa.array([9, 30, 15, 20, 12])
    found = payload.may_hold(mins, maxs, np.ones(5, bool))
    assert found.tolist() == [False, False, False, True, True]


def test_keys_may_come_in_any_arrow_form_of_their_type():
    names = [pa.array(["a", None], pa.large_string()), pa.array(["b", None]).dictionary_encode()]
    names += [pa.chunked_array([["c"], ["d"]]), pa.array(["e"], pa.string_view()), pa.nulls(2)]
    payload, count = from_keys(names, STRING, Limits(), keeps_null=False)
    probed = pa.array([*"abcdef", None]).dictionary_encode()
    assert (count, payload.mask(probed).tolist()) == (5, [True] * 5 + [False] * 2)
    instants = [pa.array([7], pa.timestamp("ns"))]
    payload, _ = from_keys(instants, TIMESTAMP, Limits(), keeps_null=False)
    assert payload.mask(pa.array([7, 8])).tolist() == [True, False]


@pytest.mark.parametrize("type_", [BIGINT, DOUBLE, STRING], ids=str)
def test_a_million_keys_stay_within_the_budget_and_still_prune(type_):
    def keys(first):
        for start in range(first, 2_000_000, 200_000):
            numbers = pa.array(np.arange(start, start + 200_000, 2)).cast(type_.arrow)
            yield pc.utf8_lpad(numbers, 12, "m") if type_ == STRING else numbers

    payload, count = from_keys(keys(0), type_, Limits(), keeps_null=False)
    assert (payload.kind, count) == (FilterKind.BLOOM, 1_000_000)
    assert payload.to_proto().ByteSize() <= Limits().max_filter_bytes
    payload = sent(payload)
    assert all(payload.mask(each).all() for each in keys(0))
    assert sum(payload.mask(each).sum() for each in keys(1)) < 10_000


def test_a_bloom_shrinks_to_fit_its_keys_and_is_left_out_when_it_would_pass_everything():
    keys = [pa.array(np.arange(40_000))]
    payload, _ = from_keys(keys, BIGINT, Limits(), keeps_null=False)
    assert payload.kind is FilterKind.BLOOM
    assert payload.size_bytes < 256 * KIB
    payload, _ = from_keys(keys, BIGINT, Limits(max_filter_bytes=4 * KIB), keeps_null=False)
    assert payload.kind is FilterKind.MIN_MAX


def test_repeated_keys_are_listed_once():
    keys = (pa.array(np.arange(100_000) % 40) for _ in range(5))
    payload, count = from_keys(keys, BIGINT, Limits(), keeps_null=False)
    assert (payload.kind, payload.size_bytes, count) == (FilterKind.IN_LIST, 320, 40)


def test_building_holds_only_a_piece_of_the_keys_at_a_time():
    def keys():
        for start in range(0, 4_000_000, 50_000):
            yield pa.array(np.arange(start, start + 50_000))

    tracemalloc.start()
    try:
        from_keys(keys(), BIGINT, Limits(), keeps_null=False)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12_000_000


def test_huge_strings_make_small_bounds():
    keys = pa.array(["a" * 900_000, "z" * 900_000])
    payload, _ = from_keys([keys], STRING, Limits(), keeps_null=False)
    assert payload.size_bytes < KIB
    assert payload.mask(keys).all()


def _column(values, type_=None):
    return ipc.encode(pa.table({"ordinal": pa.array(values, type_)}))


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": 0},
        {"kind": 99},
        {"ordinals": b""},
        {"ordinals": b"not arrow"},
        {"ordinals": _column([1, 2])[:-20]},
        {"ordinals": _column([2, 1])},
        {"ordinals": _column([None], pa.int64())},
        {"ordinals": _column([b"a"])},
        {"ordinals": ipc.encode(pa.table({"a": [1], "b": [2]}))},
        {"kind": FilterKind.MIN_MAX.value, "ordinals": _column([1, 2, 3])},
        {"kind": FilterKind.BLOOM.value},
        {"kind": FilterKind.BLOOM.value, "bloom": b"odd"},
    ],
)
def test_a_payload_that_is_not_understood_is_no_filter(fields):
    message = KeyFilter.listing(BIGINT, pa.array([1, 2]), keeps_null=False).to_proto()
    assert KeyFilter.from_proto(message) is not None
    for name, value in fields.items():
        setattr(message, name, value)
    assert KeyFilter.from_proto(message) is None


def test_a_type_that_is_not_known_is_no_filter():
    message = KeyFilter.listing(BIGINT, pa.array([1]), keeps_null=False).to_proto()
    message.type.kind = 99
    assert KeyFilter.from_proto(message) is None
