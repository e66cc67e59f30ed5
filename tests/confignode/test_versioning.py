"""The cluster version, on a real config node whose other nodes are played by the test."""

import pytest

from kalends.errors import IncompatibleError
from kalends.v1.config_pb2 import HeartbeatRequest, RegisterNodeRequest
from kalends.v1.config_state_pb2 import ConfigCommand, ConfigSnapshot
from kalends_common.catalog.catalog import Catalog, Role
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_confignode.state.machine import ConfigMachine
from tests.confignode.commands import node
from tests.confignode.nodes import Cluster

FIRST = ClusterVersion.FIRST


@pytest.fixture
def held(tmp_path):
    with Cluster(tmp_path, held_at=FIRST) as cluster:
        yield cluster


def release(cluster):
    member = cluster.configs["config-1"].member
    member.max_cluster_version = LATEST
    member.begin_serving()


def register_as_first_release(cluster, name):
    cluster.change("RegisterNode", RegisterNodeRequest(node=node(name, Role.FRONTEND).to_proto()))


def version_after_heartbeat(cluster, name, **fields):
    cluster.stub().Heartbeat(HeartbeatRequest(name=name, **fields))
    return cluster.catalog().cluster_version


def test_it_rises_when_the_last_node_is_upgraded_and_serving_and_then_keeps_old_ones_out(held):
    register_as_first_release(held, "last")
    release(held)
    assert version_after_heartbeat(held, "last") == FIRST
    assert {n: s.max_cluster_version for n, s in held.nodes().items()} == {"config-1": 2, "last": 1}
    with pytest.raises(IncompatibleError, match=r"A key needs cluster version 2.*SHOW NODES"):
        Catalog.from_proto(held.catalog()).require(LATEST, "A key")

    held.register(node("last", Role.FRONTEND))
    upgraded = {"max_cluster_version": LATEST}
    assert version_after_heartbeat(held, "last", is_starting=True, **upgraded) == FIRST
    assert version_after_heartbeat(held, "last", **upgraded) == LATEST
    with pytest.raises(IncompatibleError, match=r"last reads cluster version 1.*risen to 2"):
        register_as_first_release(held, "last")

    held.restart_alone(held_at=FIRST)
    assert held.catalog().cluster_version == LATEST


def test_a_hold_keeps_the_way_back_open_and_a_node_that_took_it_is_waited_for(held):
    held.register(node("wavering", Role.FRONTEND))
    assert version_after_heartbeat(held, "wavering", max_cluster_version=LATEST) == FIRST
    register_as_first_release(held, "wavering")
    release(held)
    assert held.catalog().cluster_version == FIRST


def test_a_rise_is_void_if_a_node_joined_after_it_was_decided():
    machine = ConfigMachine()

    def apply(**fields):
        machine.apply(ConfigCommand(**fields).SerializeToString(), frozenset())
        return ConfigSnapshot.FromString(machine.snapshot()).format

    apply(format=FIRST, found_cluster={"cluster_id": "ours"})
    decided = {"catalog_version": machine.state.version}
    apply(format=FIRST, register_node={"node": node("old", Role.FRONTEND).to_proto()})
    assert apply(format=LATEST, raise_cluster_version=decided) == FIRST
    decided = {"catalog_version": machine.state.version}
    assert apply(format=LATEST, raise_cluster_version=decided) == LATEST
