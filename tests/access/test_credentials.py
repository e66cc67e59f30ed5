"""Verifiers, the slow hash and the proof of the cluster secret, without a node."""

import base64
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

from kalends.errors import BusyError, SemanticError, UnauthenticatedError
from kalends.v1.access_pb2 import ChangeUserRequest
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends_common.access.authenticator import MAX_WAITING_HASHES, Authenticator, Credentials
from kalends_common.access.principal import Principal
from kalends_common.access.secret import ClusterSecret
from kalends_common.access.security import UNGUARDED
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.users import EVERY_DATABASE, Right, Token, User
from kalends_common.limits import Limits
from kalends_confignode.service import checks
from kalends_confignode.state.machine import ConfigMachine, encode
from tests.cluster.harness import TIMEOUT_S

PENCIL = Verifier.of("pencil", base64.b64decode("W22ZaJ0SNY7soEsUEjb6gQ=="), 4_096)
CATALOG = Catalog(version=1, users={"user": User(1, "user", PENCIL)})


def test_the_exchange_of_rfc_7677_passes():
    nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
    message = f"n=user,r={nonce[:20]},r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096,c=biws,r={nonce}"
    proof = base64.b64decode("dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
    verifier = Verifier.parse(PENCIL.spelled())
    assert verifier.accepts_proof(message.encode(), proof)
    assert not verifier.accepts_proof(message.encode() + b"x", proof)
    signature = base64.b64encode(verifier.server_signature(message.encode()))
    assert signature == b"6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="


def test_a_password_is_one_password_however_unicode_spells_it():
    verifier = Verifier.of("Gr\u00fc\u00df\u00a0IX", iterations=4_096)
    assert verifier.accepts("Gru\u0308\u00df \u2168")
    assert not verifier.accepts("Gr\u00fc\u00df ix")


def test_a_right_password_is_hashed_once_and_a_wrong_one_is_never_remembered():
    authenticator = Authenticator(lambda: CATALOG)
    right, wrong = Credentials("user", "pencil"), Credentials("user", "pen")
    assert authenticator.recognise(right) is None
    assert (
        authenticator.authenticate(right) == authenticator.recognise(right) == Principal("user", 1)
    )
    with pytest.raises(UnauthenticatedError):
        authenticator.authenticate(wrong)
    assert authenticator.recognise(wrong) is None
    assert authenticator.recognise(right)


def test_a_crowd_of_wrong_passwords_is_refused_and_holds_up_no_known_user(monkeypatch):
    authenticator, right = Authenticator(lambda: CATALOG), Credentials("user", "pencil")
    authenticator.authenticate(right)
    released = threading.Event()
    monkeypatch.setattr(Verifier, "accepts", lambda *_: not released.wait(TIMEOUT_S))
    crowd = [Credentials("user", "wrong")] * (MAX_WAITING_HASHES + 1)
    with ThreadPoolExecutor(len(crowd)) as threads:
        tries = [threads.submit(authenticator.authenticate, each) for each in crowd]
        first = next(as_completed(tries))
        known = authenticator.authenticate(right)
        released.set()
    assert (type(first.exception()), known.name) == (BusyError, "user")


def test_a_session_does_not_pass_to_a_new_user_of_the_same_name_or_outlive_its_token():
    for principal in (Principal("user", 0), Principal("user", 1, token_id="dropped")):
        with pytest.raises(UnauthenticatedError, match="dropped"):
            principal.user(CATALOG)


def test_with_no_users_a_stored_query_runs_whoever_it_names_as_its_creator():
    assert Principal.creator("root").is_administrator(Catalog(version=1))
    assert Principal.creator("").is_administrator(CATALOG)
    assert not Principal.creator("user").is_administrator(CATALOG)


def test_a_cluster_without_a_secret_can_have_no_users():
    create = ChangeUserRequest(name="a", create={"verifier": PENCIL.spelled()})
    with pytest.raises(SemanticError, match="--cluster-secret-file"):
        checks.user_change(create, Limits(), UNGUARDED)


def test_a_dated_proof_hides_the_secret_and_bears_a_stepped_clock_but_not_for_ever():
    text, hour = "0123456789abcdef" * 2, 3_600
    proof = ClusterSecret(text, lambda: 0).dated_proof("/a/B")
    assert text not in proof
    ClusterSecret(text, lambda: -14 * hour).check_dated_proof("/a/B", proof)
    with pytest.raises(UnauthenticatedError, match="clocks"):
        ClusterSecret(text, lambda: 25 * hour).check_dated_proof("/a/B", proof)
    for forged in ("", "x:y", "\u00e9", f"9{proof}"):
        with pytest.raises(UnauthenticatedError, match="another cluster secret"):
            ClusterSecret(text, lambda: 0).check_dated_proof("/a/B", forged)


def test_users_survive_a_snapshot_and_only_one_can_be_the_first():
    machine, restored, (token, _) = ConfigMachine(), ConfigMachine(), Token.mint(now_ns=5)
    first = ChangeUserRequest.Create(verifier=PENCIL.spelled(), only_if_first=True)
    for change in (
        ChangeUserRequest(name="a", create=first),
        ChangeUserRequest(name="b", create=first),
        ChangeUserRequest(name="a", add_token=token.to_proto()),
    ):
        machine.apply(encode(ConfigCommand(change_user=change)), frozenset())
    restored.restore(machine.snapshot())
    everything = {EVERY_DATABASE: Right.ADMIN}
    assert restored.state.users == {"a": User(1, "a", PENCIL, everything, {token.id: token})}
