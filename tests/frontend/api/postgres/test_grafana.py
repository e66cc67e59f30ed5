"""The statements that Grafana's PostgreSQL source makes, for its editor and from its macros."""

import psycopg
import pytest

MARCH_10 = 1_710_028_800
TIME_FILTER = "\"time\" BETWEEN '2024-03-10T00:00:00Z' AND '2024-03-10T23:59:59.999Z'"
EPOCH_FILTER = f"seconds >= {MARCH_10} AND seconds <= {MARCH_10 + 86_399}"
IS_ON_SEARCH_PATH = """
    quote_ident(table_schema) IN (
      SELECT CASE WHEN trim(s[i]) = '"$user"' THEN user ELSE trim(s[i]) END
      FROM generate_series(
          array_lower(string_to_array(current_setting('search_path'),','),1),
          array_upper(string_to_array(current_setting('search_path'),','),1)) as i,
        string_to_array(current_setting('search_path'),',') s)
"""


@pytest.fixture
def rows(billing):
    with psycopg.connect(billing, autocommit=True, options="-c extra_float_digits=2") as db:
        assert db.execute("-- ping").pgresult.status == psycopg.pq.ExecStatus.EMPTY_QUERY
        yield lambda text: db.execute(text).fetchall()


def test_its_probes_find_postgresql_15_without_timescaledb(rows):
    assert rows("SELECT current_setting('server_version_num')::int/100 as version") == [(1500,)]
    assert rows("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'") == []


def test_its_editor_finds_tables_and_columns(rows):
    tables = rows(f"""
        SELECT CASE WHEN {IS_ON_SEARCH_PATH} THEN quote_ident(table_name)
          ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
        FROM information_schema.tables
        WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
        ORDER BY CASE WHEN {IS_ON_SEARCH_PATH} THEN 0 ELSE 1 END, 1""")
    assert tables[:2] == [('"Odd Name"',), ("meter",)]
    for table in ("'meter'", "'billing.meter'"):
        assert rows(f"""
            SELECT quote_ident(column_name) AS "column", data_type AS "type"
            FROM information_schema.columns
            WHERE CASE WHEN array_length(parse_ident({table}),1) = 2
              THEN quote_ident(table_schema) = (parse_ident({table}))[1]
                AND quote_ident(table_name) = (parse_ident({table}))[2]
              ELSE quote_ident(table_name) = {table} AND {IS_ON_SEARCH_PATH} END""") == [
            ("time", "timestamp with time zone"),
            ("site", "text"),
            ("kwh", "numeric"),
            ("volts", "double precision"),
        ]


def test_a_time_group_prunes_and_aggregates_on_the_datanodes(cluster, rows):
    query = f"""
        SELECT floor(extract(epoch from "time")/21600)*21600 AS "time", site, sum(kwh)
        FROM meter WHERE {TIME_FILTER} GROUP BY 1, 2 ORDER BY 1, 2"""
    starts = range(MARCH_10, MARCH_10 + 86_400, 21_600)
    assert rows(query) == [(start, *rest) for start in starts for rest in (("a", 9), ("b", 12))]
    stats = cluster.database("billing").reply(query)["stats"]
    assert stats["rows_shipped"] == 8
    assert stats["shards_read"] * 5 < stats["shards_total"]


def test_a_filter_on_seconds_since_the_epoch_prunes(cluster, rows):
    query = f"""
        SELECT floor((seconds)/43200)*43200 AS "time", sum(kwh)
        FROM (SELECT extract(epoch from time) as seconds, kwh FROM meter) m
        WHERE {EPOCH_FILTER} GROUP BY 1 ORDER BY 1"""
    assert rows(query) == [(MARCH_10, 42), (MARCH_10 + 43_200, 42)]
    stats = cluster.database("billing").reply(query)["stats"]
    assert stats["rows_shipped"] == 48
    assert stats["shards_read"] * 5 < stats["shards_total"]
