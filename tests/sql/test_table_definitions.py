"""A table's definition can be read back, and waits for every node to understand it."""

import pytest

import kalends
from tests.cluster.harness import Standalone

DEFINITIONS = [
    "(time TIMESTAMP, site STRING TAG, kwh DECIMAL(12,3)) WITH (ttl = 1y, shard_key = 'site')",
    "(time TIMESTAMP, meter BIGINT, kwh NUMERIC, PRIMARY KEY (time, meter))",
    '(time TIMESTAMP, c STRING TAG, "the id" STRING, n BIGINT, PRIMARY KEY (c, time, "the id"))',
    "(time TIMESTAMP, kwh DOUBLE)",
    "(time TIMESTAMP, site STRING, kwh DOUBLE)",
    "(site STRING TAG, tariff STRING)",
    "(note STRING NOT NULL)",
    (
        "(time TIMESTAMP DEFAULT now(), a DOUBLE DEFAULT -1e300, b DOUBLE DEFAULT 'nan', "
        "c DECIMAL DEFAULT 0, d DECIMAL(20,12) DEFAULT -0.000000000001, e BOOLEAN DEFAULT true, "
        "f STRING DEFAULT '', g TIMESTAMP DEFAULT '2024-10-27T02:30:00.000000001+01:00', "
        "h UBIGINT DEFAULT 18446744073709551615, i STRING DEFAULT 'it''s', j BIGINT DEFAULT NULL)"
    ),
]


def shown(database, name):
    return database.sql(f"SHOW CREATE TABLE {name}", time_zone="Europe/Berlin")[0][0]


def test_show_create_table_makes_the_same_table(database):
    for definition in DEFINITIONS:
        database.sql(f"CREATE TABLE t {definition}")
        text, described = shown(database, "t"), database.sql("DESCRIBE t")
        database.sql("DROP TABLE t")
        database.sql(text)
        assert (shown(database, "t"), database.sql("DESCRIBE t")) == (text, described)
        database.sql("DROP TABLE t")


def test_show_create_table_spells_out_a_key_that_was_never_declared(database):
    database.write("plain a=1,b=2 0\ntagged,site=a kwh=1 0")
    assert 'PRIMARY KEY ("time")' in shown(database, "plain")
    assert 'PRIMARY KEY ("site", "time")' in shown(database, "tagged")
    database.sql(shown(database, "tagged").replace("tagged", "copy"))
    database.write("copy kwh=1 0\ncopy,site=a,phase=1 kwh=2 0")
    assert database.sql("SELECT count(*) FROM copy") == [[2]]


def test_what_an_older_node_would_misread_waits_for_the_cluster_version(tmp_path):
    with Standalone(tmp_path, "--max-cluster-version", "1") as node:
        database = node.database()
        database.sql("CREATE TABLE t (time TIMESTAMP PRIMARY KEY, a BIGINT, b BIGINT)")
        database.sql("INSERT INTO t VALUES ('2024-01-01', 1, NULL)")
        for statement in (
            "CREATE TABLE u (time TIMESTAMP, a BIGINT, b BIGINT)",
            "CREATE TABLE u (time TIMESTAMP, a BIGINT, PRIMARY KEY (a, time))",
            "CREATE TABLE u (time TIMESTAMP, a BIGINT DEFAULT 1)",
            "ALTER TABLE t ADD COLUMN c DECIMAL",
            "SELECT time + 1h AS time, a, b INTO u FROM t",
            "SELECT time, b AS a INTO t FROM t",
        ):
            with pytest.raises(kalends.IncompatibleError, match="cluster version"):
                database.sql(statement)
        with kalends.connect(node.grpc) as db, pytest.raises(kalends.IncompatibleError):
            db.write("u", {"time": ["2024-01-01"], "a": [1], "b": [2]})
        assert database.sql("SHOW TABLES") == [["t"]]
