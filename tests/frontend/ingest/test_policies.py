"""Retention policies in a cluster that is being upgraded."""

from tests.cluster.harness import Standalone, wait_for

OWNERS = "SELECT name, retention_policy FROM system.tables ORDER BY name"


def test_a_running_writer_keeps_its_table_when_the_cluster_version_rises(tmp_path):
    with Standalone(tmp_path, "--max-cluster-version", "1") as node:
        node.database().write("m v=1 1", rp="week")
        assert node.database().sql(OWNERS) == [["m", None]]
    with Standalone(tmp_path) as node:
        database = node.database()

        def is_claimed():
            database.write("m v=2 2", rp="week")
            return database.sql(OWNERS) == [["m", "week"]]

        wait_for(is_claimed, "the cluster version to rise")
        database.write("m v=3 2")
        assert database.sql("SELECT v FROM m ORDER BY time") == [[1], [2]]
        assert database.sql('SELECT v FROM "autogen.m"') == [[3]]
