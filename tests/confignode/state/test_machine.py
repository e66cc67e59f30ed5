import os
import subprocess
import sys

import pytest

from kalends.errors import AlreadyExistsError, IncompatibleError
from kalends.v1.config_state_pb2 import ConfigCommand, ConfigSnapshot
from kalends_common.calendar import Precision, Zone
from kalends_common.catalog.catalog import Database
from kalends_common.catalog.continuous import Policy
from kalends_confignode.state import machine
from kalends_confignode.state.progress import Advance
from tests.confignode.commands import Log, definition, table

COMPOUND = definition(
    "bill",
    "1mo3d",
    "2mo3d",
    "1mo",
    Precision.MS,
    database="d",
    boundary=-5,
    boundary_explicit=True,
    zone="Europe/Berlin",
    policy=Policy.DISCARD,
    delay=9,
    ignore_late_data=True,
    body="body",
    sql="sql",
    username="user",
)


def eventful_log():
    log = Log(("data-1", "data-2", "data-3"))
    log.create_database("d", precision=Precision.MS)
    log.create_table(table("raw", "d"), live=["data-3", "data-2"])
    query = log.create_query(COMPOUND)
    log.advance(Advance("d.bill", query.token, 0, 3, 42))
    for name in "abcdef":
        log.create_query(definition(name, "1h"))
    create_database(log, "e", "request-1")
    return log


def create_database(log, name, request_id):
    return log.apply(create_database={"database": Database(name).to_proto()}, request_id=request_id)


def test_version_1_survives_the_log_and_a_snapshot_without_any_zone_rules(monkeypatch):
    log = eventful_log()
    monkeypatch.delattr(Zone, "named")
    replayed, restored = machine.ConfigMachine(), machine.ConfigMachine()
    for entry, members in log.entries:
        replayed.apply(entry, members)
    restored.restore(log.machine.snapshot())
    for copy in (replayed, restored):
        assert copy.state == log.state
        assert copy.snapshot() == log.machine.snapshot()
        query = copy.state.queries["d.bill"]
        assert (query.definition, query.next_index, query.last_success_ns) == (COMPOUND, 3, 42)
        assert copy.state.queries.using(query.target_id) == [query]


def test_a_process_with_another_hash_seed_computes_the_same_state():
    script = f"import {__name__} as t; print(t.eventful_log().machine.snapshot().hex())"
    environment = os.environ | {"PYTHONHASHSEED": "7", "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == eventful_log().machine.snapshot().hex()


def test_a_repeated_request_gets_its_first_answer_even_after_a_snapshot(log):
    first = create_database(log, "d", "request-1")
    with pytest.raises(AlreadyExistsError):
        create_database(log, "d", "request-2")
    log.apply(drop_database={"name": "d"})
    log.machine.restore(log.machine.snapshot())
    assert create_database(log, "d", "request-1") == first
    with pytest.raises(AlreadyExistsError):
        create_database(log, "d", "request-2")
    assert "d" not in log.state.databases


def test_only_the_latest_answers_are_remembered(log, monkeypatch):
    monkeypatch.setattr(machine, "MAX_REMEMBERED_ANSWERS", 3)
    for name in "abcde":
        create_database(log, name, name)
    assert list(log.machine.answers) == ["c", "d", "e"]


@pytest.mark.parametrize(
    "command", [ConfigCommand(format=99, drop_table={"table_id": 1}), ConfigCommand(format=1)]
)
def test_a_command_from_a_later_release_is_never_skipped(log, command):
    with pytest.raises(IncompatibleError, match="Upgrade"):
        log.machine.apply(command.SerializeToString(), log.members)


def test_a_snapshot_from_a_later_release_is_refused(log):
    with pytest.raises(IncompatibleError, match="format 99"):
        log.machine.restore(ConfigSnapshot(format=99).SerializeToString())
