"""A `kalends serve` that is killed when its memory passes a cap, and the two ways to reach it."""

import dataclasses
import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from kalends import connect, errors, ipc
from kalends.failover import FrontendPool
from kalends.login import Login
from kalends.v1.database_pb2 import WriteRequest
from kalends_common.columnar.arrays import bytes_of
from kalends_common.limits import MIB
from tests.cluster.harness import Standalone

_WATCH_EVERY_S = 0.005
_TIMEOUT_S = 200
_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class CappedNode(Standalone):
    """The cap is on resident memory. One on address space would count every thread's stack."""

    def __init__(self, folder, limits, cap_bytes):
        flags = (f"--{n.replace('_', '-')}={v}" for n, v in dataclasses.asdict(limits).items())
        super().__init__(folder, *flags, is_fresh=True)
        self.cap_bytes, self.peak_bytes = cap_bytes, 0
        self.measurements = []

    def start(self):
        super().start()
        threading.Thread(target=self._watch, args=(self.process,), daemon=True).start()

    @contextmanager
    def serving(self, case):
        """The node lives through the block, under its cap."""
        self.peak_bytes = psutil.Process(self.process.pid).memory_info().rss
        began = time.monotonic()
        try:
            yield
        finally:
            seconds, peak_mib = time.monotonic() - began, self.peak_bytes // MIB
            self.measurements.append(f"{case:<58}{seconds:7.2f} s{peak_mib:7,} MiB")
            assert self.peak_bytes <= self.cap_bytes, f"Killed at {peak_mib:,} MiB."

    @contextmanager
    def refusing(self, limit, case, kind=errors.LimitError):
        """The block ends in an error that names `limit`, and the node then writes and reads."""
        with self.serving(f"{case}: refused"), pytest.raises(kind, match=limit):
            yield
        now = time.time_ns()
        self.database().write(f"alive v={now}i 0")
        assert self.database().sql("SELECT v FROM alive") == [[now]]

    def _watch(self, process):
        with suppress(psutil.NoSuchProcess):
            watched = psutil.Process(process.pid)
            while process.returncode is None:
                self.peak_bytes = max(self.peak_bytes, resident := watched.memory_info().rss)
                if resident > self.cap_bytes:
                    process.kill()
                time.sleep(_WATCH_EVERY_S)


class Http:
    row_refusal = errors.DataError

    def __init__(self, node, database):
        self._address, self._database = node.http, database

    def query(self, sql):
        return ipc.decode(self._post("/sql?format=arrow&", sql.encode()))

    def write_request(self, table, rows, tags=()):
        """Line protocol. The values are integers or plain text."""
        pieces = [piece for name in tags for piece in (f",{name}=", rows[name].cast("string"))]
        for n, name in enumerate(c for c in rows.column_names if c not in ("time", *tags)):
            opening, closing = ('"', '"') if rows[name].type == pa.string() else ("", "i")
            pieces += [f"{',' if n else ' '}{name}={opening}", rows[name].cast("string"), closing]
        times = rows["time"].cast("int64").cast("string")
        lines = pc.binary_join_element_wise(table, *pieces, " ", times, "\n", "")
        return b"".join(bytes_of(chunk).data for chunk in lines.chunks)

    def write(self, request):
        self._post("/write?", request)

    def close(self):
        pass

    def _post(self, route, body):
        url = f"http://{self._address}{route}db={self._database}"
        try:
            with _OPENER.open(url, body, timeout=_TIMEOUT_S) as reply:
                return reply.read()
        except urllib.error.HTTPError as refusal:
            with refusal:
                error = json.load(refusal)["error"]
        raise errors.BY_CODE[error["code"]](error["message"])


class Grpc:
    row_refusal = errors.LimitError

    def __init__(self, node, database):
        self._database = database
        self._connection = connect(node.grpc, database=database, retry_s=0)
        self._frontends = FrontendPool([node.grpc], 0, Login())

    def query(self, sql):
        return self._connection.query(sql)

    def write_request(self, table, rows, tags=(), compression=None):
        """One request, where the client would cut large rows into several."""
        sink, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression=compression)
        with pa.ipc.new_stream(sink, rows.schema, options=options) as writer:
            writer.write(rows)
        stream = sink.getvalue().to_pybytes()
        return WriteRequest(database=self._database, table=table, arrow_ipc=stream, tags=tags)

    def write(self, request):
        self._frontends.call(lambda stub: list(stub.Write(iter([request]))), "")

    def close(self):
        self._connection.close()
        self._frontends.close()
