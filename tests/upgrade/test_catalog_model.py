"""The catalogs that the first release stored are read into the model, and lose nothing there."""

import shutil
import tarfile
from pathlib import Path

import pytest

from kalends.v1.config_pb2 import RestoreRequest
from kalends.v1.config_state_pb2 import ConfigCommand, ConfigSnapshot
from kalends_cli.backup import stores
from kalends_cli.backup.layout import StoredBackup
from kalends_common.catalog import changelog
from kalends_common.catalog.catalog import Catalog, Node, Role
from kalends_common.catalog.kinds import BaseTable, DynamicTable, HiddenPart, PartRole, QueryTarget
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.files.disk import Disk
from kalends_confignode.raft.journal import RaftJournal
from kalends_confignode.raft.messages import EntryKind
from kalends_confignode.state import restoring, snapshot, tables
from kalends_confignode.state.machine import ConfigMachine
from kalends_confignode.state.model import ConfigState

FORMAT_1 = Path(__file__).parent / "format_1"
VERSION_0 = Path(__file__).parent.parent / "confignode" / "version_0"


def unpack(name, folder):
    with tarfile.open(FORMAT_1 / name) as archive:
        archive.extractall(folder, filter="data")


def read_journal(folder, name):
    journal = RaftJournal(Disk(), folder, name, {})
    journal.close()
    return journal


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format_1")
    unpack("data.tar.gz", folder)
    return read_journal(folder / "data" / "raft", "standalone")


def replayed(journal):
    machine = ConfigMachine()
    machine.restore(journal.snapshot.state)
    for entry in journal.entries:
        if entry.position > journal.snapshot.position and entry.kind is EntryKind.COMMAND:
            machine.apply(entry.payload, frozenset(journal.members))
    return machine


def drop_new_fields(message):
    """Leaves of a snapshot or a saved catalog what a node of the first release would keep."""
    message.catalog.ClearField("cluster_version")
    for table in message.catalog.tables:
        table.ClearField("last_column_id")
        for column in table.columns:
            column.ClearField("id")
        if table.HasField("dynamic"):
            table.dynamic.ClearField("bound_columns")
    for stored in message.queries:
        stored.query.ClearField("bound_columns")
    return message


def through_the_first_release(encoded):
    return drop_new_fields(ConfigSnapshot.FromString(encoded)).SerializeToString()


def test_a_released_snapshot_is_written_back_with_every_field_as_it_was(journal):
    written = snapshot.encode(*snapshot.decode(journal.snapshot.state))
    original = ConfigSnapshot.FromString(journal.snapshot.state)
    assert original.catalog.tables
    assert drop_new_fields(ConfigSnapshot.FromString(written)) == original


def test_released_tables_have_kinds_and_their_columns_have_their_positions_as_ids(journal):
    released = replayed(journal).state.tables.values()
    kinds = {type(table.kind) for table in released}
    assert kinds == {BaseTable, QueryTarget, DynamicTable, HiddenPart}
    for table in released:
        ids = [table.stored[column.name].id for column in table.columns]
        assert ids == list(range(1, table.last_column_id + 1))


def test_a_released_query_is_bound_to_as_many_columns_as_it_counted(journal):
    state, _ = snapshot.decode(journal.snapshot.state)
    original = ConfigSnapshot.FromString(journal.snapshot.state)
    counted = [
        (state.queries[query.definition.cq_id].sources, query.source_ids, query.source_widths)
        for query in (stored.query for stored in original.queries)
    ]
    counted += [
        (state.tables[table.id].dynamic.sources, table.source_ids, table.dynamic.source_widths)
        for table in original.catalog.tables
        if table.HasField("dynamic")
    ]
    assert len(counted) > len(original.queries) > 0
    for sources, source_ids, widths in counted:
        for binding, source_id, width in zip(sources, source_ids, widths, strict=True):
            source = state.tables[source_id]
            assert binding.table_id == source_id
            assert source.columns_seen_by(binding) == source.columns[:width]


