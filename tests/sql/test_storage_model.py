"""After any writes, deletes, flushes, compactions and restarts, queries see the merged rows.

DuckDB holds those, as upserts that keep a field which the later write leaves NULL, or else as
inserts, for a table that keeps every row.
"""

from datetime import timedelta
from random import Random

import duckdb
import pytest

from tests.cluster.harness import Standalone
from tests.sql import random_queries
from tests.sql.test_against_duckdb import SEEDS, assert_same_answers

KEY = ("time", "site", "phase")
FIELDS = ("n", "v", "kwh", "note")
DEFINITIONS = {
    "tags": random_queries.COLUMNS.format(tag="TAG"),
    "key columns": random_queries.COLUMNS.replace("{tag}", "TAG", 1).format(tag="")
    + ", PRIMARY KEY (site, time, phase)",
    "every row": random_queries.COLUMNS.format(tag=""),
}


class Model:
    def __init__(self, node, form, seed):
        self.node, self.form, self.random, self.peer = node, form, Random(seed), duckdb.connect()
        self.requests = []
        for name in ("m", "arriving"):
            self.peer.execute(f"CREATE TABLE {name} ({random_queries.COLUMNS.format(tag='')})")
        options = "shard_duration = 20d" + ("" if form == "every row" else ", shard_key = 'site'")
        node.database().sql(f"CREATE TABLE m ({DEFINITIONS[form]}) WITH ({options})")
        for name, query in random_queries.DERIVED.items():
            self.peer.execute(f"CREATE VIEW {name} AS {query}")
            node.database().sql(f"CREATE DYNAMIC TABLE {name} FRESHNESS 1h AS {query}")

    def write(self):
        self.store(random_queries.rows(self.random, self.random.choice([5, 150])))

    def write_densely(self):
        """Enough of one series for several segments, each with its own range of values."""
        first = random_queries.START + timedelta(days=self.random.randrange(50))
        times = (first + timedelta(minutes=10 * n) for n in range(2_500))
        self.store(
            f"(TIMESTAMP '{time:%Y-%m-%d %H:%M}', 'a', 1, {n // 400}, {n // 1_000 * 1.5}, 3, NULL)"
            for n, time in enumerate(times)
        )

    def store(self, values):
        if self.form == "key columns":  # A primary key holds no NULL.
            values = [row for row in values if "NULL" not in row.split(", ")[1:3]]
        if not (rows := ", ".join(values)):
            return
        self.requests.append((f"request-{len(self.requests)}", f"INSERT INTO m VALUES {rows}"))
        self.send(*self.requests[-1])
        if self.form == "every row":
            self.peer.execute(f"INSERT INTO m VALUES {rows}")
            return
        self.peer.execute(f"DELETE FROM arriving; INSERT INTO arriving VALUES {rows}")
        same_key = " AND ".join(f"m.{name} IS NOT DISTINCT FROM a.{name}" for name in KEY)
        merged = ", ".join(f"coalesce(a.{name}, m.{name}) AS {name}" for name in (*KEY, *FIELDS))
        both = f"m FULL JOIN arriving a ON {same_key}"
        self.peer.execute(f"CREATE OR REPLACE TABLE m AS SELECT {merged} FROM {both}")

    def send(self, request_id, sql):
        self.node.database().sql(sql, request_id=request_id)

    def delete(self):
        random = self.random
        first, last = sorted(random_queries.instant(random) for _ in range(2))
        series = random.choice(
            ["site = 'a'", "site IS NULL", "phase != 1", "site LIKE 'c%' OR phase = 0"]
        )
        sql = f"DELETE FROM m WHERE time {random.choice(['>', '>='])} {first} AND time < {last}"
        sql += "" if self.form == "every row" else f" AND ({series})"
        self.node.database().sql(sql)
        self.peer.execute(sql)

    def flush(self):
        self.node.database().sql("FLUSH")

    def compact(self):
        self.node.database().sql("COMPACT")

    def restart(self):
        """Then sends every write again, which must change nothing."""
        self.node.kill()
        self.node.start()
        for request in self.requests:
            self.send(*request)

    def check_a_query(self):
        sql = random_queries.query(self.random)
        # A window over rows that share their series and time could take them in any order.
        while self.form == "every row" and " OVER " in sql:
            sql = random_queries.query(self.random)
        for name in random_queries.DERIVED:
            if name in sql:
                self.node.database().sql(f"REFRESH DYNAMIC TABLE {name}")
        assert_same_answers(self.node.database(), self.peer, sql)


@pytest.mark.slow
@pytest.mark.parametrize("form", DEFINITIONS)
@pytest.mark.parametrize("seed", SEEDS)
def test_queries_see_the_merged_rows_wherever_their_parts_are(tmp_path, seed, form):
    with Standalone(tmp_path) as node:
        model = Model(node, form, seed)
        steps = [*[model.write] * 7, model.write_densely, *[model.delete] * 3, *[model.flush] * 4]
        steps += [model.compact, model.restart]
        for _ in range(2 if form == "tags" else 1):
            for step in model.random.sample(steps, len(steps)):
                step()
                for _ in range(2 if form == "tags" else 1):
                    model.check_a_query()
            everything = "SELECT * FROM m ORDER BY 1, 2, 3, 4, 5, 6, 7"
            assert_same_answers(node.database(), model.peer, everything)
