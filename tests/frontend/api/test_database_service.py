import json
import shutil
import subprocess
import sys
from pathlib import Path

import grpc
import pyarrow as pa
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from kalends import ipc
from kalends.v1.database_pb2 import Parameter, QueryRequest, WriteRequest
from kalends.v1.database_pb2_grpc import DatabaseServiceStub

PROTO = Path(__file__).resolve().parents[3] / "proto/kalends/v1/database.proto"

GENERATED_CLIENT = """
import json, sys
sys.modules["kalends"] = None
import grpc, pyarrow as pa
import database_pb2 as messages, database_pb2_grpc as services

address, database = sys.argv[1:]
stub = services.DatabaseServiceStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))

def request(site, seconds):
    rows = pa.table({"time": pa.array(seconds, pa.timestamp("s")), "site": [site] * len(seconds)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    data = sink.getvalue().to_pybytes()
    return messages.WriteRequest(database=database, table="m", arrow_ipc=data, tags=["site"])

written = [answer.rows for answer in stub.Write(iter([request("a", [1, 2]), request("b", [1])]))]
answers = list(stub.Query(messages.QueryRequest(
    sql="SELECT site, count(*) AS n FROM m WHERE site >= $1 GROUP BY site ORDER BY site",
    parameters=[messages.Parameter(text="a")],
    settings={"enable_aggregate_pushdown": "false"},
    database=database,
)))
tables = [pa.ipc.open_stream(a.arrow_ipc).read_all() for a in answers if a.arrow_ipc]
print(json.dumps([written, pa.concat_tables(tables).to_pydict(), answers[-1].stats["rows_read"]]))
"""


@pytest.fixture
def channel(standalone):
    with grpc.insecure_channel(standalone.grpc, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def test_a_client_made_from_the_proto_file_alone_writes_and_queries(standalone, database, tmp_path):
    shutil.copy(PROTO, tmp_path)
    outputs = ["--python_out=.", "--grpc_python_out=."]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, PROTO.name]
    subprocess.run(protoc, cwd=tmp_path, check=True)
    client = [sys.executable, "-c", GENERATED_CLIENT, standalone.grpc, database.name]
    output = subprocess.run(client, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout
    assert json.loads(output) == [[2, 1], {"site": ["a", "b"], "n": [2, 1]}, 3]


def test_reflection_describes_the_service_and_health_says_that_it_serves(channel):
    service = "kalends.v1.DatabaseService"
    reflected = ProtoReflectionDescriptorDatabase(channel)
    assert service in reflected.get_services()
    (described,) = reflected.FindFileContainingSymbol(service).service
    assert [method.name for method in described.method] == ["Query", "Write", "Subscribe"]
    health = health_pb2_grpc.HealthStub(channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_a_write_stream_ends_at_its_first_bad_request_which_stores_nothing(channel, database):
    def request(**columns):
        stream = ipc.encode(pa.table(columns))
        return WriteRequest(database=database.name, table="m", arrow_ipc=stream)

    requests = [request(v=[1]), request(v=[2, 2.5], added=[1, 1]), request(v=[3])]
    answers = DatabaseServiceStub(channel).Write(iter(requests))
    assert next(answers).rows == 1
    with pytest.raises(grpc.RpcError) as failure:
        next(answers)
    assert failure.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert dict(failure.value.trailing_metadata())["kalends-code"] == "DATA"
    assert database.sql("SELECT * FROM m") == [[1]]


def test_corrupt_arrow_and_a_corrupt_decimal_are_data_errors(channel):
    stub = DatabaseServiceStub(channel)
    for answers in (
        stub.Write(iter([WriteRequest(table="m", arrow_ipc=b"not Arrow")])),
        stub.Write(iter([WriteRequest(table="m")])),
        stub.Query(QueryRequest(sql="SELECT $1", parameters=[Parameter(decimal="1,5")])),
    ):
        with pytest.raises(grpc.RpcError) as failure:
            next(answers)
        assert dict(failure.value.trailing_metadata())["kalends-code"] == "DATA"
