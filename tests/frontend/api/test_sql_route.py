import gzip
import json

import pyarrow as pa
import pytest

from kalends import ipc

JSON = {"Content-Type": "application/json; charset=utf-8"}
MONTHLY = "SELECT time, kwh FROM meter"


@pytest.fixture
def meter(database):
    database.sql("CREATE TABLE meter (time TIMESTAMP, kwh DECIMAL(12,3))")
    database.sql("INSERT INTO meter VALUES ('2024-02-29T23:00:00Z', 743)")


@pytest.mark.usefixtures("meter")
def test_each_format_shows_times_in_the_session_zone(post):
    document = post("/sql", MONTHLY, tz="Europe/Berlin").json
    assert document["columns"] == [
        {"name": "time", "type": "TIMESTAMP"},
        {"name": "kwh", "type": "DECIMAL(12,3)"},
    ]
    assert document["rows"] == [["2024-03-01T00:00:00+01:00", "743.000"]]
    assert (document["warnings"], document["stats"]["rows_read"]) == ([], 1)

    # The plus sign of an offset that is typed into a URL arrives as a space.
    reply = post("/sql", MONTHLY, tz=" 05:30", format="csv")
    assert reply.body == b"time,kwh\n2024-03-01T04:30:00+05:30,743.000\n"
    assert reply.headers["Content-Type"] == "text/csv; charset=utf-8"

    table = ipc.decode(post("/sql", MONTHLY, time_zone="Europe/Berlin", format="arrow").body)
    assert table.schema.types == [pa.timestamp("ns", "Europe/Berlin"), pa.decimal128(12, 3)]
    assert table["time"].cast(pa.int64()).to_pylist() == [1_709_247_600 * 10**9]


def test_json_parameters_keep_their_digits_and_stay_text(post):
    body = '{"sql": "SELECT $1, $2, $3, $4, $5", "params": [%s]}' % (  # noqa: UP031
        '12345678901234567.891, -7, "\'; DROP TABLE m", true, null'
    )
    rows = post("/sql", body, JSON).json["rows"]
    assert rows == [["12345678901234567.891", -7, "'; DROP TABLE m", True, None]]


def test_a_statement_may_be_compressed_or_begin_with_a_byte_order_mark(post):
    body = gzip.compress("SELECT 'é'".encode("utf-8-sig"))
    assert post("/sql", body, {"Content-Encoding": "gzip"}).json["rows"] == [["é"]]


@pytest.mark.parametrize(
    ("body", "headers", "parameters", "refusal", "words"),
    [
        ("SELEC 1", None, {}, (400, "SYNTAX"), "SELEC"),
        ("SELECT * FROM nothing", None, {"format": "csv"}, (404, "NOT_FOUND"), "nothing"),
        ("SELECT 1", None, {"format": "xml"}, (400, "SEMANTIC"), "arrow"),
        ("SELECT 1", None, {"enable_prunning": "0"}, (400, "SEMANTIC"), "enable_pruning"),
        ("SELECT 1", None, {"tz": "Berlin"}, (400, "SEMANTIC"), "Europe/Berlin"),
        (b"SELECT '\xe9'", None, {}, (400, "DATA"), "UTF-8"),
        ("SELECT 1", JSON, {}, (400, "DATA"), "line 1, column 1"),
        ('{"query": "SELECT 1"}', JSON, {}, (400, "SEMANTIC"), '"sql"'),
        ('{"sql": "SELECT $1", "params": [[1]]}', JSON, {}, (400, "DATA"), "$1"),
        ('{"sql": "SELECT $1", "params": ["\\ud800"]}', JSON, {}, (400, "DATA"), "Unicode"),
        pytest.param("9" * 5_000, JSON, {}, (400, "DATA"), "too long", id="digits"),
        pytest.param("[" * 1_000_000, JSON, {}, (400, "DATA"), "too deep", id="depth"),
        ("SELECT 1", {"Content-Encoding": "br"}, {}, (400, "DATA"), "gzip"),
    ],
)
def test_a_bad_request_is_told_its_cause(
    send, standalone, body, headers, parameters, refusal, words
):
    reply = send(standalone.http, "/sql", body, headers, **parameters)
    assert reply.refusal == refusal
    assert words in reply.message


@pytest.mark.parametrize("number", ["1e999999999", "1e-999999999", "1e300", "9" * 60, "NaN"])
def test_no_json_number_is_an_internal_error(send, standalone, number):
    body = f'{{"sql": "SELECT $1", "params": [{number}]}}'
    assert send(standalone.http, "/sql", body, JSON).status in (200, 400)


def test_health_names_the_grpc_address(send, standalone):
    reply = send(standalone.http, "/health", method="GET")
    assert (reply.status, reply.json["grpc"]) == (200, standalone.grpc)


def test_an_unknown_route_or_method_gets_a_json_error(send, standalone):
    assert send(standalone.http, "/nowhere").refusal == (404, "NOT_FOUND")
    reply = send(standalone.http, "/sql", method="GET")
    assert (reply.refusal, reply.headers["Allow"]) == ((405, "SEMANTIC"), "POST")


def test_a_page_of_another_origin_can_neither_query_nor_write(post, database):
    for origin in ("http://other.example", "null", f"http://{database.http}0"):
        for route, body in (("/sql", "CREATE TABLE m (v BIGINT)"), ("/write", "m v=1")):
            assert post(route, body, {"Origin": origin}).refusal == (403, "FORBIDDEN")
    own = post("/sql", "SHOW TABLES", {"Origin": f"http://{database.http}"})
    assert json.loads(own.body)["rows"] == []
