"""A node with users, TLS and low limits."""

from contextlib import ExitStack

import psycopg
import pytest
from psycopg import errors

from tests.access.test_listening import certificate
from tests.cluster.harness import Standalone, wait_for
from tests.frontend.api.postgres.clients import conninfo, psql

PASSWORD = "pässword ª"  # SASLprep changes its last letter.


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """It checks the certificate. `reader` may read `open`, and not `closed`."""
    folder = tmp_path_factory.mktemp("guarded")
    pem, key = certificate(folder, "node", "IP:127.0.0.1")
    limits = ["--max-pg-connections", "4", "--max-pg-statements", "2", "--max-pg-portals", "2"]
    with Standalone(folder, "--tls-cert", pem, "--tls-key", key, *limits) as node:
        verified = f"{conninfo(node.pg, 'public', 'admin')} sslmode=verify-full sslrootcert={pem}"
        with psycopg.connect(verified, autocommit=True) as before_users:
            before_users.execute("""
                CREATE DATABASE open; CREATE TABLE open.shown (n INT);
                CREATE DATABASE closed; CREATE TABLE closed.secret (salary INT);
                CREATE USER admin PASSWORD 'admin'""")
            with pytest.raises(errors.InvalidPassword):
                before_users.execute("SELECT relname FROM pg_class")
        with psycopg.connect(verified, password="admin", autocommit=True) as admin:
            admin.execute(f"CREATE USER reader PASSWORD '{PASSWORD}'; GRANT READ ON open TO reader")
        yield verified


def connect(address, **given):
    defaults = {"user": "reader", "password": PASSWORD, "dbname": "open", "autocommit": True}
    return psycopg.connect(address, **defaults | given)


def test_only_the_right_password_over_tls_is_let_in(address):
    with connect(address, require_auth="scram-sha-256") as db:
        assert db.pgconn.ssl_in_use
        assert db.execute("SELECT current_user").fetchone() == ("reader",)
    for wrong, complaint in [
        ({"password": "wrong"}, "password or token is wrong"),
        ({"user": "nobody"}, "password or token is wrong"),
        ({"user": "token"}, "password or token is wrong"),
        ({"sslmode": "disable"}, "only TLS"),
        ({"dbname": "closed"}, "lacks READ"),
    ]:
        with pytest.raises(psycopg.OperationalError, match=complaint):
            connect(address, **wrong)


def test_a_token_signs_in_until_it_is_dropped(address):
    with connect(address, user="admin", password="admin") as admin:
        (token,) = admin.execute("CREATE TOKEN FOR reader", binary=True).fetchone()
        with connect(address, user="token", password=token) as db:
            assert db.execute("SELECT current_user").fetchone() == ("reader",)
            admin.execute(f"DROP TOKEN '{token}'")
            for query in ("SELECT * FROM shown", "SELECT * FROM pg_class"):
                with pytest.raises(errors.InvalidPassword, match="dropped"):
                    db.execute(query)


def test_a_user_sees_and_describes_only_what_they_may_read(address):
    commands = [r"\l", r"\dn", r"\dt *.*", r"\d *.*", "SELECT * FROM information_schema.columns"]
    shown = psql(f"{address} user=reader dbname=open password='{PASSWORD}'", *commands)
    assert 'Table "open.shown"' in shown
    assert not [word for word in ("closed", "secret", "salary", "ERROR") if word in shown]
    assert "salary" in psql(f"{address} password=admin", r"\d closed.secret")
    with connect(address) as db:
        assert db.execute("SELECT to_regclass('closed.secret')").fetchone() == (None,)
        db.pgconn.prepare(b"", b"SELECT * FROM closed.secret WHERE salary > $1")
        assert b"lacks READ" in db.pgconn.describe_prepared(b"").error_message
        with pytest.raises(errors.InsufficientPrivilege):
            db.execute("INSERT INTO shown VALUES (1)")


def test_statements_and_cursors_are_limited_and_closing_one_makes_room(address):
    with connect(address) as db:
        refusals = [
            db.pgconn.prepare(name, b"SELECT 1").error_message for name in (b"a", b"b", b"c")
        ]
        assert [b"max_pg_statements" in each for each in refusals] == [False, False, True]
        db.execute("DEALLOCATE a")
        assert not db.pgconn.prepare(b"c", b"SELECT 1").error_message
        declare = "DECLARE {} CURSOR WITH HOLD FOR SELECT 1".format
        db.execute(f"{declare('a')}; {declare('b')}")
        with pytest.raises(errors.ProgramLimitExceeded, match="max_pg_portals"):
            db.execute(declare("c"))
        db.execute(f"CLOSE a; {declare('c')}")
        assert db.execute("FETCH ALL FROM c").fetchall() == [(1,)]


def test_connections_are_limited_and_closing_one_makes_room(address):
    def attempt():
        try:
            return stack.enter_context(connect(address))
        except psycopg.OperationalError as refusal:
            refusals.append(str(refusal))
            return None

    refusals = []
    with ExitStack() as stack:
        held = [wait_for(attempt, "a free connection") for _ in range(4)]
        assert attempt() is None
        assert "max_pg_connections = 4" in refusals[-1]
        held[0].close()
        wait_for(attempt, "the closed connection's place")
