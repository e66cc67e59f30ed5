"""One question under many conditions, whose plan is made once, against planning each anew."""

import json
from random import Random

import pytest

import kalends
from tests.sql import random_queries

QUESTIONS = [
    "SELECT site, sum(kwh), max(v) FROM m WHERE {} GROUP BY(1mo), site",
    "SELECT count(n) FROM m WHERE {} GROUP BY(['2024-01-10', '2024-02-20'), 10d, 7d)",
    "SELECT count(*) FROM m WHERE {} GROUP BY(['2024-01-10', '2024-02-20'), 10d)",
    "SELECT max(n) FROM m WHERE {} GROUP BY(5d) ORDER BY time DESC LIMIT 3",
    "SELECT time, site, phase FROM m WHERE {} ORDER BY time DESC, site, phase LIMIT 5",
    "SELECT n + 1 AS next FROM m WHERE next > 0 AND {} ORDER BY next LIMIT 9",
    "SELECT DISTINCT site, count(*) OVER (PARTITION BY site) FROM m WHERE {} ORDER BY 1",
    "SELECT max(n) FROM m WHERE {} GROUP BY(5d) FILL(0)",
]


def test_a_template_answers_as_the_whole_plan_does(database):
    random = Random(0)
    database.sql(f"CREATE TABLE m ({random_queries.COLUMNS.format(tag='TAG')})")
    database.sql(f"INSERT INTO m VALUES {', '.join(random_queries.rows(random, 300))}")
    for question in QUESTIONS * 12:
        sql = question.format(random_queries.condition(random))
        whole = database.reply(sql, enable_expr_rewrites="false")
        assert json.dumps(database.reply(sql)["rows"]) == json.dumps(whole["rows"]), sql


@pytest.fixture
def ask(standalone, database):
    database.sql("CREATE TABLE m (time TIMESTAMP, site STRING TAG, n BIGINT)")
    database.sql("INSERT INTO m VALUES ('2024-01-01', 'a', 1), ('2024-01-02', 'b', 2)")
    with kalends.connect(standalone.grpc, database=database.name) as connection:
        yield lambda sql, *values: connection.query(sql, values).column(0).to_pylist()


def test_a_parameter_outside_the_condition_is_never_remembered_for_another(ask):
    sql = "SELECT n * $1 FROM m WHERE site = $2 AND n <= $1"
    assert [ask(sql, 3, "a"), ask(sql, 3, "b"), ask(sql, 5, "b")] == [[3], [6], [10]]
    assert [type(ask(sql, one, "a")[0]) for one in (1, 1.0)] == [int, float]


def test_the_time_of_a_statement_is_never_remembered(database, ask):
    sql = "SELECT now() FROM m WHERE site = $1"
    assert ask(sql, "b") < ask(sql, "b")
    sql = "SELECT count(*) FROM m WHERE time <= now()"
    assert ask(sql) == [2]
    database.sql("INSERT INTO m VALUES (now(), 'c', 3)")
    assert ask(sql) == [3]


def test_a_mistake_in_the_condition_has_its_own_place(ask):
    assert ask("SELECT n FROM m WHERE site = 'a' ORDER BY n") == [1]
    with pytest.raises(kalends.Error, match="column 23: There is no column"):
        ask("SELECT n FROM m WHERE sight = 'a' ORDER BY n")


def test_a_condition_that_no_template_takes_counts_once_against_the_limit_on_aliases(ask):
    total, tests = "+".join("n" * 60), " AND ".join(["z<z+z"] * 45)
    sql = f"SELECT {total} AS z FROM m WHERE strftime(time, '%d') = '01' AND {tests}"
    assert ask(sql) == [60]
