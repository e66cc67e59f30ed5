import gzip
import uuid

import pytest
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

GZIP = {"Content-Encoding": "gzip"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def test_each_route_takes_its_own_parameters_and_precisions(post, database):
    hour = 3_600
    for number, (route, parameters, time) in enumerate(
        [
            ("/write", {}, hour * 10**9),
            ("/write", {"precision": "u", "rp": "autogen", "consistency": "any"}, hour * 10**6),
            ("/write", {"precision": "m", "u": "name", "p": "password"}, 60),
            ("/write", {"precision": "h"}, 1),
            ("/api/v2/write", {"db": "", "bucket": database.name, "org": "o"}, hour * 10**9),
            (
                "/api/v2/write",
                {"bucket": f"{database.name}/autogen", "precision": "ms"},
                hour * 10**3,
            ),
            ("/api/v3/write_lp", {"no_sync": "true"}, hour),
            ("/api/v3/write_lp", {"precision": "microsecond"}, hour * 10**6),
        ]
    ):
        reply = post(route, f"m,n={number} v=1 {time}", {"Authorization": "Token t"}, **parameters)
        assert (reply.status, reply.body) == (204, b"")
    assert database.sql("SELECT time, count(*) FROM m GROUP BY 1") == [["1970-01-01T01:00:00Z", 8]]
    assert post("/write", "m v=1", precision="d").refusal == (400, "SEMANTIC")
    assert post("/write", "").status == 204


def test_the_later_line_wins_whichever_parser_reads_it(post, database):
    filler = [f"m,site=other v=0 {n}" for n in range(300)]
    odd_then_plain = ["m,site=a  v=1,w=1 1", *filler, "m,site=a v=2 1"]
    plain_then_odd = ["m,site=b v=1,w=1 1", *filler, " m,site=b v=2 1"]
    assert post("/write", "\n".join(odd_then_plain + plain_then_odd)).status == 204
    rows = database.sql("SELECT site, v, w FROM m WHERE site < 'c' ORDER BY site")
    assert rows == [["a", 2.0, 1.0], ["b", 2.0, 1.0]]


def test_good_lines_are_stored_and_the_first_bad_ones_named(post, database):
    reply = post("/write", "m v=1 1\n" + "other v=NaN\n" * 25 + "n v=1 1")
    assert reply.refusal == (400, "DATA")
    assert reply.message.startswith("partial write: 2 lines stored, 25 refused. Line 2: v=NaN")
    assert reply.message.endswith("And 5 more.")
    assert [each["line_number"] for each in reply.json["data"]] == list(range(2, 22))
    assert [row[0] for row in database.sql("SHOW TABLES")] == ["m", "n"]


def test_a_request_that_accepts_no_partial_write_leaves_no_trace(post, database):
    reply = post("/api/v3/write_lp", "m v=1 1\nbad", accept_partial="false")
    assert (reply.refusal, reply.json["stored"]) == ((400, "DATA"), 0)
    assert database.sql("SHOW TABLES") == []


def test_rounding_is_told_in_a_header_that_a_name_cannot_break(post, database):
    database.sql('CREATE TABLE m (time TIMESTAMP, "kW\rh°" DECIMAL(5,1))')
    reply = post("/write", "m kW\rh°=1.25 1")
    assert reply.status == 204
    assert r'"kW\rh\xb0"' in reply.headers["Kalends-Warning"]


def test_a_repeated_request_id_stores_nothing_more(post, database):
    for value, request_id in [(1, "first"), (2, "second"), (1, "first")]:
        assert post("/write", f"m v={value} 1", request_id=request_id).status == 204
    assert database.sql("SELECT v FROM m") == [[2.0]]


def test_gzip_is_read_whole_or_refused(post, database):
    members = gzip.compress(b"m v=1 1\n") + gzip.compress(b"m v=1 2\n")
    for damaged in (members[:-3], members + b"junk", b"m v=1 3"):
        assert post("/write", damaged, GZIP).refusal == (400, "DATA")
    assert database.sql("SHOW TABLES") == []
    assert post("/write", members, GZIP).status == 204
    assert database.sql("SELECT count(*) FROM m") == [[2]]


def test_telegraf_creates_its_database_when_told_that_there_is_none(send, standalone):
    name, agent = f'tele"graf-{uuid.uuid4().hex[:8]}', {"User-Agent": "Telegraf/1.36 Go/1.25"}
    missing = send(standalone.http, "/write", "m v=1", agent, db=name)
    assert missing.status == 404
    assert missing.json["error"].startswith("database not found")
    form = "q=CREATE+DATABASE+%22{}%22".format(name.replace('"', "%5C%22"))
    for _ in range(2):
        created = send(standalone.http, "/query", form, FORM | agent)
        assert (created.status, created.json) == (200, {"results": [{"statement_id": 0}]})
    assert send(standalone.http, "/write", "m v=1", agent, db=name).status == 204
    standalone.database().sql('DROP DATABASE "{}"'.format(name.replace('"', '""')))


@pytest.mark.parametrize(
    ("method", "statement"),
    [("POST", "CREATE DATABASE a; DROP DATABASE public"), ("GET", "CREATE DATABASE a")],
)
def test_the_query_route_does_nothing_else(send, standalone, method, statement):
    reply = send(standalone.http, "/query", method=method, q=statement)
    assert (reply.status, reply.json["code"]) == (400, "SEMANTIC")


@pytest.mark.parametrize(
    ("method", "headers", "body", "status"),
    [
        ("POST", FORM, "q=SHOW+DATABASES", 400),
        ("POST", GZIP, "not gzip", 400),
        ("PUT", {}, "", 405),
        ("POST", {"Origin": "http://elsewhere.example"}, "", 403),
        ("POST", {"Sec-Fetch-Site": "cross-site"}, "", 403),
        ("POST", {"Content-Length": str(10**9)}, "", 413),
    ],
)
def test_every_error_on_the_query_route_is_a_string(
    send, standalone, method, headers, body, status
):
    reply = send(standalone.http, "/query", body, headers, method)
    assert reply.status == status
    assert reply.json["error"] == reply.json["message"]
    assert reply.headers["X-Influxdb-Error"]


def test_only_the_v3_route_creates_a_missing_database(send, standalone):
    name = f"made_{uuid.uuid4().hex[:8]}"
    assert send(standalone.http, "/write", "m v=1 1", db=name).status == 404
    assert send(standalone.http, "/api/v2/write", "m v=1 1", bucket=name).status == 404
    assert send(standalone.http, "/api/v3/write_lp", "m v=2 1", db=name).status == 204
    assert standalone.database(name).sql("SELECT v FROM m") == [[2.0]]
    standalone.database().sql(f"DROP DATABASE {name}")


def test_one_line_past_a_limit_costs_the_others_nothing(post, database):
    wide = ",".join(f"c{n}=1" for n in range(1_001))
    past = [f'm s="{"x" * (2**20 + 1)}" 0', f"m {'n' * 256}=1 0", f"{'n' * 256} v=1", f"m {wide}"]
    good = [f"m v=1 {n}" for n in range(1, 501)]
    reply = post("/write", "\n".join([*good[:250], *past, *good[250:]]))
    assert (reply.refusal, reply.json["stored"]) == ((400, "DATA"), 500)
    assert [each["line_number"] for each in reply.json["data"]] == [251, 252, 253, 254]
    assert database.sql("SELECT count(*) FROM m") == [[500]]
    assert [row[0] for row in database.sql("DESCRIBE m")] == ["time", "v"]


def test_a_table_belongs_to_the_first_retention_policy_that_writes_to_it(post, database):
    database.sql("CREATE TABLE made (time TIMESTAMP, v DOUBLE)")
    lines = "made v={0} 1\nnew v={0} 1".format
    for route, value, parameters in [
        ("/write", 1, {"rp": "week"}),
        ("/write", 2, {}),
        ("/api/v2/write", 3, {"bucket": f"{database.name}/year"}),
        ("/api/v2/write", 4, {"bucket": f"{database.name}/week"}),
        ("/write", 5, {"rp": "autogen"}),
    ]:
        assert post(route, lines(value), **parameters).status == 204
    tables = f"SELECT name, retention_policy FROM system.tables WHERE database = '{database.name}'"
    assert {
        name: (policy, database.sql(f'SELECT v FROM "{name}"'))
        for name, policy in database.sql(tables)
    } == {
        f"{prefix}{name}": (policy, [[value]])
        for name in ("made", "new")
        for prefix, policy, value in [
            ("", "week", 4),
            ("autogen.", "autogen", 5),
            ("year.", "year", 3),
        ]
    }


def test_a_measurement_named_like_another_policys_table_overwrites_nothing(post, database):
    assert post("/write", "m v=1 1\nweek.m v=2 1").status == 204
    assert post("/write", "m v=3 1", rp="week").status == 204
    for table, value in {"m": 1, "week.m": 2, "week.week.m": 3}.items():
        assert database.sql(f'SELECT v FROM "{table}"') == [[value]]


def test_a_bucket_with_a_slash_may_be_a_databases_whole_name(post, standalone, database):
    name = f"{database.name}/more"
    database.sql(f'CREATE DATABASE "{name}"')
    assert post("/api/v2/write", "m v=1 1", bucket=name).status == 204
    assert standalone.database(name).sql("SELECT v FROM m") == [[1]]
    database.sql(f'DROP DATABASE "{name}"')


def test_the_influxdb_client_writes_rows_and_reads_refusals(database):
    url = f"http://{database.http}"
    with InfluxDBClient(url, token="any", org="any", enable_gzip=True) as client:
        assert client.ping()
        assert client.version().startswith("kalends")
        writes = client.write_api(SYNCHRONOUS)
        point = Point("my meter").tag("site", r"hall 2,\a=b").time(60, WritePrecision.S)
        writes.write(database.name, record=point.field("n", 3).field("note", 'a "b"\n\\'))
        with pytest.raises(ApiException) as refusal:
            writes.write(database.name, record=Point("my meter").field("n", "three"))
    assert refusal.value.status == 400
    assert 'Line 1: n="three" does not fit "n", a BIGINT' in refusal.value.message
    assert database.sql('SELECT time, site, n, note FROM "my meter"') == [
        ["1970-01-01T00:01:00Z", r"hall 2,\a=b", 3, 'a "b"\n\\']
    ]
