"""Plays one seed: creates its tables, and then changes and checks them, round after round.

A seed fixes every statement. How the leader's repairs interleave with them is left to chance, and
so is the point at which a crash cuts a statement short.
"""

import http.client
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from random import Random

from kalends.errors import SemanticError, UnavailableError
from tests.sql.derived_model import bodies
from tests.sql.derived_model.derived import ContinuousQuery, DynamicTable
from tests.sql.derived_model.periods import FIRST_ROW_S, literal
from tests.sql.derived_model.sources import Sources

ROUNDS = 4
_SEEDS_FOR_EACH_CRASH = 5
_LATEST_CRASH_S = 0.06

_REFUSALS = (
    "could lie outside the window",
    "computed anew for each of these overlapping",
    "writes each bucket once",
    "the first table in FROM needs a column time",
)
"""A part of each reason for which the manual lets CREATE refuse a body of the grammar."""


class Model:
    """One seed on a server. It adds to `tally` what it has checked, and what it has left aside."""

    def __init__(self, server, seed, tally):
        self._server, self._seed, self._tally = server, seed, tally
        self._chance, self._name = Random(seed), f"model_{seed}"
        self._shadows = f"shadows_{seed}"
        self._tables, self._will_crash = {}, False
        self.statements = []
        """Every statement that has changed something, which together reproduce a failure."""

    def play(self, only=None):
        """Plays the seed, or with `only` just its derived table of that name, and no crash."""
        chance, zone = self._chance, bodies.zone_of(self._seed)
        options = f"time_zone = '{zone}', regions = 2"
        self._server.database().sql(f"CREATE DATABASE {self._name} WITH ({options})")
        self._server.database().sql(f"CREATE DATABASE {self._shadows} WITH (regions = 1)")
        self.statements.append(f"-- WITH ({options})")
        try:
            self._create(zone, only)
            expires_in = chance.randrange(1, ROUNDS) if chance.random() < 0.4 else None
            crashes = only is None and self._seed % _SEEDS_FOR_EACH_CRASH == 0
            crashes_in = chance.randrange(ROUNDS) if crashes else None
            for number in range(ROUNDS):
                self._will_crash = number == crashes_in
                self._disturb(expires=number == expires_in)
                self._check(is_last=number == ROUNDS - 1)
        finally:
            for name in (self._name, self._shadows):
                self._server.database().sql(f"DROP DATABASE {name}")

    @property
    def _queries(self):
        return [each for each in self._tables.values() if isinstance(each, ContinuousQuery)]

    def _create(self, zone, only):
        definitions = [each for each in bodies.definitions(self._seed) if only in (None, each.name)]
        tables = {table for each in definitions for table in each.body.rows.back_s}
        self._sources = Sources(self._run, self._chance, zone, self._shadows)
        self._sources.add_tables(tables)
        self._has_lookups = any(each.body.has_lookups for each in definitions)
        if self._has_lookups:
            self._sources.add_rates()
        has_rows = self._chance.random() < 0.7
        if has_rows:
            self._sources.fill()
        for definition in definitions:
            upstream = definition.upstream and self._tables.get(definition.upstream.name)
            if (upstream or not definition.upstream) and self._is_accepted(definition.create):
                kind = ContinuousQuery if definition.schedule else DynamicTable
                table = kind(definition, self._read, self._sources, self._tally, upstream)
                self._tables[definition.name] = table
                self._sources.changed.add(table.name)
        self._backfilled = set()
        for query in self._queries:
            # Without a backfill, each window first runs when a row comes to it.
            body = query.definition.body
            if has_rows or body.has_lookups or body.has_rows_without_source or query.upstream:
                self._backfill(query, query.schedule.due)
                self._backfilled.add(query.name)
        self._sources.fill()
        self._check()

    def _is_accepted(self, statement):
        self._tally["bodies"] += 1
        try:
            self._run(statement)
        except SemanticError as refusal:
            if not any(reason in refusal.message for reason in _REFUSALS):
                raise
            self.statements[-1] = f"-- Refused: {statement}"
            self._tally["bodies refused"] += 1
            return False
        return True

    def _disturb(self, expires):
        """Once rows have expired, a round has one change, so that a row is either old or new."""
        chance, sources = self._chance, self._sources
        steps = [sources.change]
        if not sources.expired_before:
            steps *= chance.choice([1, 2, 3])
        if self._has_lookups and chance.random() < 0.4:
            steps[0] = sources.change_rates
        if expires:
            steps[0]()
            self._check()
            steps = [sources.expire, sources.change]
        if chance.random() < 0.25:
            steps.insert(chance.randrange(len(steps) + 1), self._flush)
        for step in steps:
            step()
        if self._queries and chance.random() < 0.7:
            statements = [self._close] * 3 + [self._reopen, self._alter, self._backfill_some] * 2
            query = chance.choice(self._queries)
            chance.choice(statements)(query)
            sources.changed.add(query.name)

    def _check(self, is_last=False):
        """Checks the tables that a change may have reached, and in the last round all of them."""
        chance, changed, tables = self._chance, self._sources.changed, []
        for table in self._tables.values():
            if is_last or changed & {table.name, *table.reads}:
                changed.add(table.name)
                tables.append(table)
        changed.clear()
        for table in reversed(tables):
            self._run_through_crash(table.refresh)
        for table in tables:
            is_query = isinstance(table, ContinuousQuery)
            table.check(chance.choice(["retract", "upsert"]) if is_query else "retract")
            if is_query and chance.random() < 0.2:
                table.check_live()
            if is_last:
                table.check_history()

    def _flush(self):
        if self._chance.random() < 0.7:
            self._sources.flush()
        else:
            self._run(f"FLUSH {self._chance.choice(list(self._tables) or [''])}")

    def _some_window(self, query):
        first = query.schedule.edges.index_of(FIRST_ROW_S)
        return self._chance.randint(min(first, len(query.settled) - 1), len(query.settled) - 1)

    def _backfill(self, query, windows):
        first_s, end_s = query.schedule.end(windows[0]) - 1, query.schedule.start(windows[-1]) + 1
        if first_s >= end_s:  # Every window that overlaps the range is run.
            first_s = query.schedule.start(windows[0])
            end_s = first_s + 1
            windows = range(windows[0] - query.schedule.length + 1, windows[0] + 1)
        if query.definition.body.has_lookups and any(map(query.may_be_left, windows)):
            return  # Nothing would say which lookup rows such a window then keeps.
        self._run_through_crash(f"{query.refresh} FROM {literal(first_s)} TO {literal(end_s)}")
        query.note_backfill(windows)

    def _backfill_some(self, query):
        first, last = sorted(self._some_window(query) for _ in range(2))
        self._backfill(query, range(first, last + 1))

    def _close(self, query):
        if query.schedule.length == 1:
            last = self._some_window(query)
            until_s = query.schedule.end(last) + self._chance.choice([0, 1])
            self._run_through_crash(f"CLOSE CQ {query.name} UNTIL {literal(until_s)}")
            query.note_closed(max(last + 1, query.closed_windows))

    def _reopen(self, query):
        query = next((each for each in self._queries if each.closed_windows), None)
        if query:
            first = min(self._some_window(query), query.closed_windows - 1)
            since = literal(query.schedule.start(first))
            self._run_through_crash(f"REOPEN CQ {query.name} FROM {since}")
            query.note_closed(first)
            self._sources.changed.add(query.name)

    def _alter(self, query):
        body, first = bodies.revised(self._chance, query.definition), self._some_window(query)
        if self._sources.expired_before or query.name not in self._backfilled:
            return
        self._sources.add_tables(body.rows.back_s)
        self._sources.fill()
        select = body.sql.replace("<into>", f"INTO {query.name}")
        since = literal(query.schedule.start(first))
        if self._is_accepted(f"ALTER CQ {query.name} FROM {since} BEGIN {select} END"):
            query.note_revision(first, body)

    def _run(self, statement):
        self.statements.append(statement)
        self._server.database(self._name).sql(statement)

    def _run_through_crash(self, statement):
        """Runs a statement that is safe to repeat. If a crash is due, it comes in a first try."""
        if self._will_crash:
            self._will_crash = False
            with ThreadPoolExecutor(1) as thread:
                first_try = thread.submit(self._run, statement)
                time.sleep(self._chance.uniform(0, _LATEST_CRASH_S))
                self._server.kill()
                with suppress(OSError, http.client.HTTPException, UnavailableError):
                    first_try.result()
            self.statements.append("-- A crash")
            self._server.start()
            self._tally["crashes"] += 1
        self._run(statement)

    def _read(self, query):
        try:
            reply = self._server.database(self._name).reply(query)
        except Exception:
            self.statements.append(query)
            raise
        names = [column["name"] for column in reply["columns"]]
        return [dict(zip(names, row, strict=True)) for row in reply["rows"]]
