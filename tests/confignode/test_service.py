"""One real config node, called over gRPC."""

import threading
import time
from dataclasses import replace

import grpc
import pytest

from kalends.errors import (
    DataError,
    IncompatibleError,
    LimitError,
    NotFoundError,
    SemanticError,
    UnavailableError,
)
from kalends.v1 import config_pb2
from kalends_common import rpc
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import DOUBLE
from kalends_common.limits import Limits
from kalends_confignode.cluster import liveness
from tests.confignode.commands import SECOND, node, table
from tests.confignode.nodes import Cluster, eventually, request


def create_database(**fields):
    return "CreateDatabase", config_pb2.CreateDatabaseRequest(database=fields)


def create_table(**column_type):
    message = table("t").to_proto()
    message.columns.add(name="c", type=column_type)
    return "CreateTable", config_pb2.CreateTableRequest(table=message)


def add_columns(cluster, *names):
    columns = [Column(name, DOUBLE).to_proto() for name in names]
    return config_pb2.AddColumnsRequest(table_id=cluster.catalog().tables[0].id, columns=columns)


def test_what_could_not_be_stored_is_refused_before_it_is_replicated(lone):
    before = lone.catalog()
    for call, kind, words in [
        (create_database(name="a.b"), SemanticError, "dot"),
        (create_database(name=""), SemanticError, "empty"),
        (create_database(name="d" * 256), LimitError, "max_name_bytes"),
        (create_database(name="d", precision="s"), SemanticError, "precision"),
        (create_database(name="d", time_zone="Mars"), SemanticError, "time zone"),
        (create_database(name="d", region_count=1_025), LimitError, "max_regions"),
        (create_table(kind=99), SemanticError, "type"),
        (create_table(kind="NULL"), SemanticError, "no type"),
        (create_table(kind="DECIMAL", digits=39), SemanticError, "38"),
        (("CreateTable", config_pb2.CreateTableRequest()), SemanticError, "empty"),
        (("AddColumns", add_columns(lone, "w", "w")), SemanticError, "two columns"),
        (("AddColumns", config_pb2.AddColumnsRequest(table_id=99)), NotFoundError, "99"),
        (
            ("RegisterNode", config_pb2.RegisterNodeRequest(node={"name": "n"})),
            SemanticError,
            "role",
        ),
        (("CreateContinuousQuery", request("q", database="d")), NotFoundError, "database"),
        (("CreateContinuousQuery", request("q", source="none")), NotFoundError, "none"),
        (("Heartbeat", config_pb2.HeartbeatRequest(name="n")), NotFoundError, "registered"),
    ]:
        with pytest.raises(kind, match=words):
            lone.change(*call)
    assert lone.catalog() == before


def test_added_columns_count_towards_the_tables_limit(tmp_path):
    with Cluster(tmp_path, limits=Limits(max_columns=4)) as cluster:
        cluster.furnish().change("AddColumns", add_columns(cluster, "a", "b"))
        with pytest.raises(LimitError, match="max_columns"):
            cluster.change("AddColumns", add_columns(cluster, "c"))


def test_columns_added_at_once_cannot_pass_the_limit_together(tmp_path):
    with Cluster(tmp_path, limits=Limits(max_columns=4)) as cluster:
        cluster.furnish()
        requests = [add_columns(cluster, name) for name in "abcdef"]
        calls = [cluster.stub().AddColumns.future(message) for message in requests]
        assert [call.code() for call in calls].count(grpc.StatusCode.OK) == 2


def test_a_reader_is_sent_only_the_tables_that_changed(lone):
    known = lone.catalog()
    lone.change("CreateTable", config_pb2.CreateTableRequest(table=table("new").to_proto()))
    reply = lone.stub().GetCatalog(config_pb2.GetCatalogRequest(known_version=known.version))
    assert [t.name for t in reply.tables] == ["new"]
    assert reply.unchanged_table_ids == [known.tables[0].id]


def test_a_change_sent_again_under_its_id_gets_its_first_answer(lone):
    stub = lone.stub()
    for call, message in [
        (stub.AddColumns, add_columns(lone, "w")),
        (stub.CreateContinuousQuery, request("q")),
    ]:
        header = [(rpc.REQUEST_ID_KEY, type(message).__name__)]
        first = call(message, metadata=header)
        assert call(message, metadata=header) == first
        assert lone.catalog().version == first.catalog_version
        with pytest.raises(grpc.RpcError) as refusal:
            call(message)
        assert refusal.value.code() is grpc.StatusCode.ALREADY_EXISTS


def test_a_retry_that_is_overtaken_by_its_first_try_gets_that_answer(lone):
    header, answers = [(rpc.REQUEST_ID_KEY, "one")], []

    def let_the_other_win(message):
        lone.frontend.before_describing = lambda message: None
        answers.append(lone.stub().CreateContinuousQuery(message, metadata=header))
        raise SemanticError("The target has a writer.")

    lone.frontend.before_describing = let_the_other_win
    assert [lone.stub().CreateContinuousQuery(request("q"), metadata=header)] == answers


