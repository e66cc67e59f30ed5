import pytest

from kalends.errors import IncompatibleError
from kalends.v1.config_pb2 import CreateContinuousQueryRequest
from kalends_common.calendar import Duration, Precision
from kalends_common.catalog.catalog import Node, Role
from kalends_common.catalog.continuous import ContinuousQuery, Policy, check_barrier

NONE, HOUR, MONTH, DAY = Duration(), Duration(ticks=3_600_000), Duration(months=1), Duration(days=1)


def query(every, start_offset=None, end_offset=NONE, **rest):
    return ContinuousQuery("db", "a.b", every, start_offset or every, end_offset, **rest)


def nodes(role, encoding):
    return {"n": Node("n", role, "127.0.0.1:1", "0.1.0", "2026a", encoding)}


@pytest.mark.parametrize(
    ("definition", "needs", "marker", "legacy"),
    [
        (query(HOUR, HOUR * 3, HOUR * 2), 0, 1, (3_600_000, 10_800_000, 7_200_000)),
        (query(MONTH), 1, 1, (0, 0, 0)),
        (query(HOUR, MONTH + HOUR, HOUR), 1, 1, (0, 0, 0)),
        (query(MONTH, MONTH + DAY, policy=Policy.DISCARD, delay=3), 2, 2, (0, 0, 0)),
    ],
)
def test_a_request_has_its_marker_and_never_approximates(definition, needs, marker, legacy):
    sent = CreateContinuousQueryRequest.FromString(definition.to_proto().SerializeToString())
    assert (definition.encoding_version, sent.duration_encoding_version) == (needs, marker)
    assert (sent.every_interval, sent.start_time_offset, sent.end_time_offset) == legacy
    assert sent.HasField("end_offset_duration")
    assert sent.HasField("boundary_explicit")
    assert ContinuousQuery.from_proto(sent) == definition


def test_version_0_is_fixed_durations_from_its_own_boundary():
    stored = CreateContinuousQueryRequest(
        cq_id="db.a.b", every_interval=HOUR.ticks, start_time_offset=HOUR.ticks, boundary_time=5
    )
    assert ContinuousQuery.from_proto(stored) == query(
        HOUR, boundary=5, boundary_explicit=True, dialect=0
    )


def test_a_boundary_that_was_not_given_is_the_default_origin():
    assert query(MONTH, boundary=5, zone="+01:00").schedule(Precision.MS).boundary == -HOUR.ticks
    assert query(MONTH, boundary=5, boundary_explicit=True).schedule(Precision.MS).boundary == 5


@pytest.mark.parametrize("role", [Role.CONFIGNODE, Role.FRONTEND, Role.STANDALONE])
def test_the_barrier_names_a_node_that_is_too_old(role):
    check_barrier(query(MONTH), nodes(role, 1), members=["n"])
    with pytest.raises(IncompatibleError, match="REMOVE NODE n"):
        check_barrier(query(MONTH), nodes(role, 0))
    with pytest.raises(IncompatibleError, match="encoding 2"):
        check_barrier(query(DAY), nodes(role, 1))


def test_the_barrier_concerns_neither_datanodes_nor_fixed_queries():
    check_barrier(query(MONTH), nodes(Role.DATANODE, 0))
    check_barrier(query(HOUR), nodes(Role.FRONTEND, 0), members=["unknown"])
    with pytest.raises(IncompatibleError, match="REMOVE NODE unknown"):
        check_barrier(query(MONTH), {}, members=["unknown"])
