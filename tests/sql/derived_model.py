"""Derived tables under random changes: `python -m tests.sql.derived_model --seeds 100`.

In each round one thread inserts, overwrites, deletes, flushes and kills the server, while another
refreshes. Then each derived table must equal its batch query, and so must its changelog, folded.
A seed fixes the changes; how they interleave with runs and refreshes is left to chance.
"""

import argparse
import http.client
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from random import Random

from kalends.errors import Error
from tests.cluster.harness import Standalone, wait_for

DAY_S = 86_400
START_S = int(datetime(2023, 11, 20, tzinfo=UTC).timestamp())
SITES = "abcd"
FLAGS = ("--slice-rows", "4")
"""So that small dynamic tables have a tree of states."""

TABLES = (
    "CREATE TABLE m (time TIMESTAMP, site STRING TAG, v BIGINT)",
    "CREATE TABLE price (time TIMESTAMP, cents BIGINT)",
    "CREATE TABLE events (time TIMESTAMP, site STRING TAG, v BIGINT)",
    "CREATE TABLE usage (time TIMESTAMP, site STRING TAG, id BIGINT, v BIGINT, "
    "PRIMARY KEY (site, time, id))",
    "CREATE TABLE ledger (time TIMESTAMP, site STRING, v BIGINT)",
)


@dataclass(frozen=True)
class Derived:
    name: str
    items: str
    rest: str
    schedule: str | None = None
    """None for a dynamic table."""
    reads: str | None = None
    """The derived table that it reads."""
    key_width: int = 2
    """Its key is so many of its first columns."""
    only_grows: bool = False
    batch: str | None = None
    """If its own SELECT is not what it must equal."""

    @property
    def query(self):
        return self.batch or f"SELECT {self.items} {self.rest}"

    @property
    def create(self):
        if self.schedule is None:
            return f"CREATE DYNAMIC TABLE {self.name} FRESHNESS 1s AS {self.query}"
        body = f"SELECT {self.items} INTO {self.name} {self.rest}"
        return f"CREATE CQ {self.name} {self.schedule} BEGIN {body} END"

    @property
    def refresh(self):
        return f"REFRESH {'DYNAMIC TABLE' if self.schedule is None else 'CQ'} {self.name}"


SUMS = "time, site, sum(v) AS v, max(v) AS most"
DERIVED = (
    Derived("days", SUMS, "FROM m GROUP BY(1d), site", ""),
    Derived("months", SUMS, "FROM days GROUP BY(1mo), site", "", "days"),
    Derived("years", "time, sum(v) AS v", "FROM months GROUP BY(1y)", "", "months", 1),
    Derived("redone", SUMS, "FROM m GROUP BY(1mo), site", "RESAMPLE RANGE 3mo"),
    Derived("local_days", SUMS, "FROM m GROUP BY(1cd), site", "RESAMPLE RANGE 2cd"),
    Derived("local_weeks", SUMS, "FROM local_days GROUP BY(1cw), site", "", "local_days"),
    # Each row counts in two or three windows, which begin 5 days after a multiple of 10.
    Derived(
        "sliding",
        "site, sum(v) AS v",
        "FROM m GROUP BY site",
        "RESAMPLE EVERY 10d RANGE 25d",
        batch="SELECT time, site, sum(v) FROM m "
        "GROUP BY(['2022-12-29T00:00:00Z', '2025-06-01T00:00:00Z'), 25d, 10d), site",
    ),
    Derived(
        "bills",
        "time, m.site, sum(v * cents) AS v",
        "FROM m ASOF JOIN price p ON m.time >= p.time GROUP BY(1mo), m.site",
        "",
    ),
    Derived("large", "time, site, v", "FROM m WHERE v > 50"),
    Derived("peaks", "site, count(*) AS n, max(v) AS most", "FROM m GROUP BY site", key_width=1),
    Derived("weeks", "time, site, sum(v) AS v, min(v) AS least", "FROM m GROUP BY(7d), site"),
    Derived("digits", "v % 10 AS digit", "FROM m", key_width=0),
    Derived("top", "v", "FROM months ORDER BY v DESC LIMIT 3", reads="months", key_width=0),
    Derived("large_months", SUMS, "FROM large GROUP BY(1mo), site", "", "large"),
    Derived("odd", "time, site, v", "FROM events WHERE v % 2 = 1", only_grows=True),
    Derived("used", f"{SUMS}, last(v) AS latest", "FROM usage GROUP BY(1mo), site", ""),
    Derived("heavy", "time, site, id, v", "FROM usage WHERE v > 50", key_width=3),
    Derived(
        "charged",
        "time, u.site, sum(u.v * l.v) AS v",
        "FROM usage u ASOF JOIN ledger l ON u.time >= l.time GROUP BY(1mo), u.site",
        "",
    ),
    Derived(
        "booked", "site, count(*) AS n, last(v) AS v", "FROM ledger GROUP BY site", key_width=1
    ),
    Derived("entries", "time, site, v", "FROM ledger WHERE v > 0", key_width=0),
    Derived("entry_months", SUMS, "FROM entries GROUP BY(1mo), site", "", "entries"),
)
BY_NAME = {each.name: each for each in DERIVED}


