from kalends_common.caches import SizedCache


def test_a_value_larger_than_the_budget_displaces_nothing():
    memory = SizedCache(max_bytes=1_000)
    memory.keep("small", 1, size_bytes=10)
    assert memory.keep("large", 2, size_bytes=5_000) == 2
    assert (memory.get("small"), memory.get("large")) == (1, None)
