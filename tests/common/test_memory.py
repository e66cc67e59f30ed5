"""A busy process returns freed memory only when that is worth its cost."""

from kalends_common import memory


def test_memory_is_returned_past_the_budget_and_again_only_after_growth(monkeypatch):
    returned_at = []
    monkeypatch.setattr(memory, "_least_resident_bytes", 0)
    monkeypatch.setattr(memory, "_resident_bytes", lambda: resident_bytes)
    monkeypatch.setattr(memory, "return_freed", lambda: returned_at.append(resident_bytes))
    for resident_bytes in (900, 1_600, 1_700, 1_750, 1_900, 1_000, 1_650):  # noqa: B007
        memory.keep_within(1_600)
    assert returned_at == [1_700, 1_900, 1_650]
