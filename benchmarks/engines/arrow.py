"""`kalends serve`, loaded over gRPC with the very Arrow streams that ClickHouse and DuckDB get."""

import time
from collections.abc import Sequence
from pathlib import Path

import grpc

from benchmarks import BenchmarkError
from benchmarks.client import Request
from benchmarks.engines.kalends import Kalends
from benchmarks.server import Server
from benchmarks.workloads.feed import Feed
from kalends.v1.database_pb2 import WriteRequest
from kalends_cli.node import cluster_file

_WRITE = "/kalends.v1.DatabaseService/Write"


class Arrow(Kalends):
    """Kalends as one process, written to in Arrow. Only its loading is measured."""

    name = "Arrow"
    is_queried = False

    def writes(self, feed: Feed) -> list[Request]:
        """Returns a request for each batch, whose path is a gRPC method and body its message."""
        table = feed.workload.table
        messages = (WriteRequest(table=table, arrow_ipc=bytes(batch)) for batch in feed.batches)
        return [Request(_WRITE, message.SerializeToString()) for message in messages]

    def load(self, server: Server, folder: Path, writes: Sequence[Request]) -> list[float]:
        (entry,) = cluster_file.read(folder / "data")
        times_s = []
        with grpc.insecure_channel(entry.grpc) as channel:
            send: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(_WRITE)
            for write in writes:
                started_s = time.perf_counter()
                try:
                    list(send(iter([bytes(write.body)])))
                except grpc.RpcError as error:
                    raise BenchmarkError(f"An Arrow write failed: {error}") from error
                times_s.append(time.perf_counter() - started_s)
        return times_s
