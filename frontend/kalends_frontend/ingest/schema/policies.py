"""Keeps InfluxDB's retention policies in separate tables, as in InfluxDB each has its own points.

A table belongs to the first policy that writes to it. If `cpu` belongs to `autogen`, lines for
`cpu` under `weekly` go to the table `weekly.cpu`. A table that SQL or the first release made starts
with no policy, so the first write that names one goes into it, whichever that is.
"""

from collections.abc import Callable

from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.versions import ClusterVersion

DEFAULT_POLICY = "autogen"
"""The policy of lines that name none."""


def in_force(catalog: Catalog, policy: str) -> str:
    """Returns the retention policy to write under: `policy`, or "" to ignore policies.

    They are ignored below the cluster version `DECLARED_KEYS`, since a node of the first release
    would not store a table's policy.
    """
    return policy if catalog.has_reached(ClusterVersion.DECLARED_KEYS) else ""


def table_name(measurement: str, policy: str, owner_of: Callable[[str], str]) -> str:
    """Returns the table for a measurement under a policy.

    `owner_of` gives a table's policy, or "" for none.
    """
    name = measurement
    while policy and owner_of(name) not in ("", policy):
        name = f"{policy}.{name}"
    return name


def owners_in(catalog: Catalog, database: Database) -> Callable[[str], str]:
    """Returns the `owner_of` function that `table_name` needs, for one database."""
    tables = catalog.tables_in(database)
    return lambda name: tables[name].retention_policy if name in tables else ""