class Subscriber:
    """Folds one changelog in one mode, and insists that each row makes sense where it comes."""

    def __init__(self, derived, mode):
        self.derived, self.mode = derived, mode
        self.rows, self._cursor = Counter(), None

    def catch_up(self, database):
        since = f"'{self._cursor}'" if self._cursor else "NULL"
        log = f"changes('{self.derived.name}', since => {since}, mode => '{self.mode}')"
        for op, *row, cursor, _ in database.sql(f"SELECT * FROM {log}"):
            self._fold(op, tuple(row))
            self._cursor = cursor

    def _fold(self, op, row):
        width = self.derived.key_width
        same_key = [old for old in self.rows if width and old[:width] == row[:width]]
        if op in ("-U", "-D"):
            assert self.rows[row], f"{self.derived.name} {self.mode}: {op} of the absent {row}"
            self.rows -= Counter([row])
            return
        replaces = self.mode == "upsert" and op == "+U"
        assert len(same_key) == replaces, f"{self.derived.name} {self.mode}: {op} {row} {same_key}"
        assert row not in same_key, f"{self.derived.name}: {row} changed to itself"
        self.rows -= Counter(same_key)
        self.rows[row] += 1


class Model:
    def __init__(self, node, seed):
        self._node, self._random, self._name = node, Random(seed), f"model_{seed}"
        self._rows = {}
        self._events = 0
        self._subscribers = [
            Subscriber(derived, mode)
            for derived in DERIVED
            for mode, applies in {
                "retract": True,
                "upsert": derived.key_width,
                "append": derived.only_grows,
            }.items()
            if applies
        ]

    @property
    def _database(self):
        return self._node.database(self._name)

    def play(self, rounds, crash_every):
        zone = self._random.choice(["UTC", "Europe/Berlin", "America/Havana"])
        self._node.database().sql(f"CREATE DATABASE {self._name} WITH (time_zone = '{zone}')")
        for statement in (*TABLES, *(derived.create for derived in DERIVED)):
            self._database.sql(statement)
        for number in range(1, rounds + 1):
            self._disturb(crashes=number % crash_every == 0)
            self._check(refreshes=self._random.random() < 0.75)
        self._node.database().sql(f"DROP DATABASE {self._name}")

    def _disturb(self, crashes):
        random = self._random
        changes = [self._insert] * 3 + [self._overwrite, self._delete] * 2
        steps = random.choices([*changes, self._reprice, self._append, self._flush], k=12)
        for step in (self._write_ties, self._write_ties, self._delete_ties):
            steps.insert(random.randrange(len(steps)), step)
        steps[:0] = [self._insert, self._append] if self._rows else [self._insert, self._reprice]
        if crashes:
            steps.insert(random.randrange(1, len(steps)), self._crash)
        refreshes = Random(random.random())
        with ThreadPoolExecutor(1) as thread:
            changing = thread.submit(lambda: [step() for step in steps])
            while not changing.done():
                derived = refreshes.choice(DERIVED)
                is_ranged = derived.schedule is not None and refreshes.random() < 0.3
                try:
                    self._database.sql(
                        derived.refresh + " FROM '2024-01-01' TO '2024-03-01'" * is_ranged
                    )
                except (OSError, http.client.HTTPException, Error) as error:
                    if not crashes or getattr(error, "code", "UNAVAILABLE") != "UNAVAILABLE":
                        raise
            changing.result()

    def _check(self, refreshes):
        """Without REFRESH, the leader must see to it."""
        stored = self._database.sql("SELECT epoch(time), site, v FROM m")
        assert {(int(at_s), site): v for at_s, site, v in stored} == self._rows
        checked = set()
        for derived in self._random.sample(DERIVED, len(DERIVED)):
            if refreshes:
                self._database.sql(derived.refresh)
            lineage = [derived]
            while lineage[0].reads:
                lineage.insert(0, BY_NAME[lineage[0].reads])
            for each in (each for each in lineage if each not in checked):
                self._check_one(each, waits=not refreshes)
                checked.add(each)

    def _check_one(self, derived, waits):
        def rows(sql):
            return Counter(map(tuple, self._database.sql(sql)))

        expected, everything = rows(derived.query), f"SELECT * FROM {derived.name}"
        if waits:
            wait_for(lambda: rows(everything) == expected, f"{derived.name} to catch up")
        found = rows(everything)
        assert found == expected, (
            f"{derived.name}: has {found - expected}, lacks {expected - found}"
        )
        for subscriber in (each for each in self._subscribers if each.derived is derived):
            subscriber.catch_up(self._database)
            assert subscriber.rows == expected, f"{derived.name} folded as {subscriber.mode}"

    def _instant(self):
        """Often at a day's edge, or a second before."""
        day_s = START_S + self._random.randrange(120) * DAY_S
        return day_s + self._random.choice([0, -1, -3_600, self._random.randrange(DAY_S)])

    def _write(self, keys):
        rows = {key: self._random.randrange(100) for key in keys}
        lines = (f"m,site={site} v={v}i {at_s}" for (at_s, site), v in rows.items())
        self._database.write("\n".join(lines), precision="s")
        self._rows |= rows

    def _insert(self):
        count = self._random.choice([1, 3, 20])
        self._write([(self._instant(), self._random.choice(SITES)) for _ in range(count)])

    def _overwrite(self):
        if self._rows:
            self._write(self._random.choices(sorted(self._rows), k=3))

    def _delete(self):
        first = self._instant()
        end = first + self._random.choice([1, 5, 40]) * DAY_S
        sites = self._random.sample(SITES, self._random.choice([1, 1, 4]))
        self._database.sql(
            f"DELETE FROM m WHERE time >= to_timestamp({first}) AND time < to_timestamp({end}) "
            f"AND site IN ({', '.join(map(repr, sites))})"
        )
        gone = [(at_s, site) for at_s, site in self._rows if first <= at_s < end and site in sites]
        for key in gone:
            del self._rows[key]

    def _tied_instant(self):
        return START_S + self._random.randrange(8) * 13 * DAY_S

    def _write_ties(self):
        """There are few instants and ids, so rows share times and overwrite one another."""
        random, lines = self._random, []
        for _ in range(12):
            site, id_, at_s = random.choice("ab"), random.randrange(4), self._tied_instant()
            lines.append(f"usage,site={site} id={id_}i,v={random.randrange(100)}i {at_s}")
            lines.append(f'ledger site="{site}",v={random.randrange(4)}i {at_s}')
        self._database.write("\n".join(lines), precision="s")

    def _delete_ties(self):
        since = f"time >= to_timestamp({self._tied_instant()})"
        self._database.sql(f"DELETE FROM usage WHERE id = {self._random.randrange(4)} AND {since}")
        self._database.sql(f"DELETE FROM ledger WHERE time = to_timestamp({self._tied_instant()})")

    def _reprice(self):
        line = f"price cents={self._random.randrange(1, 9)}i {self._instant()}"
        self._database.write(line, precision="s")

    def _append(self):
        self._events += 1
        line = f"events,site=a v={self._events}i {START_S + self._events}"
        self._database.write(line, precision="s")

    def _flush(self):
        self._database.sql(self._random.choice(["FLUSH", "COMPACT"]))

    def _crash(self):
        self._node.kill()
        self._node.start()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=12)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Standalone(Path(folder), *FLAGS) as node:
        for seed in range(flags.first, flags.first + flags.seeds):
            print(f"seed {seed}", flush=True)
            Model(node, seed).play(flags.rounds, crash_every=4)
    print("Every derived table equalled its query, and so did its changelog.")


if __name__ == "__main__":
    main()
