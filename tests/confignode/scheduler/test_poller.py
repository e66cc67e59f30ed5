"""The leader's poll of a real datanode's storage, with `PollService` and without it."""

from dataclasses import replace

import pytest

from kalends.v1.derived_pb2_grpc import add_DerivedServiceServicer_to_server
from kalends.v1.polling_pb2_grpc import add_PollServiceServicer_to_server
from kalends_common import rpc
from kalends_common.calendar import MIN_TICKS, Duration
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import Retention
from kalends_confignode.scheduler.poller import Poller
from kalends_confignode.scheduler.refresh_task import TableChange, TableCommit
from kalends_datanode.derived.polling import PollService
from tests.confignode.commands import node
from tests.datanode.rig import METER, NODE, REGION, REGIONS, ROLLUP, TOKEN, Rig

READER = replace(ROLLUP, kind=QueryTarget("hourly", (METER.id,), TOKEN))
OTHER = replace(METER, name="other", id=3)
UNKNOWN = {TableChange(METER.id, region_id, MIN_TICKS) for region_id in REGIONS}


class Polled:
    """A datanode behind a socket, and a leader's poller."""

    def __init__(self, rig, is_current, channels):
        self.rig, self.is_current, self.channels = rig, is_current, channels
        self.poller = Poller(channels)
        self.serve()

    def serve(self):
        self.server = server = rpc.Server("127.0.0.1:0")
        server.add("DerivedService", add_DerivedServiceServicer_to_server, self.rig.derived)
        if self.is_current:
            polling = PollService(self.rig.store, self.rig.service.catch_up)
            server.add("PollService", add_PollServiceServicer_to_server, polling)
        server.start()

    def restart(self):
        self.server.stop(0)
        self.rig.restart()
        self.serve()
        self.rig.alter(OTHER)  # The new address comes with a new catalog.

    def poll(self, up=(NODE,)):
        nodes = {NODE: node(NODE, Role.DATANODE, address=self.server.address)}
        return set(self.poller.poll(replace(self.rig.catalog, nodes=nodes), up))


@pytest.fixture
def polled(request, tmp_path):
    channels = rpc.Channels()
    with Rig(tmp_path / "data", METER, READER, OTHER) as rig:
        polled = Polled(rig, getattr(request, "param", True), channels)
        assert polled.poll() == UNKNOWN
        yield polled
        polled.server.stop(0)
    channels.close()


either_release = pytest.mark.parametrize("polled", [True, False], indirect=True)


@either_release
def test_a_change_is_reported_once_with_its_earliest_time(polled):
    polled.rig.write([(50, "a", 1)])
    polled.rig.write([(70, "a", 1), (30, "b", 1)])
    assert polled.poll() == {TableChange(METER.id, REGION, 30, 2)}
    assert polled.poll() == set()


@either_release
def test_a_change_is_not_lost_while_its_datanode_is_down(polled):
    polled.rig.write([(50, "a", 1)])
    polled.rig.flush()
    assert polled.poll(up=()) == set()
    polled.restart()
    assert polled.poll() == {TableChange(METER.id, REGION, 50, 1)}


@either_release
def test_only_a_new_source_is_reported_as_unknown_after_a_new_catalog(polled):
    polled.rig.alter(READER, kind=replace(READER.kind, source_ids=(METER.id, OTHER.id)))
    assert polled.poll() == {TableChange(OTHER.id, region_id) for region_id in REGIONS}


def test_a_region_looks_only_at_the_tables_that_have_changed(polled):
    polled.rig.write([(1, "a", 1)])
    polled.rig.write([(1, "a", 1)], OTHER)
    region = polled.rig.store.open(REGION).region
    offset = region.changed_since(0).offset
    polled.rig.write([(2, "a", 1)])
    assert set(region.changed_since(offset).snapshots) == {METER.id}


def test_a_new_leader_learns_of_unfinished_work_and_of_its_end(polled):
    polled.rig.replace([(0, 9)], table=READER, is_unfinished=True)
    polled.rig.flush()
    polled.restart()
    polled.poller = Poller(polled.channels)
    assert polled.poll() == {*UNKNOWN, TableCommit(READER.id, REGION, True)}
    polled.rig.replace([(0, 9)], table=READER)
    assert polled.poll() == {TableCommit(READER.id, REGION, False)}


def test_a_step_of_the_datanodes_clock_counts_as_a_change_to_each_source_with_a_ttl(polled):
    polled.rig.now_ms -= 600_000
    assert polled.poll() == set()
    polled.rig.alter(METER, retention=Retention(Duration(ticks=1_000)))
    polled.rig.now_ms += 600_000
    assert polled.poll() == UNKNOWN
