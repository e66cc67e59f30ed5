"""`python -m benchmarks.embedded.duckdb FOLDER` serves DuckDB, from one file in the folder."""

import sys
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.embedded import serve


class _Session:
    def __init__(self, database: duckdb.DuckDBPyConnection) -> None:
        self._cursor = database.cursor()

    def query(self, text: str) -> bytes:
        """Returns the rows as lines.

        The query spells each, so Arrow's buffers already are the answer.
        """
        result = self._cursor.sql(text)
        lines = None if result is None else result.to_arrow_table()
        if lines is None or lines.column_names != ["line"]:
            return b""
        return b"".join(map(_text, lines[0].chunks))

    def insert(self, table: str, arrow: bytes) -> None:
        self._cursor.from_arrow(pa.ipc.open_stream(arrow).read_all()).insert_into(table)

    def close(self) -> None:
        self._cursor.close()


def _text(strings: pa.StringArray) -> pa.Buffer:
    _, offsets, text = strings.buffers()
    edges = memoryview(offsets).cast("i")[strings.offset :]
    return text[edges[0] : edges[len(strings)]]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    with duckdb.connect(
        folder / "bench.duckdb",
        config={"autoinstall_known_extensions": False, "storage_compatibility_version": "latest"},
    ) as opened:
        serve(lambda: _Session(opened))
