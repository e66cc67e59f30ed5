"""A real backup's catalog, given to the config state alone."""

import pytest

from kalends.errors import AlreadyExistsError, IncompatibleError
from kalends.v1.config_pb2 import RestoreRequest
from kalends_cli.backup import stores
from kalends_cli.backup.layout import StoredBackup
from kalends_common.catalog.catalog import Node, Role
from kalends_common.catalog.versions import LATEST
from kalends_confignode.state import restoring, snapshot, tables
from kalends_confignode.state.model import ConfigState

NOBODY = frozenset()


@pytest.fixture
def step(taken):
    contents = StoredBackup.find(stores.open_store(str(taken.folder), None), None).contents
    return RestoreRequest(backup_id=contents.id, saved=contents.saved)


def empty(datanodes, encoding=2):
    state = ConfigState()
    tables.found_cluster(state, "new", LATEST)
    for name in map(str, range(datanodes)):
        state.nodes = {**state.nodes, name: Node(name, Role.STANDALONE, "", "", "", encoding)}
    return state


@pytest.mark.slow
@pytest.mark.parametrize(("datanodes", "replicas"), [(1, 1), (2, 2), (5, 3)])
def test_progress_and_ids_are_kept_through_a_snapshot_in_the_middle(step, datanodes, replicas):
    state = empty(datanodes)
    restoring.begin(state, step, NOBODY, state.nodes)
    state, _ = snapshot.decode(snapshot.encode(state, {}))
    assert not any(table.source_ids for table in state.tables.values())
    restoring.finish(state, step, NOBODY)
    saved = restoring.save(state)
    assert list(saved.queries) == list(step.saved.queries)
    assert saved.last_id == step.saved.last_id
    assert state.version > step.saved.catalog.version
    assert {len(region.replicas) for region in state.catalog().regions.values()} == {replicas}


def test_a_half_restored_cluster_takes_no_other_backup(step):
    state = empty(1)
    restoring.begin(state, step, NOBODY, state.nodes)
    with pytest.raises(AlreadyExistsError, match=f"half restored.* --backup {step.backup_id},"):
        restoring.begin(state, RestoreRequest(backup_id="x", saved=step.saved), NOBODY, state.nodes)


def test_a_node_that_would_misread_a_schedule_stops_the_restore_before_it_begins(step):
    state = empty(1, encoding=0)
    with pytest.raises(IncompatibleError):
        restoring.begin(state, step, NOBODY, state.nodes)
    assert (state.restoring, state.tables) == ("", {})
