"""What the leader has a continuous query do by itself, with no statement that waits for it."""

import time

import pytest

from kalends.errors import CancelledError
from kalends_frontend import commits
from tests.cluster.harness import wait_for

METER = "CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT)"


def first_change(database, table, columns):
    """Waits for a table's first commit, and returns some columns of its first row."""
    return wait_for(lambda: database.sql(f"SELECT {columns} FROM changes('{table}')"), table)[0]


def test_a_backfill_that_is_interrupted_goes_on_by_itself(database, monkeypatch):
    database.sql(METER)
    database.sql("INSERT INTO meter VALUES ('2024-01-10', 'a', 1), ('2024-03-10', 'a', 2)")
    database.sql("CREATE CQ q BEGIN SELECT sum(kwh) AS kwh INTO t FROM meter GROUP BY(1mo) END")
    commit = commits.commit

    def commit_and_stop(cluster, catalog, change, cancellation):
        is_committed = commit(cluster, catalog, change, cancellation)
        if is_committed and change.is_unfinished:
            monkeypatch.undo()
            raise CancelledError("The client has gone.")
        return is_committed

    monkeypatch.setattr(commits, "commit", commit_and_stop)
    with pytest.raises(CancelledError):
        database.sql("REFRESH CQ q FROM '2024-01-01' TO '2024-04-01'")
    wait_for(lambda: database.sql("SELECT sum(kwh) FROM t") == [[3]], "the backfill to end")


@pytest.mark.slow
def test_a_bucket_is_first_written_whole_once_it_has_ended_and_its_upstream_has_run(database):
    database.sql(METER)
    database.sql("CREATE TABLE contracts (site STRING TAG, anchor TIMESTAMP)")
    # Each second's total is written a second after it has ended, and nothing has a DELAY.
    database.sql(
        "CREATE CQ seconds RESAMPLE RANGE 2s, 1s BEGIN "
        "SELECT sum(kwh) AS kwh INTO by_second FROM meter GROUP BY(1s), site END"
    )
    database.sql(
        "CREATE CQ own RESAMPLE EVERY 1s BEGIN "
        "SELECT date_bin(2s, time, anchor) AS time, site, sum(kwh) AS kwh INTO periods "
        "FROM by_second JOIN contracts USING (site) GROUP BY 1, 2 END"
    )
    start_s = int(time.time()) + 1
    database.sql(f"INSERT INTO contracts VALUES ('a', to_timestamp({start_s}))")
    database.write(
        f"meter,site=a kwh=1i {start_s}\nmeter,site=a kwh=2i {start_s + 1}", precision="s"
    )
    assert first_change(database, "periods", "kwh, committed_at >= time + 3s") == [3, True]
