"""One question with many literals, whose plan is made once, against planning each anew."""

import itertools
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
    "SELECT site, count(*) FROM m WHERE {} GROUP BY site HAVING site != 'b' ORDER BY 1",
    "SELECT sum(n) FROM (SELECT time, n + 1 AS n FROM m WHERE {}) WHERE n > 2 GROUP BY(9d)",
    "SELECT sum(n) FROM moved WHERE {} GROUP BY(['2024-01-10', '2024-02-20'), 10d)",
]
_SERIALS = itertools.count()


def outcome(database, sql):
    try:
        reply = database.reply(sql)
    except kalends.Error as error:
        return error.code, error.message
    return json.dumps([reply["columns"], reply["rows"], reply["warnings"]])


def assert_as_if_new(database, sql):
    """A comment of its own makes a statement one that no cached plan is for."""
    anew = f"/*{next(_SERIALS):06}*/ {sql}"
    assert outcome(database, f"/*cached*/ {sql}") == outcome(database, anew), sql


@pytest.mark.slow
def test_a_cached_plan_answers_as_a_new_one_does(database):
    random = Random(0)
    database.sql(f"CREATE TABLE m ({random_queries.COLUMNS.format(tag='TAG')})")
    database.sql(f"INSERT INTO m VALUES {', '.join(random_queries.rows(random, 300))}")
    database.sql(f"CREATE DYNAMIC TABLE moved AS {random_queries.DERIVED['moved']}")
    for question in QUESTIONS * 3:
        condition = random_queries.condition(random)
        for _ in range(3):
            condition = random_queries.with_other_literals(random, condition)
            assert_as_if_new(database, question.format(condition))


INSPECTED = {
    "SELECT n FROM m WHERE 10 % {} = 0 AND n > 5": ["2", "0", "5"],
    "SELECT n FROM m WHERE n // {} * 1 > 0 ORDER BY n": ["1", "2", "0", "1.5"],
    "SELECT n FROM m WHERE n * {} > 1.5 ORDER BY n": ["1", "1.55", "0.8", "9" * 19, "1e0"],
    "SELECT n FROM m WHERE site ~ '{}'": ["a", "b", "("],
    "SELECT n FROM m WHERE date_trunc('{}', time) = '2024-01-01' ORDER BY n": ["day", "year", "x"],
    "SELECT n FROM m WHERE time >= '{}' ORDER BY n": [
        "2024-01-02",
        "9999-01-01",
        "x",
        "1970-01-01",
    ],
    "SELECT n FROM m WHERE epoch(time) > {} ORDER BY n": ["0", "1704100000", "1804100000"],
    "SELECT max(n) FROM m WHERE time < '2024-01-0{}' GROUP BY(1d) FILL(0)": ["3", "5", "2"],
    "SELECT site, -n FROM m WHERE n > 0 ORDER BY {}": ["1", "2", "3"],
    "SELECT n FROM m WHERE n > 0 ORDER BY n LIMIT {}": ["1", "2", "-1"],
    "SELECT n + {} FROM m WHERE n > 0 GROUP BY n + 1 ORDER BY 1": ["1", "2"],
    "SELECT n FROM m WHERE (site = 'a' AND n = 1) OR (site = '{}' AND n = 2) ORDER BY n": "ab",
}


def test_a_literal_that_planning_looks_at_changes_no_answer_and_loses_no_error(database, ask):
    for question, literals in INSPECTED.items():
        for literal in literals:
            assert_as_if_new(database, question.format(literal))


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


WITH_PLACEHOLDERS = [
    "SELECT n FROM m WHERE time >= $1 AND NOT site = $2 AND n > 0 ORDER BY n",
    "SELECT n FROM m WHERE time = $1 OR site IN ($2, $2) ORDER BY n",
    "SELECT n FROM m WHERE time IN ($1) OR site < $2 OR site = $1 ORDER BY n",
    "SELECT max(n) FROM m WHERE time <= $1 AND site != $2 GROUP BY(100y) FILL(0)",
    "SELECT site AS s FROM (SELECT * FROM m WHERE time < $1 ORDER BY n LIMIT 5) WHERE s >= $2",
    "SELECT n FROM m WHERE (site = 'a' AND time > $1) OR (site = $2 AND n = 2) ORDER BY n",
]
TIMES = ["2024-01-02", "2024-01-01T00:00:00.0000000001Z", "2024-01-01T01:00+01", "9999-01-01", "x"]


def test_values_that_are_read_into_a_cached_plan_answer_as_bound_ones_do(ask):
    def outcome_of(sql, values):
        try:
            return ask(sql, *values)
        except kalends.Error as error:
            return error.code, error.message

    random = Random(0)
    choices = [*itertools.product([*TIMES, None], ["a", "b", None, 1]), ("2024-01-02",)]
    for question in WITH_PLACEHOLDERS:
        for values in random.sample(choices, 12):
            anew = outcome_of(f"/*{next(_SERIALS):06}*/ {question}", values)
            outcome_of(f"/*cached*/ {question}", ("2024-01-03", "b"))
            assert outcome_of(f"/*cached*/ {question}", values) == anew, (question, values)


def test_a_statement_sent_again_with_other_times_and_tags_is_not_bound_again(ask, monkeypatch):
    sql = "SELECT n FROM m WHERE time >= $1 AND site = $2 AND n > 0"
    assert ask(sql, "2024-01-01", "a") == [1]
    monkeypatch.delattr("kalends_frontend.statements.plan_cache._WhereBinder")
    assert [ask(sql, "2024-01-02", site) for site in "ab"] == [[], [2]]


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


def test_a_condition_counts_once_against_the_limit_on_aliases(ask):
    total, tests = "+".join("n" * 60), " AND ".join(["z<z+z"] * 45)
    sql = f"SELECT {total} AS z FROM m WHERE strftime(time, '%d') = '01' AND {tests}"
    assert ask(sql) == [60]


def test_a_limit_hides_no_error_of_the_condition(database):
    database.sql("CREATE TABLE m (time TIMESTAMP, site STRING TAG, n BIGINT)")
    database.sql("INSERT INTO m VALUES ('2024-01-01', 'a', 0), ('2024-01-02', 'b', 2)")
    sql = "SELECT max(n) FROM m WHERE 10 // n > {} GROUP BY(1d) ORDER BY time DESC LIMIT 1"
    for least in (1, 2):
        with pytest.raises(kalends.Error, match="zero"):
            database.sql(sql.format(least))
