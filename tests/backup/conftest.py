"""One node that is backed up under writes, and what was known of it then."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.access.rig import ADMIN_PASSWORD, account, administrator
from tests.backup.rig import as_admin, next_run
from tests.cluster.harness import Standalone, wait_for

SETUP = [
    "CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT)",
    "CREATE TABLE ticks (time TIMESTAMP, lane STRING TAG, n BIGINT)",
    """INSERT INTO meter VALUES
       ('2024-01-10', 'a', 10), ('2024-02-10', 'a', 20), ('2024-02-11', 'b', 5)""",
    "CREATE CQ months BEGIN SELECT sum(kwh) AS kwh INTO monthly FROM meter GROUP BY(1mo), site END",
    "REFRESH CONTINUOUS QUERY months FROM '2024-01-01' TO '2025-01-01'",
    "CREATE CQ seconds BEGIN SELECT count(n) AS n INTO per_second FROM ticks GROUP BY(1s) END",
    # Their homes are in both regions, each of which the other reads.
    """CREATE DYNAMIC TABLE lanes FRESHNESS 1s AS
       SELECT lane, count(*) AS n FROM ticks GROUP BY lane""",
    "CREATE DYNAMIC TABLE total FRESHNESS 1s AS SELECT sum(n) AS n FROM lanes",
    """CREATE TABLE usage (time TIMESTAMP, site STRING TAG, id BIGINT, n BIGINT,
       PRIMARY KEY (site, time, id))""",
    "CREATE TABLE prices (time TIMESTAMP, valid TIMESTAMP, cents BIGINT)",
    "INSERT INTO usage VALUES ('2024-01-10', 'a', 1, 1), ('2024-01-10', 'a', 2, 2)",
    "INSERT INTO prices VALUES ('2024-01-03', '2024-01-01', 9), ('2024-01-03', '2024-01-01', 9)",
    "COMPACT",
    "DELETE FROM usage WHERE id = 1",
    "INSERT INTO prices VALUES ('2024-01-02', '2024-01-01', 5)",
]


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    password = ADMIN_PASSWORD.replace("'", "''")
    with Standalone(tmp_path_factory.mktemp("source")) as node:
        node.database().sql(f"CREATE USER admin PASSWORD '{password}'")
        node.admin = administrator(node.http)
        for statement in SETUP:
            node.admin.sql(statement)
        node.reader = account(node.admin, "READ")
        yield node


@pytest.fixture(scope="module")
def taken(source, tmp_path_factory):
    """Each lane's rows are numbered from 0, so a restored lane must have no gap."""
    admin, folder = source.admin, tmp_path_factory.mktemp("backups")
    stopping, acknowledged = threading.Event(), []

    def write():
        for n in itertools.takewhile(lambda _: not stopping.is_set(), itertools.count()):
            admin.write("\n".join(f"ticks,lane={lane} n={n}i" for lane in "abcdef"))
            acknowledged.append(n)

    def last_cursor():
        return admin.sql("SELECT cursor FROM changes('monthly')")[-1][0]

    with ThreadPoolExecutor(1) as threads:
        writing = threads.submit(write)
        try:
            wait_for(lambda: admin.sql("SELECT * FROM per_second"), "a scheduled run")
            known = SimpleNamespace(folder=folder, writes=len(acknowledged), due=next_run(admin))
            known.cursor = last_cursor()
            done = as_admin("backup", folder, "--url", source.http)
        finally:
            stopping.set()
    writing.result()
    assert done.returncode == 0, done.stderr
    admin.sql("INSERT INTO meter VALUES ('2024-02-12', 'b', 1000)")
    wait_for(lambda: last_cursor() != known.cursor, "a repair")
    known.later_cursor = last_cursor()
    return known
