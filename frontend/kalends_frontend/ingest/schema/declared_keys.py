"""Decides which key a new table gets, whether a write may widen a key, and which cluster version
that needs.
"""

from collections.abc import Sequence

from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.versions import ClusterVersion


def is_ambiguous(columns: Sequence[Column], to_come: int = 0) -> bool:
    """Returns whether a new table of these columns must keep every row, unless it is given a
    primary key.

    A time and one value make a series. With several values and no tag, any might be what tells two
    rows apart. `to_come` counts the fields that will be added once their types are known.
    """
    has_time = any(column.name == TIME for column in columns)
    return has_time and len(columns) + to_come > 2 and not any(column.is_tag for column in columns)


def creation_warnings(table: Table) -> list[str]:
    """Returns the warning for whoever creates a table that keeps every row, or else no warning."""
    if not table.keeps_every_row:
        return []
    return [
        f"{names.quote(table.name)} has no key, so it keeps every row: one that is written twice "
        "is stored twice. For a correction to replace a row, create the table with TAG columns "
        "or a PRIMARY KEY."
    ]


def why_no_new_tag(table: Table) -> str | None:
    """Returns why a write may not add a tag to the table, to follow the tag's name, or None if it
    may.
    """
    name = names.quote(table.name)
    if table.keeps_every_row:
        return f"cannot be a tag of {name}, which keeps every row. Give it as a field."
    if any(column.is_required for column in table.primary_key):
        return (
            f"is not in the primary key of {name}. Give it as a field, or widen the key with "
            "ALTER TABLE ... ADD COLUMN ... TAG."
        )
    return None


def check_version(catalog: Catalog, table: Table) -> None:
    """Refuses, until the cluster version allows it, a table that a node of the first release would
    misread.
    """
    if table.keeps_every_row:
        what = "A table with neither a TAG nor a PRIMARY KEY keeps every row, which"
        catalog.require(ClusterVersion.DECLARED_KEYS, what)
    for column in table.columns:
        if not column.is_plain:
            name = names.quote(column.name)
            what = f"The PRIMARY KEY, NOT NULL, DEFAULT or bare DECIMAL of {name}"
            catalog.require(ClusterVersion.DECLARED_KEYS, what)