@pytest.mark.slow
def test_the_barrier_holds_for_a_node_that_is_down_until_it_is_removed(lone):
    lone.add_frontend("old", encoding=0).member.leave()
    eventually(lambda: not lone.nodes()["old"].is_up)
    with pytest.raises(grpc.RpcError) as refusal:
        lone.stub().CreateContinuousQuery(request("q"))
    assert refusal.value.code() is grpc.StatusCode.FAILED_PRECONDITION
    assert "REMOVE NODE old" in refusal.value.details()
    lone.create(request("fixed", "30d"))
    lone.remove("old")
    lone.create(request("q"))
    assert len(lone.queries()) == 2


def test_a_query_that_a_registered_node_cannot_read_never_enters_the_log(lone, tmp_path):
    lone.register(replace(lone.frontend.member.node, name="old", max_duration_encoding=0))
    with pytest.raises(IncompatibleError, match="REMOVE NODE old"):
        lone.create(request("unreadable"))
    lone.create(request("readable", "1h"))
    (journal,) = (path.read_bytes() for path in tmp_path.rglob("journal"))
    assert (b"public.readable" in journal, b"public.unreadable" in journal) == (True, False)


def test_the_barrier_holds_for_a_node_that_joins_between_the_two_checks(lone):
    old = replace(lone.frontend.member.node, name="old", max_duration_encoding=0)
    lone.frontend.before_describing = lambda _: lone.register(old)
    with pytest.raises(IncompatibleError, match="REMOVE NODE old"):
        lone.create(request("q"))
    assert lone.queries() == []
    assert [t.name for t in lone.catalog().tables] == ["raw"]


def test_a_node_that_is_up_cannot_be_removed_nor_can_the_last_config_node(lone, monkeypatch):
    monkeypatch.setattr(liveness, "SILENCE_S", 600)
    with pytest.raises(SemanticError, match="frontend-1 is up"):
        lone.remove("frontend-1")
    with pytest.raises(SemanticError, match="last config node"):
        lone.remove("config-1")
    assert set(lone.nodes()) == {"config-1", "data-1", "frontend-1"}


def test_version_1_survives_a_restart_and_keeps_an_older_reader_out(lone):
    lone.create(request("q", "1mo3d", "2mo3d", "1mo", zone="Europe/Berlin"))
    before, cluster_id = lone.status("q"), lone.catalog().cluster_id
    lone.frontend.stop()
    with pytest.raises(IncompatibleError, match="--max-duration-encoding"):
        lone.restart_alone(encoding=0)
    lone.restart_alone()
    assert (lone.status("q"), lone.catalog().cluster_id) == (before, cluster_id)
    stored = before.query.definition
    assert (stored.every_interval, stored.start_time_offset, stored.end_time_offset) == (0, 0, 0)


def test_create_asks_another_frontend_and_says_so_if_there_is_none(lone):
    second = lone.add_frontend("frontend-2")
    lone.frontend.stop_answering()
    lone.create(request("q"))
    second.stop_answering()
    with pytest.raises(UnavailableError, match="No frontend"):
        lone.create(request("r"))


def test_occurrences_run_in_order_and_the_status_follows_them(lone):
    def fail(run):
        raise DataError("A row lies outside the window.")

    lone.frontend.before_running = fail
    created_ns = time.time_ns()
    version = lone.create(request("q", "1s")).catalog_version
    failing = eventually(lambda: (s := lone.status("q")).state == "retrying" and s)
    assert failing.last_error == "A row lies outside the window."
    assert not failing.HasField("last_success_ns")
    first = failing.query.next_index
    assert first * SECOND >= created_ns

    lone.frontend.before_running = lambda run: None
    well = eventually(lambda: (s := lone.status("q")).query.next_index >= first + 2 and s)
    assert well.last_error == ""
    assert (first + 1) * SECOND <= well.last_success_ns <= time.time_ns()
    for index, run in enumerate(lone.frontend.runs[:2], first):
        assert (run.index, run.timeout_ms, run.catalog_version) == (index, 1_000, version)
        assert (run.start_time, run.end_time) == ((index - 1) * SECOND, index * SECOND)
    assert lone.catalog().version == version


@pytest.mark.slow
def test_a_run_that_hangs_is_shown_as_late_and_holds_up_no_other_query(lone):
    release = threading.Event()
    lone.callback(release.set)
    lone.frontend.before_running = lambda run: (
        "slow" in run.query.definition.cq_id and release.wait()
    )
    lone.create(request("slow", "1s"))
    lone.create(request("quick", "1s"))
    eventually(lambda: lone.status("slow").state == "late")
    eventually(lambda: lone.frontend.runs_of("quick"))
    assert lone.frontend.runs_of("slow") == []


def test_runs_move_off_a_frontend_that_is_up_and_does_not_answer(lone):
    second = lone.add_frontend("frontend-2")
    lone.frontend.stop_answering()
    lone.create(request("q", "1s"))
    assert eventually(lambda: second.runs_of("q"))


def test_idle_queries_cost_no_thread(lone):
    before = threading.active_count()
    for number in range(100):
        lone.create(request(f"q{number}"))
    assert {status.state for status in lone.queries()} == {"scheduled"}
    assert threading.active_count() < before + 25


def test_a_node_that_moves_is_listed_at_its_new_address(lone):
    moved = replace(node("data-1", Role.DATANODE, store_id="first"), address="127.0.0.1:2")
    lone.register(moved)
    assert lone.nodes()["data-1"].node == moved.to_proto()
