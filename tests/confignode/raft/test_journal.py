import pytest

from kalends.errors import IncompatibleError, InternalError
from kalends_common.files import records
from kalends_common.files.disk import Disk
from kalends_confignode.raft.journal import RaftJournal
from kalends_confignode.raft.messages import RaftEntry, RaftSnapshot
from tests.crashable_disk import CrashableDisk, CrashError

MEMBERS = {"a": "here"}
SNAPSHOT = RaftSnapshot(4, 1, MEMBERS, b"state")

FROZEN_JOURNAL = (
    "4b414c524146544a010000003c72cc0a3300000000000000f78b606e0a016112"
    "1063613937383131326361316262646361180122016128043205080112010132"
    "0608011202003532060801120200369ea2b036"
)
FROZEN_SNAPSHOT = (
    "4b414c524146545301000000cf873c671800000000000000f7f57cca08041001"
    "1a0b0a090a016112046865726522057374617465e709b454"
)


def filled(disk, folder):
    journal = RaftJournal(disk, folder, "a", MEMBERS)
    journal.vote(1, "a")
    for position in range(3, 7):
        journal.add(RaftEntry(b"\0%d" % position, position, 1))
    journal.sync()
    return journal


def reopen(folder, name="a"):
    journal = RaftJournal(Disk(), folder, name, {})
    journal.close()
    return journal


@pytest.fixture
def folder(tmp_path):
    journal = filled(Disk(), tmp_path)
    journal.store(SNAPSHOT)
    journal.close()
    return tmp_path


def test_version_1_files_load(tmp_path):
    (tmp_path / "journal").write_bytes(bytes.fromhex(FROZEN_JOURNAL))
    (tmp_path / "snapshot").write_bytes(bytes.fromhex(FROZEN_SNAPSHOT))
    journal = reopen(tmp_path)
    assert (journal.term, journal.voted_for, journal.snapshot) == (1, "a", SNAPSHOT)
    assert journal.between(4, 6) == [RaftEntry(b"\x005", 5, 1), RaftEntry(b"\x006", 6, 1)]


@pytest.mark.parametrize("file", ["journal", "snapshot"])
def test_any_flipped_byte_stops_the_node_and_names_the_file(folder, file):
    whole = (folder / file).read_bytes()
    for at in range(len(whole)):
        (folder / file).write_bytes(whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :])
        with pytest.raises(InternalError, match=f"{file} is damaged"):
            reopen(folder)


@pytest.mark.parametrize("file", ["journal", "snapshot"])
def test_a_missing_file_does_not_read_as_empty(folder, file):
    (folder / file).unlink()
    with pytest.raises(InternalError, match=f"{file} is damaged: it is missing"):
        reopen(folder)


def test_a_record_that_is_not_a_journals_is_damage(folder):
    file = Disk().open(folder / "journal")
    file.append(records.frame(b"\xff" * 9))
    file.close()
    with pytest.raises(InternalError, match="journal is damaged"):
        reopen(folder)


def with_a_hole_in_the_last_vote(folder, members):
    journal = RaftJournal(Disk(), folder, "a", members)
    journal.vote(1, "a")
    journal.add(RaftEntry(b"\0" + b"x" * 2_048, 3, 1))
    journal.sync()
    journal.close()
    data = (folder / "journal").read_bytes()
    (folder / "journal").write_bytes(data[:512] + bytes(512) + data[1_024:])


def test_a_sole_member_starts_without_a_last_record_that_lacks_a_sector(tmp_path):
    with_a_hole_in_the_last_vote(tmp_path, MEMBERS)
    assert reopen(tmp_path).last.position == 2


def test_a_member_never_forgets_a_vote_that_others_may_have_counted(tmp_path):
    with_a_hole_in_the_last_vote(tmp_path, {**MEMBERS, "b": "there"})
    for _ in range(2):
        with pytest.raises(InternalError, match="journal is damaged"):
            reopen(tmp_path)


def test_another_nodes_journal_is_refused(folder):
    with pytest.raises(IncompatibleError, match="belongs to the config node 'a'"):
        reopen(folder, "b")


def die_storing(folder, snapshot, after_operations):
    """The process dies and the power stays on. Returns the disk."""
    disk = CrashableDisk(folder)
    journal = filled(disk, folder)
    disk.crash_at = disk.operations + after_operations + 1
    with pytest.raises(CrashError):
        journal.store(snapshot)
    journal.close()
    disk.crashed = False
    assert (folder / "snapshot").exists()
    return disk


def test_a_restart_between_a_snapshot_and_its_trim_keeps_later_entries(tmp_path):
    die_storing(tmp_path, SNAPSHOT, 7).power_cycle()
    journal = reopen(tmp_path)
    assert (journal.snapshot, journal.last.position) == (SNAPSHOT, 6)


def test_an_interrupted_install_is_finished_on_opening(tmp_path):
    leaders = RaftSnapshot(5, 2, MEMBERS, b"state")
    die_storing(tmp_path, leaders, 7).power_cycle()
    assert [(entry.position, entry.term) for entry in reopen(tmp_path).entries] == [(5, 2)]


@pytest.mark.parametrize("point", range(1, 17))
def test_a_leaders_snapshot_is_never_durable_without_its_term_and_group(tmp_path, point):
    disk = CrashableDisk(tmp_path)
    journal = RaftJournal(disk, tmp_path, "a", {})
    journal.join("group")
    journal.vote(1, "")
    disk.crash_at = disk.operations + point
    with pytest.raises(CrashError):
        journal.store(SNAPSHOT)
    journal.close()
    disk.power_cycle()
    journal = reopen(tmp_path)
    assert journal.snapshot is None or (journal.term, journal.group) == (1, "group")


def test_a_rename_that_the_last_process_did_not_sync_is_synced_before_use(tmp_path):
    disk = die_storing(tmp_path, SNAPSHOT, 13)
    journal = RaftJournal(disk, tmp_path, "a", MEMBERS)
    assert journal.entries[0].position == 4
    journal.vote(2, "b")
    journal.sync()
    journal.close()
    disk.power_cycle()
    assert reopen(tmp_path).voted_for == "b"
