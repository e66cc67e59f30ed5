"""Several real config nodes: losing the leader, and changing who the members are."""

import pytest

from kalends.errors import IncompatibleError
from kalends.v1 import config_pb2
from kalends_common import rpc
from tests.confignode.nodes import Cluster, eventually, request


@pytest.fixture
def three(tmp_path):
    with Cluster(tmp_path, size=3) as cluster:
        yield cluster.furnish()


def test_a_follower_refuses_and_says_who_leads(three):
    def a_follower_points_at_the_leader():
        leader = three.leader()
        follower = next(name for name in three.configs if name != leader.name)
        try:
            with rpc.calling(follower):
                three.stub(follower).GetCatalog(config_pb2.GetCatalogRequest())
        except rpc.NotLeaderError as refusal:
            return refusal.leader_address == leader.address

    assert eventually(a_follower_points_at_the_leader)


@pytest.mark.slow
def test_a_new_leader_carries_on_from_the_stored_progress_and_skips_no_window(three):
    three.create(request("q", "1s"))
    before = eventually(lambda: (s := three.status("q")).HasField("last_success_ns") and s)
    old = three.leader()
    old.stop()
    assert three.status("q").last_success_ns >= before.last_success_ns
    reached = three.status("q").query.next_index
    eventually(lambda: three.status("q").query.next_index > reached + 1)
    indexes = list(dict.fromkeys(run.index for run in three.frontend.runs))
    assert indexes == list(range(indexes[0], indexes[-1] + 1))
    eventually(lambda: not (nodes := three.nodes())[old.name].is_up and nodes["frontend-1"].is_up)


@pytest.mark.slow
def test_the_leader_itself_can_be_removed(three):
    old = three.leader()
    old.member.leave()
    three.remove(old.name)
    assert old.name not in three.nodes()
    old.stop()
    # Were it still a Raft member, the barrier would refuse this for a node of unknown version.
    three.create(request("q"))


def test_a_config_node_joins_by_registering_unless_it_is_too_old(lone):
    lone.create(request("q"))
    too_old = lone.bind("config-2")
    too_old.start(lone.peers, encoding=0)
    with pytest.raises(IncompatibleError, match="config-2 reads duration encoding 0"):
        too_old.member.join()

    joining = lone.bind("config-3")
    joining.start(lone.peers)
    joining.member.join()
    lone.client.learn([joining.address])
    lone.frontend.stop()
    for name in ("config-1", "config-2"):
        lone.configs[name].member.leave()
    lone.remove("config-1")
    assert lone.leader() is joining
    assert lone.status("q").query.definition.every_duration.month_part == 1
