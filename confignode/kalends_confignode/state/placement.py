"""Where a database's regions start out, and which holds a table that lives in only one."""

from collections.abc import Collection
from dataclasses import replace

from kalends.errors import UnavailableError
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Database, Region, Role
from kalends_confignode.state.load import Load
from kalends_confignode.state.model import State

REGIONS_PER_DATANODE = 2
DEFAULT_REPLICAS = 3


def lasting_datanodes(state: State) -> set[str]:
    nodes = state.nodes.values()
    return {node.name for node in nodes if node.role.plays(Role.DATANODE) and not node.is_retiring}


def place_regions(state: State, database: Database, live: Collection[str]) -> Database:
    """Each goes to the idlest datanodes, and to one that is down only for want of others."""
    datanodes = lasting_datanodes(state)
    replicas = database.replicas or (DEFAULT_REPLICAS if len(datanodes) >= DEFAULT_REPLICAS else 1)
    if len(datanodes) < replicas:
        raise UnavailableError(
            f"{names.quote(database.name)} keeps each row on {replicas} of the datanodes, and "
            f"{len(datanodes)} have joined the cluster. Start one with `kalends datanode`, and try "
            "again."
        )
    database = replace(database, replicas=replicas)
    up = {name for name in datanodes if name in live and not state.nodes[name].is_draining}
    held, led = Load.held(state.databases.values()), Load.led(state.databases.values())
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
    """Successive tables get successive regions."""
    regions = [region for region in database.regions if region.primary in live] or database.regions
    return regions[table_count % len(regions)].id
