import json
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal
from urllib.request import ProxyHandler, build_opener

import pyarrow as pa
import pyarrow.parquet
import pytest

from kalends_cli.local import ports
from tests.cluster.harness import run_kalends

SCRIPT = """
CREATE TABLE t (time TIMESTAMP PRIMARY KEY, note STRING, kwh DECIMAL(12,9), v DOUBLE); -- no; cut
INSERT INTO t VALUES ('2024-03-31 12:00', 'a;"b"', 0.000000001, 1), ('2024-01-01', '', NULL, NULL);
SELECT * FROM t ORDER BY time;
"""


@pytest.fixture
def sql(standalone, database):
    def run(*arguments, url=f"http://{standalone.http}", **options):
        return run_kalends("sql", *arguments, KALENDS_URL=url, KALENDS_DB=database.name, **options)

    return run


def test_a_script_prints_csv_in_the_sessions_zone(sql):
    done = sql("--format", "csv", "--tz", "Europe/Berlin", stdin=SCRIPT)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "time,note,kwh,v",
        '2024-01-01T00:00:00+01:00,"",,',
        '2024-03-31T12:00:00+02:00,"a;""b""",0.000000001,1.0',
    ]


def test_set_and_use_hold_for_the_rest_of_a_script(sql, database):
    database.write("m v=1 0")
    script = f"SET TIME ZONE 'Asia/Tokyo'; USE {database.name.upper()}; SELECT time FROM m;"
    script += "set time_zone to default; SELECT time FROM m; USE nowhere"
    done = sql(script, "--format", "csv", "--db", "public")
    assert done.stdout == "time\n1970-01-01T09:00:00+09:00\ntime\n1970-01-01T00:00:00Z\n"
    assert 'no database "nowhere"' in done.stderr


def test_csv_escapes_formulas_unless_told_not_to(sql, standalone, tmp_path):
    query = """SELECT '=1+1' AS "@a", -2 AS n"""
    assert sql(query, "--format", "csv").stdout == "'@a,n\n'=1+1,-2\n"
    for switch, expected in (("true", b"'@a,n\n'=1+1,-2\n"), ("false", b"@a,n\n=1+1,-2\n")):
        url = f"http://{standalone.http}/sql?format=csv&escape_formulas={switch}"
        with build_opener(ProxyHandler({})).open(url, query.encode()) as reply:
            assert reply.read() == expected
    sql(query, "--no-escape-formulas", "-o", tmp_path / "raw.CSV")
    assert (tmp_path / "raw.CSV").read_text() == "@a,n\n=1+1,-2\n"


def test_parquet_keeps_the_types_and_a_failure_leaves_the_old_file(sql, tmp_path):
    path = tmp_path / "out.parquet"
    assert sql(SCRIPT, "--output", path, "--tz", "Europe/Berlin").returncode == 0
    assert "one result" in sql("SELECT 1; SELECT 2", "--output", path).stderr
    table = pyarrow.parquet.read_table(path)
    assert table["time"].type == pa.timestamp("ns", "Europe/Berlin")
    assert table["kwh"].to_pylist() == [None, Decimal("0.000000001")]
    assert list(tmp_path.iterdir()) == [path]


def test_help_loads_none_of_the_heavy_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "kalends_cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"pyarrow", "numpy", "duckdb", "prompt_toolkit"}


def test_json_by_a_grpc_address_is_what_http_answers(sql, standalone, database, tmp_path):
    (tmp_path / "script").write_text(SCRIPT)
    done = sql("--format", "json", "--file", tmp_path / "script", url=standalone.grpc)
    reply = database.reply("SELECT * FROM t ORDER BY time")
    assert json.loads(done.stdout) == {"columns": reply["columns"], "rows": reply["rows"]}


def test_a_table_shows_markup_and_escapes_as_text(sql):
    done = sql("SELECT '[bold]:smile:\x1b[2J\n' AS \"[/a]\", 12 AS total", FORCE_COLOR="1")
    assert "[/a]" in done.stdout
    assert "[bold]:smile:\\x1b[2J\\n     12" in done.stdout


def test_a_script_stops_at_its_first_error_and_warnings_go_to_stderr(sql, database):
    warned = "SET time_zone = 'Europe/Berlin'; SELECT date_bin(1d, now())"
    script = f"{warned};\n\nSELECT * FROM missing;\nCREATE TABLE t (v BIGINT)"
    done = sql(script)
    assert done.returncode == 1
    assert "(1 row)" in done.stdout
    assert [line.split(":")[0] for line in done.stderr.splitlines()[:2]] == ["Warning", "NOT_FOUND"]
    assert "line 3" in done.stderr
    assert database.sql("SHOW TABLES") == []


def test_an_address_where_nothing_listens_is_an_error_that_names_it(sql):
    with ExitStack() as held:
        address = ports.claim(held)
        done = sql("SELECT 1", url=address)
    assert done.returncode == 1
    assert f"Nothing answers at {address}" in done.stderr
