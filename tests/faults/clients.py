"""Clients that write, delete, read and flush through each frontend, and record their answers.

Each record is one answer of a frontend's. A retry is a record of its own: it sends an earlier write
again under the same request id, and must add no row.
"""

import http.client
import itertools
import random
import threading
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kalends import errors
from tests.faults.history import SITES_BY_TABLE, Operation, Outcome, values

_PAUSE_S = 0.15
_FLUSH_PAUSE_S = 4
_READ_WIDTH = 40
_DELETE_SHARE = 0.1
_RETRY_PAUSE_S = 0.3
_RETRIED_WRITES = 60
"""A retry picks among so many of the latest, which reach back over a failover."""

# In usage and ledger, all the rows of a batch have one time.
_LINES = {
    "readings": "readings,site={site} batch={batch}i,v={value}i {own_ns}",
    "usage": 'usage,site={site} id="{batch}-{row}",batch={batch}i,v={value}i {start_ns}',
    "ledger": 'ledger site="{site}",batch={batch}i,v={value}i {start_ns}',
}


class Clients:
    def __init__(self, stage, seed, tables=("readings",)):
        self.history = []
        self._tables = tables
        self._sites = [site for table in tables for site in SITES_BY_TABLE[table]]
        self._retriable = []
        self._stage, self._random = stage, random.Random(seed)
        self._batches = itertools.count()
        self._newest = 0
        self._stopped = threading.Event()

    def __enter__(self):
        acts = (self._change, self._retry, self._read, self._flush)
        work = list(itertools.product(acts, self._stage.names("frontend")))
        self._threads = ThreadPoolExecutor(len(work))
        self._running = [
            self._threads.submit(act, self._stage.database(through=name)) for act, name in work
        ]
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._threads.shutdown(wait=False)

    def finish(self):
        """Waits for the last answers, and then reads everything."""
        self._stopped.set()
        for client in self._running:
            client.result()
        everything = Operation("read", 0, next(self._batches))
        self._select(self._stage.database(), everything)
        assert everything.outcome is Outcome.OK

    def first_ok_since(self, kind, since_s):
        """When the first such operation that began after then was acknowledged; else None."""
        for client in self._running:
            if client.done():
                client.result()
        later = (each for each in self.history if each.kind == kind and each.began_s > since_s)
        return min((each.ended_s for each in later if each.outcome is Outcome.OK), default=None)

    def _change(self, db):
        deletable = []
        while not self._stopped.wait(_PAUSE_S):
            if deletable and self._random.random() < _DELETE_SHARE:
                number, start_ns = deletable.pop()
                self._record(Operation("delete", number), self._delete, db, number, start_ns)
                continue
            # Each has a millisecond of its own. A write that is held up arrives late for rollups.
            number = self._newest = next(self._batches)
            start_ns = int(time.time()) * 10**9 + number % 1_000 * 10**6
            lines = "\n".join(
                _LINES[table].format(
                    site=site,
                    batch=number,
                    row=row,
                    value=value,
                    start_ns=start_ns,
                    own_ns=start_ns + row,
                )
                for table in self._tables
                for site in SITES_BY_TABLE[table]
                for row, value in enumerate(values(site, number))
            )
            write = Operation("write", number, sites=self._sites)
            outcome = self._record(write, _write, db, number, lines)
            if outcome is Outcome.OK:
                deletable.append((number, start_ns))
            if outcome is not Outcome.FAILED:
                self._retriable.append((number, lines))

    def _delete(self, db, number, start_ns):
        times = f"time >= '{_instant(start_ns)}' AND time < '{_instant(start_ns + 10**6)}'"
        for position, table in enumerate(self._tables):
            condition = f"id LIKE '{number}-%'" if table == "usage" else times
            try:
                db.sql(f"DELETE FROM {table} WHERE {condition}")
            except (errors.UnavailableError, urllib.error.URLError) as error:
                if position:
                    raise errors.OutcomeUnknownError("Other tables lost their rows.") from error
                raise

    def _retry(self, db):
        while not self._stopped.wait(_RETRY_PAUSE_S):
            if latest := self._retriable[-_RETRIED_WRITES:]:
                number, lines = self._random.choice(latest)
                self._record(Operation("retry", number), _write, db, number, lines)

    def _read(self, db):
        while not self._stopped.wait(_PAUSE_S):
            self._select(db, Operation("read", self._newest - _READ_WIDTH, 2 * _READ_WIDTH))

    def _flush(self, db):
        """So that faults meet merges and trimmed logs, and replicas must catch up from files."""
        while not self._stopped.wait(2 * _FLUSH_PAUSE_S * self._random.random()):
            self._record(Operation("flush", 0), db.sql, self._random.choice(("FLUSH", "COMPACT")))

    def _select(self, db, read):
        def ask():
            rows = db.sql(
                " UNION ALL ".join(
                    f"SELECT site, batch, count(*), sum(v) FROM {table} WHERE batch >= "
                    f"{read.batch} AND batch < {read.batch + read.width} GROUP BY site, batch"
                    for table in self._tables
                )
            )
            read.cells = {(site, batch): (count, total) for site, batch, count, total in rows}

        self._record(read, ask)

    def _record(self, operation, act, *arguments):
        """An error that no fault excuses ends the run."""
        self.history.append(operation)
        outcome = Outcome.OK
        try:
            act(*arguments)
        except errors.UnavailableError:
            outcome = Outcome.FAILED
        except urllib.error.URLError as error:
            was_refused = isinstance(error.reason, ConnectionRefusedError)
            outcome = Outcome.FAILED if was_refused else Outcome.UNKNOWN
        except (errors.OutcomeUnknownError, OSError, http.client.HTTPException):
            outcome = Outcome.UNKNOWN
        operation.ended_s, operation.outcome = time.monotonic(), outcome
        return outcome


def _write(db, number, lines):
    db.write(lines, request_id=f"batch-{number}")


def _instant(time_ns):
    return f"{np.datetime64(time_ns, 'ns')}Z"
