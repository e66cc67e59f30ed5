"""A scan's messages mean the same in this process as after a trip through protobuf."""

from dataclasses import fields

import pyarrow as pa

from kalends.v1 import datanode_pb2 as pb
from kalends_common.calendar.ranges import TimeRange
from kalends_common.plan.fragments import Fragment
from kalends_common.plan.scans import ScanRequest, ScanResponse, ScanStats


def test_a_request_arrives_whole_but_for_its_schema():
    fragment = Fragment((TimeRange(1, 2),), columns=("v",))
    table = pb.TableVersion(id=3, version=4)
    sent = ScanRequest(table, [5, 6], fragment, "query", [7], "pin", 8, True, pa.schema([]))
    assert ScanRequest.from_proto(sent.to_proto()) == sent._replace(schema=None)


def test_every_kind_of_response_arrives_whole():
    batch = pa.record_batch({"v": [1, None, 3], "s": ["a", "b", None]}).slice(1)
    stats = ScanStats(*range(1, len(fields(ScanStats)) + 1))
    for sent in (
        ScanResponse(batch, pb.CommitProgress(applied={1: 2})),
        ScanResponse(stats=stats, offsets={1: 9}, filters={2: pb.FilterStats(rows_saved=3)}),
        ScanResponse(stats=ScanStats()),
        ScanResponse(uncovered=TimeRange(0, 0)),
    ):
        got = ScanResponse.from_proto(sent.to_proto(), batch.schema)
        assert got._replace(offsets=dict(got.offsets), filters=dict(got.filters)) == sent


def test_no_statistic_of_the_protocol_is_left_out():
    assert {each.name for each in fields(ScanStats)} == set(pb.ScanStats.DESCRIPTOR.fields_by_name)
