"""The writer against scripted datanodes, over real gRPC."""

import socket
import threading
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa
import pytest

from kalends import errors
from kalends.v1 import datanode_pb2, datanode_pb2_grpc
from kalends_common import rpc
from kalends_common.calendar import Duration
from kalends_common.catalog import types
from kalends_common.catalog.catalog import Catalog, Database, Node, Region, Role
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import Column, Retention, Table
from kalends_common.catalog.tables import Tables
from kalends_common.cluster.member import Member
from kalends_common.limits import Limits
from kalends_common.writes.fingerprint import Fingerprint
from kalends_common.writes.rows import Rows
from kalends_frontend.cluster import failover
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.ingest.delivery.dispatcher import WriteContext
from kalends_frontend.ingest.delivery.writer import RowWriter
from kalends_frontend.ingest.lines.writer import LineWriter
from kalends_frontend.settings import Settings

TABLE = Table(
    "d", "m", (Column("time", types.TIMESTAMP), Column("site", types.STRING, True)), 1, id=1
)
ROWS = Rows.from_columns(
    TABLE, {"time": pa.array(range(100)), "site": pa.array([f"s{n}" for n in range(100)])}
)
CENTURY = Retention(Duration(months=1_200))
LOSE_THE_ANSWER = object()


class Datanode(datanode_pb2_grpc.DatanodeServiceServicer):
    """Does what `script` says to each request in turn, and stores the rest."""

    def __init__(self):
        self.script, self.writes = [], []
        self._lock = threading.Lock()

    def Write(self, request, context):
        with self._lock:
            step = self.script.pop(0) if self.script else None
            if isinstance(step, Exception):
                raise step
            self.writes.append(request)
        if step is LOSE_THE_ANSWER:
            context.cancel()
        return datanode_pb2.WriteRowsResponse()

    def times(self):
        parts = [part for request in self.writes for part in request.regions]
        return {time for part in parts for time in Rows.from_proto(part.rows).time.tolist()}


class Setting:
    def __init__(self, stack):
        self.datanodes, self._nodes = {"a": Datanode(), "b": Datanode()}, {}
        for name, datanode in self.datanodes.items():
            server = rpc.Server("127.0.0.1:0")
            register = datanode_pb2_grpc.add_DatanodeServiceServicer_to_server
            server.add("DatanodeService", register, datanode)
            server.start()
            stack.callback(server.stop, 0)
            self._nodes[name] = server.address
        # Bound and not listening, so connections are refused and no one else can take the port.
        closed = stack.enter_context(socket.socket())
        closed.bind(("127.0.0.1", 0))
        self._nodes["down"] = f"127.0.0.1:{closed.getsockname()[1]}"
        member = Member("frontend", Role.FRONTEND, "", [self._nodes["down"]])
        member.is_connected = False
        stack.callback(member.leave)
        self.member = member
        self.writer = RowWriter(Cluster(member))

    def catalog(self, *primaries, version=1, table=TABLE, replicas=frozenset()):
        regions = tuple(
            Region(number, name, 1, replicas, replicas) for number, name in enumerate(primaries, 1)
        )
        nodes = {n: Node(n, Role.DATANODE, at, "", "", 1) for n, at in self._nodes.items()}
        database = Database("d", regions=regions, replicas=len(replicas) or 1)
        return Catalog(version, "", nodes, {"d": database}, Tables([table]))

    def write(self, *primaries, table=TABLE, request_id="the-id", body=b"", **options):
        write_context = WriteContext(request_id, Fingerprint.of(body))
        catalog = replace(self.catalog(*primaries), **options)
        with write_context.reporting_unknown_outcome():
            self.writer.write(catalog, table, ROWS, write_context)


@pytest.fixture
def setting(monkeypatch):
    monkeypatch.setattr(failover, "_RECONNECT_TIMEOUT_S", 0.2)
    with ExitStack() as stack:
        yield Setting(stack)


def test_each_datanode_gets_one_call_with_its_regions_rows(setting):
    setting.write("a", "b", "a", "b")
    a, b = setting.datanodes.values()
    assert [[part.region_id for part in w.regions] for w in a.writes + b.writes] == [[1, 3], [2, 4]]
    assert sorted([*a.times(), *b.times()]) == list(range(100))


def test_a_table_with_a_home_region_is_written_there_alone(setting):
    setting.write("a", "b", table=replace(TABLE, home_region=2))
    assert [len(datanode.times()) for datanode in setting.datanodes.values()] == [0, 100]


def test_a_lost_answer_is_retried_under_the_same_id(setting):
    a, b = setting.datanodes.values()
    a.script = [LOSE_THE_ANSWER]
    setting.write("a", "b")
    assert [write.request_id for write in a.writes] == ["the-id", "the-id"]
    assert len(b.writes) == 1


