"""Failed sign-ins are logged and slowed, and credentials end when they should."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import psycopg
import pyarrow as pa
import pytest

import kalends
from kalends.errors import BusyError, SemanticError, UnauthenticatedError
from kalends.v1.access_pb2 import ChangeUserRequest, SyncUsersRequest
from kalends.v1.access_pb2_grpc import AccessServiceStub
from kalends.v1.config_pb2 import GetCatalogRequest
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends_common import rpc
from kalends_common.access.authenticator import Authenticator, Credentials
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import Token, User
from tests.access.rig import account, basic, request, unique
from tests.cluster.harness import TIMEOUT_S, security_of
from tests.frontend.api.postgres.clients import conninfo

TOKEN, TOKEN_TEXT = Token.mint(now_ns=0)
USERS = {
    name: User(id_, name, Verifier.of("right", iterations=4_096), tokens=tokens)
    for id_, name, tokens in ((1, "ana", {TOKEN.id: TOKEN}), (2, "bo", {}))
}


def replace_sleep(monkeypatch, sleep):
    """Replaces `time.sleep` for the authenticator alone, since other threads here sleep too."""
    monkeypatch.setattr("kalends_common.access.authenticator.time", SimpleNamespace(sleep=sleep))


class Door:
    """An authenticator whose pauses are noted, and take no time."""

    def __init__(self, monkeypatch):
        self.authenticator = Authenticator(lambda: Catalog(version=1, users=USERS))
        self.pauses = []
        replace_sleep(monkeypatch, self.pauses.append)

    def knock(self, user, secret, address="10.0.0.1"):
        """Whether it let the client in, and whether it made it wait."""
        from kalends_common.access.authenticator import Caller

        self.pauses.clear()
        try:
            self.authenticator.authenticate(Credentials(user, secret), Caller(address, "http"))
        except UnauthenticatedError:
            return False, bool(self.pauses)
        return True, bool(self.pauses)


def test_guesses_wait_and_a_client_that_is_known_to_be_right_does_not(monkeypatch):
    door = Door(monkeypatch)
    assert door.knock("ana", "right", "10.0.0.2") == (True, False)
    for address in ("10.0.0.1", "10.0.0.2"):
        waits = [door.knock("ana", "wrong", address)[1] for _ in range(4)]
        assert waits == [False, False, False, True]
    assert door.knock("ana", "right", "10.0.0.2") == (True, False)
    assert door.knock("ana", "right", "10.0.0.3") == (True, False)
    assert door.knock("ana", TOKEN_TEXT) == (True, False)
    assert door.knock("bo", "right") == (True, False)
    # A quick answer would tell the guesser that this one is right.
    assert [door.knock("ana", "right") for _ in range(2)] == [(True, True), (True, False)]


def test_changing_the_name_or_the_ipv6_address_does_not_escape_the_pause(monkeypatch):
    door = Door(monkeypatch)
    waits = [door.knock(f"user{n}", "x" * 2_000, f"2001:db8::{n + 1}")[1] for n in range(12)]
    assert waits == [False] * 10 + [True] * 2


def test_guesses_made_at_once_queue_up_and_are_forgotten_in_bounded_memory(monkeypatch):
    from kalends_common.access import throttle

    now_s = 0.0
    slowing = throttle.Throttle(lambda: now_s)
    for _ in range(20):
        slowing.note_failure("a", "ana")
    assert [slowing.take_turn("a", "ana") for _ in range(29)] == [1 + n / 4 for n in range(29)]
    with pytest.raises(BusyError):
        slowing.take_turn("a", "ana")
    assert slowing.take_turn("a", "bo") == 1
    now_s = 60.0
    assert slowing.take_turn("a", "ana") == 0
    monkeypatch.setattr(throttle, "MAX_RECORDS", 2)
    slowing = throttle.Throttle(lambda: now_s)
    for address in "aaab":
        slowing.note_failure(address, "ana")
    assert slowing.take_turn("a", "ana") == 0


def test_paused_guesses_hold_only_so_many_threads(monkeypatch):
    monkeypatch.setattr("kalends_common.access.authenticator.MAX_PAUSED_THREADS", 1)
    door, paused, released = Door(monkeypatch), threading.Event(), threading.Event()
    for _ in range(3):
        door.knock("ana", "wrong")
    replace_sleep(monkeypatch, lambda _: paused.set() or released.wait(TIMEOUT_S))
    with ThreadPoolExecutor(1) as threads:
        threads.submit(door.knock, "ana", "wrong")
        assert paused.wait(TIMEOUT_S)
        try:
            with pytest.raises(BusyError):
                door.knock("ana", "wrong")
            assert door.knock("bo", "right")[0]
        finally:
            released.set()


def over_pg(node, user, password, database="public"):
    return psycopg.connect(conninfo(node.pg, database, user), password=password, autocommit=True)


def test_every_interface_logs_and_slows_a_failure_and_logs_no_secret(admin, guarded):
    user, node, wrong = account(admin, "READ"), guarded.node("frontend-2"), unique("wrong")

    def grpc():
        with (
            pytest.raises(UnauthenticatedError),
            kalends.connect(node.grpc, user=user.name, password=wrong) as db,
        ):
            db.query("SELECT 1")

    def pg():
        with pytest.raises(psycopg.OperationalError, match="wrong"):
            over_pg(node, user.name, wrong)

    def http():
        assert request(node.http, "POST", f"/write?u={user.name}&p={wrong}").status == 401

    for attempt in (grpc, pg, http):
        attempt()
    for attempt, pause_s in ((http, 0.125), (pg, 0.25), (grpc, 0.5)):
        began = time.monotonic()
        attempt()
        assert time.monotonic() - began >= pause_s
    for each in (node, guarded.node("datanode-1")):
        request(each.http, "GET", "/metrics", Authorization=basic(f"{wrong}\n\x1b[2J", user.name))

    def failures(name):
        text = (guarded.folder / f"{name}.log").read_text()
        assert wrong not in text
        lines = [json.loads(line) for line in text.splitlines() if "sign-in failed" in line]
        return [(line["user"], line["address"], line["interface"]) for line in lines]

    interfaces = ("grpc", "postgresql", "http", "http", "postgresql", "grpc")
    unknown = (None, "127.0.0.1", "http")
    assert failures("frontend-2") == [*((user.name, "127.0.0.1", i) for i in interfaces), unknown]
    assert failures("datanode-1") == [unknown]


def test_a_token_expires_on_every_interface_and_in_open_sessions(admin, guarded):
    user, node = account(admin, "READ, WRITE"), guarded.node("frontend-1")
    admin.sql("CREATE DYNAMIC TABLE total AS SELECT sum(kwh) AS kwh FROM meter")
    ((text,),) = user.db.sql(f"CREATE TOKEN FOR {user.name} WITH (ttl = 36h)")
    listed = user.db.sql("SELECT expires = created + 36h FROM system.tokens ORDER BY created")
    assert listed == [[None], [True]]
    http = replace(user.db, authorization=f"Bearer {text}")
    with (
        over_pg(node, "token", text, admin.name) as pg,
        kalends.connect(node.grpc, database=admin.name, token=text) as client,
        closing(rpc.Channels(security_of(guarded.folder))) as channels,
    ):
        changes = client.subscribe("total")
        assert http.sql("SELECT kwh FROM meter") == [[1]]
        assert pg.execute("SELECT kwh FROM meter").fetchall() == [(1,)]
        assert len(next(changes)) == 1

        # In place of waiting for 36 hours, the stored token is given an expiry that has passed.
        config = channels.stub(ConfigServiceStub, guarded.node("confignode-1").grpc)
        (stored,) = (u for u in config.GetCatalog(GetCatalogRequest()).users if u.name == user.name)
        (token,) = (each for each in stored.tokens if each.id in text)
        token.expires_ns = time.time_ns()
        changed = config.ChangeUser(ChangeUserRequest(name=user.name, add_token=token))
        sync = SyncUsersRequest(catalog_version=changed.catalog_version)
        channels.stub(AccessServiceStub, node.grpc).SyncUsers(sync)

        for use in (
            lambda: http.write("meter kwh=2"),
            lambda: client.write("meter", pa.table({"time": ["2024-01-01"], "kwh": [2.0]})),
            lambda: list(changes),
            lambda: pg.execute("SELECT kwh FROM meter"),
            lambda: over_pg(node, "token", text),
        ):
            with pytest.raises((UnauthenticatedError, psycopg.OperationalError), match="expired"):
                use()
    assert user.with_token.sql("SELECT kwh FROM meter") == [[1]]
    for options, complaint in (("ttl = 0s", "positive"), ("until = 1d", "no option")):
        with pytest.raises(SemanticError, match=complaint):
            admin.sql(f"CREATE TOKEN FOR {user.name} WITH ({options})")


def test_a_new_password_ends_the_other_sessions_that_gave_the_old_one(admin, guarded):
    user, node = account(admin, "READ"), guarded.node("frontend-1")
    with (
        over_pg(node, user.name, user.password) as own,
        over_pg(node, user.name, user.password) as other,
        over_pg(node, "token", user.token) as with_token,
    ):
        assert user.db.sql("SELECT 1") == [[1]]
        own.execute(f"ALTER USER {user.name} PASSWORD 'another'")
        with pytest.raises(psycopg.errors.InvalidPassword, match="has changed"):
            other.execute("SELECT 1")
        for session in (own, with_token):
            assert session.execute("SELECT 1").fetchone() == (1,)
    assert replace(user.db, authorization=basic(user.name, "another")).sql("SELECT 1") == [[1]]
