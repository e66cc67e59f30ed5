"""What the samples hold, what is done to them after they are opened, and what is asked of them.

The stored queries use each text whose meaning has changed since. The questions use none.
"""

import base64

from tests.cluster.harness import Database

PASSWORD = "a sample's password"

_CHANGED_MEANINGS = r"""
    count(*) FILTER (WHERE site ~ 'prod') AS whole, count(*) FILTER (WHERE site !~ '^prod') AS rest,
    count(*) FILTER (WHERE site LIKE 'prod\_%') AS escaped,
    count(*) FILTER (WHERE site ILIKE 'PROD\_%') AS folded,
    count(*) FILTER (WHERE site SIMILAR TO 'prod.*') AS similar_to,
    sum(n / 4 * 4) AS unbucketed, max(n / (n - 10)) AS by_zero,
    sum(date_diff('day', TIMESTAMP '2024-03-01', time)) AS days,
    sum(date_diff('week', TIMESTAMP '2024-03-04', time)) AS weeks,
    max(time + 5M) AS minutes_later, max(to_timestamp(note, 'yyyy-mm-dd')) AS noted,
    sum(CAST(kwh AS DECIMAL)) AS rounded
"""

TABLES = [
    "CREATE DATABASE plant WITH (time_zone = 'Europe/Berlin', regions = 2, "
    "changelog_retention = 36500d)",
    "CREATE DATABASE coarse WITH (precision = 'ms', regions = 1)",
    "CREATE TABLE plant.meter (time TIMESTAMP, site STRING TAG, n BIGINT, kwh DECIMAL(12,5), "
    "note STRING) WITH (shard_key = 'site', shard_duration = 30d, ttl = 200y)",
    "CREATE TABLE plant.untagged (time TIMESTAMP, device STRING, kwh DECIMAL)",
    "CREATE TABLE plant.tariffs (site STRING TAG, cents BIGINT)",
    "CREATE TABLE plant.heap (a BIGINT, b STRING)",
    "CREATE TABLE plant.brief (time TIMESTAMP, v BIGINT)",
    "CREATE USER ana PASSWORD 'a second password'",
    "GRANT READ, WRITE ON plant TO ana",
]

FLUSHED = [
    r"""INSERT INTO meter VALUES ('2024-01-01', 'prod', 1, 1.00049, '2024-03-15'),
        ('2024-04-01', 'prod-1', 10, 2.5, NULL), ('2024-04-01', 'prod_2', 7, NULL, NULL),
        ('2024-04-02', 'prod\x3', 6, 3, NULL), ('2024-04-02', NULL, 2, 4, NULL),
        ('2024-05-01', 'deleted', 3, 5, NULL)""",
    "INSERT INTO untagged VALUES ('2024-01-01', 'a', 1.25), ('2024-01-02', 'a', 2)",
    "INSERT INTO tariffs VALUES ('prod', 30), ('prod-1', 31)",
    "INSERT INTO heap VALUES (1, 'twice'), (1, 'twice')",
    "INSERT INTO brief VALUES ('2020-01-01', 1)",
    "FLUSH",
    "ALTER TABLE brief SET (ttl = 1d)",
    "ALTER TABLE brief SET (ttl = NULL)",
]

DERIVED = [
    f"CREATE DYNAMIC TABLE meanings AS SELECT {_CHANGED_MEANINGS} FROM meter",
    "CREATE DYNAMIC TABLE monthly AS SELECT site, sum(n) AS n, last(n) AS latest FROM meter "
    "WHERE site !~ 'prod' GROUP BY(1mo), site",
    "CREATE DYNAMIC TABLE unnamed AS SELECT time, site, site ~ 'prod', n / 4 * 4 FROM meter",
]

CONTINUOUS = (
    "CREATE CQ century RESAMPLE EVERY 100y BOUNDARY '{boundary}' DELAY 0M "
    f"BEGIN SELECT {_CHANGED_MEANINGS} INTO centuries FROM meter END"
)
"""Its first window holds every row, and ends at a boundary just after it is created."""

LOGGED = [
    "ALTER TABLE meter ADD COLUMN phase BIGINT TAG",
    "INSERT INTO meter (time, site, kwh) VALUES ('2024-04-01', 'prod_2', 9.87654)",
    "INSERT INTO meter (time, site, phase, n) VALUES ('2024-10-27 02:30', 'test', 2, 100)",
    "DELETE FROM meter WHERE site = 'deleted'",
    "INSERT INTO untagged VALUES ('2024-01-01', 'b', NULL)",
    "INSERT INTO heap VALUES (1, 'twice')",
    "CREATE DYNAMIC TABLE priced AS SELECT site, sum(n * cents) AS cents "
    "FROM meter JOIN tariffs USING (site) WHERE site ~ 'prod' GROUP BY site",
]

IN_COARSE = [
    "CREATE TABLE ticks (time TIMESTAMP, v UBIGINT, is_on BOOLEAN)",
    "INSERT INTO ticks VALUES ('2024-01-01 00:00:00.001', 18446744073709551615, true)",
]

LINES = 'weather,city=Köln degrees=-1.5,sky="grey, low" 1704067200123456789\n'

LATER = [
    r"""INSERT INTO meter (time, site, n, kwh, note) VALUES
        ('2024-04-01 00:30', 'prod-9', 13, 0.00051, '2025-07-04'),
        ('2024-11-01', 'prod\y', 5, 1, NULL), ('2024-04-08', 'prod_7', 9, 1, NULL)""",
    "INSERT INTO untagged VALUES ('2024-01-02', 'c', 0.1234)",
    "INSERT INTO tariffs VALUES ('prod', 40)",
    "INSERT INTO heap VALUES (1, 'twice')",
]

QUESTIONS = [
    *(
        f"SELECT * FROM {table} ORDER BY 1, 2"
        for table in (
            *("meter", "untagged", "tariffs", "heap", "brief", "weather"),
            *("meanings", "monthly", "unnamed", "priced", "centuries"),
        )
    ),
    "SELECT sum(CASE WHEN op IN ('+I', '+U') THEN n ELSE -n END) AS n FROM changes('monthly')",
    "SELECT name, precision, time_zone, regions FROM system.databases ORDER BY 1",
    "SELECT name, shard_duration, shard_key, ttl, written_by FROM system.tables ORDER BY 1",
    'SELECT "table", name, type, kind FROM system.columns ORDER BY 1, position',
    "SELECT name, every, boundary, next_index, last_error FROM system.continuous_queries",
    "SELECT name, last_error FROM system.dynamic_tables ORDER BY 1",
    'SELECT "user", database, privilege FROM system.grants ORDER BY 1, 2, 3',
]


def signed_in(node, database="plant", user="admin", password=PASSWORD):
    credentials = base64.b64encode(f"{user}:{password}".encode()).decode()
    return Database(node.http, database, f"Basic {credentials}")


def answers(node):
    replies = {question: signed_in(node).reply(question) for question in QUESTIONS}
    replies["SELECT * FROM ticks"] = signed_in(node, "coarse").reply("SELECT * FROM ticks")
    return {
        question: {"columns": reply["columns"], "rows": reply["rows"]}
        for question, reply in replies.items()
    }


def settled_answers(node):
    db = signed_in(node)
    for (name,) in db.sql("SELECT name FROM system.dynamic_tables"):
        db.sql(f"REFRESH DYNAMIC TABLE {name}")
    db.sql("REFRESH CQ century")
    return answers(node)
