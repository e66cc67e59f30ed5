"""Random queries give DuckDB's answers, with each optimisation on and off.

Each seed is 50 queries of each kind. SQL_SEEDS=40 in the environment runs 2,000.
"""

import os
import re
from datetime import date, datetime
from decimal import Decimal
from random import Random

import duckdb
import pytest

from kalends import errors
from tests.sql import random_joins, random_queries
from tests.sql.script import EACH_SWITCH

SEEDS = range(int(os.environ.get("SQL_SEEDS", "1")))


def load(database, random):
    """Some rows in files and some in memtables."""
    rows, peer = random_queries.rows(random, 400), duckdb.connect()
    peer.execute(f"CREATE TABLE m ({random_queries.COLUMNS.format(tag='')})")
    peer.execute(f"INSERT INTO m VALUES {', '.join(rows)}")
    database.sql(f"CREATE TABLE m ({random_queries.COLUMNS.format(tag='TAG')})")
    for part in (rows[0::3], rows[1::3], rows[2::3]):
        database.sql("FLUSH")
        database.sql(f"INSERT INTO m VALUES {', '.join(part)}")
    lookups = random_joins.rows(random)
    for name, columns in random_joins.TABLES.items():
        for run, tag in ((peer.execute, ""), (database.sql, "TAG")):
            run(f"CREATE TABLE {name} ({columns.format(tag=tag)})")
            if name in lookups:
                run(f"INSERT INTO {name} VALUES {', '.join(lookups[name])}")
    return peer


def comparable(reply):
    exact = [column["type"].startswith("DECIMAL") for column in reply["columns"]]
    return [
        [
            float(cell) if is_exact and cell else cell
            for cell, is_exact in zip(row, exact, strict=True)
        ]
        for row in reply["rows"]
    ]


def expected(cell):
    if isinstance(cell, date | datetime):
        return f"{cell:%Y-%m-%dT%H:%M:%S}Z"
    return pytest.approx(float(cell), abs=1e-6) if isinstance(cell, float | Decimal) else cell


def assert_same_answers(database, peer, sql):
    rows = [list(map(expected, row)) for row in peer.execute(sql).fetchall()]
    for switch in EACH_SWITCH:
        assert comparable(database.reply(sql, **switch)) == rows, (sql, switch)


@pytest.mark.parametrize("kind", [random_queries, random_joins], ids=["one_table", "joins"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_query_means_what_it_means_in_duckdb(database, seed, kind):
    random = Random(seed)
    peer = load(database, random)
    for _ in range(50):
        assert_same_answers(database, peer, kind.query(random))


PIECES = """
    ( ) , * - . :: [ NULL 0 -1 1e999 99999999999999999999 0.0000000000000000000000000000000000001 ''
    '1' 'NaN' true time site kwh note v 1mo 0s 9999999999y 1ns now() $1 DISTINCT OVER () AS NOT IN
    BIGINT TIMESTAMP BOOLEAN DECIMAL(38,38) FILL(LINEAR) FILL('x') sum avg first median lag ntile
    round date_bin date_trunc days_add to_timestamp strftime epoch_ms lpad chr nullif if / // % || ~
"""
TIME_QUERIES = [
    "SELECT last(kwh) FROM m GROUP BY(['2024-01-01', '2024-02-01'), 2cd, 1cd), site FILL(0)",
    "SELECT avg(n) / 2 FROM m WHERE time > '2024-01-01' + 1mo GROUP BY(1cw) FILL(PREVIOUS) LIMIT 3",
    "SELECT date_bin(1mo, time, NULL, 'UTC'), CAST(kwh AS DOUBLE), round(kwh, 1) FROM m",
    "SELECT sum(n) OVER (ORDER BY time RANGE BETWEEN 1mo PRECEDING AND 1h FOLLOWING) FROM m",
    "SELECT lag(v, 1, 0) OVER (ORDER BY n ROWS 1 PRECEDING), min(n) OVER (ORDER BY v RANGE 2 PRECEDING) FROM m",  # noqa: E501
    "INSERT INTO m (time, site, n, kwh) VALUES ('2024-01-01', 'a', 1 + 1, 2.5)",
    "SELECT max(v) AS v, site INTO t FROM m GROUP BY(1mo), site",
    "CREATE CQ q RESAMPLE EVERY 1mo RANGE 2mo, 1mo BEGIN SELECT sum(v) AS v INTO u FROM m END",
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mangled_statement_is_never_an_internal_error(database, seed):
    random = Random(seed)
    load(database, random)
    answered, broken = 0, []
    for _ in range(1_000):
        original = random.choice(
            [random_queries.query(random), random_joins.query(random), random.choice(TIME_QUERIES)]
        )
        tokens = re.findall(r"'[^']*'|[\w.]+|[<>!]=|\S", original)
        for _ in range(random.randint(1, 2)):
            at = random.randrange(len(tokens))
            tokens[at : at + random.choice([0, 1, 1, 1])] = [random.choice(PIECES.split())]
        try:
            database.sql(sql := " ".join(tokens))
            answered += 1
        except errors.InternalError:
            broken.append(sql)
        except errors.Error as error:
            assert not re.search(r"\bc\d+\b|kalends_|SELECT \*", error.message), sql  # noqa: PT017
    assert not broken, "\n".join(broken)
    assert answered > 10
