"""Dynamic filters between real processes, with a relay in front of each datanode."""

import http.client
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pyarrow as pa
import pytest

import kalends
from kalends.v1 import filters_pb2 as pb
from kalends_cli.local import layout, ports
from tests.cluster.filter_relay import FilterRelay, Gate, updates_in
from tests.cluster.harness import Cluster, security_of, wait_for

SITES, READINGS = 64, 16_384
TTL_MS = 5_000
PATIENT = {"dynamic_filter_wait": "60s"}

GREEN = "FROM readings r JOIN sites s ON r.site = s.site WHERE s.tariff = 'green'"
# It needs its rows, so they stream from the datanodes and a relay can hold the scan up.
JOIN = f"SELECT count(*), sum((r.wh + s.rate) % 1000), max(r.noise + s.rate) {GREEN}"
TOP = "SELECT wh, site, noise FROM readings ORDER BY wh, site LIMIT 5"
QUERIES = [
    JOIN,
    TOP,
    "SELECT count(*), sum(wh) FROM readings WHERE site IN (SELECT site FROM sites WHERE rate < 3)",
    "SELECT count(*), sum(r.wh) FROM readings r JOIN sites s ON r.wh = s.rate",
    "SELECT count(*) FROM readings r JOIN sites s ON r.site = s.site WHERE s.tariff = 'none'",
    "SELECT noise, site FROM readings ORDER BY noise DESC, site LIMIT 3 OFFSET 2",
]


@dataclass
class Rig:
    cluster: Cluster
    relays: list[FilterRelay]

    def reply(self, text, **settings):
        return self.cluster.database().reply(text, **settings)

    def total(self, counter):
        return sum(getattr(relay.registry(), counter) for relay in self.relays)

    def hook(self, **hooks):
        for relay in self.relays:
            vars(relay).update(hooks)

    def await_empty(self):
        wait_for(lambda: all(each.is_registry_empty() for each in self.relays), "empty registries")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder, relays = tmp_path_factory.mktemp("filters"), []
    with ExitStack() as held:

        def relayed(node):
            relay = FilterRelay(node.grpc, security_of(folder).secret)
            relays.append(held.enter_context(closing(relay)))
            flags = ["--advertise", relays[-1].address, "--filter-ttl-ms", str(TTL_MS)]
            return replace(node, flags=[*node.flags, *flags])

        sizes = {"confignode": 1, "datanode": 2, "frontend": 2}
        nodes = layout.plan(sizes, lambda: ports.claim(held))
        layout.write(folder, [relayed(n) if n.role == "datanode" else n for n in nodes])
        cluster = held.enter_context(Cluster(folder))
        load(cluster)
        yield Rig(cluster, relays)


@pytest.fixture
def rig(running):
    yield running
    for relay in running.relays:
        relay.behave()
    running.await_empty()


@pytest.fixture(scope="module")
def unfiltered(running):
    return {text: running.reply(text, enable_dynamic_filters="false") for text in QUERIES}


def load(cluster):
    """Each site's meter rises by the hour, over many shards. Two of the sites are green."""
    db = cluster.database()
    db.sql("CREATE TABLE readings (time TIMESTAMP, site STRING TAG, wh BIGINT, noise DOUBLE)")
    db.sql("CREATE TABLE sites (site STRING TAG, tariff STRING, rate BIGINT)")
    sites = (f"('s{n}', '{'green' if n % 32 == 7 else 'grey'}', {n})" for n in range(SITES))
    db.sql(f"INSERT INTO sites VALUES {', '.join(sites)}")
    site, step = np.divmod(np.arange(SITES * READINGS), READINGS)
    readings = {
        "time": pa.array(1_700_000_000 + 300 * step, pa.timestamp("s", "UTC")),
        "site": pa.array([f"s{n}" for n in range(SITES)]).take(site),
        "wh": 10 * step + site % 10,
        "noise": np.random.default_rng(1).random(len(step)),
    }
    with kalends.connect(cluster.node("frontend-1").grpc) as connection:
        connection.write("readings", pa.table(readings))
    db.sql("FLUSH")


def feigned(request):
    """The answer to a push that has not been delivered."""
    acks = [pb.FilterAck(outcome=pb.FilterAck.EARLY, epoch=u.epoch) for u in updates_in(request)]
    return pb.PushResponse(acks=acks, ttl_ms=TTL_MS)


class Network:
    """Mistreats pushes. What it holds back comes after later pushes, or after its query's end."""

    def __init__(self, faults):
        self._faults, self._random, self._lock = faults, Random(5), threading.Lock()
        self._held = []
        self.updates = 0

    def push(self, relay, request):
        with self._lock:
            self.updates += len(updates_in(request))
            return getattr(self, self._random.choice(self._faults))(relay, request)

    def release(self, *_):
        with self._lock:
            self._deliver_held()

    def drop(self, relay, request):
        return None

    def drop_answer(self, relay, request):
        relay.deliver(request)

    def repeat(self, relay, request):
        self._held.append((relay, request))
        relay.deliver(request)
        return relay.deliver(request)

    def delay(self, relay, request):
        self._held.append((relay, request))
        return feigned(request)

    def overtake(self, relay, request):
        response = relay.deliver(request)
        self._deliver_held()
        return response

    def _deliver_held(self):
        while self._held:
            relay, request = self._held.pop()
            relay.deliver(request)


