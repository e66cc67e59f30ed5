from pathlib import Path

from kalends_datanode.scan.reading.cache import ScanCache

ENTRY_BYTES = 1 << 20
BUDGET_BYTES = 9 * ENTRY_BYTES + ENTRY_BYTES // 2


def hits(cache, keys):
    count = 0
    for key in keys:
        if cache.get(Path("1.parquet"), key) is None:
            cache.put(Path("1.parquet"), key, key, ENTRY_BYTES)
        else:
            count += 1
        assert cache.used_bytes <= BUDGET_BYTES
    return count


def test_a_scan_a_little_larger_than_the_budget_keeps_most_of_its_columns():
    cache = ScanCache(BUDGET_BYTES)
    assert [hits(cache, range(10)) for _ in range(3)] == [0, 9, 9]


def test_what_is_wanted_again_takes_the_place_of_what_is_not():
    cache = ScanCache(BUDGET_BYTES)
    hits(cache, range(9))
    assert [hits(cache, range(20, 25)) for _ in range(3)] == [0, 0, 5]
