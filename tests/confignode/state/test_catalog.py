from collections import Counter
from dataclasses import replace

import pytest

from kalends.errors import (
    AlreadyExistsError,
    IncompatibleError,
    NotFoundError,
    SemanticError,
    UnavailableError,
)
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import DOUBLE, STRING
from tests.confignode.commands import Log, definition, node, table

THREE = ("data-1", "data-2", "data-3")


def primaries(log, database):
    return Counter(region.primary for region in log.state.databases[database].regions)


def test_only_the_first_founding_mints_the_cluster_id(log):
    log.apply(found_cluster={"cluster_id": "another"})
    assert (log.state.cluster_id, list(log.state.databases)) == ("ours", ["public"])


def test_a_database_gets_two_regions_for_each_datanode_with_its_first_table():
    log = Log(THREE)
    log.create_database("d")
    assert log.state.databases["d"].regions == ()
    log.create_table(table("t", "d"))
    assert primaries(log, "d") == dict.fromkeys(THREE, 2)
    regions = log.state.databases["d"].regions
    log.register(node("data-4", Role.DATANODE))
    log.create_table(table("u", "d"))
    assert log.state.databases["d"].regions == regions


def test_regions_go_to_the_least_loaded_datanodes():
    log = Log(THREE)
    for name in "abc":
        log.create_database(name, region_count=1)
        log.create_table(table("t", name))
    assert [primaries(log, name) for name in "abc"] == [{name: 1} for name in THREE]


def test_regions_avoid_a_datanode_that_is_down():
    log = Log(THREE)
    log.create_database("d")
    log.create_table(table("t", "d"), live=["data-1", "data-3"])
    assert primaries(log, "d") == {"data-1": 3, "data-3": 3}


def test_without_a_datanode_a_table_is_refused_with_the_remedy():
    log = Log(datanodes=())
    before = log.machine.snapshot()
    with pytest.raises(UnavailableError, match="kalends datanode"):
        log.create_table(table("t"))
    assert log.machine.snapshot() == before


def test_lookup_tables_have_home_regions_and_take_turns(log):
    columns = (Column("site", STRING, is_tag=True),)
    homes = {log.create_table(table(name, columns=columns)).home_region for name in "ab"}
    assert homes == {region.id for region in log.state.databases["public"].regions}
    assert log.table("raw").home_region is None


def test_a_request_cannot_choose_a_tables_id_home_or_writer(log):
    made = log.create_table(
        replace(table("t"), id=1, home_region=2, kind=QueryTarget("q", token=3))
    )
    assert (made.id, made.home_region, made.writer_token) == (log.state.last_id, None, 0)
    assert not made.writer


def test_an_id_is_not_reused_even_after_a_snapshot(log):
    first = log.create_table(table("t"))
    log.apply(drop_table={"table_id": first.id})
    log.machine.restore(log.machine.snapshot())
    assert log.create_table(table("t")).id > first.id


def test_a_tables_version_is_that_of_its_last_change(log):
    other = log.create_table(table("other"))
    columns = [Column("w", DOUBLE).to_proto()]
    answer = log.apply(add_columns={"table_id": log.table("raw").id, "columns": columns})
    assert log.table("raw").version == answer.catalog_version == other.version + 1
    assert log.table("other") == other


def test_one_existing_column_refuses_all_the_new_ones(log):
    columns = [Column(name, DOUBLE).to_proto() for name in ("w", "v")]
    with pytest.raises(AlreadyExistsError, match='"v"'):
        log.apply(add_columns={"table_id": log.table("raw").id, "columns": columns})
    assert "w" not in log.table("raw").by_name


def test_taken_and_unknown_names_are_refused(log):
    with pytest.raises(AlreadyExistsError, match="raw"):
        log.create_table(table("raw"))
    with pytest.raises(AlreadyExistsError, match="public"):
        log.create_database("public")
    with pytest.raises(NotFoundError, match="nowhere"):
        log.create_table(table("t", "nowhere"))
    with pytest.raises(NotFoundError, match="999"):
        log.apply(drop_table={"table_id": 999})
    with pytest.raises(NotFoundError, match="data-1"):
        log.apply(remove_node={"name": "data-2"})


def test_dropping_a_database_takes_only_its_own_tables_and_queries(log):
    log.create_database("d")
    log.create_table(table("raw", "d"))
    log.create_query(definition("q", database="d"))
    log.create_query(definition("q"))
    log.apply(drop_database={"name": "d"})
    assert list(log.state.queries) == ["public.q"]
    assert {t.database for t in log.state.tables.values()} == {"public"}


def test_the_default_database_cannot_be_dropped(log):
    with pytest.raises(SemanticError, match="default"):
        log.apply(drop_database={"name": "public"})


def test_registering_again_moves_the_version_only_if_something_changed(log):
    same = node("data-9", Role.DATANODE, store_id="first")
    version = log.register(same, "ours").catalog_version
    assert log.register(same, "ours").catalog_version == version
    assert log.register(replace(same, address="127.0.0.1:2")).catalog_version == version + 1


def test_a_node_of_another_cluster_is_refused(log):
    with pytest.raises(IncompatibleError, match="theirs"):
        log.register(node("data-2", Role.DATANODE), "theirs")


@pytest.mark.parametrize("name", ["data-1", "config-2"])
def test_a_name_cannot_pass_to_another_role(log, name):
    log.members |= {"config-2"}
    with pytest.raises(AlreadyExistsError, match=f"REMOVE NODE {name}"):
        log.register(node(name, Role.FRONTEND))


def test_an_emptied_datanode_cannot_pass_for_one_that_holds_regions(log):
    with pytest.raises(AlreadyExistsError, match="another data directory"):
        log.register(node("data-1", Role.DATANODE, store_id="second"))
    log.register(node("data-2", Role.DATANODE, store_id="first"))
    log.register(node("data-2", Role.DATANODE, store_id="second"))
    assert log.state.nodes["data-2"].store_id == "second"


def test_a_datanode_that_holds_regions_cannot_be_removed(log):
    with pytest.raises(SemanticError, match="2 regions"):
        log.apply(remove_node={"name": "data-1"})
