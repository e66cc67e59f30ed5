"""The registry, driven by scripts of events."""

from random import Random

import pyarrow as pa

from kalends_common.catalog.types import BIGINT
from kalends_common.limits import KIB, Limits
from kalends_common.plan.key_filters import Ack, AckOutcome, KeyFilter, Unregister, Update
from kalends_datanode.filters.registry import ENTRY_BYTES, MAX_TOMBSTONES, FilterRegistry

APPLIED, EARLY, STALE = AckOutcome.APPLIED, AckOutcome.EARLY, AckOutcome.STALE
DROPPED, UNKNOWN = AckOutcome.DROPPED, AckOutcome.UNKNOWN


def update(epoch, query="q", filter_=1, size_bytes=8, is_final=False):
    payload = KeyFilter.listing(BIGINT, pa.array(range(size_bytes // 8)), keeps_null=False)
    return Update(query, filter_, epoch, is_final, payload)


def scanning(**limits):
    registry = FilterRegistry(Limits(**limits))
    assert registry.attach("q", 1)
    return registry


def is_empty(registry):
    sizes = (registry.query_count, registry.filter_count, registry.size_bytes)
    return sizes == (0, 0, 0) and registry.next_expiry_ms is None


def test_a_placeholder_keeps_everything_and_goes_with_its_last_scan():
    registry = scanning()
    registry.attach("q", 1)
    registry.detach("q", 1)
    assert registry.find("q", 1).payload is None
    registry.detach("q", 1)
    assert is_empty(registry)


def test_epochs_only_rise():
    registry, third = scanning(), update(3)
    acks = [registry.update(each, 0) for each in (update(1), third, update(2), update(3))]
    assert acks == [Ack(APPLIED, 1), Ack(APPLIED, 3), Ack(STALE, 3), Ack(STALE, 3)]
    assert registry.find("q", 1).payload is third.payload
    assert registry.outcomes == {APPLIED: 2, STALE: 2}


def test_a_filter_is_known_by_its_query_and_its_id():
    registry = scanning()
    assert registry.update(update(5, query="other"), 0) == Ack(EARLY, 5)
    assert registry.update(update(4, filter_=2), 0) == Ack(EARLY, 4)
    assert registry.update(update(1), 0) == Ack(APPLIED, 1)


def test_an_early_update_is_held_for_its_scan_and_for_that_scan_sent_again():
    registry, early = FilterRegistry(Limits()), update(1, is_final=True)
    assert registry.update(early, 0) == Ack(EARLY, 1)
    for _ in range(2):
        assert registry.attach("q", 1)
        assert registry.find("q", 1).payload is early.payload
        registry.detach("q", 1)


def test_a_final_update_stays_in_force_and_nothing_follows_it():
    registry, final = scanning(), update(2, is_final=True)
    registry.update(final, 0)
    assert registry.update(update(3), 0) == Ack(STALE, 2)
    assert registry.find("q", 1).payload is final.payload


def test_an_unknown_kind_is_counted_ends_the_wait_and_leaves_the_filter_as_it_was():
    registry = scanning()
    assert registry.update(Update("q", 1, 1, False, None), 0) == Ack(UNKNOWN, 0)
    assert registry.find("q", 1).is_heard
    registry.update(update(2), 0)
    assert registry.update(Update("q", 1, 3, True, None), 0) == Ack(UNKNOWN, 2)
    assert registry.find("q", 1).payload is not None
    assert registry.outcomes[UNKNOWN] == 2


def test_nothing_revives_an_unregistered_filter():
    registry = scanning()
    registry.update(update(1), 0)
    registry.unregister(Unregister("q", 1))
    assert registry.update(update(2), 0) == Ack(STALE, 0)
    assert not registry.attach("q", 1)
    registry.detach("q", 1)
    assert is_empty(registry)
    assert registry.update(update(1, filter_=2), 0).outcome is EARLY


def test_the_end_of_a_query_may_overtake_all_its_updates():
    registry = FilterRegistry(Limits())
    registry.unregister(Unregister("q"))
    assert registry.update(update(1), 0).outcome is STALE
    registry.heartbeat(["q"], 0)
    assert is_empty(registry)


def test_heartbeats_keep_a_query_and_silence_ends_it_for_good():
    registry = scanning(filter_ttl_ms=100)
    registry.update(update(1), 0)
    registry.update(update(1, query="silent"), 0)
    registry.heartbeat(["q"], 90)
    registry.expire(99)
    assert registry.query_count == 2
    registry.expire(100)
    assert (registry.query_count, registry.next_expiry_ms) == (1, 190)
    registry.expire(190)
    assert registry.update(update(2), 191).outcome is STALE
    assert is_empty(registry)
    assert registry.expired == 2


def test_a_scan_may_wait_longer_than_the_ttl_for_its_first_update():
    registry = scanning(filter_ttl_ms=100)
    registry.expire(5_000)
    assert registry.update(update(1), 5_000).outcome is APPLIED


def test_tombstones_are_bounded_and_what_outlasts_them_expires():
    registry = FilterRegistry(Limits(filter_ttl_ms=100))
    for number in range(MAX_TOMBSTONES + 1):
        registry.unregister(Unregister(str(number)))
    assert registry.update(update(1, query="1"), 0).outcome is STALE
    assert registry.update(update(1, query="0"), 0).outcome is EARLY
    registry.expire(100)
    assert is_empty(registry)


def test_an_update_past_the_filters_budget_leaves_the_older_one_in_force():
    registry = scanning(max_filter_bytes=64)
    assert registry.update(update(1, size_bytes=64), 0) == Ack(APPLIED, 1)
    assert registry.update(update(2, size_bytes=72), 0) == Ack(DROPPED, 1)
    assert registry.size_bytes == ENTRY_BYTES + 64


def test_a_query_past_its_number_of_filters_goes_without_the_rest():
    registry = scanning(max_query_filters=2)
    assert registry.update(update(1, filter_=2), 0).outcome is EARLY
    assert registry.update(update(1, filter_=3), 0).outcome is DROPPED
    assert not registry.attach("q", 3)
    assert registry.attach("other", 3)


def test_early_updates_leave_half_the_nodes_budget_to_scans_under_way():
    registry = scanning(max_node_filter_bytes=40 * KIB)
    assert registry.update(update(1, "a", size_bytes=16 * KIB), 0).outcome is EARLY
    assert registry.update(update(1, "b", size_bytes=16 * KIB), 0).outcome is DROPPED
    assert registry.find("b", 1).is_heard
    assert registry.update(update(1, size_bytes=16 * KIB), 0).outcome is APPLIED
    assert registry.update(update(2, size_bytes=20 * KIB), 0).outcome is APPLIED
    assert registry.update(update(3, size_bytes=24 * KIB), 0).outcome is DROPPED
    registry.unregister(Unregister("a"))
    assert registry.update(update(3, size_bytes=24 * KIB), 0).outcome is APPLIED


def test_any_order_of_events_keeps_the_budget_and_ends_empty():
    limits = Limits(max_node_filter_bytes=12 * KIB, max_query_filters=3, filter_ttl_ms=40)
    keys = [(query, filter_) for query in "abcdefgh" for filter_ in range(4)]
    for seed in range(30):
        random, registry, scans, ended = Random(seed), FilterRegistry(limits), [], set()
        for now_ms in range(150):
            query, filter_ = key = random.choice(keys)
            match random.choices(["attach", "detach", "update", "end"], [4, 3, 8, 1])[0]:
                case "attach" if registry.attach(*key):
                    scans.append(key)
                case "detach" if scans:
                    registry.detach(*scans.pop(random.randrange(len(scans))))
                case "update":
                    size_bytes = random.choice([8, 800, 4_000])
                    registry.update(update(random.randint(1, 9), *key, size_bytes), now_ms)
                case "end":
                    registry.unregister(Unregister(query, filter_))
                    ended.add(key)
            registry.expire(now_ms)
            held = {key: entry for key in keys if (entry := registry.find(*key))}
            size_bytes = sum(ENTRY_BYTES + entry.payload_bytes for entry in held.values())
            assert registry.size_bytes == size_bytes <= limits.max_node_filter_bytes, seed
            assert not ended & held.keys(), seed
        for key in scans:
            registry.detach(*key)
        registry.expire(1_000)
        assert is_empty(registry), seed
