"""A whole datanode over real gRPC. The test plays the config nodes, by handing out catalogs."""

import os
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from kalends.errors import SemanticError, UnavailableError
from kalends.v1 import datanode_pb2 as pb
from kalends.v1.datanode_pb2_grpc import DatanodeServiceStub
from kalends.v1.derived_pb2_grpc import DerivedServiceStub
from kalends_common import rpc
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.limits import Limits
from kalends_datanode.node import Datanode
from tests.datanode.rig import (
    METER,
    NODE,
    REGION,
    REGIONS,
    ROLLUP,
    catalog_of,
    delete_request,
    named,
    replace_requests,
    rows_in,
    scan_request,
    scope_requests,
    write_request,
)


class Member:
    node = SimpleNamespace(name=NODE, address="")

    def __init__(self):
        self.catalog = self.newest = catalog_of(METER, ROLLUP)
        self.listeners, self.channels = [], rpc.Channels()

    def on_catalog(self, listener):
        self.listeners.append(listener)

    def catalog_since(self, version):
        if self.catalog.version < version:
            for listener in self.listeners:
                listener(self.newest)
            self.catalog = self.newest
        return self.catalog


class Served:
    def __init__(self, folder):
        self.server, self.member, self.channels = (
            rpc.Server("127.0.0.1:0"),
            Member(),
            rpc.Channels(),
        )
        self.node = Datanode(self.server, self.member, folder, Limits())
        self.server.start()
        self.stub = self.channels.stub(DatanodeServiceStub, self.server.address)
        self.derived = self.channels.stub(DerivedServiceStub, self.server.address)

    def write(self, table, rows, region=REGION):
        with rpc.calling(NODE):
            self.stub.Write(write_request(table, {region: rows}))

    def rows(self, table):
        with rpc.calling(NODE):
            return sorted(rows_in(self.stub.Scan(scan_request(table)), table))

    def wait_until_unpinned(self):
        while not self.pins.is_idle:
            os.sched_yield()

    @property
    def pins(self):
        return self.node._store.open(REGION).region.pins


@pytest.fixture
def unstarted(tmp_path):
    served = Served(tmp_path)
    yield served
    served.node.stop()
    served.channels.close()
    served.server.stop(0)


@pytest.fixture
def served(unstarted):
    unstarted.node.start()
    return unstarted


def test_a_datanode_is_unavailable_until_it_has_started(unstarted):
    with pytest.raises(UnavailableError, match="starting"):
        unstarted.rows(METER)


def test_a_newer_table_version_makes_the_node_catch_up_and_an_older_one_is_stale(served):
    served.write(METER, [(1, "a", 1)])
    newer = replace(METER, version=2)
    served.member.newest = catalog_of(newer, ROLLUP, version=2)
    served.write(newer, [(2, "a", 2)])
    with pytest.raises(rpc.StaleCatalogError):
        served.write(METER, [(3, "a", 3)])
    with pytest.raises(rpc.StaleCatalogError):
        served.rows(METER)
    assert served.rows(newer) == [(1, "a", 1), (2, "a", 2)]


def test_a_dropped_table_and_a_region_of_another_node_are_stale(served):
    with pytest.raises(rpc.StaleCatalogError, match="region 999"):
        served.write(METER, [(1, "a", 1)], region=999)
    served.member.newest = catalog_of(ROLLUP, version=2)
    served.stub.SyncCatalog(pb.SyncCatalogRequest(version=2))
    with pytest.raises(rpc.StaleCatalogError):
        served.write(METER, [(1, "a", 1)])


def test_a_replace_without_its_header_is_refused(served):
    _, _, rows, _ = replace_requests(ROLLUP, [(0, 9)], [(1, "a", 1)])
    with pytest.raises(SemanticError, match="header"), rpc.calling(NODE):
        served.derived.Commit(iter([rows]))


def test_a_replace_cancelled_midway_changes_nothing(served):
    served.derived.Commit(replace_requests(ROLLUP, [(0, 9)], [(1, "a", 1), (2, "a", 2)]))
    for _ in range(20):
        cancelled = threading.Event()

        def requests(cancelled=cancelled):
            *messages, _ = replace_requests(ROLLUP, [(0, 9)], [(1, "a", 5)])
            yield from messages
            # A scope is staged, and a snapshot pinned, only once the next scope begins.
            yield from scope_requests(ROLLUP, [(10, 19)])
            cancelled.wait()

        call = served.derived.Commit.future(requests())
        while served.pins.is_idle:
            os.sched_yield()
        call.cancel()
        cancelled.set()
        served.wait_until_unpinned()
    assert served.rows(ROLLUP) == [(1, "a", 1), (2, "a", 2)]


def test_a_cancelled_scan_releases_its_snapshot(served):
    rows = write_request(METER, {REGION: [(time, "x" * 200_000, 1) for time in range(500)]})
    served.stub.Write(rows)
    stream = served.stub.Scan(scan_request(METER))
    next(stream)
    stream.cancel()
    served.wait_until_unpinned()
    assert served.pins.is_idle


def test_scans_under_a_pin_see_one_moment_until_its_call_ends(served):
    served.write(METER, [(1, "a", 1)])
    served.stub.Flush(pb.FlushRequest(region_ids=REGIONS))
    parts = [pb.PinRequest.Part(table=named(each), region_ids=REGIONS) for each in (METER, ROLLUP)]
    pin = served.stub.Pin(pb.PinRequest(pin_id="pin", parts=parts))
    assert dict(next(pin).rows) == {METER.id: 1, ROLLUP.id: 0}

    served.stub.Delete(delete_request(METER, (ALL_TIME, None)))
    served.write(METER, [(2, "b", 2)], region=REGIONS[1])
    served.derived.Commit(replace_requests(ROLLUP, [(0, 9)], [(1, "a", 1)]))
    served.stub.Compact(pb.CompactRequest(region_ids=REGIONS))

    def pinned(table):
        with rpc.calling(NODE):
            return rows_in(served.stub.Scan(scan_request(table, pin_id="pin")), table)

    assert (pinned(METER), pinned(ROLLUP)) == ([(1, "a", 1)], [])
    assert served.rows(METER) == [(2, "b", 2)]
    pin.cancel()
    served.wait_until_unpinned()
    with pytest.raises(UnavailableError, match="no longer held"):
        pinned(METER)
