"""The plan against the real state machine. Followers catch up when a test says so."""

import random
from collections import Counter
from contextlib import suppress

import pytest

from kalends.errors import AlreadyExistsError, SemanticError
from kalends_common.catalog.catalog import Role
from kalends_confignode.placement.failure_detector import Health
from kalends_confignode.placement.plan import MAX_MOVES, plan, reassignments
from tests.confignode.commands import Log, node, table


class World(Log):
    def __init__(self, datanodes="abc", **options):
        super().__init__(datanodes=())
        self.dead = set()
        for name in datanodes:
            self.join(name)
        self.add_database("d", **options)

    @property
    def regions(self):
        return list(self.state.catalog().regions.values())

    @property
    def led(self):
        return Counter(region.primary for region in self.regions)

    @property
    def held(self):
        return Counter(name for region in self.regions for name in region.replicas)

    def join(self, name, store_id="first"):
        self.register(node(name, Role.DATANODE, store_id=store_id))
        self.dead.discard(name)

    def add_database(self, name, **options):
        self.create_database(name, **options)
        self.create_table(table("t", name), live=self.state.nodes.keys() - self.dead)

    def decide(self, health=None):
        live = frozenset(self.state.nodes.keys() - self.dead - {"config-1"})
        wanted = list(
            plan(self.state.catalog(), health or Health(frozenset(self.dead), live, live))
        )
        self.apply(reassignments=reassignments(wanted))
        assert all(self.state.catalog().regions[r.id].version > r.version for r in wanted)
        return wanted

    def ask(self, region, in_sync, **more):
        """Whether the primary's change was made."""
        change = {"region_id": region.id, "epoch": region.epoch, "version": region.version}
        before = self.state.version
        self.apply(change_in_sync={"changes": [change | {"in_sync": sorted(in_sync)} | more]})
        return self.state.version > before

    def catch_up(self):
        return [
            region
            for region in self.regions
            if region.primary not in self.dead
            and (wanted := region.replicas - self.dead) != region.in_sync
            and self.ask(region, wanted)
        ]

    def settle(self):
        for _ in range(200):
            if not self.decide() and not self.catch_up():
                return
        raise AssertionError("The regions never come to rest.")


@pytest.mark.parametrize(("datanodes", "replicas"), [("a", 1), ("ab", 1), ("abc", 3), ("abcde", 3)])
def test_a_new_database_is_spread_evenly_with_three_replicas_if_it_can_be(datanodes, replicas):
    world = World(datanodes)
    assert world.held == dict.fromkeys(datanodes, 2 * replicas)
    assert world.led == dict.fromkeys(datanodes, 2)
    assert not world.decide()


def test_a_dead_primarys_regions_are_shared_out_in_a_new_epoch_and_later_given_back():
    world = World()
    world.dead = {"a"}
    moved = {region.id for region in world.decide()}
    assert world.led == {"b": 3, "c": 3}
    assert [(r.epoch, r.in_sync) for r in world.regions if r.id in moved] == [(2, {"b", "c"})] * 2
    world.join("a")
    world.settle()
    assert world.led == dict.fromkeys("abc", 2)


def test_a_follower_that_is_behind_is_never_promoted():
    world = World(region_count=1)
    world.ask(world.regions[0], "ac")
    world.dead = {"a"}
    world.decide()
    assert (world.led, world.regions[0].in_sync) == ({"c": 1}, {"a", "c"})


@pytest.mark.parametrize("dead", ["ab", "abc"])
def test_nothing_changes_while_no_majority_could_serve(dead):
    world = World()
    world.dead = set(dead)
    assert not world.decide()


def test_a_primary_that_is_only_late_keeps_its_regions():
    assert not World().decide(Health(live=frozenset("bc"), steady=frozenset("bc")))


def test_a_draining_datanode_is_relieved_of_everything_until_it_registers_again():
    world = World()
    world.apply(drain_node={"name": "a"})
    world.settle()
    assert all(region.in_sync == {"b", "c"} for region in world.regions)
    world.join("a")
    world.settle()
    assert world.led["a"] == 2


def test_datanodes_that_all_drain_at_once_hand_nothing_over():
    world = World()
    for name in "abc":
        world.apply(drain_node={"name": name})
    assert not world.decide()


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_new_datanode_gets_its_share_a_few_regions_at_a_time(replicas):
    world = World(region_count=24, replicas=replicas)
    world.join("x")
    assert len(world.decide()) == MAX_MOVES
    assert not world.decide()
    world.settle()
    assert world.held == dict.fromkeys("abcx", 6 * replicas)
    assert world.led == dict.fromkeys("abcx", 6)


