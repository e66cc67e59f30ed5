import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kalends_cli.node import cluster_file
from tests.cluster.harness import Database, is_alive, run_kalends, wait_for

SITES = 24
REPLICAS = {"single": 1, "triple": 3}


@pytest.mark.slow
def test_a_datanode_is_added_and_another_retired_under_writes(tmp_path):
    def cluster(*arguments, status=0):
        done = run_kalends("cluster", *arguments, "--dir", tmp_path)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def write_and_count(http):
        for number in itertools.count(1):
            for db in (Database(http, name) for name in REPLICAS):
                db.write("\n".join(f"m,site=s{n} v=1i {number}" for n in range(SITES)))
                assert db.sql("SELECT count(*) FROM m") == [[(number + 1) * SITES]]
            if stopped.wait(0.1):
                return

    stopped = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        try:
            cluster("up", "--confignodes", 1, "--frontends", 1)
            first = {entry.name: entry for entry in cluster_file.read(tmp_path)}
            db = Database(first["frontend-1"].http)
            for name, replicas in REPLICAS.items():
                db.sql(f"CREATE DATABASE {name} WITH (replicas = {replicas})")
                db.write("\n".join(f"m,site=s{n} v=1i 0" for n in range(SITES)), db=name)
                db.sql("FLUSH", db=name)
            assert "Add a datanode first" in cluster("retire", "datanode-1", status=1)

            writing = thread.submit(write_and_count, db.http)
            assert "datanode-4" in cluster("add")
            led = "SELECT DISTINCT database FROM system.regions WHERE \"primary\" = 'datanode-4'"
            wait_for(lambda: len(db.sql(led)) == 2 or writing.done(), "the new datanode to lead")
            cluster("retire", "datanode-1", "--timeout", 120)
            cluster("wait", "--timeout", 120)
            stopped.set()
            writing.result()

            assert not is_alive(first["datanode-1"].pid)
            assert "datanode-1" not in cluster("status") + str(db.sql("SHOW NODES"))
            in_sync = "SELECT DISTINCT in_sync FROM system.regions WHERE database = 'triple'"
            assert db.sql(in_sync) == [["datanode-2,datanode-3,datanode-4"]]
        finally:
            stopped.set()
            cluster("down")
