"""Decides what should next change about each region's primary and replicas.

A region moves by gaining a replica and then losing one. Nothing records a move but that extra
replica, and which replica leaves is decided only once the new one is in sync.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kalends.v1 import placement_pb2
from kalends_common.catalog.catalog import Catalog, Database, Region, Role
from kalends_confignode.placement.failure_detector import Health
from kalends_confignode.state.placement import RegionLoad

MAX_MOVES = 4
"""At most this many regions move at once, since each is copied between datanodes that also serve.
"""


def plan(catalog: Catalog, health: Health) -> Iterator[Region]:
    """Yields the new value of each region whose primary, replicas or in-sync set should change.

    A region gets one change at a time, the first of these that applies: a failover, the end of a
    move, a replacement replica, a move to even the load, or an idler primary.
    """
    planner = _Planner(catalog, health)
    waiting = [(db, region) for db in catalog.databases.values() for region in db.regions]
    steps = (
        planner.fail_over,
        planner.end_move,
        planner.replace_replica,
        planner.balance_replicas,
        planner.balance_primaries,
    )
    for step in steps:
        unchanged = []
        for database, region in waiting:
            if (wanted := step(database, region)) == region:
                unchanged.append((database, region))
            else:
                planner.note(database, region, wanted)
                yield wanted
        waiting = unchanged


def reassignments(wanted: Iterable[Region]) -> placement_pb2.Reassignments:
    """Returns the message that gives these regions their new primaries and replicas."""
    return placement_pb2.Reassignments(
        reassignments=[
            placement_pb2.Reassignment(
                region_id=region.id,
                version=region.version,
                primary=region.primary,
                replicas=sorted(region.replicas),
                in_sync=sorted(region.in_sync),
            )
            for region in wanted
        ]
    )


class _Planner:
    """The steps of a plan.

    Each returns a region as it should be, or unchanged if it does not apply.
    """

    def __init__(self, catalog: Catalog, health: Health) -> None:
        nodes = [node for node in catalog.nodes.values() if node.role.plays(Role.DATANODE)]
        draining = {node.name for node in nodes if node.is_draining}
        self._retiring = {node.name for node in nodes if node.is_retiring}
        self._dead = health.dead
        # One that has stopped since may be starting again, with the whole cluster.
        self._stopping = draining & health.live
        self._live = health.live - draining
        self._steady = health.steady - draining - self._retiring
        self._held = RegionLoad.held(catalog.databases.values())
        self._led = RegionLoad.led(catalog.databases.values())
        self._moves = sum(
            _is_moving(database, region) and region.primary in self._live
            for database in catalog.databases.values()
            for region in database.regions
        )
        self._had_no_moves = not self._moves

    def note(self, database: Database, old: Region, new: Region) -> None:
        """Counts a decided change in the datanodes' loads, so that later decisions allow for it."""
        self._held.shift(database, old.replicas - new.replicas, new.replicas - old.replicas)
        self._led.shift(database, [old.primary], [new.primary])
        if new.replicas > old.replicas:
            self._moves += 1

    def fail_over(self, database: Database, region: Region) -> Region:
        """Replaces a primary that is dead or stopping with a live replica that is in sync.

        That needs a majority of the replicas to be live. Stopping datanodes also leave the in-sync
        set, as do dead ones when the primary changes, provided that a majority stays in it.
        """
        gone = self._stopping
        if region.primary in self._dead | gone:
            candidates = region.in_sync & self._live
            if not candidates or len(region.replicas & self._live) < database.majority:
                return region
            region = replace(region, primary=self._new_primary(database, candidates))
            # At other times a dead follower is left to the primary, which may still reach it.
            gone = gone | self._dead
        kept = region.in_sync - gone
        return replace(region, in_sync=kept) if len(kept) >= database.majority else region

    def end_move(self, database: Database, region: Region) -> Region:
        """Drops one replica of a region that has one too many, once all are live and in sync.

        A replica that is out of sync, and dead or retiring, is dropped without waiting.
        """
        if not _is_moving(database, region):
            return region
        behind = region.replicas - region.in_sync
        if never_in_sync := behind & (self._dead | self._retiring):
            leaving = min(never_in_sync, key=lambda name: (name not in self._retiring, name))
        elif behind or not region.replicas <= self._live:
            return region
        else:
            leaving = self._held.busiest(
                database, region.replicas & self._retiring or region.replicas
            )
        kept = region.in_sync - {leaving}
        primary = self._new_primary(database, kept) if leaving == region.primary else region.primary
        return replace(region, primary=primary, replicas=region.replicas - {leaving}, in_sync=kept)

    def replace_replica(self, database: Database, region: Region) -> Region:
        """Adds a replica in place of one whose datanode is retiring or was removed."""
        is_short = len(region.replicas - self._retiring) < database.replicas
        spare = self._steady - region.replicas
        can_copy = region.in_sync & self._live and self._moves < MAX_MOVES
        if not (is_short and spare and can_copy) or _is_moving(database, region):
            return region
        return replace(region, replicas=region.replicas | {self._held.idlest(database, spare)})

    def balance_replicas(self, database: Database, region: Region) -> Region:
        """Starts to move a healthy region from a busier datanode to an idler one."""
        spare = self._steady - region.replicas
        is_sound = region.replicas == region.in_sync <= self._steady
        if not (spare and is_sound and self._had_no_moves and self._moves < MAX_MOVES):
            return region
        source = self._held.busiest(database, region.replicas)
        target = self._held.idlest(database, spare)
        if not self._held.is_evened_by(database, source, target):
            return region
        self._held.shift(database, [source], [])
        return replace(region, replicas=region.replicas | {target})

    def balance_primaries(self, database: Database, region: Region) -> Region:
        """Makes an idler replica the primary, such as one whose datanode has come back."""
        candidates = region.in_sync & self._steady
        # Another primary would start a copy again from the beginning.
        is_copying = (region.replicas - region.in_sync) & self._live
        if not candidates or is_copying or not region.in_sync <= self._live:
            return region
        candidate = self._led.idlest(database, candidates)
        is_better = self._led.is_evened_by(database, region.primary, candidate)
        return replace(region, primary=candidate) if is_better else region

    def _new_primary(self, database: Database, candidates: frozenset[str]) -> str:
        return self._led.idlest(database, candidates - self._retiring or candidates)


def _is_moving(database: Database, region: Region) -> bool:
    return len(region.replicas) > database.replicas
