"""What a real config node refuses of any gRPC client that asks for a continuous query."""

import grpc
import pytest

from kalends.errors import IncompatibleError, SemanticError
from kalends.v1 import catalog_pb2, config_pb2
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration, Precision
from kalends_common.catalog.catalog import Database
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import STRING
from kalends_common.catalog.versions import DIALECT, ClusterVersion
from kalends_confignode.service import query_checks
from tests.confignode.commands import DAY, HOUR, SECOND, definition, instant, revising, table
from tests.confignode.nodes import Cluster, request

MARKER = "duration_encoding_version"
STRUCTURED = ["every_duration", "start_offset_duration", "end_offset_duration", "boundary_explicit"]
LEGACY = ["every_interval", "start_time_offset", "end_time_offset"]


def edited(message, clear=(), **fields):
    for field in [*clear, *fields]:
        message.ClearField(field)
    message.MergeFrom(config_pb2.CreateContinuousQueryRequest(**fields))
    return message


def monthly(*clear, **fields):
    return edited(request("q", "1mo"), clear, **fields)


def hourly(*clear, **fields):
    return edited(request("q", "1h"), clear, **fields)


REFUSALS = [
    *((monthly(field), f"lacks {field}") for field in STRUCTURED),
    (monthly(*STRUCTURED), "lacks every_duration"),
    (monthly(MARKER), "structured durations and no"),
    *(
        (hourly(MARKER, *(set(STRUCTURED) - {field})), "structured durations and no")
        for field in STRUCTURED
    ),
    (hourly(MARKER, *STRUCTURED), "flattened a month"),
    *((hourly(**{MARKER: version}), f"{version} is unknown") for version in (-1, 0, 3)),
    (edited(request("q", "1cd"), every_interval=DAY), "a calendar query has 0"),
    (edited(request("q", "1h", "1cd1h"), every_interval=HOUR), "a calendar query has 0"),
    (request("q", "1mo-1cd"), "every_duration has a negative part"),
    (request("q", "1cd", "48h"), "incomparable"),
    (request("q", "1cw", "1mo"), "incomparable"),
    (request("q", f"{MAX_TICKS}cd"), "overflow"),
    (request("q", "1cd", f"{MAX_TICKS}cd"), "overflow"),
    (edited(request("q", "1h", "1cd1h"), **{MARKER: 1}), "start_offset_duration has a day_part"),
    *((hourly(**{field: 5}), f"{field} is 5") for field in LEGACY),
    (hourly("every_interval"), "every_interval is 0"),
    *((monthly(**{field: 30 * DAY}), "a calendar query has 0") for field in LEGACY),
    (edited(request("q", "1h", "1mo1h"), every_interval=HOUR), "a calendar query has 0"),
    (request("q", "-1mo"), "negative"),
    (request("q", "1mo-1d"), "negative"),
    (request("q", "1h", "1h", "-1h"), "negative"),
    (monthly(delay=-1), "negative"),
    (request("q", "0s", "1h"), "positive"),
    (request("q", "999ms"), "continuous_query_minimum_every_interval"),
    (request("q", "1mo", "30d"), "incomparable"),
    (request("q", "1mo", "2mo", "1mo40d"), "incomparable"),
    (request("q", "1mo", "1y", "12mo"), "not greater"),
    (request("q", "2mo", "1mo"), "less than EVERY"),
    (request("q", "400y"), "overflow"),
    (request("q", f"{MAX_TICKS}mo"), "overflow"),
    (request("q", "1mo", f"{MAX_TICKS}mo"), "overflow"),
    (request("q", f"{MAX_TICKS}ns"), "overflow"),
    (request("q", boundary=MAX_TICKS, boundary_explicit=True), "overflow"),
    (monthly(delay=MAX_TICKS), "overflow"),
    (monthly(zone_id="Europe/Berln"), "Europe/Berlin"),
    (monthly(timeout_policy=7), "timeout_policy 7"),
    *((monthly(cq_id=text), "database.name") for text in ("q", "public.", ".q")),
    (monthly(cq_id="public.a\0b"), "NUL"),
    (monthly("query_body"), "query_body is empty"),
    (request("q", into="raw"), "from itself"),
    (monthly(close_after={"month_part": 1, "day_part": -1}), "CLOSE AFTER cannot be negative"),
    (monthly(close_after={"month_part": MAX_TICKS}), "shorter CLOSE AFTER"),
    (monthly(close_after={"non_month_duration": MAX_TICKS}), "shorter CLOSE AFTER"),
    (edited(request("q", "1h", "2h"), close_after={}), "overlap"),
    (edited(request("q", "1mo", "1mo2d", "1d"), close_after={}), "overlap"),
]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("wire")) as cluster:
        yield cluster.furnish()


