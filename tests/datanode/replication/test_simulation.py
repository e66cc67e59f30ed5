"""The simulation passes, and fails as soon as any one safeguard is taken away."""

import pytest

from kalends_datanode.replication.protocol import follower
from kalends_datanode.replication.protocol.leases import Leases
from kalends_datanode.replication.protocol.primary import Primary
from kalends_datanode.storage.wal.epochs import EpochHistory
from tests.datanode.replication.simulation import simulate
from tests.simulating import BrokenPromiseError


@pytest.mark.slow
def test_no_acknowledged_write_is_lost_no_read_is_stale_and_every_replica_catches_up():
    assert sum(map(simulate, range(25))) > 25 * 50


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "broken"),
    [
        pytest.param(follower, "is_fenced", lambda *_: False, "lost", id="fencing"),
        pytest.param(Leases, "holds", lambda *_: True, "stale", id="the lease"),
        pytest.param(Leases, "is_over", lambda *_: True, "stale", id="waiting the lease out"),
        pytest.param(Primary, "depose", lambda *_: None, "stale", id="stepping down"),
        pytest.param(
            EpochHistory, "common_prefix_end", lambda _, __, end: end, "lost", id="cutting tails"
        ),
    ],
)
def test_it_fails_without(monkeypatch, owner, name, stand_in, broken):
    monkeypatch.setattr(owner, name, stand_in)
    with pytest.raises(BrokenPromiseError, match=broken):
        sum(map(simulate, range(100)))
