"""What should next change about each region. The catalog holds no plans: a region with a replica
too many is moving, and which one leaves is decided once the new one is in sync.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from kalends.v1 import placement_pb2
from kalends_common.catalog.catalog import Catalog, Database, Region, Role
from kalends_confignode.placement.vigil import Health
from kalends_confignode.state.load import Load

MAX_MOVES = 4
"""At once, since each copies a whole region between datanodes that are also serving."""


def plan(catalog: Catalog, health: Health) -> Iterator[Region]:
    """The regions that should change, as they should become. Each takes its most urgent step."""
    planner = _Planner(catalog, health)
    waiting = [(db, region) for db in catalog.databases.values() for region in db.regions]
    steps = (
        planner.rescue,
        planner.end_move,
        planner.replenish,
        planner.spread,
        planner.hand_back,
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
    def __init__(self, catalog: Catalog, health: Health) -> None:
        nodes = [node for node in catalog.nodes.values() if node.role.plays(Role.DATANODE)]
        draining = {node.name for node in nodes if node.is_draining}
        self._retiring = {node.name for node in nodes if node.is_retiring}
        self._dead = health.dead
        # One that has stopped since may be starting again, with the whole cluster.
        self._stopping = draining & health.live
        self._live = health.live - draining
        self._steady = health.steady - draining - self._retiring
        self._held = Load.held(catalog.databases.values())
        self._led = Load.led(catalog.databases.values())
        self._moves = sum(
            _is_moving(database, region) and region.primary in self._live
            for database in catalog.databases.values()
            for region in database.regions
        )
        self._was_still = not self._moves

    def note(self, database: Database, old: Region, new: Region) -> None:
        self._held.shift(database, old.replicas - new.replicas, new.replicas - old.replicas)
        self._led.shift(database, [old.primary], [new.primary])
        self._moves += new.replicas > old.replicas

    def rescue(self, database: Database, region: Region) -> Region:
        """Takes the lead from a datanode that is dead or stopping, if the rest could serve."""
        gone = self._stopping
        if region.primary in self._dead | gone:
            heirs = region.in_sync & self._live
            if not heirs or len(region.replicas & self._live) < database.majority:
                return region
            region = replace(region, primary=self._heir(database, heirs))
            # At other times a dead backup is left to the primary, which may still reach it.
            gone = gone | self._dead
        kept = region.in_sync - gone
        return replace(region, in_sync=kept) if len(kept) >= database.majority else region

    def end_move(self, database: Database, region: Region) -> Region:
        if not _is_moving(database, region):
            return region
        behind = region.replicas - region.in_sync
        if hopeless := behind & (self._dead | self._retiring):
            leaver = min(hopeless, key=lambda name: (name not in self._retiring, name))
        elif behind or not region.replicas <= self._live:
            return region
        else:
            leaver = self._held.busiest(
                database, region.replicas & self._retiring or region.replicas
            )
        kept = region.in_sync - {leaver}
        primary = self._heir(database, kept) if leaver == region.primary else region.primary
        return replace(region, primary=primary, replicas=region.replicas - {leaver}, in_sync=kept)

    def replenish(self, database: Database, region: Region) -> Region:
        """Finds a replica in place of one that is retiring or was removed."""
        is_short = len(region.replicas - self._retiring) < database.replicas
        spare = self._steady - region.replicas
        can_copy = region.in_sync & self._live and self._moves < MAX_MOVES
        if not (is_short and spare and can_copy) or _is_moving(database, region):
            return region
        return replace(region, replicas=region.replicas | {self._held.idlest(database, spare)})

    def spread(self, database: Database, region: Region) -> Region:
        """Starts to move a sound region from a busier datanode to an idler one."""
        spare = self._steady - region.replicas
        is_sound = region.replicas == region.in_sync <= self._steady
        if not (spare and is_sound and self._was_still and self._moves < MAX_MOVES):
            return region
        source = self._held.busiest(database, region.replicas)
        target = self._held.idlest(database, spare)
        if not self._held.is_evened_by(database, source, target):
            return region
        self._held.shift(database, [source], [])
        return replace(region, replicas=region.replicas | {target})

    def hand_back(self, database: Database, region: Region) -> Region:
        """Gives the lead to an idler backup, such as one that has come back."""
        heirs = region.in_sync & self._steady
        # Another primary would start a copy again from the beginning.
        is_copying = (region.replicas - region.in_sync) & self._live
        if not heirs or is_copying or not region.in_sync <= self._live:
            return region
        heir = self._led.idlest(database, heirs)
        is_better = self._led.is_evened_by(database, region.primary, heir)
        return replace(region, primary=heir) if is_better else region

    def _heir(self, database: Database, heirs: frozenset[str]) -> str:
        return self._led.idlest(database, heirs - self._retiring or heirs)


def _is_moving(database: Database, region: Region) -> bool:
    return len(region.replicas) > database.replicas