@pytest.mark.parametrize(("message", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_a_bad_request_is_an_invalid_argument_and_changes_nothing(cluster, message, words):
    before = cluster.catalog(), cluster.queries()
    with pytest.raises(grpc.RpcError) as refusal:
        cluster.stub().CreateContinuousQuery(message)
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert words in refusal.value.details()
    assert (cluster.catalog(), cluster.queries()) == before


@pytest.mark.parametrize(
    "durations",
    [("1mo",), ("1y",), ("1mo3d", "2mo3d", "1mo"), ("30d",), ("1cw",), ("1h", "1mo2cd1h", "1cd")],
)
def test_a_good_request_needs_no_header_and_is_stored_as_it_was_sent(cluster, durations):
    message = request("q", *durations, boundary=7, boundary_explicit=True, delay=SECOND)
    cluster.stub().CreateContinuousQuery(message)
    assert cluster.status("q").query.definition == message
    cluster.drop("q")


def test_an_implicit_boundary_is_stored_as_the_default_origin_whatever_was_sent(cluster):
    cluster.create(request("q", boundary=7, zone="europe/berlin"))
    stored = ContinuousQuery.from_proto(cluster.status("q").query.definition)
    assert (stored.zone, stored.boundary) == ("Europe/Berlin", -HOUR)
    assert not stored.boundary_explicit
    cluster.drop("q")


def test_a_request_without_a_zone_gets_its_databases():
    read = query_checks.read(monthly("zone_id"), query_checks.Limits())
    settled, _ = query_checks.resolve(read, Database("public", time_zone="Asia/Tokyo"), SECOND, 0)
    assert settled.zone == "Asia/Tokyo"


@pytest.mark.parametrize(("late_ns", "first"), [(-1, 649), (0, 649), (1, 650)])
def test_the_first_occurrence_is_the_first_at_or_after_the_creation_time(late_ns, first):
    now_ns = instant("2024-02-01T00:00:00Z") + late_ns
    assert (
        query_checks.resolve(definition("q", delay=DAY), Database("d"), SECOND, now_ns)[1] == first
    )


@pytest.mark.parametrize("precision", Precision)
def test_the_minimum_every_is_the_same_length_of_time_in_every_precision(precision):
    database, minimum_ns = Database("d", precision), query_checks.parse_minimum_every("2s")
    query_checks.resolve(definition("q", "2s", precision=precision), database, minimum_ns, 0)
    with pytest.raises(SemanticError, match="is 2s"):
        query_checks.resolve(
            definition("q", "1999ms", precision=precision), database, minimum_ns, 0
        )


@pytest.mark.parametrize(
    ("every", "least_ns", "shown"),
    [
        ("1mo", 28 * DAY - 36 * HOUR, "26d12h"),
        ("1cd", 12 * HOUR, "12h"),
        ("1cw", 156 * HOUR, "6d12h"),
    ],
)
def test_a_calendar_unit_counts_as_its_least_length_against_the_minimum(every, least_ns, shown):
    query_checks.resolve(definition("q", every), Database("d"), least_ns, 0)
    with pytest.raises(SemanticError, match=f"as little as {shown}"):
        query_checks.resolve(definition("q", every), Database("d"), least_ns + 1, 0)


def test_a_query_is_stored_in_the_lowest_version_that_carries_it(cluster):
    cluster.create(monthly(**{MARKER: 2}))
    assert cluster.status("q").query.definition.duration_encoding_version == 1
    cluster.drop("q")


def test_a_client_that_names_no_dialect_gets_todays(cluster):
    cluster.create(monthly("dialect"))
    assert cluster.status("q").query.definition.dialect == DIALECT
    cluster.drop("q")


def test_an_index_that_would_not_fit_is_refused():
    ancient = definition("q", "1ns", boundary=MIN_TICKS, boundary_explicit=True)
    with pytest.raises(SemanticError, match="nearer BOUNDARY"):
        query_checks.resolve(ancient, Database("d"), 1, instant("2024-01-01T00:00:00Z"))


@pytest.mark.parametrize("text", ["0s", "1mo"])
def test_the_minimum_itself_must_be_positive_and_fixed(text):
    with pytest.raises(SemanticError, match=text):
        query_checks.parse_minimum_every(text)


def test_windows_that_are_only_shifted_can_close(cluster):
    cluster.create(request("closing", "1mo", "1mo1d", "1d", close_after=Duration(days=5)))
    stored = ContinuousQuery.from_proto(cluster.status("closing").query.definition)
    assert stored.close_after == Duration(days=5)
    cluster.drop("closing")


def test_only_a_well_formed_revision_or_part_is_stored(cluster):
    cluster.create(request("revised"))
    query = cluster.status("revised").query

    def revise(source_ids=query.source_ids, **rest):
        message = revising(query.definition.cq_id, query.token, source_ids, **rest)
        cluster.change("ReviseContinuousQuery", message)

    def add_part(role):
        message = config_pb2.AddPartsRequest(table_id=query.target_id, token=query.token)
        message.parts.append(table("p").to_proto())
        message.parts[0].part_role = role
        cluster.change("AddParts", message)

    before = cluster.catalog()
    for bad, words in [
        ({"body": " "}, "query_body is empty"),
        ({"source_ids": []}, "missing or repeated"),
        ({"source_ids": [*query.source_ids] * 2}, "missing or repeated"),
        ({"fields": [Column("site", STRING, is_tag=True)]}, "only fields"),
        ({"fields": [Column("note", STRING, is_required=True)]}, "only fields"),
        ({"fields": [Column("note", STRING)] * 2}, "two columns"),
    ]:
        with pytest.raises(SemanticError, match=words):
            revise(**bad)
    for role in (catalog_pb2.Table.NAMED_BY_OWNER, catalog_pb2.Table.ADJUSTMENTS, 99):
        with pytest.raises(SemanticError, match="cannot be asked for"):
            add_part(role)
    assert cluster.catalog() == before

    add_part(catalog_pb2.Table.PERIODS)
    added = cluster.catalog().tables[-1]
    assert (added.owner_id, added.part_role) == (query.target_id, catalog_pb2.Table.PERIODS)
    revise(fields=[Column("note", STRING)])
    (revision,) = cluster.status("revised").query.revisions
    assert (revision.first_index, revision.dialect) == (5, DIALECT)
    cluster.drop("revised")


def test_nothing_about_closing_or_parts_enters_a_log_that_the_first_release_may_read(tmp_path):
    with Cluster(tmp_path, held_at=ClusterVersion.FIRST) as cluster:
        for method, message in [
            ("CreateContinuousQuery", monthly(close_after={})),
            ("ReviseContinuousQuery", revising("public.q", 1, [1])),
            ("AddParts", config_pb2.AddPartsRequest()),
        ]:
            with pytest.raises(IncompatibleError, match="cluster version 2"):
                cluster.change(method, message)
