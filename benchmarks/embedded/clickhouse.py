"""`python -m benchmarks.embedded.clickhouse FOLDER` serves ClickHouse, through chDB."""

import sys
from contextlib import closing

from chdb.session import Session

from benchmarks.embedded import serve

_SETTINGS = (
    "SET use_query_cache = 0, use_query_condition_cache = 0, async_insert = 0, "
    "use_uncompressed_cache = 1"
)


class _Session:
    def __init__(self, folder: str) -> None:
        self._session = Session(folder)
        self._session.query(_SETTINGS)

    def query(self, text: str) -> bytes:
        lines: bytes = self._session.query(text, "JSONCompactEachRow").bytes()
        return lines

    def insert(self, table: str, arrow: bytes) -> None:
        with self._session.send_insert(f"INSERT INTO {table}", "ArrowStream") as inserter:
            inserter.append(arrow)
            inserter.finish()

    def close(self) -> None:
        self._session.close()


if __name__ == "__main__":
    # The engine, with its caches, lives as long as any session does.
    with closing(_Session(sys.argv[1])):
        serve(lambda: _Session(sys.argv[1]))
