"""Each client's own way of signing in."""

import json
from urllib.parse import urlencode

import influxdb
import influxdb_client
import psycopg
import pyarrow as pa
import pytest
from influxdb_client.client.write_api import SYNCHRONOUS

import kalends
from kalends_cli.addresses import Address
from tests.access.rig import account, basic, request, unique
from tests.cluster.harness import run_kalends

ROWS = pa.table({"time": ["2024-01-01"], "kwh": [2.0]})


def test_every_write_route_takes_every_kind_of_credentials(admin):
    user = account(admin, "WRITE")
    ways = [
        (basic(user.name, user.password), {}),
        (basic("anyone", user.token), {}),
        (f"Bearer {user.token}", {}),
        (f"token {user.token}", {}),
        (None, {"u": user.name, "p": user.password}),
        (None, {"p": user.token}),
    ]
    for path in ("/write", "/api/v2/write", "/api/v3/write_lp"):
        for header, parameters in ways:
            target = f"{path}?{urlencode({'db': admin.name, 'bucket': admin.name} | parameters)}"
            assert request(admin.http, "POST", target, "m v=1", Authorization=header).status == 204
    assert admin.sql("SELECT count(*) FROM m") == [[3 * len(ways)]]


def test_the_v3_route_creates_a_database_only_for_one_who_may(admin):
    name = unique("db")

    def write_as(authorization):
        target = f"/api/v3/write_lp?db={name}"
        return request(admin.http, "POST", target, "m v=1", Authorization=authorization).status

    assert write_as(account(admin, "ADMIN").db.authorization) == 403
    assert write_as(account(admin, "WRITE ON *").db.authorization) == 404
    assert write_as(admin.authorization) == 204
    admin.sql(f"DROP DATABASE {name}")


def test_a_failed_sign_in_on_the_query_route_has_influxdbs_shape(admin):
    reply = request(admin.http, "POST", "/query", "q=CREATE DATABASE more")
    assert reply.status == 401
    assert "This cluster has users" in json.loads(reply.text)["error"]


def test_wrong_credentials_all_get_one_answer(admin):
    user = account(admin, "READ")
    headers = [
        basic(user.name, "wrong"),
        basic(user.name.upper(), user.password),
        basic("nobody", user.password),
        f"Bearer {user.token[:-1]}",
        f"Bearer {user.password}",
    ]
    replies = [request(admin.http, "POST", "/sql", "SELECT 1", Authorization=h) for h in headers]
    assert {(reply.status, reply.text) for reply in replies} == {(401, replies[0].text)}
    assert replies[0].headers["WWW-Authenticate"].startswith("Basic")
    for garbled in ("Basic", "Basic %%%", "Basic \xff", "Digest x", basic(user.name, "")):
        assert request(admin.http, "POST", "/sql", "SELECT 1", Authorization=garbled).status == 401


def test_influxdbs_own_clients_sign_in(admin):
    user, reader = account(admin, "WRITE"), account(admin, "READ")
    first = influxdb.InfluxDBClient(
        *Address.parse(admin.http), user.name, user.password, admin.name
    )
    first.create_database(admin.name)
    first.write_points(["m v=1 1"], protocol="line")
    first.close()

    def write(token, line):
        with influxdb_client.InfluxDBClient(f"http://{admin.http}", token, org="any") as second:
            second.write_api(SYNCHRONOUS).write(admin.name, record=line)

    write(user.token, "m v=2 2")
    with pytest.raises(influxdb_client.rest.ApiException, match="lacks WRITE") as refusal:
        write(reader.token, "m v=4 3")
    assert refusal.value.status == 403
    assert admin.sql("SELECT sum(v) FROM m") == [[3]]


def test_the_python_client_signs_in_with_a_password_or_a_token(admin, guarded):
    writer, reader = account(admin, "WRITE"), account(admin, "READ")

    def connect(**login):
        return kalends.connect(guarded.node("frontend-2").grpc, database=admin.name, **login)

    with connect(user=writer.name, password=writer.password) as db:
        assert db.write("meter", ROWS) == 1
        with pytest.raises(kalends.ForbiddenError, match=f'GRANT READ ON "{admin.name}"'):
            db.query("SELECT * FROM meter")
        db.query(f"ALTER USER {writer.name} PASSWORD $1", ["it's new"])
        with pytest.raises(kalends.UnauthenticatedError):
            db.query("SELECT 1")
    with connect(user=writer.name, password="it's new") as db:
        assert db.query("SELECT 1").num_rows == 1
    with connect(token=reader.token) as db:
        assert db.query("SELECT sum(kwh) FROM meter")[0][0].as_py() == 3
        with pytest.raises(kalends.ForbiddenError):
            db.write("meter", ROWS)
    with connect() as db, pytest.raises(kalends.UnauthenticatedError, match="has users"):
        db.query("SELECT 1")


