"""Commits to a table that is spread over several datanodes, while nodes die under them."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kalends.errors import Error
from tests.cluster.harness import Cluster, wait_for

SITE_COUNT = 24


def set_all(database, kwh):
    """Gives every site one value. After DROP CQ, a write to the target is one commit."""
    rows = ", ".join(f"('2024-01-01', 's{number}', {kwh})" for number in range(SITE_COUNT))
    database.sql(f"INSERT INTO daily VALUES {rows}")


def read_whole(database):
    ((count, least, most),) = database.sql("SELECT count(*), min(kwh), max(kwh) FROM daily")
    assert (count, least) == (SITE_COUNT, most), "A reader saw part of a commit."
    return most


@pytest.mark.slow
def test_no_reader_sees_part_of_a_commit_or_misses_one_while_nodes_die(tmp_path):
    with Cluster(tmp_path, datanodes=3, frontends=2) as cluster, ThreadPoolExecutor(1) as thread:
        cluster.database().sql("CREATE DATABASE bills WITH (regions = 6, replicas = 3)")
        writer, reader = cluster.database("bills"), cluster.database("bills", "frontend-2")
        for name in ("meter", "daily"):
            writer.sql(f"CREATE TABLE {name} (time TIMESTAMP, site STRING TAG, kwh BIGINT)")
        writer.sql(
            "CREATE CQ bill LATE DATA IGNORE BEGIN "
            "SELECT sum(kwh) AS kwh INTO daily FROM meter GROUP BY(1d), site END"
        )
        writer.sql("DROP CQ bill")
        set_all(writer, 0)
        acknowledged = [0]

        def write_until_the_frontend_dies():
            for kwh in itertools.count(1):
                with suppress(Error):
                    set_all(writer, kwh)
                    acknowledged.append(kwh)

        def read_during_ten_commits():
            enough = len(acknowledged) + 10

            def has_read_enough():
                latest = acknowledged[-1]
                assert read_whole(reader) >= latest
                return len(acknowledged) >= enough

            wait_for(has_read_enough, "ten commits")

        thread.submit(write_until_the_frontend_dies)
        try:
            read_during_ten_commits()
            cluster.kill("datanode-2")
            read_during_ten_commits()
        finally:
            cluster.kill("frontend-1")
        assert read_whole(reader) >= acknowledged[-1]
        set_all(reader, -1)
        assert read_whole(reader) == -1
