"""How a change reaches the readers of the catalog, and what it costs among many tables."""

from dataclasses import replace

import pytest

from kalends.errors import IncompatibleError, NotFoundError, SemanticError
from kalends.v1.config_pb2 import CreateTablesRequest, GetCatalogRequest
from kalends_common.catalog import tables as tables_module
from kalends_common.catalog.catalog import Catalog, Role
from kalends_common.catalog.kinds import DynamicTable, Key, SourceBinding
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.tables import Tables
from kalends_common.catalog.types import DOUBLE, STRING
from kalends_common.catalog.versions import ClusterVersion
from kalends_confignode.state import model
from tests.confignode.commands import Log, definition, node, table
from tests.confignode.nodes import Cluster


def fetch(log, known, reads_changes=True):
    request = GetCatalogRequest(known_version=known.version, reads_changes=reads_changes)
    return log.state.catalog_for(request)


def create_tables(log, *tables):
    log.apply(create_tables={"tables": [each.to_proto() for each in tables]})


def add_column(log, name, column):
    log.apply(add_columns={"table_id": log.table(name).id, "columns": [column.to_proto()]})


def changes_of_every_kind(log):
    """Applies commands to the log, and yields after each."""
    yield log.create_database("d")
    yield log.create_table(table("raw", "d"))
    yield log.create_query(definition("inner", database="d"))
    yield create_tables(log, table("monthly"), table("brief"))
    yield log.create_query(definition("year"), sources=["monthly"])
    kind = DynamicTable("", "UTC", "", (log.table("monthly").binding(),), (), Key.SOURCE, True, "")
    draft = replace(table("dynamic"), kind=replace(kind, freshness_ms=5))
    creation = {"table": draft.to_proto(), "states": table("dynamic").to_proto()}
    yield log.apply(create_dynamic_table=creation)
    yield log.apply(publish_dynamic_table={"table_id": log.table("dynamic").id})
    yield add_column(log, "monthly", Column("site", STRING, is_tag=True))
    yield log.create_query(definition("bill"), into="monthly")
    yield add_column(log, "monthly", Column("note", STRING))
    yield log.register(node("data-2", Role.DATANODE))
    verifier = Verifier.of("password", b"0123456789abcdef", 4_096).spelled()
    yield log.apply(change_user={"name": "admin", "create": {"verifier": verifier}})
    yield log.apply(drop_table={"table_id": log.table("brief").id})
    yield log.apply(drop_dynamic_table={"table_id": log.table("dynamic").id})
    yield log.drop_query("year")
    yield log.apply(remove_node={"name": "data-2"})
    yield log.apply(drop_database={"name": "d"})


@pytest.mark.parametrize("reads_changes", [True, False])
def test_a_reader_of_any_earlier_version_is_brought_to_the_current_catalog(log, reads_changes):
    copies = [Catalog()]
    for _ in changes_of_every_kind(log):
        whole = log.state.catalog().to_proto()
        for known in copies:
            updated = known.updated(fetch(log, known, reads_changes))
            assert updated.to_proto() == whole
            ids = {*known.tables, *updated.tables}
            differing = {id_ for id_ in ids if known.tables.get(id_) != updated.tables.get(id_)}
            assert differing <= set(updated.table_ids_changed_since(known))
        copies.append(updated)


def test_a_reader_that_does_not_ask_for_changes_is_told_of_every_table(log):
    known = Catalog().updated(fetch(log, Catalog()))
    log.create_table(table("new"))
    message = fetch(log, known, reads_changes=False)
    assert not message.HasField("changes")
    assert (message.unchanged_table_ids, len(message.databases)) == ([log.table("raw").id], 1)


@pytest.mark.parametrize("cause", ["snapshot", "overflow"])
def test_a_reader_from_before_the_history_still_learns_of_a_drop(log, monkeypatch, cause):
    known = Catalog().updated(fetch(log, Catalog()))
    log.apply(drop_table={"table_id": log.table("raw").id})
    if cause == "snapshot":
        log.machine.restore(log.machine.snapshot())
    else:
        monkeypatch.setattr(model, "MAX_REMEMBERED_TABLE_CHANGES", 1)
    create_tables(log, table("a"), table("b"))
    assert [each.name for each in known.updated(fetch(log, known)).tables.values()] == ["a", "b"]


def work_of_one_more_table(siblings, monkeypatch):
    """Counts what config node and reader do for a new table, and gives the bytes that are sent."""
    log = Log()
    create_tables(log, *(table(f"t{number}") for number in range(siblings)))
    known = Catalog().updated(fetch(log, Catalog()))
    calls = []

    def count(owner, name):
        original = getattr(owner, name)

        def counted(*arguments):
            calls.append(name)
            return original(*arguments)

        patch.setattr(owner, name, counted)

    with monkeypatch.context() as patch:
        for name in ("__iter__", "__getitem__"):
            count(Tables, name)
        count(tables_module.Namespace, "__iter__")
        count(tables_module, "_index_keys")
        count(Table, "to_proto")
        count(Table, "from_proto")
        assert known.find_table(known.database("public"), "New") is None
        log.create_table(table("new"))
        message = fetch(log, known)
        updated = known.updated(message)
        assert updated.find_table(updated.database("public"), "New").name == "new"
        assert list(updated.table_ids_changed_since(known)) == [log.table("new").id]
    assert updated.databases is known.databases
    return calls, message.ByteSize()


def test_the_thousandth_table_takes_the_work_of_the_two_hundredth(monkeypatch):
    calls, sent_bytes = work_of_one_more_table(200, monkeypatch)
    assert "__iter__" not in calls
    assert work_of_one_more_table(1_000, monkeypatch) == (calls, sent_bytes)


def test_creating_tables_together_passes_over_a_name_that_is_taken(log):
    raw = log.table("raw")
    create_tables(log, table("a"), table("raw", columns=(Column("w", DOUBLE),)), table("b"))
    assert list(log.state.tables.in_database("public")) == ["raw", "a", "b"]
    assert log.table("raw") == raw


@pytest.mark.parametrize(
    ("databases", "refusal"),
    [(["public", "nowhere"], SemanticError), (["nowhere", "nowhere"], NotFoundError)],
)
def test_tables_that_are_refused_together_leave_no_trace(log, databases, refusal):
    before = log.machine.snapshot()
    with pytest.raises(refusal):
        create_tables(log, *map(table, "ab", databases))
    assert log.machine.snapshot() == before


def test_no_command_for_many_tables_enters_a_log_that_the_first_release_may_read(tmp_path):
    request = CreateTablesRequest(tables=[table("a").to_proto()])
    with (
        Cluster(tmp_path, held_at=ClusterVersion.FIRST) as cluster,
        pytest.raises(IncompatibleError, match="cluster version 2"),
    ):
        cluster.change("CreateTables", request)


def test_a_request_cannot_choose_a_columns_id(log):
    chosen = Column("v", DOUBLE, id=7)
    log.create_table(replace(table("t", columns=(chosen,)), last_column_id=9))
    add_column(log, "t", replace(chosen, name="w"))
    stored = log.table("t").stored
    assert {name: column.id for name, column in stored.items()} == {"v": 1, "w": 2}


def test_a_query_stays_bound_to_the_columns_that_its_source_had(log):
    log.create_query(definition("q"))
    add_column(log, "raw", Column("later", DOUBLE))
    log.machine.restore(log.machine.snapshot())
    raw, (source,) = log.table("raw"), log.state.queries["public.q"].sources
    assert source == SourceBinding(raw.id, (1, 2))
    assert [column.name for column in raw.columns_seen_by(source)] == ["time", "v"]