def test_postgresql_clients_sign_in_and_an_open_session_feels_a_revoke(admin, guarded):
    user, where = account(admin, "READ"), Address.parse(guarded.node("frontend-2").pg)._asdict()

    def connect(name, password, database=admin.name):
        login = {"user": name, "password": password, "dbname": database, "autocommit": True}
        return psycopg.connect(**where, **login)

    for name, password in ((user.name, ""), (user.name, "wrong"), ("nobody", user.password)):
        with pytest.raises(psycopg.OperationalError, match="password"):
            connect(name, password)
    with connect("token", user.token, "public") as outside:
        assert outside.execute("SELECT * FROM pg_class WHERE relname = 'meter'").fetchall()
        with connect(user.name, user.password) as inside:
            assert inside.execute("SELECT kwh FROM meter", prepare=True).fetchall() == [(1,)]
            admin.sql(f"REVOKE READ ON {admin.name} FROM {user.name}")
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                inside.execute("SELECT kwh FROM meter", prepare=True)
        assert not outside.execute("SELECT * FROM pg_class WHERE relname = 'meter'").fetchall()


def test_a_postgresql_client_that_may_only_write_can_insert_with_parameters(admin, guarded):
    user, where = account(admin, "WRITE"), Address.parse(guarded.node("frontend-1").pg)._asdict()
    login = {"user": user.name, "password": user.password, "dbname": admin.name}
    with psycopg.connect(**where, **login, autocommit=True) as session:
        insert = "INSERT INTO meter (time, site, kwh) "
        session.pgconn.prepare(b"put", f"{insert} VALUES ($1, $2, $3)".encode())
        described = session.pgconn.describe_prepared(b"put")
        assert (described.error_message, described.nparams) == (b"", 3)
        session.pgconn.exec_prepared(b"put", [b"2024-01-01", b"b", b"7"])
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            session.execute(insert + "SELECT time, %s, kwh FROM meter", ["c"])
    assert admin.sql("SELECT site, kwh FROM meter ORDER BY site") == [["a", 1], ["b", 7]]


def test_client_commands_take_secrets_only_from_the_environment(admin):
    user = account(admin, "READ")
    command = ["sql", "SELECT site FROM meter", "--format", "csv", "--db", admin.name, "--url"]
    by_password = run_kalends(
        *command, admin.http, "--user", user.name, KALENDS_PASSWORD=user.password
    )
    by_token = run_kalends(*command, admin.http, KALENDS_TOKEN=user.token)
    assert by_password.stdout.split() == by_token.stdout.split() == ["site", "a"]
    in_url = run_kalends(*command, f"http://{user.name}:{user.token}@{admin.http}")
    assert in_url.returncode == 2
    assert user.token not in in_url.stderr


@pytest.mark.parametrize("page", [{"Origin": "http://other.test"}, {"Sec_Fetch_Site": "same-site"}])
def test_a_page_of_another_origin_cannot_use_a_browsers_remembered_password(page, admin):
    for path, body in (("/sql", "DROP TABLE meter"), ("/write", "meter kwh=2")):
        target = f"{path}?db={admin.name}"
        reply = request(admin.http, "POST", target, body, Authorization=admin.authorization, **page)
        assert reply.status == 403
    assert admin.sql("SELECT count(*) FROM meter") == [[1]]


def test_only_a_node_with_users_answers_to_any_name(admin, standalone):
    def status(address, host, **headers):
        page = {"Host": host, "Origin": f"http://{host}"}
        return request(address, "POST", "/sql", "SELECT 1", **page, **headers).status

    assert status(standalone.http, "rebound.test:8086") == 403
    assert status(standalone.http, "127.0.0.1.rebound.test") == 403
    assert [status(standalone.http, h) for h in ("localhost:1", "[::1]:1", "127.0.0.1")] == [
        200
    ] * 3
    assert status(admin.http, "kalends.test:8086", Authorization=admin.authorization) == 200
