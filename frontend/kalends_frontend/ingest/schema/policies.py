"""Keeps InfluxDB's retention policies apart, since there each has its own points.

A table belongs to the first policy that writes to it. Until then it belongs to none, whether SQL
made it or a release that kept no policies, so its writers go on into it whichever they name.
"""

from collections.abc import Callable

from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.versions import ClusterVersion

DEFAULT_POLICY = "autogen"
"""The policy of lines that name none."""


def in_force(catalog: Catalog, policy: str) -> str:
    """The policy, or "" while an older node would forget whose a table is."""
    return policy if catalog.has_reached(ClusterVersion.DECLARED_KEYS) else ""


def table_name(measurement: str, policy: str, owner_of: Callable[[str], str]) -> str:
    """The table for this policy's points. `owner_of` gives a table's policy, or "" for none."""
    name = measurement
    while policy and owner_of(name) not in ("", policy):
        name = f"{policy}.{name}"
    return name


def owners_in(catalog: Catalog, database: Database) -> Callable[[str], str]:
    tables = catalog.tables_in(database)
    return lambda name: tables[name].retention_policy if name in tables else ""