def test_filters_save_reading_and_leave_with_their_finished_queries(rig, unfiltered):
    expired = rig.total("expired")
    replies = {text: rig.reply(text, **PATIENT) for text in QUERIES}
    assert [each["rows"] for each in replies.values()] == [
        each["rows"] for each in unfiltered.values()
    ]
    assert replies[JOIN]["rows"][0][0] == 2 * READINGS
    assert replies[JOIN]["stats"]["rows_read"] <= 2 * READINGS + SITES
    assert unfiltered[JOIN]["stats"]["rows_read"] >= SITES * READINGS
    rig.await_empty()
    assert rig.total("expired") == expired


@pytest.mark.parametrize(
    "faults",
    [
        ["repeat"],
        ["delay"],
        ["delay", "delay", "overtake"],
        ["drop", "drop_answer", "repeat", "delay", "overtake"],
        ["drop"],
    ],
    ids=["repeated", "delayed", "reordered", "mixed", "dropped"],
)
def test_mistreated_updates_change_no_result(rig, unfiltered, faults):
    network = Network(faults)
    rig.hook(on_push=network.push)
    for number, text in enumerate(QUERIES):
        rig.hook(on_rows=network.release if number % 2 == 0 else lambda *_: None)
        assert rig.reply(text, dynamic_filter_wait="20ms")["rows"] == unfiltered[text]["rows"]
    assert network.updates
    rig.hook(on_push=FilterRelay.deliver)
    network.release()


def test_updates_that_come_again_after_their_query_revive_nothing(rig):
    network = Network(["repeat"])
    rig.hook(on_push=network.push)
    rig.reply(JOIN, **PATIENT)
    rig.await_empty()
    stale = rig.total("stale")
    network.release()
    assert rig.total("stale") >= stale + len(rig.relays)
    assert all(relay.is_registry_empty() for relay in rig.relays)


def test_an_update_in_mid_scan_skips_the_segments_still_ahead(rig, unfiltered):
    applied = rig.total("applied")
    with ThreadPoolExecutor(1) as pool, ExitStack() as held:
        pushes = held.enter_context(Gate())
        rig.hook(on_push=lambda relay, push: pushes.pass_through() or relay.deliver(push))
        scans = [held.enter_context(holding_filtered_scans(relay)) for relay in rig.relays]
        running = pool.submit(rig.reply, JOIN, dynamic_filter_wait="0ms")
        for scan in scans:
            scan.await_arrival()
        pushes.open()
        wait_for(lambda: rig.total("applied") == applied + len(scans), "the updates")
    late, early, never = running.result(), rig.reply(JOIN, **PATIENT), unfiltered[JOIN]
    assert late["rows"] == never["rows"]
    segments = [each["stats"]["segments_read"] for each in (early, late, never)]
    assert segments[0] < segments[1] < segments[2]


def test_a_threshold_skips_the_segments_still_ahead(rig, unfiltered):
    applied = rig.total("applied")
    with ThreadPoolExecutor(1) as pool, ExitStack() as held:
        for relay in rig.relays:
            held.enter_context(holding_filtered_scans(relay, after_messages=1))
        running = pool.submit(rig.reply, TOP)
        wait_for(lambda: rig.total("applied") >= applied + len(rig.relays), "the thresholds")
    reply = running.result()
    assert reply["rows"] == unfiltered[TOP]["rows"]
    assert reply["stats"]["segments_read"] < unfiltered[TOP]["stats"]["segments_read"]


def test_a_cancelled_query_leaves_every_registry_empty(rig):
    expired = rig.total("expired")
    with stuck_join(rig, "frontend-1") as connection:
        connection.close()
        rig.await_empty()
    assert rig.total("expired") == expired


def test_a_killed_frontends_filters_expire(rig):
    expired = rig.total("expired")
    with stuck_join(rig, "frontend-2"):
        rig.cluster.kill("frontend-2")
        rig.await_empty()
    assert rig.total("expired") == expired + len(rig.relays)


@contextmanager
def holding_filtered_scans(relay, after_messages=0):
    """The rows of a scan with placeholders wait in the relay, and so the scan soon waits too."""

    def on_rows(request, number):
        if request.fragment.dynamic_filters and number >= after_messages:
            gate.pass_through()

    with Gate() as gate:
        relay.on_rows = on_rows
        yield gate


@contextmanager
def stuck_join(rig, frontend):
    """The HTTP connection of a query whose filter is on every datanode."""
    with ExitStack() as held:
        scans = [held.enter_context(holding_filtered_scans(relay)) for relay in rig.relays]
        connection = http.client.HTTPConnection(rig.cluster.node(frontend).http)
        held.callback(connection.close)
        connection.request("POST", "/sql?dynamic_filter_wait=60s", JOIN)
        for scan in scans:
            scan.await_arrival()
        assert rig.total("filters") == len(scans)
        yield connection
