"""Clients that read, backfill, close and reopen rollups which are spread over the regions.

| Table | Its rows change | A read must find |
| --- | --- | --- |
| `first_runs` | once, when a window falls due | all the sites of a window, or none |
| `rated` | by a ranged REFRESH at a new rate | one rate in each window |
| `accounts` | when one write moves every holding to another account | each holding once |
| `closed_by_hand`, `closed_by_clock` | by late writes and deletes | closed rows as they were |
"""

import http.client
import itertools
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from kalends import errors
from tests.cluster.harness import TIMEOUT_S, wait_for
from tests.faults import invoices
from tests.faults.altered_node import IN_A_BACKFILL
from tests.faults.invoices import ClosedRows, Reopening, WindowTotal

_EVERY_S = 4
_SITES = [f"s{number}" for number in range(12)]
_PLANNED_S = 600
"""How far ahead of the clock the source of `first_runs` is written."""
_RECENT_S = 24
"""How far back late changes, reopenings and the reads of closed windows reach."""
_READ_PAUSE_S = 0.4
_PAUSE_S = 1.0
_DELETE_SHARE = 0.2
_CLOSE_SHARE = 0.5
_REOPEN_SHARE = 0.08
_PASSING = (errors.UnavailableError, errors.OutcomeUnknownError, OSError, http.client.HTTPException)

_SUMS = f"SELECT time, site, sum(v) AS v, count(*) AS n {{}} FROM meter GROUP BY({_EVERY_S}s), site"
_DAYS = ("2024-01-01", "2024-01-02", "2024-01-03")
_BACKFILL = "REFRESH CQ rated FROM '2024-01-01' TO '2024-01-04'"
_TABLES = [
    *(
        f"CREATE TABLE {name} (time TIMESTAMP, site STRING TAG, v BIGINT)"
        for name in ("planned", "unrated", "meter")
    ),
    "CREATE TABLE rates (name STRING TAG, rate BIGINT)",
    # One book lies in one region, so a write to it is atomic. Its accounts lie in all of them.
    "CREATE TABLE holdings (time TIMESTAMP, book STRING TAG, holder STRING TAG, account STRING) "
    "WITH (shard_key = 'book')",
    "CREATE TABLE accounts (time TIMESTAMP, account STRING TAG, v BIGINT)",
    "INSERT INTO rates VALUES ('0', 0)",
    "INSERT INTO unrated VALUES "
    + ", ".join(f"('{day}', '{site}', 1)" for day in _DAYS for site in _SITES),
]
_QUERIES = {
    "first_runs": f"BEGIN SELECT sum(v) AS v INTO first_runs FROM planned "
    f"GROUP BY({_EVERY_S}s), site END",
    "rated": "BEGIN SELECT max(v * rate) AS v INTO rated FROM unrated CROSS JOIN rates "
    "GROUP BY(1d), site END",
    "accounts": "BEGIN SELECT count(*) AS v INTO accounts FROM holdings GROUP BY(1d), account END",
    "closed_by_hand": f"BEGIN {_SUMS.format('INTO closed_by_hand')} END",
    "closed_by_clock": f"CLOSE AFTER 3s BEGIN {_SUMS.format('INTO closed_by_clock')} END",
}

CLOSED_TABLES = ("closed_by_hand", "closed_by_clock")