def test_an_answer_that_stays_lost_gives_the_request_id(setting):
    setting.datanodes["a"].script = [LOSE_THE_ANSWER] * 100
    with pytest.raises(errors.OutcomeUnknownError, match="request_id = the-id"):
        setting.write("a")


def test_a_write_that_was_never_sent_is_unavailable_and_names_the_region(setting):
    with pytest.raises(errors.UnavailableError, match="region 1"):
        setting.write("down")


def test_a_write_is_partial_only_until_the_datanode_is_known_to_be_down(setting):
    with pytest.raises(errors.OutcomeUnknownError, match=r"region 2.*the-id"):
        setting.write("a", "down")
    with pytest.raises(errors.UnavailableError, match="region 2"):
        setting.write("a", "down", request_id="another")
    assert len(setting.datanodes["a"].writes) == 1


def test_only_the_rows_of_a_failed_primary_go_to_its_successor(setting):
    replicas = frozenset(["a", "b", "down"])
    setting.member.catalog = setting.catalog("a", "b", version=2, replicas=replicas)
    a, b = setting.datanodes.values()
    b.script = [rpc.StaleCatalogError("Not yet."), errors.OutcomeUnknownError("Not committed.")]
    setting.write("a", "down", databases=setting.catalog("a", "down", replicas=replicas).databases)
    assert [write.request_id for write in a.writes + b.writes] == ["the-id", "the-id"]
    assert sorted([*a.times(), *b.times()]) == list(range(100))


def test_a_changed_table_passes_up_at_once(setting):
    setting.member.catalog = setting.catalog("a", version=2, table=replace(TABLE, version=2))
    setting.datanodes["a"].script = [rpc.StaleCatalogError("Stale.")]
    with pytest.raises(rpc.StaleCatalogError):
        setting.write("a", "a")
    assert not setting.datanodes["a"].writes


def test_rows_stored_under_a_stale_catalog_count_when_the_next_plan_fails(setting):
    setting.member.catalog = setting.catalog("a", version=2, table=replace(TABLE, version=2))
    setting.datanodes["a"].script = [rpc.StaleCatalogError("Stale.")]
    with pytest.raises(rpc.StaleCatalogError):
        setting.writer.write(
            setting.catalog("a", "b"), TABLE, ROWS, WriteContext("the-id", Fingerprint.of(b""))
        )
    setting.member.catalog = Catalog()
    with pytest.raises(errors.OutcomeUnknownError):
        setting.write("down", "down")


@pytest.mark.parametrize("kind", [errors.BusyError, errors.DataError, errors.InternalError])
def test_any_refusal_after_other_rows_were_stored_is_an_unknown_outcome(setting, kind):
    setting.datanodes["b"].script = [kind("The cause.")]
    with pytest.raises(errors.OutcomeUnknownError, match=r"The cause.*the-id"):
        setting.write("a", "b")


def test_a_datanode_says_whether_some_of_its_regions_took_their_rows(setting):
    setting.datanodes["a"].script = [errors.BusyError("Full."), rpc.PartlyStoredError("Full.")]
    with pytest.raises(errors.BusyError):
        setting.write("a", "a")
    with pytest.raises(errors.OutcomeUnknownError, match=r"Full.*the-id"):
        setting.write("a", "a")


def test_a_datanode_of_the_first_release_may_refuse_after_one_region_took_its_rows(setting):
    setting.datanodes["a"].script = [errors.UnavailableError("The log failed.")] * 2
    with pytest.raises(errors.UnavailableError):
        setting.write("a", cluster_version=1)
    with pytest.raises(errors.OutcomeUnknownError, match=r"The log failed.*the-id"):
        setting.write("a", "a", cluster_version=1)


def test_an_id_that_comes_with_other_rows_for_another_datanode_is_refused(setting):
    setting.write("a", body=b"first")
    with pytest.raises(errors.DataError, match="the-id"):
        setting.write("b", body=b"second")
    assert not setting.datanodes["b"].writes


def test_lines_that_have_expired_by_a_datanodes_clock_are_bad_and_the_rest_are_stored(setting):
    table = replace(TABLE, columns=(*TABLE.columns, Column("v", types.DOUBLE)))
    setting.member.catalog = setting.catalog("a", table=replace(table, retention=CENTURY))
    setting.member.refresh = lambda *_: setting.member.catalog
    setting.datanodes["a"].script = [rpc.ExpiredError("Too old.", 5)]
    lines = LineWriter(Cluster(setting.member), setting.writer, Limits())
    outcome = lines.write(b"m v=1 4\nm v=2 9000000000", Settings("d"), 1)
    assert (outcome.stored, [line for line, _ in outcome.refusals.first]) == (1, [1])
    assert setting.datanodes["a"].times() == {9_000_000_000}


def test_the_target_of_a_continuous_query_is_not_written(setting):
    with pytest.raises(errors.SemanticError, match="monthly"):
        setting.write("a", table=replace(TABLE, kind=QueryTarget("monthly")))
