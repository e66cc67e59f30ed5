"""The outbox, driven by scripts of events."""

import numpy as np

from kalends_common.catalog.types import BIGINT
from kalends_common.plan.key_filters import KeyFilter, Unregister, Update
from kalends_frontend.execution.filters.outbox import (
    LAST_RETRY_MS,
    MAX_PUSH_BYTES,
    THRESHOLD_DELAY_MS,
    UNREGISTER_DELAY_MS,
    Outbox,
    Push,
)

TTL_MS = 8_000


def update(epoch, query="q", filter_=1, is_final=False, size_bytes=8):
    words = np.zeros(size_bytes // 8, np.uint64)
    payload = KeyFilter.between(BIGINT, 0, 1, words, keeps_null=False)
    return Update(query, filter_, epoch, is_final, payload)


def told(*updates):
    outbox = Outbox(TTL_MS)
    for each in updates:
        outbox.update(each, 0)
    outbox.delivered(outbox.take(0), TTL_MS)
    return outbox


def test_a_final_update_is_due_at_once_and_takes_the_rest_along():
    outbox, threshold, keys = Outbox(TTL_MS), update(1), update(1, "join", is_final=True)
    assert outbox.due_ms is None
    outbox.update(threshold, 100)
    assert outbox.due_ms == 100 + THRESHOLD_DELAY_MS
    outbox.update(keys, 101)
    assert outbox.due_ms == 101
    assert outbox.take(101) == Push((), (threshold, keys), ("q", "join"))


def test_unsent_updates_collapse_to_the_newest_without_putting_it_off():
    outbox, newest = Outbox(TTL_MS), update(3)
    for now_ms, each in enumerate([update(1), update(2), newest]):
        outbox.update(each, now_ms)
    assert outbox.due_ms == THRESHOLD_DELAY_MS
    assert outbox.take(THRESHOLD_DELAY_MS).updates == (newest,)


def test_an_update_made_during_a_push_outlives_its_answer_and_keeps_the_pace():
    outbox, newer = Outbox(TTL_MS), update(2)
    outbox.update(update(1), 0)
    push = outbox.take(50)
    outbox.update(newer, 51)
    outbox.delivered(push, TTL_MS)
    assert outbox.due_ms == 50 + THRESHOLD_DELAY_MS
    assert outbox.take(70).updates == (newer,)


def test_a_query_that_ends_before_its_first_push_costs_no_call():
    outbox = Outbox(TTL_MS)
    outbox.update(update(1), 0)
    outbox.unregister(Unregister("q", 1), 1)
    outbox.unregister(Unregister("q"), 1)
    assert outbox.due_ms is None


def test_a_lost_update_is_sent_again_ever_more_slowly_until_its_query_ends():
    outbox, keys, pauses = Outbox(TTL_MS), update(1, is_final=True), []
    outbox.update(keys, 0)
    for _ in range(9):
        now_ms = outbox.due_ms
        assert outbox.take(now_ms).updates == (keys,)
        outbox.lost(now_ms)
        pauses.append(outbox.due_ms - now_ms)
    assert pauses == [10, 20, 40, 80, 160, 320, 640, LAST_RETRY_MS, LAST_RETRY_MS]
    outbox.unregister(Unregister("q"), now_ms)
    assert outbox.take(outbox.due_ms) == Push((Unregister("q"),), (), ())


def test_heartbeats_follow_the_datanodes_ttl_until_the_query_ends():
    outbox = told(update(1))
    assert outbox.due_ms == TTL_MS // 4
    push = outbox.take(2_000)
    assert push == Push((), (), ("q",))
    outbox.delivered(push, ttl_ms=400)
    assert outbox.due_ms == 2_100
    outbox.unregister(Unregister("q"), 2_050)
    assert outbox.due_ms == 2_050 + UNREGISTER_DELAY_MS
    outbox.delivered(outbox.take(outbox.due_ms), 400)
    assert outbox.due_ms is None


def test_a_released_filter_is_unregistered_once_and_its_query_lives_on():
    outbox = told(update(1))
    outbox.update(update(2), 1)
    outbox.unregister(Unregister("q", 1), 2)
    push = outbox.take(outbox.due_ms)
    assert push == Push((Unregister("q", 1),), (), ("q",))
    outbox.delivered(push, TTL_MS)
    outbox.unregister(Unregister("q"), 500)
    assert outbox.due_ms is None


def test_a_dead_datanode_is_left_alone_once_its_filters_must_have_expired():
    outbox = told(update(1))
    outbox.unregister(Unregister("q"), 0)
    while (now_ms := outbox.due_ms) is not None:
        assert now_ms < 2 * TTL_MS
        assert outbox.take(now_ms).unregisters == (Unregister("q"),)
        outbox.lost(last_ms := now_ms)
    assert last_ms >= TTL_MS


def test_large_updates_are_spread_over_pushes():
    outbox, counts = Outbox(TTL_MS), []
    for filter_, share in enumerate([0.4, 0.4, 0.4, 2]):
        outbox.update(update(1, "q", filter_, True, int(share * MAX_PUSH_BYTES)), 0)
    while outbox.due_ms == 0:
        push = outbox.take(0)
        counts.append(len(push.updates))
        outbox.delivered(push, TTL_MS)
    assert counts == [2, 1, 1]
