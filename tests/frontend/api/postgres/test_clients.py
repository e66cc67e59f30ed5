"""Real clients, against a cluster."""

import json
import subprocess
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import influxdb
import influxdb_client
import pandas as pd
import psycopg
import pytest
import sqlalchemy
from influxdb_client.client.write_api import SYNCHRONOUS

from tests.cluster.harness import TIMEOUT_S
from tests.frontend.api.postgres.clients import conninfo, psql
from tests.programs import installed_file, program

MONTHLY = "SELECT sum(kwh) AS kwh FROM meter WHERE site = %(site)s GROUP BY(1mo)"


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_S)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_psql_lists_and_describes(billing):
    listed = "billing|Odd Name|table|analyst\nbilling|meter|table|analyst\n(2 rows)"
    assert listed in psql(billing, r"\dt")
    assert listed in psql(billing, r"\d")
    assert psql(billing, r"\d meter").splitlines() == [
        'Table "billing.meter"',
        "Column|Type|Collation|Nullable|Default",
        "time|timestamp with time zone||not null|",
        "site|text|||",
        "kwh|numeric(12,3)|||",
        "volts|double precision|||",
    ]
    assert "id|bigint||||plain|||tag" in psql(billing, r'\d+ "Odd Name"')
    assert "Did not find any relation" in psql(billing, r"\d nothing")
    for command in (r"\l", r"\l+", r"\dn"):
        assert "\nbilling|analyst" in psql(billing, command)
    others = psql(billing, *(rf"\d{kind}" for kind in ("t+", "u", "f", "i", "v", "x", "p", "T")))
    assert "ERROR" not in others


def test_psql_shows_times_in_the_sessions_zone_and_points_at_an_error(billing):
    query = "SELECT sum(kwh) FROM meter WHERE site = 'a' GROUP BY(1mo) LIMIT 2"
    shown = psql(
        billing, "SET TIME ZONE 'Europe/Berlin'", query, "SELECT 'é'; SELECT kwhh FROM meter"
    )
    assert "2024-03-01 00:00:00+01|1113.000\n2024-04-01 00:00:00+02|1080.000" in shown
    statement, caret = shown.splitlines()[-2:]
    assert statement[caret.index("^") :] == "kwhh FROM meter"


def test_psycopg_queries_with_parameters(billing):
    with psycopg.connect(billing) as db:
        assert db.execute(MONTHLY, {"site": "b"}).fetchall() == [
            (datetime(2024, 3, 1, tzinfo=UTC), Decimal("1488.000")),
            (datetime(2024, 4, 1, tzinfo=UTC), Decimal("1440.000")),
        ]


@pytest.mark.filterwarnings("ignore:pandas only supports SQLAlchemy")
def test_pandas_reads_through_a_plain_connection_and_through_sqlalchemy(billing):
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(billing)
    )
    with psycopg.connect(billing) as plain:
        for connection in (plain, engine):
            frame = pd.read_sql(MONTHLY, connection, params={"site": "a"})
            assert frame["kwh"].tolist() == [1116, 1080]
            assert frame["time"][1] == pd.Timestamp("2024-04-01", tz="UTC")
    whole = pd.read_sql("meter", engine)
    assert (list(whole), whole["kwh"].sum()) == (["time", "site", "kwh", "volts"], 3.5 * 61 * 24)
    inspector = sqlalchemy.inspect(engine)
    assert sorted(inspector.get_table_names()) == ["Odd Name", "meter"]
    assert str(inspector.get_columns("meter")[2]["type"]) == "NUMERIC(12, 3)"
    engine.dispose()


def test_pandas_stores_every_row_of_a_frame(standalone, database):
    address = conninfo(standalone.pg, database.name)
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(address)
    )
    hours = pd.date_range("2024-03-01", periods=10, freq="h", tz="UTC")
    frame = pd.DataFrame({"time": hours.repeat(3), "site": [*"abc"] * 10, "kwh": range(30)})
    frame.to_sql("meter", engine, index=False)
    frame.set_index("time").to_sql("meter", engine, if_exists="append", method="multi")
    engine.dispose()
    assert database.sql("SELECT count(*), sum(kwh) FROM meter") == [[60, 870]]


def test_psql_describes_a_declared_key_and_constraints(standalone, database):
    address = conninfo(standalone.pg, database.name)
    database.sql(
        "CREATE TABLE u (time TIMESTAMP DEFAULT now(), customer TEXT TAG, id BIGINT, "
        "state TEXT NOT NULL DEFAULT 'new', PRIMARY KEY (customer, time, id))"
    )
    assert psql(address, r"\d+ u").splitlines()[2:6] == [
        "time|timestamp with time zone||not null|now()|plain|||time",
        "customer|text||not null||plain|||tag",
        "id|bigint||not null||plain|||key",
        "state|text||not null|'new'|plain|||field",
    ]


def test_pgjdbc_browses_queries_and_writes(cluster):
    jar = installed_file("/usr/share/java/postgresql.jar")
    java = [program("java"), "-XX:TieredStopAtLevel=1", "-Duser.timezone=Europe/Berlin", "-cp", jar]
    url = f"jdbc:postgresql://{cluster.node('frontend-1').pg}/billing?user=analyst"
    assert output_of(*java, Path(__file__).with_name("Jdbc.java"), url).splitlines() == [
        "schemas [billing]",
        "tables [Odd Name, meter]",
        "columns [1, time, timestamptz, NO, time, 2, site, text, YES, tag, "
        "3, kwh, numeric, YES, field, 4, volts, float8, YES, field]",
        "scale [12, 3]",
        *["keys []"] * 4,
        "types true 63",
        "day [2024-03-30T23:00:00Z 34.500 230.0 23]",
        "fetched 2928 true",
        "batch [1, 1, 1]",
        "rollback 0A000",
    ]


def test_grpcurl_lists_and_calls_the_service(cluster):
    grpcurl, address = [program("grpcurl"), "-plaintext"], cluster.node("frontend-1").grpc
    assert "kalends.v1.DatabaseService" in output_of(*grpcurl, address, "list").split()
    request = {
        "database": "billing",
        "sql": "SELECT * FROM meter WHERE site = $1 AND time < '2024-03-02'",
        "parameters": [{"text": "a"}],
    }
    method = "kalends.v1.DatabaseService/Query"
    answer = output_of(*grpcurl, "-d", json.dumps(request), address, method)
    assert '"arrow_ipc"' in answer
    assert '"rows_shipped": 24' in answer


def test_both_influxdb_packages_write(cluster):
    address = cluster.node("frontend-1").http
    point = {
        "measurement": "pump",
        "time": "2024-03-01T00:00:00Z",
        "fields": {"rpm": 7, "on": True},
    }
    with influxdb.InfluxDBClient(*address.split(":"), database="plant", gzip=True) as first:
        first.create_database("plant")
        first.write_points([point | {"tags": {"client": "1, with a comma"}}], time_precision="s")
    with influxdb_client.InfluxDBClient(f"http://{address}", "unused", org="unused") as second:
        assert second.ping()
        second.write_api(SYNCHRONOUS).write("plant", record=point | {"tags": {"client": "2"}})
    assert cluster.database("plant").sql('SELECT time, client, rpm, "on" FROM pump ORDER BY 2') == [
        ["2024-03-01T00:00:00Z", "1, with a comma", 7, True],
        ["2024-03-01T00:00:00Z", "2", 7, True],
    ]
