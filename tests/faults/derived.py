"""Tables derived from the clients' own, and a subscriber to each, which must all end up exact."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from kalends import errors
from tests.cluster.harness import TIMEOUT_S, wait_for

_FIGURES = "count(*) AS n, sum(v) AS total, max(v) AS most"
_BY_SITE = f"SELECT site, {_FIGURES} FROM readings GROUP BY site"
_DYNAMIC = {
    "readings": ("by_site", _BY_SITE),
    "usage": ("large_usage", "SELECT time, site, id, v FROM usage WHERE v > 500"),
    "ledger": ("large_entries", "SELECT time, site, v FROM ledger WHERE v > 500"),
}
"""The name and the query of each source's dynamic table."""
_WINDOW = "3s"
"""With shorter windows, a slow machine would never catch up with the schedule after a fault."""
_PASSING = (errors.UnavailableError, errors.OutcomeUnknownError)


class _Log(NamedTuple):
    """What a subscriber follows: the rows of the table function `changes` or `adjustments`."""

    function: str
    table: str


class Derived:
    def __init__(self, stage, sources=("readings",), closed_tables=()):
        """It also follows both the changes and the adjustments of the `closed_tables`."""
        self._stage, self._sources = stage, sources
        self._queries = dict(_DYNAMIC[source] for source in sources) | {
            f"{source}_rollup": (
                f"SELECT time, site, {_FIGURES} FROM {source} GROUP BY({_WINDOW}), site"
            )
            for source in sources
        }
        self._stopped = threading.Event()
        logs = [
            *(_Log("changes", table) for table in (*self._queries, *closed_tables)),
            *(_Log("adjustments", table) for table in closed_tables),
        ]
        self._received = {log: [] for log in logs}

    def __enter__(self):
        db = self._stage.database()
        for source in self._sources:
            db.sql(
                f"CREATE CQ {source}_rollup BEGIN SELECT {_FIGURES} INTO {source}_rollup "
                f"FROM {source} GROUP BY({_WINDOW}), site END"
            )
            db.sql("CREATE DYNAMIC TABLE {} FRESHNESS 1s AS {}".format(*_DYNAMIC[source]))
        self._client = self._stage.connect()
        self._threads = ThreadPoolExecutor(len(self._received))
        self._subscribers = [self._threads.submit(self._subscribe, log) for log in self._received]
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._client.close()
        self._threads.shutdown()

    @property
    def changes_received(self):
        return self.count_received("changes")

    def count_received(self, function):
        """Returns how many rows of `changes` or of `adjustments` the subscribers have received."""
        self._check_subscribers()
        return sum(len(rows) for log, rows in self._received.items() if log.function == function)

    def violations(self, timeout_s=TIMEOUT_S):
        """Call it once the writers have stopped. Whatever lags is given time to catch up."""
        return lasting(self._differences, timeout_s)

    def _check_subscribers(self):
        for subscriber in self._subscribers:
            if subscriber.done() and not self._stopped.is_set():
                subscriber.result()

    def _differences(self):
        self._check_subscribers()
        for table, query in self._queries.items():
            expected = self._client.query(query)
            stored = self._client.query(f"SELECT {', '.join(expected.column_names)} FROM {table}")
            if _bag(stored) != _bag(expected) or not expected:
                yield f"{table} differs from its query"
                return
        for (function, table), rows in self._received.items():
            received, stored = list(rows), self._client.query(f"SELECT * FROM {table}")
            if function == "changes" and _folded(received, stored.column_names) != _bag(stored):
                yield f"the changes received do not add up to {table}"
            logged = self._client.query(f"SELECT * FROM {function}('{table}')").to_pylist()
            if not _are_alike(received, logged):
                yield f"lost or repeated: the subscriber has other rows than {function}('{table}')"

    def _subscribe(self, log):
        received = self._received[log]
        mode = "adjustments" if log.function == "adjustments" else "retract"
        while not self._stopped.is_set():
            try:
                cursor = received[-1]["cursor"] if received else None
                for batch in self._client.subscribe(log.table, since=cursor, mode=mode):
                    received += batch.to_pylist()
            except _PASSING:
                time.sleep(0.1)


def lasting(differences, timeout_s):
    """Returns the sentences that `differences` still yields after it has had so long to stop."""
    with suppress(AssertionError):
        wait_for(lambda: not any(differences()), "the derived tables", timeout_s)
        return []
    return list(differences())


def _are_alike(received, logged):
    """Compares the columns that each row came with. The first release sent no `committed_at`."""
    pairs = zip(received, logged, strict=False)
    return len(received) == len(logged) and all(one.items() <= two.items() for one, two in pairs)


def _bag(table):
    return Counter(tuple(row.values()) for row in table.to_pylist())


def _folded(changes, columns):
    rows = Counter()
    for change in changes:
        rows[tuple(change[name] for name in columns)] += 1 if change["op"][0] == "+" else -1
    return rows
