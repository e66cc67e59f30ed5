"""A publisher and two datanodes' registries, joined by gRPC through relays."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pyarrow as pa
import pytest

from kalends.errors import SemanticError
from kalends.v1 import filters_pb2 as pb
from kalends_common import rpc
from kalends_common.catalog.types import BIGINT, DOUBLE
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import DynamicFilter
from kalends_common.plan.key_filters import FilterKind, KeyFilter, TopKThreshold, Update
from kalends_datanode.filters import FilterService
from kalends_frontend.execution.filters import FilterPublisher, FilterReport
from tests.cluster.filter_relay import FilterRelay, Gate, updates_in
from tests.cluster.harness import wait_for

JOIN = DynamicFilter(1, Ref("site", BIGINT), is_awaited=True)
TOP = DynamicFilter(2, Ref("kwh", BIGINT), is_awaited=False)
FOREVER_MS = 3_600_000


@pytest.fixture
def start():
    with ExitStack() as stack:

        def datanode(limits):
            server = rpc.Server("127.0.0.1:0")
            filters = FilterService(server, limits)
            server.start()
            filters.start()
            stack.callback(server.stop, 0)
            stack.callback(filters.stop)
            relay = stack.enter_context(closing(FilterRelay(server.address)))
            return SimpleNamespace(register=filters.register, relay=relay, address=relay.address)

        def nodes(**datanode_limits):
            limits = Limits(**{"filter_ttl_ms": FOREVER_MS} | datanode_limits)
            nodes = {name: datanode(limits) for name in "ab"}
            channels = stack.enter_context(closing(rpc.Channels()))
            cluster = SimpleNamespace(member=SimpleNamespace(channels=channels))
            publisher = FilterPublisher(cluster, Limits())
            stack.callback(publisher.stop)
            session = publisher.for_query("q", SimpleNamespace(nodes=nodes))
            return publisher, session, *nodes.values()

        yield nodes


def publish(session, datanodes, keys=(1, 3), type_=BIGINT):
    session.publish_keys(JOIN.id, datanodes, [pa.array(keys)], type_, keeps_null=False)


def follow(session, values, rows=1):
    batches = (pa.record_batch({"kwh": [value]}) for value in values)
    order = {"descending": True, "nulls_first": False}
    return session.follow_threshold(TOP.id, ["a"], batches, 0, BIGINT, rows, **order)


def kept(scan):
    values = pa.array(range(5))
    for _, payload in scan.current():
        values = values.filter(payload.mask(values))
    return values.to_pylist()


def test_keys_reach_a_waiting_scan_and_one_that_comes_later(start):
    _, session, a, b = start()
    with a.register("q", [JOIN, TOP]) as scan:
        assert kept(scan) == [0, 1, 2, 3, 4]
        publish(session, ["a", "b"])
        scan.wait(FOREVER_MS, lambda: True)
        assert kept(scan) == [1, 3]
        scan.note_saved(JOIN.id, 3)
    stats = {id_: (each.epochs_applied, each.rows_saved) for id_, each in scan.stats().items()}
    assert stats == {JOIN.id: (1, 3), TOP.id: (0, 0)}
    expected = FilterReport(FilterKind.IN_LIST, 16, 2, 1, applied=1, early=1, stale=0, dropped=0)
    wait_for(lambda: session.report(JOIN.id) == expected, "both answers")
    with b.register("q", [JOIN]) as scan:
        assert kept(scan) == [1, 3]
    session.close()
    session.close()
    wait_for(lambda: a.relay.is_registry_empty() and b.relay.is_registry_empty(), "the end")
    assert session.report(JOIN.id) == expected


def test_a_scan_sees_the_same_object_until_its_own_filters_change(start):
    _, session, a, _ = start()
    with a.register("q", [TOP]) as scan:
        batches = follow(session, [2, 1, 3])
        next(batches)
        first = wait_for(scan.current, "the first threshold")
        publish(session, ["a"])
        wait_for(lambda: a.relay.registry().early, "another filter's update")
        assert scan.current() is first
        assert [batch["kwh"].to_pylist() for batch in batches] == [[1], [3]]
        wait_for(lambda: kept(scan) == [3, 4], "the second threshold")
        assert scan.stats()[TOP.id].epochs_applied == 2


def test_a_scan_stops_waiting_at_its_timeout_or_when_its_caller_goes(start):
    _, _, a, _ = start()
    with a.register("q", [JOIN]) as scan:
        scan.wait(1, lambda: True)
        answers = iter([True, False])
        scan.wait(FOREVER_MS, lambda: next(answers))
        assert not scan.current()
    assert a.relay.is_registry_empty()


def test_a_scan_does_not_wait_for_a_filter_that_was_refused(start):
    _, session, a, _ = start(max_filter_bytes=8)
    with a.register("q", [JOIN]) as scan:
        publish(session, ["a"])
        scan.wait(FOREVER_MS, lambda: True)
        assert not scan.current()
    wait_for(lambda: session.report(JOIN.id).dropped == 1, "the refusal")


def test_a_filter_of_another_type_than_its_placeholder_keeps_everything(start):
    _, session, a, _ = start()
    with a.register("q", [JOIN]) as scan:
        publish(session, ["a"], [1.0], DOUBLE)
        scan.wait(FOREVER_MS, lambda: True)
        assert not scan.current()


def test_an_unknown_kind_is_counted_and_its_neighbours_are_applied(start):
    _, _, a, _ = start()
    payload = KeyFilter.listing(BIGINT, pa.array([1]), keeps_null=False)
    items = [Update("q", id_, 1, True, payload).to_proto() for id_ in (1, 2)]
    items[0].update.payload.kind = 99
    response = a.relay.deliver(pb.PushRequest(items=[*items, pb.PushRequest.Item()]))
    acks = [(ack.outcome, ack.epoch) for ack in response.acks]
    assert acks == [(pb.FilterAck.UNKNOWN, 0), (pb.FilterAck.EARLY, 1)]
    assert a.relay.registry().unknown == 1


def test_an_overlong_query_id_is_refused(start):
    _, _, a, _ = start()
    item = pb.PushRequest.Item(unregister=pb.Unregister(query_id="q" * 129))
    with pytest.raises(SemanticError, match="at most 128"), rpc.calling("The datanode"):
        a.relay.deliver(pb.PushRequest(items=[item]))


def test_a_hung_datanode_holds_up_neither_the_query_nor_the_others(start):
    publisher, session, a, b = start()
    with Gate() as gate, b.register("q", [JOIN]) as scan:
        a.relay.on_push = gate.pass_through
        next(follow(session, [1]))
        gate.await_arrival()
        publish(session, ["a", "b"])
        scan.wait(FOREVER_MS, lambda: True)
        assert kept(scan) == [1, 3]
        session.close()
        wait_for(b.relay.is_registry_empty, "the end")
        publisher.stop()
        assert "filters" not in [thread.name for thread in threading.enumerate()]


def test_thresholds_made_behind_a_slow_push_collapse_to_the_newest(start):
    _, session, a, _ = start()
    epochs = set()

    def slowly(relay, request):
        gate.pass_through()
        epochs.update(update.epoch for update in updates_in(request))
        return relay.deliver(request)

    a.relay.on_push = slowly
    with Gate() as gate:
        batches = follow(session, range(50))
        next(batches)
        gate.await_arrival()
        assert len(list(batches)) == 49
    wait_for(lambda: 50 in epochs, "the last threshold")
    assert epochs == {1, 50}


def test_a_lost_update_and_a_lost_answer_are_both_made_good(start):
    _, session, a, _ = start()
    fates = [lambda *_: None, lambda relay, request: relay.deliver(request) and None]
    a.relay.on_push = lambda *call: (fates.pop(0) if fates else FilterRelay.deliver)(*call)
    publish(session, ["a"])
    wait_for(lambda: session.report(JOIN.id).stale, "the repeat's answer")
    with a.register("q", [JOIN]) as scan:
        assert kept(scan) == [1, 3]


def test_a_released_filter_leaves_the_datanode_and_is_not_published_again(start):
    _, session, a, _ = start()
    batches = follow(session, [1, 2])
    next(batches)
    wait_for(lambda: a.relay.registry().filters, "the threshold")
    session.release(TOP.id)
    next(batches)
    wait_for(a.relay.is_registry_empty, "the end")
    assert (a.relay.registry().stale, session.report(TOP.id).epochs_sent) == (0, 1)


def test_closing_from_another_thread_leaves_nothing_behind(start):
    _, session, a, _ = start()
    is_closed = threading.Event()

    def values():
        value = 0
        while not is_closed.is_set():
            yield (value := value + 1)
        yield value + 1

    with ThreadPoolExecutor(1) as pool:
        rows = pool.submit(lambda: sum(map(len, follow(session, values()))))
        try:
            wait_for(lambda: a.relay.registry().early, "a threshold")
            session.close()
        finally:
            is_closed.set()
        assert rows.result() > 1
    wait_for(a.relay.is_registry_empty, "the end")


def test_a_running_query_sends_heartbeats_and_a_silent_ones_filters_expire(start):
    publisher, session, a, _ = start(filter_ttl_ms=200)
    heartbeats = []

    def noting(relay, request):
        if not request.items:
            heartbeats.append(list(request.live_query_ids))
        return relay.deliver(request)

    a.relay.on_push = noting
    publish(session, ["a"])
    wait_for(lambda: heartbeats[:3] == [["q"]] * 3, "heartbeats")
    publisher.stop()
    wait_for(a.relay.is_registry_empty, "the expiry")
    assert a.relay.registry().expired == 1


def test_a_limit_too_long_to_hold_has_no_threshold(start):
    _, session, _, _ = start()
    assert len(list(follow(session, [1, 2], rows=TopKThreshold.MAX_ROWS + 1))) == 2
    assert session.report(TOP.id).kind is None
