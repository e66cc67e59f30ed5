"""Tables derived from the clients' own, and a subscriber to each, which must all end up exact."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from kalends import errors
from tests.cluster.harness import wait_for

_FIGURES = "count(*) AS n, sum(v) AS total, max(v) AS most"
_BY_SITE = f"SELECT site, {_FIGURES} FROM readings GROUP BY site"
_DYNAMIC = {
    "readings": ("by_site", _BY_SITE),
    "usage": ("large_usage", "SELECT time, site, id, v FROM usage WHERE v > 500"),
    "ledger": ("large_entries", "SELECT time, site, v FROM ledger WHERE v > 500"),
}
"""The name and the query of each source's dynamic table."""
_PASSING = (errors.UnavailableError, errors.OutcomeUnknownError)


class Derived:
    def __init__(self, stage, sources=("readings",)):
        self._stage, self._sources = stage, sources
        self._queries = dict(_DYNAMIC[source] for source in sources) | {
            f"{source}_by_second": f"SELECT time, site, {_FIGURES} FROM {source} GROUP BY(1s), site"
            for source in sources
        }
        self._stopped = threading.Event()
        self._received = {table: [] for table in self._queries}

    def __enter__(self):
        db = self._stage.database()
        for source in self._sources:
            db.sql(
                f"CREATE CQ {source}_seconds BEGIN SELECT {_FIGURES} INTO {source}_by_second "
                f"FROM {source} GROUP BY(1s), site END"
            )
            db.sql("CREATE DYNAMIC TABLE {} FRESHNESS 1s AS {}".format(*_DYNAMIC[source]))
        self._client = self._stage.connect()
        self._threads = ThreadPoolExecutor(len(self._queries))
        self._subscribers = [self._threads.submit(self._subscribe, each) for each in self._queries]
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._client.close()
        self._threads.shutdown()

    @property
    def changes_received(self):
        return sum(map(len, self._received.values()))

    def violations(self):
        """Call it once the writers have stopped. Whatever lags is given time to catch up."""
        with suppress(AssertionError):
            wait_for(lambda: not any(self._differences()), "the derived tables")
        return list(self._differences())

    def _differences(self):
        for subscriber in self._subscribers:
            if subscriber.done():
                subscriber.result()
        for table, query in self._queries.items():
            expected = self._client.query(query)
            columns = expected.column_names
            stored = self._client.query(f"SELECT {', '.join(columns)} FROM {table}")
            if _bag(stored) != _bag(expected) or not expected:
                yield f"{table} differs from its query"
                return
            received = list(self._received[table])
            if _folded(received, columns) != _bag(stored):
                yield f"the changes received do not add up to {table}"
            if received != self._client.query(f"SELECT * FROM changes('{table}')").to_pylist():
                yield f"the subscriber of {table} lost or repeated a change"

    def _subscribe(self, table):
        received = self._received[table]
        while not self._stopped.is_set():
            try:
                cursor = received[-1]["cursor"] if received else None
                for batch in self._client.subscribe(table, since=cursor):
                    received += batch.to_pylist()
            except _PASSING:
                time.sleep(0.1)


def _bag(table):
    return Counter(tuple(row.values()) for row in table.to_pylist())


def _folded(changes, columns):
    rows = Counter()
    for change in changes:
        rows[tuple(change[name] for name in columns)] += 1 if change["op"][0] == "+" else -1
    return rows