def test_a_node_of_the_first_release_drops_nothing_that_cannot_be_derived_again(journal):
    encoded = replayed(journal).snapshot()
    again = snapshot.encode(*snapshot.decode(through_the_first_release(encoded)))
    assert ConfigSnapshot.FromString(again) == ConfigSnapshot.FromString(encoded)


def test_a_released_backup_keeps_its_kinds_through_a_snapshot_in_the_middle(tmp_path):
    unpack("backup.tar.gz", tmp_path)
    contents = StoredBackup.find(stores.open_store(str(tmp_path / "backup"), None), None).contents
    step = RestoreRequest(backup_id=contents.id, saved=contents.saved)
    state = ConfigState(nodes={"only": Node("only", Role.STANDALONE, "", "", "", 2)})
    tables.found_cluster(state, "new", ClusterVersion.FIRST)
    restoring.begin(state, step, frozenset(), ["only"])
    state, _ = snapshot.decode(through_the_first_release(snapshot.encode(state, {})))
    restoring.finish(state, step, frozenset())
    saved = drop_new_fields(restoring.save(state))
    for table in (*saved.catalog.tables, *step.saved.catalog.tables):
        table.ClearField("version")
    assert list(saved.catalog.tables) == list(step.saved.catalog.tables)
    assert list(saved.queries) == list(step.saved.queries)


def check_targets_were_completed(released, state):
    """Checks that every released table is still there, and each target has its lasting parts."""
    catalog = state.catalog()
    for old in released.values():
        assert catalog.tables[old.id].kind == old.kind
        assert catalog.tables[old.id].columns[: len(old.columns)] == old.columns
    targets = [each for each in released.values() if isinstance(each.kind, QueryTarget)]
    assert len(catalog.tables) - len(released) == 2 * len(targets) > 0
    for target in targets:
        logged = {changelog.column_for(name) for name in target.by_name}
        assert logged <= catalog.tables[target.changelog_id].by_name.keys()
        assert logged <= catalog.part(target, PartRole.ADJUSTMENTS).by_name.keys()
        restated = catalog.part(target, PartRole.RESTATED_ROWS)
        assert (restated.home_region, restated.tags) == (target.home_region, target.tags)
        assert restated.id > max(released)


def test_released_targets_get_their_lasting_parts_when_the_version_rises(journal):
    machine = replayed(journal)
    released = machine.state.tables
    rise = ConfigCommand(format=2, raise_cluster_version={"catalog_version": machine.state.version})
    machine.apply(rise.SerializeToString(), frozenset())
    check_targets_were_completed(released, machine.state)


def test_a_released_backups_targets_get_their_lasting_parts_at_version_2(tmp_path):
    unpack("backup.tar.gz", tmp_path)
    contents = StoredBackup.find(stores.open_store(str(tmp_path / "backup"), None), None).contents
    step = RestoreRequest(backup_id=contents.id, saved=contents.saved)
    state = ConfigState(nodes={"only": Node("only", Role.STANDALONE, "", "", "", 2)})
    tables.found_cluster(state, "new", ClusterVersion.DECLARED_KEYS)
    restoring.begin(state, step, frozenset(), ["only"])
    restoring.finish(state, step, frozenset())
    check_targets_were_completed(Catalog.from_proto(step.saved.catalog).tables, state)


def test_a_query_that_was_stored_without_a_count_keeps_its_source_and_sees_all_of_it(tmp_path):
    journal = read_journal(shutil.copytree(VERSION_0 / "raft", tmp_path / "raft"), "config-1")
    state, _ = snapshot.decode(replayed(journal).snapshot())
    raw = state.tables.in_database("public")["raw"]
    for name in ("flattened", "weekly"):
        (source,) = state.queries[f"public.{name}"].sources
        assert (source.table_id, raw.columns_seen_by(source)) == (raw.id, raw.columns)
        assert state.tables.in_database("public")[f"{name}_out"].kind.query_name == name
