"""`kalends serve` with its default settings, asked in SQL with parameters."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlencode

import kalends
from benchmarks.answers import Row
from benchmarks.client import Request, send_all
from benchmarks.engines import Reply
from benchmarks.questions import Downsample, MonthlySums, Question
from benchmarks.server import Server, serving
from benchmarks.workloads import Workload
from common.member import VERSION
from kalends_cli import cluster_file

_RETRY_S = 120


class Kalends:
    name = "Kalends"
    version = VERSION
    is_peer = False

    def serve(self, folder: Path) -> AbstractContextManager[Server]:
        data = folder / "data"
        command = [sys.executable, "-P", "-m", "kalends_cli", "serve", "--data-dir", str(data)]
        ports = ["--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--pg", "127.0.0.1:0"]
        cluster_file.remove(data)
        return serving(
            command + ports,
            folder / "log",
            lambda _: next((entry.http for entry in cluster_file.read(data)), None),
        )

    def connect(self, folder: Path) -> kalends.Connection:
        """The Python client, to the server that runs in `folder`. It waits out back-pressure."""
        (entry,) = cluster_file.read(folder / "data")
        return kalends.connect(entry.grpc, retry_s=_RETRY_S)

    def create(self, server: Server, workload: Workload) -> None:
        text = create_table(workload.table, workload.tags, workload.fields)
        send_all(server.address, [sql(text)])

    def write(self, lines: bytes) -> Request:
        return Request("/write?db=public", lines)

    def flush(self, server: Server, folder: Path) -> None:
        send_all(server.address, [sql("FLUSH")])

    def ask(self, question: Question, settings: Mapping[str, str]) -> Request:
        match question:
            case Downsample(table, function, fields, start_s, end_s, bucket_s, tag, only):
                results = ", ".join(f"{function}({field})" for field in fields)
                rest = f"{results} FROM {table} WHERE time >= $1 AND time < $2"
                window = [instant(start_s), instant(end_s)]
                if only is None:
                    text = f"SELECT time, {tag}, {rest} GROUP BY({bucket_s}s), {tag}"
                    return sql(text, window, **settings)
                text = f"SELECT time, {rest} AND {tag} = $3 GROUP BY({bucket_s}s)"
                return sql(text, [*window, only], **settings)
            case MonthlySums(table=table, field=field, tag=tag, year=year, zone=zone):
                text = (
                    f"SELECT time, {tag}, sum({field}) FROM {table} "
                    f"WHERE time >= $1 AND time < $2 GROUP BY(1mo), {tag}"
                )
                return sql(text, [f"{year}-01-01", f"{year + 1}-01-01"], tz=zone, **settings)

    def read(self, question: Question, body: bytes) -> Reply:
        answer = json.loads(body)
        is_grouped = answer["columns"][1]["name"] == question.tag
        rows = []
        for time, *cells in answer["rows"]:
            group = cells.pop(0) if is_grouped else ""
            values = tuple(Decimal(cell) if isinstance(cell, str) else cell for cell in cells)
            rows.append(Row(int(datetime.fromisoformat(time).timestamp()), group, values))
        return Reply(rows, answer["stats"]["rows_shipped"])


def create_table(table: str, tags: Sequence[str], fields: Mapping[str, str]) -> str:
    columns = [
        "time TIMESTAMP",
        *(f"{name} STRING TAG" for name in tags),
        *(f"{name} {type_}" for name, type_ in fields.items()),
    ]
    return f"CREATE TABLE {table} ({', '.join(columns)})"


def sql(text: str, parameters: Sequence[str] = (), /, **settings: str) -> Request:
    body = json.dumps({"sql": text, "params": parameters}).encode()
    return Request(f"/sql?{urlencode(settings)}", body, "application/json")


def instant(time_s: int) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat()
