"""The catalog's tables: their column ids, and the indexes that find them."""

from dataclasses import replace

import pytest

from kalends.errors import SemanticError
from kalends_common.catalog.kinds import BaseTable, HiddenPart, QueryTarget, read_bindings
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.tables import Tables
from kalends_common.catalog.types import DOUBLE

COLUMNS = tuple(Column(name, DOUBLE) for name in "abc")


def table(table_id, name, **fields):
    return Table("d", name, COLUMNS, 1, id=table_id, **fields).with_fresh_column_ids()


def test_the_id_of_a_column_that_has_gone_is_not_given_again():
    whole = table(1, "t")
    narrowed = Table.from_proto(replace(whole, columns=whole.columns[1:2]).to_proto())
    grown = narrowed.with_new_columns([Column("c", DOUBLE)])
    assert [(column.name, column.id) for column in grown.columns] == [("b", 2), ("c", 4)]
    assert [column.name for column in grown.columns_seen_by(whole.binding())] == ["b"]


def test_the_name_in_a_file_maps_to_its_columns_id():
    read = Table.from_proto(Table("d", "t", (Column("v", DOUBLE, id=2),), 1).to_proto())
    assert read.stored["v"].id == 2


def test_bound_columns_take_precedence_over_the_first_releases_count():
    binding = replace(table(5, "t").binding(), column_ids=(2, 4))
    assert read_bindings([5], [binding.to_proto()], [2]) == (binding,)
    assert read_bindings([5], [], [2])[0].column_ids == (1, 2)


def test_a_change_leaves_the_earlier_collection_and_its_indexes_as_they_were():
    source, target = table(1, "source"), table(2, "target", kind=QueryTarget("q", (1,), 7))
    part = table(3, "target", kind=HiddenPart(2, "q", 7))
    before = Tables([source, target, part])
    after = before.changed(put=[replace(target, kind=BaseTable())], dropped_ids=[3, 99])
    assert (before.readers_of(1), before.parts_of(2)) == ([target], [part])
    assert (before.derived(), before.in_database("d")["target"]) == ([target], target)
    assert (after.readers_of(1), after.parts_of(2), after.derived()) == ([], [], [])
    assert list(after) == [1, 2]


def test_tables_are_listed_in_order_of_id():
    tables = Tables(table(id_, f"t{id_}") for id_ in range(100, 0, -1))
    assert list(tables) == list(range(1, 101))
    assert list(tables.in_database("d")) == [f"t{id_}" for id_ in range(1, 101)]


def test_a_name_is_found_exactly_or_else_in_any_case_that_is_unambiguous():
    named = Tables([table(1, "mW"), table(2, "MW"), table(3, "Site")]).in_database("d")
    assert (named.find("MW").id, named.find("site").id, named.find("other")) == (2, 3, None)
    assert "site" not in named
    with pytest.raises(SemanticError, match="ambiguous"):
        named.find("mw")
