"""Decides which key a new table gets, whether a write may widen a key, and which cluster version
that needs.
"""

from collections.abc import Sequence

from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.versions import ClusterVersion


def is_ambiguous(columns: Sequence[Column], to_come: int = 0) -> bool:
    """Returns whether a new table has `time`, no tag, and two or more other columns.

    Such a table gets no key unless one is declared, and keeps every row: any of those columns might
    be what tells two rows at one time apart. With only one, `time` is the key. `to_come` counts
    further fields, which will be added once their types are known.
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
    """Returns why a write may not add a tag to the table, or None if it may.

    The text is the rest of an error message that starts with the tag's name.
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
    """Raises if the table needs a newer cluster version than the cluster has reached.

    It needs `DECLARED_KEYS` if it keeps every row, or has a PRIMARY KEY, NOT NULL, DEFAULT or bare
    DECIMAL, since a node of the first release would misread those.
    """
    if table.keeps_every_row:
        what = "A table with neither a TAG nor a PRIMARY KEY keeps every row, which"
        catalog.require(ClusterVersion.DECLARED_KEYS, what)
    for column in table.columns:
        if not column.is_plain:
            name = names.quote(column.name)
            what = f"The PRIMARY KEY, NOT NULL, DEFAULT or bare DECIMAL of {name}"
            catalog.require(ClusterVersion.DECLARED_KEYS, what)
