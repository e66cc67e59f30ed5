"""Where a database's regions start out, and which region holds a table that lives in only one."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Self

from kalends.errors import UnavailableError
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Database, Region, Role
from kalends_confignode.state.model import ConfigState

REGIONS_PER_DATANODE = 2
DEFAULT_REPLICAS = 3


class RegionLoad:
    """How many regions each datanode holds or leads, in each database and in all.

    Datanodes are compared first within the database, so that its queries use every datanode, and
    then by their totals.
    """

    def __init__(self) -> None:
        self.total: Counter[str] = Counter()
        self._by_database: Counter[tuple[int, str]] = Counter()

    @classmethod
    def held(cls, databases: Iterable[Database]) -> Self:
        """Counts the replicas that each datanode holds."""
        load = cls()
        for database in databases:
            load.shift(database, [], (name for r in database.regions for name in r.replicas))
        return load

    @classmethod
    def led(cls, databases: Iterable[Database]) -> Self:
        """Counts the regions that each datanode is the primary of."""
        load = cls()
        for database in databases:
            load.shift(database, [], (region.primary for region in database.regions))
        return load

    def shift(self, database: Database, sources: Iterable[str], targets: Iterable[str]) -> None:
        """Counts one region less for each datanode in `sources`, and one more for `targets`."""
        for datanodes, step in ((sources, -1), (targets, 1)):
            for name in datanodes:
                self.total[name] += step
                self._by_database[database.id, name] += step

    def idlest(self, database: Database, datanodes: Iterable[str]) -> str:
        return min(datanodes, key=lambda name: (self._of(database, name), name))

    def busiest(self, database: Database, datanodes: Iterable[str]) -> str:
        return max(datanodes, key=lambda name: (self._of(database, name), name))

    def is_evened_by(self, database: Database, source: str, target: str) -> bool:
        """Returns whether moving a region from the datanode `source` to `target` evens their loads.

        It does if the target, with one more, would still have less than the source has now.
        """
        own, total = self._of(database, target)
        return (own + 1, total + 1) < self._of(database, source)

    def _of(self, database: Database, name: str) -> tuple[int, int]:
        return self._by_database[database.id, name], self.total[name]


def lasting_datanodes(state: ConfigState) -> set[str]:
    """Returns the names of the registered datanodes that are not retiring."""
    nodes = state.nodes.values()
    return {node.name for node in nodes if node.role.plays(Role.DATANODE) and not node.is_retiring}


def place_regions(state: ConfigState, database: Database, live: Collection[str]) -> Database:
    """Returns the database with new regions, each on the datanodes that hold the fewest.

    A datanode that is not among `live` is chosen only for want of others.
    """
    datanodes = lasting_datanodes(state)
    default_replicas = DEFAULT_REPLICAS if len(datanodes) >= DEFAULT_REPLICAS else 1
    replicas = database.replicas or default_replicas
    if len(datanodes) < replicas:
        raise UnavailableError(
            f"{names.quote(database.name)} keeps each row on {replicas} of the datanodes, and "
            f"{len(datanodes)} have joined the cluster. Start one with `kalends datanode`, and try "
            "again."
        )
    database = replace(database, replicas=replicas)
    up = {name for name in datanodes if name in live and not state.nodes[name].is_draining}
    held, led = RegionLoad.held(state.databases.values()), RegionLoad.led(state.databases.values())
    regions = []
    for _ in range(database.region_count or REGIONS_PER_DATANODE * len(datanodes)):
        holders: frozenset[str] = frozenset()
        while len(holders) < replicas:
            holders |= {held.idlest(database, up - holders or datanodes - holders)}
        primary = led.idlest(database, holders & up or holders)
        in_sync = holders & up if len(holders & up) >= database.majority else holders
        regions.append(Region(state.new_id(), primary, replicas=holders, in_sync=in_sync))
        held.shift(database, [], holders)
        led.shift(database, [], [primary])
    return replace(database, regions=tuple(regions))


def home_region(database: Database, table_count: int, live: Collection[str]) -> int:
    """Returns the id of the region for a new table that lives in only one.

    `table_count` is the number of tables in the database, so successive tables get successive
    regions. Regions whose primary is among the `live` datanodes are preferred.
    """
    regions = [region for region in database.regions if region.primary in live] or database.regions
    return regions[table_count % len(regions)].id
