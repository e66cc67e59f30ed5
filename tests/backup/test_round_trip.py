import re
import shutil
from dataclasses import replace

import pytest

from kalends import errors
from tests.access.rig import administrator
from tests.backup.rig import as_admin, next_run
from tests.cluster.harness import Cluster, run_kalends, wait_for

REGIONS = "SELECT id FROM system.regions ORDER BY id"
MONTHS = "SELECT site, kwh FROM monthly ORDER BY time, site"
LANES = "SELECT lane, count(*) AS n FROM ticks GROUP BY lane ORDER BY lane"


@pytest.fixture(scope="module")
def restored(taken, tmp_path_factory):
    """Three datanodes. The first try meets a damaged file, and the config node is then killed."""
    folder = shutil.copytree(taken.folder, tmp_path_factory.mktemp("copy") / "backups")
    victim = max(folder.glob("backups/000001-*/*/manifest"))
    sound = victim.read_bytes()
    victim.write_bytes(sound[:20] + bytes([sound[20] ^ 1]) + sound[21:])
    with Cluster(tmp_path_factory.mktemp("target"), datanodes=3) as cluster:
        db = cluster.database()
        restore = ("restore", folder, "--backup", "1", "--url", db.http)
        cluster.first = run_kalends(*restore)
        cluster.victim, cluster.refusals = victim, []
        cluster.kill("confignode-1")
        cluster.start("confignode-1")
        cluster.queries_meanwhile = db.sql("SHOW CQS")
        for statement in (
            "SELECT count(*) FROM meter",
            "SELECT * FROM total",
            "INSERT INTO meter VALUES ('2024-01-01', 'z', 1)",
            "DROP TABLE ticks",
        ):
            with pytest.raises(errors.Error) as refusal:
                db.sql(statement)
            cluster.refusals.append(refusal.value)
        victim.write_bytes(sound)
        cluster.second = run_kalends(*restore)
        assert cluster.second.returncode == 0, cluster.second.stderr
        cluster.admin = administrator(db.http)
        yield cluster


def test_a_damaged_file_is_named_and_a_second_run_sends_only_what_is_lacking(restored):
    assert restored.first.returncode == 1
    assert f"{restored.victim} fails its checksum" in restored.first.stderr
    assert "filled 1 region " in restored.second.stdout


def test_a_half_restored_cluster_answers_nothing_and_runs_nothing(restored):
    assert restored.queries_meanwhile == []
    for refusal in restored.refusals:
        assert (refusal.code, "being restored" in refusal.message) == ("UNAVAILABLE", True)


def test_regions_keep_their_ids_and_gain_replicas(source, restored):
    assert restored.admin.sql(REGIONS) == source.admin.sql(REGIONS)
    for (replicas,) in restored.admin.sql("SELECT replicas FROM system.regions"):
        assert len(re.findall("datanode-", str(replicas))) == 3


def test_every_write_from_before_the_backup_is_there_and_later_ones_leave_no_gap(
    source, taken, restored
):
    lanes = restored.admin.sql("SELECT lane, count(*) FROM ticks WHERE lane <= 'f' GROUP BY lane")
    assert len(lanes) == 6
    for lane, count in lanes:
        rows = f"SELECT time, n FROM ticks WHERE lane = '{lane}' ORDER BY n"
        assert count >= taken.writes
        assert restored.admin.sql(rows) == source.admin.sql(rows)[:count]


def test_key_columns_and_the_order_of_writes_outlast_a_restore(restored):
    db = restored.admin
    priced = "SELECT id, n, cents FROM usage u ASOF JOIN prices p ON u.time >= p.valid ORDER BY id"
    assert db.sql(priced) == [[2, 2, 5]]
    db.sql("INSERT INTO usage VALUES ('2024-01-10', 'a', 2, 20), ('2024-01-10', 'a', 3, 3)")
    db.sql("INSERT INTO prices VALUES ('2024-01-01', '2024-01-01', 4)")
    assert db.sql(priced) == [[2, 20, 4], [3, 3, 4]]
    assert db.sql("SELECT count(*) FROM prices") == [[4]]


def test_users_keep_their_tokens_and_grants(source, restored):
    reader = replace(source.reader.with_token, http=restored.admin.http)
    assert reader.sql("SELECT sum(kwh) FROM meter WHERE site = 'b'") == [[5]]
    with pytest.raises(errors.ForbiddenError):
        reader.write("meter kwh=1i")
    with pytest.raises(errors.UnauthenticatedError):
        restored.database().sql("SELECT * FROM meter")


def test_a_continuous_query_goes_on_from_its_stored_progress(taken, restored):
    db = restored.admin
    ((last,),) = db.sql("SELECT max(time) FROM ticks")
    wait_for(lambda: next_run(db)[:19] > max(taken.due, last)[:19], "later occurrences")
    batch = f"SELECT count(n) FROM ticks WHERE time <= '{last}' GROUP BY(1s)"
    stored = f"SELECT time, n FROM per_second WHERE time <= '{last}' ORDER BY time"
    wait_for(lambda: db.sql(stored) == db.sql(batch), "every window")


def test_a_late_row_is_repaired_and_only_cursors_from_before_the_backup_resume(taken, restored):
    db = restored.admin
    db.sql("INSERT INTO meter VALUES ('2024-01-31', 'a', 1)")
    wait_for(lambda: db.sql(MONTHS) == [["a", 11], ["a", 20], ["b", 5]], "the repair")
    since = "SELECT op, kwh FROM changes('monthly', since => '{}')"
    assert db.sql(since.format(taken.cursor)) == [["-U", 10], ["+U", 11]]
    with pytest.raises(errors.NotFoundError, match="after the backup"):
        db.sql(since.format(taken.later_cursor))


def test_dynamic_tables_follow_new_writes(restored):
    db = restored.admin
    db.write("ticks,lane=g n=0i 1700000000000000000")
    expected = db.sql("SELECT count(*) FROM ticks")
    wait_for(lambda: db.sql("SELECT n FROM total") == expected, "the refreshes")
    assert db.sql("SELECT lane, n FROM lanes ORDER BY lane") == db.sql(LANES)


def test_a_cluster_that_is_not_empty_is_refused(taken, restored):
    done = as_admin("restore", taken.folder, "--url", restored.admin.http)
    assert (done.returncode, "is not empty" in done.stderr) == (1, True)


def test_a_backup_of_several_datanodes_reuses_the_files_of_the_one_before(restored, tmp_path):
    def shards():
        return {path: path.stat().st_ino for path in tmp_path.glob("shards/**/*.parquet")}

    assert "reused 0." in as_admin("backup", tmp_path, "--url", restored.admin.http).stdout
    before = shards()
    (short := min(before)).write_bytes(b"PAR1")
    second = as_admin("backup", tmp_path, "--url", restored.admin.http)
    assert "the backup 000002-" in second.stdout
    assert re.search(r"reused [1-9]", second.stdout)
    assert shards().items() >= {(path, at) for path, at in before.items() if path != short}
    assert short.stat().st_size > 4
