"""The rules for which datanode leads a region, and which are in sync.

The primary is always in sync, a new primary always has a greater epoch, and a datanode is in sync
only because the region's primary said so. Each change names the version of the region that it was
meant for, so one that comes late is void.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from kalends.v1 import placement_pb2
from kalends_common.catalog.catalog import Database, Region
from kalends_confignode.state.model import ConfigState
from kalends_confignode.state.placement import RegionLoad


def change_in_sync(
    state: ConfigState, changes: Iterable[placement_pb2.ChangeInSyncRequest.Change]
) -> None:
    """Applies what regions' primaries ask for: a new in-sync set, or another replica as primary.

    A change is ignored if the region's epoch or version has moved on, or if it is unsafe.
    """
    by_region = {change.region_id: change for change in changes}

    def changed(database: Database, region: Region) -> Region | None:
        change = by_region.get(region.id)
        if change is None or (change.epoch, change.version) != (region.epoch, region.version):
            return None
        wanted = replace(region, in_sync=frozenset(change.in_sync))
        trusted = wanted.in_sync - region.in_sync
        if change.successor:
            if trusted:
                return None
            wanted = replace(wanted, primary=change.successor, epoch=region.epoch + 1)
            trusted = frozenset([change.successor])
        if not _is_sound(database, region, wanted):
            return None
        return None if any(state.nodes[name].is_draining for name in trusted) else wanted

    _change_each(state, changed)


def reassign(state: ConfigState, decisions: Iterable[placement_pb2.Reassignment]) -> None:
    """Applies the leader's decisions to promote, add or remove replicas.

    A decision is ignored if the region's version has moved on, or if it is unsafe. It can never add
    a replica to the in-sync set, which only the region's primary may do.
    """
    by_region = {decision.region_id: decision for decision in decisions}

    def changed(database: Database, region: Region) -> Region | None:
        decision = by_region.get(region.id)
        if decision is None or decision.version != region.version:
            return None
        wanted = replace(
            region,
            primary=decision.primary,
            epoch=region.epoch if decision.primary == region.primary else region.epoch + 1,
            replicas=frozenset(decision.replicas),
            in_sync=frozenset(decision.in_sync),
        )
        is_possible = wanted.in_sync <= region.in_sync and wanted.replicas <= state.nodes.keys()
        return wanted if is_possible and _is_sound(database, region, wanted) else None

    _change_each(state, changed)


def restart(state: ConfigState, name: str) -> None:
    """Starts a new epoch in each region that a restarted datanode leads.

    The new process has forgotten what the last one sent.
    """

    def changed(database: Database, region: Region) -> Region | None:
        return replace(region, epoch=region.epoch + 1) if region.primary == name else None

    _change_each(state, changed)


def held_only_by(state: ConfigState, name: str) -> list[Region]:
    """Returns the regions whose acknowledged writes no other datanode is known to have."""
    regions = (region for database in state.databases.values() for region in database.regions)
    return [region for region in regions if region.in_sync == {name}]


def lose_copies(state: ConfigState, name: str, *, stays: bool) -> None:
    """Removes a datanode that has lost its data from the in-sync set of every region.

    It must not be alone in any of those sets. If it `stays`, it remains a replica and catches up.
    Each of its regions gets a new epoch, which makes the primary forget how far it had come.
    """
    led = RegionLoad.led(state.databases.values())

    def changed(database: Database, region: Region) -> Region | None:
        if name not in region.replicas:
            return None
        in_sync = region.in_sync - {name}
        primary = led.idlest(database, in_sync) if region.primary == name else region.primary
        led.shift(database, [region.primary], [primary])
        replicas = region.replicas if stays else region.replicas - {name}
        return Region(region.id, primary, region.epoch + 1, replicas, in_sync)

    _change_each(state, changed)


def _is_sound(database: Database, old: Region, new: Region) -> bool:
    """Returns whether a region may change from `old` to `new`.

    The primary must be in sync, and only replicas may be. The in-sync set must be a majority of the
    replicas, or else have lost nobody.
    """
    return (
        new.primary in new.in_sync
        and new.in_sync <= new.replicas
        and (len(new.in_sync) >= database.majority or new.in_sync >= old.in_sync)
    )


def _change_each(state: ConfigState, changed: Callable[[Database, Region], Region | None]) -> None:
    """Replaces each region with what `changed` returns for it, unless that is None.

    If any region changes, the catalog's version rises by one.
    """
    version = state.version + 1
    for database in state.databases.values():
        regions = []
        for old in database.regions:
            new = changed(database, old)
            regions.append(old if new is None else replace(new, version=version))
        if tuple(regions) != database.regions:
            state.put_database(replace(database, regions=tuple(regions)))
            state.version = version
