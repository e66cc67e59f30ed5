"""What a datanode does for a new catalog that says which tables have changed."""

from dataclasses import replace

import pytest

from kalends_common.catalog.catalog import CatalogChanges
from kalends_common.catalog.tables import Tables
from tests.datanode.rig import METER, REGION, catalog_of

TABLES = [replace(METER, id=id_, name=f"t{id_}") for id_ in range(1, 51)]


@pytest.fixture
def region(rig):
    rig.follow(catalog_of(*TABLES, version=2))
    region = rig.store.open(REGION).region
    for table in TABLES:
        region.table(table)
    return region


def versions_in(region):
    return {store.schema.id: store.schema.version for store in region.contents()}


def test_only_the_tables_that_changed_are_looked_up(rig, region, monkeypatch):
    looked_up, look_up = set(), Tables.__getitem__

    def noted(tables, table_id):
        looked_up.add(table_id)
        return look_up(tables, table_id)

    newer = catalog_of(replace(TABLES[0], version=3), *TABLES[2:], version=3)
    with monkeypatch.context() as patch:
        patch.setattr(Tables, "__getitem__", noted)
        rig.follow(replace(newer, changes=CatalogChanges(2, {1, 2}, is_only_tables=True)))
    assert looked_up <= {1, 2}
    assert versions_in(region) == {1: 3} | dict.fromkeys(range(3, 51), 1)


def test_changes_that_begin_after_the_known_version_are_not_trusted_to_be_all(rig, region):
    newer = catalog_of(replace(TABLES[0], version=4), *TABLES[2:], version=4)
    rig.follow(replace(newer, changes=CatalogChanges(3, {1}, is_only_tables=True)))
    assert versions_in(region) == {1: 4} | dict.fromkeys(range(3, 51), 1)