class Billing:
    def __init__(self, stage, seed):
        self.patience_s = TIMEOUT_S
        """How long an interrupted backfill is given to go on by itself."""
        self.counts = Counter()
        """How many acts of each kind were acknowledged."""
        self._stage, self._random = stage, random.Random(seed)
        self._stopped = threading.Event()
        self._seen = []
        """A sentence for each wrong answer that needs no history to be judged."""
        self._events = {table: [] for table in CLOSED_TABLES}
        self._reopened_at = dict.fromkeys(CLOSED_TABLES, 0.0)
        """By table, the `next_run` just after the last REOPEN."""
        self._numbers = itertools.count(1)
        self._planned_until = self._first_window = 0
        self._latest_window = 0
        """The latest window that has been seen to run. Faults put the schedule behind the clock."""

    def __enter__(self):
        db = self._stage.database()
        for statement in _TABLES:
            db.sql(statement)
        for name, definition in _QUERIES.items():
            db.sql(f"CREATE CQ {name} {definition}")
            ((heading,), *_) = db.sql(f"EXPLAIN CONTINUOUS QUERY {name}")
            assert "spread over the regions" in heading, heading
        self._first_window = self._planned_until = _window_of(time.time()) + _EVERY_S
        self._latest_window = self._first_window
        self._plan(db)
        db.sql(_BACKFILL)
        acts = [
            (self._read, _READ_PAUSE_S),
            (self._write, _PAUSE_S),
            (self._backfill, 2 * _PAUSE_S),
            *((partial(self._close, table), _PAUSE_S) for table in CLOSED_TABLES),
        ]
        self._threads = ThreadPoolExecutor(len(acts))
        self._running = [self._threads.submit(self._repeat, *each) for each in acts]
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._threads.shutdown(wait=False)

    def finish(self):
        """Waits for the last answers. Call it once every fault has been mended."""
        self._stopped.set()
        for client in self._running:
            client.result()

    def violations(self):
        """Yields what the clients have seen so far that breaks a promise."""
        for client in self._running:
            if client.done():
                client.result()
        yield from list(self._seen)
        for table, events in self._events.items():
            yield from invoices.changed_closed_rows(table, list(events))

    def differences(self):
        """Yields how the rollups differ from their queries, which is not at all in the end."""
        db = self._stage.database()
        due = range(
            self._first_window, int(_status("first_runs", "next_run", db)) - _EVERY_S, _EVERY_S
        )
        totals = _totals(db, "first_runs", "")
        yield from invoices.partial_windows("first_runs", totals, len(_SITES))
        if missed := set(due) - {each.window for each in totals}:
            yield f"first_runs lacks the windows from {sorted(missed)}"
        moved = "SELECT account, count(*) FROM holdings GROUP BY account ORDER BY account"
        if db.sql(moved) != db.sql("SELECT account, v FROM accounts ORDER BY account"):
            yield "accounts differs from its query"
        for table in CLOSED_TABLES:
            adjusted = (
                f"SELECT time, site, sum(v), sum(n) FROM (SELECT time, site, v, n FROM {table} "
                f"UNION ALL SELECT time, site, v, n FROM adjustments('{table}')) "
                "GROUP BY time, site HAVING sum(v) <> 0 OR sum(n) <> 0 ORDER BY time, site"
            )
            if db.sql(adjusted) != db.sql(f"{_SUMS.format('')} ORDER BY time, site"):
                yield f"{table} plus its adjustments differs from its query"

    def _repeat(self, act, pause_s):
        """Acts through each frontend in turn. An error that no fault excuses ends the run."""
        for db in itertools.cycle(self._frontends()):
            if self._stopped.wait(2 * pause_s * self._random.random()):
                return
            with suppress(*_PASSING):
                act(db)

    def _until_answered(self, act):
        """Returns what an act gives, from whichever frontend first carries it out."""
        frontends = itertools.cycle(self._frontends())
        while True:
            with suppress(*_PASSING):
                return act(next(frontends))
            if self._stopped.wait(_READ_PAUSE_S):
                raise errors.UnavailableError("The run has ended.")

    def _frontends(self):
        return [self._stage.database(through=name) for name in self._stage.names("frontend")]

    def _read(self, db):
        recent = f"WHERE time > {_instant(self._latest_window - _RECENT_S)}"
        for table, condition in (("first_runs", recent), ("rated", ""), ("accounts", "")):
            totals = _totals(db, table, condition)
            self._latest_window = max([self._latest_window, *(each.window for each in totals)])
            self._seen += invoices.partial_windows(table, totals, len(_SITES))
            self.counts["reads of whole windows"] += len(totals)

    def _plan(self, db):
        """Keeps a row for each site in every window of `first_runs`, well before it is due."""
        if self._planned_until < time.time() + _PLANNED_S / 2:
            starts = range(self._planned_until, self._planned_until + _PLANNED_S, _EVERY_S)
            lines = (f"planned,site={site} v=1i {at * 10**9}" for at in starts for site in _SITES)
            db.write("\n".join(lines))
            self._planned_until = starts.stop

    def _write(self, db):
        """Moves every holding to a new account, and writes or deletes readings, often late."""
        self._plan(db)
        number = next(self._numbers)
        holdings = (f"('{_DAYS[0]}', 'b', '{site}', '{number}-{site}')" for site in _SITES)
        db.sql(f"INSERT INTO holdings VALUES {', '.join(holdings)}")
        self.counts["moves"] += 1
        at = max(self._first_window, self._recent_instant())
        if self._random.random() < _DELETE_SHARE:
            db.sql(f"DELETE FROM meter WHERE time = {_instant(at)}")
        else:
            sites = self._random.sample(_SITES, len(_SITES) // 2)
            db.write("\n".join(f"meter,site={site} v={number}i {at * 10**9}" for site in sites))

    def _recent_instant(self):
        """Draws a time from just after the latest window back to `_RECENT_S` before that."""
        return int(self._latest_window + 2 * _EVERY_S - _RECENT_S * self._random.random())

    def _backfill(self, db):
        """Sets a new rate and sends one REFRESH. If that is interrupted, it must go on unasked."""
        rate = next(self._numbers)
        # The highest rate counts, so a write that was held up cannot bring an earlier one back.
        db.sql(f"INSERT INTO rates VALUES ('{rate}', {rate})")
        halts, was_acknowledged = self._stage.halts(IN_A_BACKFILL), False
        with suppress(*_PASSING):
            db.sql(_BACKFILL)
            was_acknowledged = True

        def has_rate(db):
            return all(each.least == rate for each in _totals(db, "rated", ""))

        if was_acknowledged:
            self.counts["backfills"] += 1
            if not self._until_answered(has_rate):
                self._seen.append(f"stale: rated lacked the rate {rate} after its REFRESH")
        elif self._stage.halts(IN_A_BACKFILL) > halts:
            self.counts["interrupted backfills"] += 1
            try:
                wait_for(partial(self._until_answered, has_rate), "a backfill", self.patience_s)
            except AssertionError:
                self._seen.append(f"abandoned: the backfill at the rate {rate} did not go on")

    def _close(self, table, db):
        """Reopens or closes some windows, and reads the latest that are closed."""
        if self._random.random() < _REOPEN_SHARE:
            first = _window_of(self._recent_instant())
            self._events[table].append(Reopening(first))
            # Until one is acknowledged, an earlier try may yet take effect.
            self._until_answered(lambda db: db.sql(f"REOPEN CQ {table} FROM {_instant(first)}"))
            self._reopened_at[table] = self._until_answered(partial(_status, table, "next_run"))
            self.counts["reopenings"] += 1
        elif table == "closed_by_hand" and self._random.random() < _CLOSE_SHARE:
            db.sql(f"CLOSE CQ {table} UNTIL {_instant(_window_of(time.time()))}")
            self.counts["closings"] += 1
        until = _status(table, "closed_until", db)
        # Under a fault that is what the leader last heard, which may be from before a REOPEN.
        if until is None or until <= self._reopened_at[table]:
            return
        windows = range(max(self._first_window, int(until) - _RECENT_S), int(until), _EVERY_S)
        rows = defaultdict(frozenset)
        for start, *row in db.sql(
            f"SELECT epoch(time), site, v, n FROM {table} WHERE time >= {_instant(windows.start)}"
        ):
            rows[int(start)] |= {tuple(row)}
        self._events[table].append(ClosedRows(windows, rows))
        self.counts["reads of closed windows"] += len(windows)


def _status(query, column, db):
    """Returns a column of a query's status that holds a time, in epoch seconds."""
    rows = db.sql(f"SELECT epoch({column}) FROM system.continuous_queries WHERE name = '{query}'")
    return rows[0][0]


def _totals(db, table, condition):
    rows = db.sql(
        f"SELECT epoch(time), count(*), min(v), max(v) FROM {table} {condition} GROUP BY time"
    )
    return [WindowTotal(int(start), *figures) for start, *figures in rows]


def _window_of(epoch_s):
    return int(epoch_s) // _EVERY_S * _EVERY_S


def _instant(epoch_s):
    return time.strftime("'%Y-%m-%dT%H:%M:%SZ'", time.gmtime(epoch_s))
