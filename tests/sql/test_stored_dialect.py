"""A stored query keeps the meaning that it had in the release that stored it."""

import pytest

from kalends import errors
from kalends_common.catalog.versions import DIALECT
from kalends_common.limits import Limits
from kalends_frontend.sql.upgrading import upgraded
from tests.cluster.harness import Standalone

MARCH = "TIMESTAMP '2026-03-01 00:00+01', TIMESTAMP '2026-04-01 00:00+02'"

# Each with the answer that the first release gave, in Berlin.
FIRST_ANSWERS = {
    "'prod-1' ~ 'prod'": False,
    "'prod-1'!~'prod' = true": True,
    "'ab' NOT SIMILAR TO 'a.'": False,
    r"'a\b' LIKE 'a\' || '_'": True,
    "7 / 2 * 2": 7.0,
    "7 / 4 * 2 * 2": 7.0,
    "(1 + 1) * (7 / 2)::int": 8,
    "isinf(1 / (2 - 2) / 3)": True,
    "isnan(1e0 % 0) AND isnan(mod(1e0, 0))": True,
    "7.5e0 // 2 + 7 // 2": 6.75,
    f"date_diff('day', {MARCH})": 30,
    "extract(second FROM TIMESTAMP '2024-01-01 00:00:09.25')": 9,
    "to_timestamp('2024-03-15', 'yyyy-mm-dd')": "2024-01-15T00:03:00+01:00",
    "substring('hello' FOR 2)": "ello",
    "substr('hello', -2) || split_part('abc', '', 2)": "lob",
    r"regexp_replace(E'a\nb', 'a.b', 'x')": "a\nb",
    "CAST(1.23456 AS decimal)::varchar(2)": "1.235",
    "date_bin('5M', DATE '2024-01-01' + 1h7M) - '1M' + INTERVAL '2 M'": "2024-01-01T01:06:00+01:00",
}


def rewritten(text):
    return upgraded(text, 0, Limits())


def test_rewritten_text_gives_the_first_releases_answers_and_column_names(database):
    reply = database.reply(
        rewritten(f"SELECT {', '.join(FIRST_ANSWERS)}"), time_zone="Europe/Berlin"
    )
    names = [column["name"] for column in reply["columns"]]
    assert dict(zip(names, reply["rows"][0], strict=True)) == FIRST_ANSWERS


def test_a_key_that_is_not_selected_keeps_its_columns_name(database):
    database.sql("CREATE TABLE m (time TIMESTAMP, site STRING TAG, n BIGINT)")
    database.sql("INSERT INTO m VALUES ('2024-01-01', 'prod-1', 7)")
    database.sql(rewritten("SELECT sum(n) AS n INTO t FROM m GROUP BY(1d), site ~ 'prod'"))
    assert database.sql("""SELECT "site ~ 'prod'", n FROM t""") == [[False, 7]]


def test_rewriting_keeps_layout_and_comments():
    text = """CREATE CQ c RESAMPLE EVERY '5M' BEGIN
        SELECT(a)/b AS x, -- a / b
               '5M'  INTO t FROM m WHERE s /* old */ ~ 'a' GROUP BY(5M) END"""
    assert (
        rewritten(text)
        == """CREATE CQ c RESAMPLE EVERY '5m' BEGIN
        SELECT legacy_divide((a),b) AS x, -- a / b
               '5M'  INTO t FROM m WHERE regexp_full_match(s /* old */ , 'a') GROUP BY(5m) END"""
    )
    assert upgraded(text, DIALECT, Limits()) == text


def test_text_that_means_the_same_is_left_alone():
    text = """SELECT kwh / 1000 * price, n / 60 * 100, n % 7, s LIKE 'a%',
        substring(s FROM 2 FOR 3),
        date_diff('hour', a, b), extract(day FROM a), to_timestamp(s, 'dd.MM.yyyy HH:mm'),
        kwh::decimal(12, 3), kwh::numeric, a + 1mo + 1MS FROM m"""
    assert rewritten(text) == text


def test_a_query_that_releases_read_differently_waits_for_the_cluster_version(tmp_path):
    def statements(name, condition):
        query = f"SELECT count(*) AS n {{}} FROM m WHERE {condition}"
        yield f"CREATE DYNAMIC TABLE {name} AS {query.format('')}"
        yield f"CREATE CQ {name} BEGIN {query.format(f'INTO {name}_rows')} GROUP BY(1d) END"

    with Standalone(tmp_path, "--max-cluster-version", "1") as node:
        database = node.database()
        database.sql("CREATE TABLE m (time TIMESTAMP, site STRING TAG)")
        database.sql("INSERT INTO m VALUES ('2024-01-01', 'prod-1')")
        for statement in statements("alike", "site LIKE 'prod%'"):
            database.sql(statement)
        for condition in ("site ~ 'prod'", "site ~* 'prod'", "legacy_mod(1, 2) = 1"):
            for statement in statements("later", condition):
                with pytest.raises(errors.IncompatibleError, match="cluster version"):
                    database.sql(statement)


def test_a_new_stored_query_has_todays_meaning(database):
    database.sql("CREATE TABLE m (time TIMESTAMP, site STRING TAG)")
    database.sql("INSERT INTO m VALUES ('2024-01-01', 'prod-1')")
    database.sql("CREATE DYNAMIC TABLE d AS SELECT count(*) FROM m WHERE site ~ 'od'")
    database.sql(
        "CREATE CQ c BEGIN SELECT count(*) AS n INTO t FROM m WHERE site ~ 'od' GROUP BY(1d) END"
    )
    database.sql("REFRESH CQ c FROM 2024-01-01 TO 2024-01-02")
    assert database.sql("SELECT * FROM d") == database.sql("SELECT n FROM t") == [[1]]
    for listing in ("continuous_queries", "dynamic_tables"):
        assert "site ~ 'od'" in database.sql(f"SELECT query FROM system.{listing}")[0][0]


def test_a_stored_continuous_query_reads_its_window_only_at_the_first_mention_of_a_with(database):
    database.sql("CREATE TABLE m (time TIMESTAMP, n BIGINT)")
    database.sql("INSERT INTO m VALUES ('2024-01-01', 1), ('2024-01-02', 10)")
    body = "WITH s AS (SELECT sum(n) AS n FROM m) SELECT (SELECT n FROM s) AS n INTO {} FROM s"
    for name, text in (("stored", rewritten(body.format("a"))), ("new", body.format("b"))):
        database.sql(f"CREATE CQ {name} RESAMPLE EVERY 1d BEGIN {text} END")
        database.sql(f"REFRESH CQ {name} FROM 2024-01-01 TO 2024-01-02")
    first_day = "SELECT a.n, b.n FROM a JOIN b USING (time) WHERE time = '2024-01-01'"
    assert database.sql(first_day) == [[11, 1]]
