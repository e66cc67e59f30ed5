from kalends_common.caches import Memo, SizedCache


def test_a_memo_computes_each_key_once_and_stays_within_its_budget():
    calls = []
    memo = Memo(lambda key: calls.append(key) or len(key), max_key_bytes=2_000)
    assert memo.each([b"a", b"bb"]) + memo.each([b"bb"]) == [1, 2, 2]
    assert calls == [b"a", b"bb"]
    assert memo.each([b"%04d" % n for n in range(1_000)]) == [4] * 1_000
    assert len(memo) < 20


def test_a_value_larger_than_the_budget_displaces_nothing():
    memory = SizedCache(max_bytes=1_000)
    memory.keep("small", 1, size_bytes=10)
    assert memory.keep("large", 2, size_bytes=5_000) == 2
    assert (memory.get("small"), memory.get("large")) == (1, None)