def test_databases_of_one_region_each_are_spread_over_a_new_datanode_too():
    world = World("a", region_count=1)
    for name in "efg":
        world.add_database(name, region_count=1)
    world.join("x")
    world.settle()
    assert world.held == {"a": 2, "x": 2}


def test_a_move_to_a_datanode_that_dies_is_given_up():
    world = World()
    before = world.held
    world.join("x")
    world.decide()
    world.dead = {"x"}
    world.settle()
    assert world.held == before


@pytest.mark.parametrize(("replicas", "dead"), [(1, ""), (3, ""), (3, "a")])
def test_a_retiring_datanode_ends_with_nothing_and_can_be_removed(replicas, dead):
    world = World("abcx", replicas=replicas)
    world.dead = set(dead)
    world.apply(retire_node={"name": "a"})
    world.settle()
    assert world.held.keys() == set("bcx")
    assert all(len(region.in_sync) == replicas for region in world.regions)
    world.apply(remove_node={"name": "a"})


def test_a_datanode_cannot_retire_if_its_replicas_have_nowhere_to_go():
    with pytest.raises(SemanticError, match="Add a datanode first"):
        World().apply(retire_node={"name": "a"})


def test_the_regions_of_a_removed_datanode_are_copied_to_the_next_that_joins():
    world = World()
    world.apply(remove_node={"name": "a"})
    assert (world.held, world.led) == ({"b": 6, "c": 6}, {"b": 3, "c": 3})
    world.join("x")
    world.settle()
    assert all(region.in_sync == set("bcx") for region in world.regions)


def test_an_emptied_datanode_is_out_of_sync_and_the_last_copy_cannot_be_emptied():
    world = World()
    world.join("a", store_id="second")
    world.join("b", store_id="second")
    assert {(r.primary, r.epoch, *r.in_sync) for r in world.regions} == {("c", 3, "c")}
    with pytest.raises(AlreadyExistsError, match="alone holds 6 regions"):
        world.join("c", store_id="second")
    world.settle()
    assert all(region.in_sync == set("abc") for region in world.regions)


def test_a_primarys_change_is_void_if_it_is_late_or_leaves_no_majority():
    world = World(region_count=1)
    (old,) = world.regions
    for unsound in ("a", "bc", "abx"):
        assert not world.ask(old, unsound)
    assert not world.ask(old, "ab", epoch=0)
    assert world.ask(old, "ab")
    assert world.ask(world.regions[0], "abc")
    assert not world.ask(old, "ab")


def test_a_primary_may_step_down_only_for_a_follower_that_is_in_sync():
    world = World(region_count=1)
    world.ask(world.regions[0], "ab")
    assert not world.ask(world.regions[0], "ac", successor="c")
    assert world.ask(world.regions[0], "ab", successor="b")
    assert (world.regions[0].primary, world.regions[0].epoch) == ("b", 2)


@pytest.mark.parametrize("seed", range(30))
def test_whatever_befalls_the_datanodes_only_copies_in_sync_lead_and_all_comes_to_rest(seed):
    chance, world = random.Random(seed), World("abcx")
    world.add_database("single", replicas=1, region_count=3)
    events = [
        world.join,
        world.join,
        world.dead.add,
        lambda name: world.join(name, store_id=str(chance.random())),
        lambda name: world.apply(drain_node={"name": name}),
        lambda name: world.apply(retire_node={"name": name}),
        *[lambda _: world.catch_up()] * 2,
    ]
    for name in "yz":
        world.join(name)
    events[:2] = [lambda name: world.join(name, world.state.nodes[name].store_id)] * 2
    for _ in range(60):
        with suppress(SemanticError, AlreadyExistsError):
            chance.choice(events)(chance.choice("abcxyz"))
        before = world.regions
        world.decide()
        for old, new in zip(before, world.regions, strict=True):
            assert new.primary in new.in_sync <= old.in_sync
            assert (new.epoch > old.epoch) == (new.primary != old.primary)
    for name in "abcxyz":
        events[0](name)
    world.settle()
    lasting = {name for name in "abcxyz" if not world.state.nodes[name].is_retiring}
    for database in (world.state.databases[name] for name in ("d", "single")):
        assert {len(r.in_sync & lasting) for r in database.regions} == {database.replicas}
        assert all(region.replicas == region.in_sync <= lasting for region in database.regions)
