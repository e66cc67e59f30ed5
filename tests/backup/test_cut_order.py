"""The frontend's side of a cut, against the real config state and datanodes that only answer."""

from types import SimpleNamespace

import pytest

from kalends.v1.backup_pb2 import BackupPart
from kalends_common.calendar import Duration
from kalends_common.catalog.schema import Retention
from kalends_common.rpc import StaleCatalogError
from kalends_confignode.state import restoring, tables
from kalends_frontend.cluster import backup_cut
from tests.confignode.commands import DAY, Log, definition, table


@pytest.fixture
def log():
    log = Log(datanodes=("data-1", "data-2"))
    log.create_table(table("spare"))
    log.create_database("other")
    tables.set_retention(log.state, log.table("raw").id, Retention(ttl=Duration(ticks=DAY)))
    log.create_query(definition("monthly"))
    return log


@pytest.fixture
def take(log, monkeypatch):
    """Takes a cut, and calls `meanwhile` once the images are taken. Gives the steps too."""
    steps = []

    class FakeCut:
        def __init__(self, *_):
            self._step = "held"

        def take(self):
            steps.append("told to take")
            self._step = "taken"

        def answer(self):
            steps.append(self._step)
            return BackupPart()

        def close(self):
            pass

    def take(meanwhile):
        def read(*_):
            if steps:
                meanwhile(log)
            steps.append("catalog")
            return restoring.save(log.state)

        member = SimpleNamespace(
            config=SimpleNamespace(read=read), channels=SimpleNamespace(stub=lambda *_: None)
        )
        cluster = SimpleNamespace(member=member, with_catalog=lambda work: work(None))
        return next(backup_cut.stream(cluster, {})).contents, steps

    monkeypatch.setattr(backup_cut, "DatanodeCut", FakeCut)
    return take


def test_no_image_is_taken_until_all_hold_and_the_catalog_is_the_later_one(take):
    contents, steps = take(lambda log: log.create_table(table("new")))
    assert steps == ["catalog", *2 * ["held"], *2 * ["told to take"], *2 * ["taken"], "catalog"]
    assert "new" in {each.name for each in contents.saved.catalog.tables}


def let_go(log):
    tables.raise_hold(log.state, log.table("raw").id, log.table("raw").version, DAY)


@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda log: tables.drop_table(log.state, log.table("spare").id),
        lambda log: tables.drop_database(log.state, "other"),
        lambda log: log.create_query(definition("second"), sources=["spare"]),
        lambda log: log.drop_query("monthly"),
        let_go,
    ],
    ids=["table dropped", "database dropped", "query created", "query dropped", "hold raised"],
)
def test_a_change_that_the_images_may_have_missed_has_the_cut_taken_again(take, meanwhile):
    with pytest.raises(StaleCatalogError):
        take(meanwhile)
