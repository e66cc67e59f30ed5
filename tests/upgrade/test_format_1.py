"""What the first release stored opens whole, and goes on meaning what it meant."""

import json
import tarfile
from pathlib import Path

from tests.cluster.harness import Database, Standalone, run_kalends
from tests.upgrade.format_1 import story

SAMPLES = Path(__file__).parent / "format_1"
RECORDED = json.loads((SAMPLES / "answers.json").read_text())


def unpack(name, folder):
    with tarfile.open(SAMPLES / name) as archive:
        archive.extractall(folder, filter="data")


def check_goes_on_as_recorded(node):
    assert story.answers(node) == RECORDED["stored"]
    by_token = Database(node.http, "plant", f"Bearer {RECORDED['token']}")
    for statement in story.LATER:
        by_token.sql(statement)
    assert story.settled_answers(node) == RECORDED["later"]


def test_a_killed_data_directory_opens_whole_and_its_queries_keep_their_meaning(tmp_path):
    unpack("data.tar.gz", tmp_path)
    with Standalone(tmp_path) as node:
        assert story.signed_in(node).sql("SELECT cluster_version FROM system.nodes") == [[2]]
        check_goes_on_as_recorded(node)
        story.signed_in(node).sql("FLUSH")
        story.signed_in(node).sql("COMPACT")
        node.kill()
        node.start()
        assert story.settled_answers(node) == RECORDED["later"]
        check_an_old_target_can_be_closed(story.signed_in(node))


def check_an_old_target_can_be_closed(db):
    total = "SELECT unbucketed FROM centuries"
    ((before,),), ((instant,),) = db.sql(total), db.sql("SELECT now()")
    db.sql("CLOSE CQ century UNTIL '2200-01-01'")
    db.sql("INSERT INTO meter (time, site, n) VALUES ('2024-06-01', 'late', 8)")
    db.sql("REFRESH CQ century")
    assert db.sql(total) == [[before]]
    assert db.sql("SELECT unbucketed FROM adjustments('centuries')") == [[8]]
    db.sql("REOPEN CQ century FROM '2024-01-01'")
    assert db.sql(total) == [[before + 8]]
    assert db.sql(f"{total} FOR SYSTEM_TIME AS OF '{instant}'") == [[before]]


def test_a_backup_is_restored_whole_and_its_queries_keep_their_meaning(tmp_path):
    unpack("backup.tar.gz", tmp_path)
    (tmp_path / "password").write_text(story.PASSWORD)
    with Standalone(tmp_path, "--admin-password-file", tmp_path / "password") as node:
        restored = run_kalends(
            *("restore", tmp_path / "backup", "--url", node.grpc, "--user", "admin"),
            KALENDS_PASSWORD=story.PASSWORD,
        )
        assert restored.returncode == 0, restored.stderr
        check_goes_on_as_recorded(node)
