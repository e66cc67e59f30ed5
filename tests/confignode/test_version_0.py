"""Against a frozen `.proto`, Raft log and snapshot from before durations had months."""

import shutil
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from kalends.v1.config_state_pb2 import ConfigSnapshot
from kalends_common.files.disk import Disk
from kalends_confignode.raft.journal import RaftJournal
from tests.confignode.commands import DAY, HOUR, instant
from tests.confignode.nodes import Cluster, eventually, request

FROZEN = Path(__file__).parent / "version_0"
BOUNDARY = instant("2024-01-01T00:00:00+01:00")


@pytest.fixture(scope="module")
def old_request(tmp_path_factory):
    """The message class, in a pool of its own, since today's has the same name."""
    compiled = tmp_path_factory.mktemp("version_0") / "descriptors"
    arguments = [f"--proto_path={FROZEN}", f"--descriptor_set_out={compiled}", "request.proto"]
    assert protoc.main(["protoc", *arguments]) == 0
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file[0])
    descriptor = pool.FindMessageTypeByName("kalends.v1.CreateContinuousQueryRequest")
    return message_factory.GetMessageClass(descriptor)


def test_an_old_sender_is_refused(lone, old_request):
    month = 30 * DAY
    sent = old_request(
        cq_id="public.q", every_interval=month, start_time_offset=month, query_body="SELECT"
    )
    with grpc.insecure_channel(lone.peers["config-1"]) as channel:
        create = channel.unary_unary("/kalends.v1.ConfigService/CreateContinuousQuery")
        with pytest.raises(grpc.RpcError) as refusal:
            create(sent.SerializeToString())
    assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "flattened" in refusal.value.details()
    assert lone.queries() == []


def test_an_old_reader_finds_a_fixed_query_exactly_and_a_calendar_one_as_zeros(lone, old_request):
    def as_read(name):
        old = old_request.FromString(lone.status(name).query.definition.SerializeToString())
        return old.every_interval, old.start_time_offset, old.end_time_offset

    lone.create(request("fixed", "1h", "3h", "1h"))
    lone.create(request("calendar", "1h", "1mo3h", "1h"))
    assert as_read("fixed") == (HOUR, 3 * HOUR, HOUR)
    assert as_read("calendar") == (0, 0, 0)


def test_the_frozen_snapshot_holds_a_query_without_a_marker(tmp_path):
    journal = RaftJournal(
        Disk(), shutil.copytree(FROZEN / "raft", tmp_path / "raft"), "config-1", {}
    )
    journal.close()
    (stored,) = ConfigSnapshot.FromString(journal.snapshot.state).queries
    assert max(field.number for field, _ in stored.query.definition.ListFields()) <= 10


@pytest.mark.parametrize("encoding", [0, 1])
def test_an_old_log_and_snapshot_load_and_keep_running_as_fixed_durations(tmp_path, encoding):
    shutil.copytree(FROZEN / "raft", tmp_path / "config-1" / "raft")
    with Cluster(tmp_path, encoding=encoding) as cluster:
        frontend = cluster.add_frontend("frontend-1", encoding)

        def first_windows(name):
            eventually(lambda: len(frontend.runs_of(name)) >= 3)
            runs = frontend.runs_of(name)[:3]
            return [(run.start_time - BOUNDARY, run.end_time - BOUNDARY) for run in runs]

        # The third crosses Berlin's clock change, and is still 30 times 24 hours long.
        assert first_windows("flattened") == [(d * DAY, (d + 30) * DAY) for d in (30, 60, 90)]
        assert first_windows("weekly") == [(d * DAY, (d + 7) * DAY) for d in (-1, 6, 13)]
