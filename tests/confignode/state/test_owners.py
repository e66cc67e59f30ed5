"""No continuous query or dynamic table is left without its owner, or passes to a stranger."""

import pytest

from kalends.errors import IncompatibleError, SemanticError
from kalends.v1.access_pb2 import ChangeUserRequest
from kalends_common.catalog.scram import Verifier
from kalends_confignode.state import users
from tests.confignode.commands import Log, definition


@pytest.fixture
def log():
    """At cluster version 1, where `ana` owns the continuous query `q`."""
    log = Log()
    log.state.cluster_version = 1
    verifier = Verifier.of("x", iterations=4_096).spelled()
    for name in ("admin", "ana"):
        log.apply(change_user={"name": name, "create": {"verifier": verifier}})
    log.create_query(definition("q", username="ana"))
    return log


def test_a_new_user_does_not_take_over_what_the_first_release_left_orphaned(log):
    log.apply(change_user={"name": "ana", "drop": {}})
    log.state.cluster_version = 2
    log.apply(change_user={"name": "ana", "create": {}})
    assert log.state.queries["public.q"].definition.username == "dropped:ana"


def test_while_releases_are_mixed_the_leader_refuses_before_it_proposes(log):
    def refusal(**change):
        with pytest.raises((SemanticError, IncompatibleError)) as raised:
            users.check_proposal(log.state, ChangeUserRequest(name="ana", **change))
        return raised.value.message

    assert 'continuous query "q"' in refusal(drop={})
    assert "cluster version 2" in refusal(take_over=1)
    assert "cluster version 2" in refusal(add_token={"expires_ns": 1})
    log.apply(change_user={"name": "ana", "drop": {}})  # As a leader of the first release would.
    assert 'continuous query "q"' in refusal(create={})


def test_a_token_that_will_expire_does_not_stand_in_for_the_last_administrator(log):
    log.apply(change_user={"name": "bot", "create": {}})
    log.apply(change_user={"name": "bot", "grant": {"rights": 4}})
    log.apply(change_user={"name": "bot", "add_token": {"id": "a", "expires_ns": 2**62}})
    with pytest.raises(SemanticError, match="only administrator"):
        log.apply(change_user={"name": "admin", "drop": {}})
