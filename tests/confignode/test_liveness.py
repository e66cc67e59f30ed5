from types import SimpleNamespace

import pytest

from kalends_confignode.cluster.liveness import Liveness

NAMES = ["a", "b"]


@pytest.fixture
def world():
    return SimpleNamespace(term=1, now_s=0.0)


@pytest.fixture
def liveness(world):
    return Liveness(lambda: world.term, lambda: world.now_s)


def test_a_node_is_up_for_three_seconds_after_it_was_heard(world, liveness):
    liveness.hear("a")
    world.now_s = 2
    liveness.hear("b")
    world.now_s = 3
    assert liveness.up(NAMES) == ["b"]
    world.now_s = 5
    assert liveness.up(NAMES) == liveness.surely_up(NAMES) == []


def test_a_new_leader_presumes_all_up_and_prefers_those_it_has_heard(world, liveness):
    liveness.hear("a")
    world.term, world.now_s = 5, 100
    assert liveness.up(NAMES) == liveness.surely_up(NAMES) == NAMES
    world.now_s = 101
    liveness.hear("b")
    assert (liveness.up(NAMES), liveness.surely_up(NAMES)) == (NAMES, ["b"])
    world.now_s = 103
    assert liveness.up(NAMES) == ["b"]
