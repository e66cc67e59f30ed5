"""Random queries give DuckDB's answers, with each optimisation on and off.

Each seed is 25 queries of each kind. SQL_SEEDS=40 in the environment runs 1,000.
"""

import os
import re
from datetime import date, datetime
from decimal import Decimal
from random import Random

import duckdb
import pytest

from kalends import errors
from tests.sql import random_buckets, random_joins, random_nesting, random_queries
from tests.sql.script import EACH_SWITCH

SEEDS = range(int(os.environ.get("SQL_SEEDS", "1")))
KINDS = {
    "one_table": random_queries,
    "joins": random_joins,
    "nesting": random_nesting,
    "buckets": random_buckets,
}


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
    for name, query in random_queries.DERIVED.items():
        peer.execute(f"CREATE TABLE {name} AS {query}")
        database.sql(f"CREATE DYNAMIC TABLE {name} AS {query}")
    return peer


def spellings(sql):
    """For Kalends, and for DuckDB."""
    return [re.sub(r"\{(.*?)\|(.*?)\}", side, sql) for side in (r"\1", r"\2")]


def is_same(cell, column, wanted):
    if cell is None or wanted is None:
        return cell is wanted
    if isinstance(wanted, date | datetime):
        return cell == f"{wanted:%Y-%m-%dT%H:%M:%S}Z"
    if column["type"] == "DOUBLE":
        return cell == pytest.approx(float(wanted), rel=1e-11, abs=1e-11)
    if not column["type"].startswith("DECIMAL"):
        return cell == wanted
    if isinstance(wanted, float):  # DuckDB's average is a float, and ours is rounded to its places.
        half_a_place = Decimal("0.501").scaleb(Decimal(cell).as_tuple().exponent)
        return abs(Decimal(cell) - Decimal(wanted)) <= half_a_place
    return Decimal(cell) == wanted


def assert_same_answers(database, peer, sql, switches=EACH_SWITCH):
    ours, theirs = spellings(sql)
    wanted = peer.execute(theirs).fetchall()
    for switch in switches:
        reply = database.reply(ours, **switch)
        assert len(reply["rows"]) == len(wanted), (ours, switch)
        for row, wanted_row in zip(reply["rows"], wanted, strict=True):
            cells = zip(row, reply["columns"], wanted_row, strict=True)
            assert all(is_same(*each) for each in cells), (ours, switch, row, wanted_row)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_a_query_means_what_it_means_in_duckdb(database, seed, kind):
    random = Random(seed)
    peer = load(database, random)
    for _ in range(25):
        assert_same_answers(database, peer, sql := KINDS[kind].query(random))
        again = random_queries.with_other_literals(random, sql)
        assert_same_answers(database, peer, again, switches=[{}])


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


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_mangled_statement_is_never_an_internal_error(database, seed):
    random = Random(seed)
    load(database, random)
    answered, broken = 0, []
    for _ in range(1_000):
        kind = random.choice([*KINDS.values(), None, None])
        original = spellings(kind.query(random))[0] if kind else random.choice(TIME_QUERIES)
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
