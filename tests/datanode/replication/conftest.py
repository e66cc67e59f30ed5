import pytest

from kalends_datanode.replication import driver, links
from kalends_datanode.replication.protocol import leases, primary
from tests.datanode.replication.group import Group


@pytest.fixture
def hurried(monkeypatch):
    """Short waits, and no follower dropped merely because the machine is slow."""
    monkeypatch.setattr(leases, "LEASE_MS", 600)
    monkeypatch.setattr(links, "RENEW_INTERVAL_S", 0.05)
    monkeypatch.setattr(driver, "TICK_S", 0.05)
    monkeypatch.setattr(primary, "REJOIN_MS", 0)
    monkeypatch.setattr(primary, "STALL_MS", 600_000)
    monkeypatch.setattr(primary, "COPY_RETRY_MS", 50)


@pytest.fixture
def group(tmp_path, hurried):
    with Group(tmp_path) as started:
        yield started
