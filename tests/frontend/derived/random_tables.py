"""Random dynamic tables under random changes, held equal to their queries and their changelogs.

python -m tests.frontend.derived.random_tables --seeds 200
"""

import argparse
import json
import random
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.cluster.harness import Standalone

SCHEMA = """
CREATE TABLE r (time TIMESTAMP, n BIGINT, x DOUBLE, cost DECIMAL(9,2), kind STRING, seen TIMESTAMP,
                {});
CREATE TABLE sites (site STRING TAG, zone STRING, size BIGINT)
"""
FORMS = {
    "tags": "site STRING TAG, line BIGINT TAG",
    "key columns": "site STRING TAG, line BIGINT, PRIMARY KEY (site, time, line)",
    "every row": "site STRING, line BIGINT",
}
"""The rest of the columns of r, by what tells its rows apart."""

ZONES = ("UTC", "Asia/Kathmandu", "America/New_York")

_START = datetime(2024, 3, 9, 22, tzinfo=UTC)
_STEPS_S = (1, 7, 420, 5 * 3_600, 9 * 86_400, 500 * 86_400)
_SITES = ("'a'", "'b'", "'B'", "'it''s'", "NULL")
# Every sum of these is exact, in whatever order.
_DOUBLES = ("0.25", "-1.5", "8", "0", "'-0'::DOUBLE", "'NaN'::DOUBLE", "NULL")

_CONDITIONS = ("n > 3", "site != 'a'", "kind = 'p' OR line = 1", "time >= '2024-03-10 03:00'")
_VALUES = ("time", "site", "line", "n", "x", "cost", "kind", "n * 2", "time + 1h", "upper(site)")
_KEYS = ("site", "line", "kind", "x", "seen", "lower(site)", "n % 2", "extract(hour FROM time)")
_CLOCKS = ("time", "date_trunc('month', time)", "date_bin(7m, time)")
_BUCKETS = (
    *("1m", "1h", "1d", "1cd", "1mo", "1y", "90s"),
    *("['2024-03-09', '2024-04-09'), 1cd", "['2024-03-09', '2024-03-12'), 9h, 4h"),
)
_MERGED = (
    *("count(*)", "count(x)", "sum(n)", "sum(x)", "sum(cost)", "avg(n)", "avg(cost)", "min(n)"),
    *("max(n)", "max(x)", "min(kind)", "max(time)", "first(n)", "last(kind)", "bool_or(n > 5)"),
    *("count(DISTINCT kind)", "sum(DISTINCT x)", "arg_max(n % 3, n)", "max(n) - min(n)"),
    "sum(n) FILTER (WHERE kind = 'p')",
)
OTHERS = (
    "SELECT r.time, r.site, line, zone, n FROM r JOIN sites s ON r.site = s.site",
    "SELECT r.time, r.site, line, s.site AS other FROM r LEFT JOIN sites s ON n = size",
    "SELECT time, zone, sum(n) AS n FROM r JOIN sites USING (site) GROUP BY(1d), zone",
    "SELECT count(*) AS n FROM r WHERE site IN (SELECT site FROM sites)",
    "SELECT time, site, line, sum(n) OVER (PARTITION BY site ORDER BY time) AS s FROM r",
    "SELECT r.time, r.site, r.line, p.n FROM r ASOF JOIN r p ON r.time > p.time",
    "SELECT s.site, r.time, r.site AS own, line FROM sites s LEFT JOIN r ON n = size",
    "SELECT n FROM r ORDER BY n DESC LIMIT 5",
    "SELECT site FROM r UNION ALL SELECT zone FROM sites",
    "SELECT time, max(n) AS n FROM r GROUP BY(1y) FILL(PREVIOUS)",
    "SELECT site, median(n) AS n FROM r GROUP BY site",
    "SELECT time, median(n) AS n FROM r GROUP BY(1h)",
    "SELECT time, site, sum(n) AS n FROM r GROUP BY(['2024-03-09', '2024-03-12'), 9h, 4h), site",
    "SELECT DISTINCT kind, x FROM r",
    "SELECT m FROM (SELECT site, max(n) AS m FROM r GROUP BY site)",
    "SELECT d, sum(n) AS n FROM (SELECT date_trunc('day', time) AS d, n FROM r) GROUP BY d",
    "SELECT site, size FROM sites WHERE size > 2",
    "SELECT zone, max(size) AS size FROM sites GROUP BY zone",
    "SELECT lower(site) AS s, sum(size) AS size FROM sites GROUP BY 1",
)


def random_query(rng):
    where = f" WHERE {rng.choice(_CONDITIONS)}" * (rng.random() < 0.4)
    match rng.choice(("projection", "buckets", "buckets", "groups", "groups", "other")):
        case "other":
            return rng.choice(OTHERS)
        case "projection":
            values = rng.sample(_VALUES, rng.randint(1, 4)) if rng.random() < 0.7 else _VALUES[:4]
            return f"SELECT {_named(values)} FROM r{where}"
        case "buckets" if rng.random() < 0.7:
            keys = rng.sample(_KEYS[:-1], rng.randint(0, 2))
            values, groups = ["time", *keys], ", ".join([f"({rng.choice(_BUCKETS)})", *keys])
        case kind:
            values = rng.sample(_KEYS, rng.randint(0, 2))
            values += [rng.choice(_CLOCKS)] * (kind == "buckets")
            groups = ", ".join(str(n + 1) for n in range(len(values)))
    values += rng.sample(_MERGED, rng.randint(1, 3))
    having = " HAVING count(*) != 2" * (rng.random() < 0.3)
    return f"SELECT {_named(values)} FROM r{where}{groups and f' GROUP BY {groups}'}{having}"


def query_over(rng, name, columns):
    """One whose source is a dynamic table."""
    key, value = (rng.choice(columns) for _ in range(2))
    choices = [
        f"SELECT * FROM {name} WHERE {key} IS NOT NULL",
        f"SELECT {key} AS k, count(*) AS n, max({value}) AS m FROM {name} GROUP BY 1",
    ]
    if "time" in columns:
        choices.append(f"SELECT time, count({value}) AS n FROM {name} GROUP BY(1mo)")
    return rng.choice(choices)


def random_change(rng, form):
    roll = rng.random()
    if roll < 0.5:
        return insertion(rng, form, rng.choice((1, 1, 3, 25)))
    if roll < 0.8:
        first, last = sorted(_time(rng) for _ in range(2))
        times = rng.choice((f"time = {first}", f"time >= {first} AND time <= {last}"))
        if form == "every row":
            return f"DELETE FROM r WHERE {times}"
        series = rng.choice(("site = 'a'", "line = 1", "site IS NULL", "line = 2 AND site = 'b'"))
        return f"DELETE FROM r WHERE {rng.choice((times, series, f'{times} AND {series}'))}"
    if roll < 0.9:
        zone = rng.choice(("'n'", "'s'", "NULL"))
        return f"INSERT INTO sites VALUES ({rng.choice(_SITES)}, {zone}, {rng.randint(1, 5)})"
    return rng.choice(("FLUSH", "COMPACT", "DELETE FROM sites WHERE site = 'b'"))


def insertion(rng, form, count):
    def row():
        n, cost = rng.choice((*range(9), "NULL")), rng.choice(("1.25", "0.10", "NULL"))
        kind, seen = rng.choice(("'p'", "'q'", "NULL")), rng.choice(("'2020-01-01'", "NULL"))
        known = slice(-1 if form == "key columns" else None)  # A primary key holds no NULL.
        tags = rng.choice(_SITES[known]), rng.choice((1, 2, "NULL")[known])
        return _time(rng), *tags, n, rng.choice(_DOUBLES), cost, kind, seen

    rows = [row() for _ in range(count)]
    rows = rows + rows[::7] if form == "every row" else {row[:3]: row for row in rows}.values()
    values = (f"({', '.join(map(str, row))})" for row in rows)
    columns = "time, site, line, n, x, cost, kind, seen"
    return f"INSERT INTO r ({columns}) VALUES {', '.join(values)}"


def play(database, seed, *, tables=6, rounds=3, given=(), form="tags"):
    """The queries are those `given`, and so many `tables` more."""
    rng = random.Random(seed)
    zone, queries = rng.choice(ZONES), {}
    for statement in SCHEMA.format(FORMS[form]).split(";"):
        database.sql(statement)
    if rng.random() < 0.7:
        database.sql(insertion(rng, form, 90))
    for query in (*given, *(random_query(rng) for _ in range(tables))):
        name = f"d{len(queries)}"
        if queries and query not in given and rng.random() < 0.25:
            source = rng.choice(list(queries))
            query = query_over(rng, source, [row[0] for row in database.sql(f"DESCRIBE {source}")])
        queries[name] = query
        database.sql(f"CREATE DYNAMIC TABLE {name} AS {query}", time_zone=zone)
    for round_ in range(rounds):
        if round_ == 1:
            database.sql(insertion(rng, form, 120))
        if round_ == rounds // 2 and rng.random() < 0.3 and form != "every row":
            database.sql("ALTER TABLE r ADD COLUMN phase STRING TAG")
            database.sql(
                "INSERT INTO r (time, site, line, phase, n) SELECT time, site, line, 'x', n + 1 "
                "FROM r WHERE n < 2"
            )
        for _ in range(rng.randint(1, 3)):
            database.sql(random_change(rng, form))
        for name, query in queries.items():
            database.sql(f"REFRESH DYNAMIC TABLE {name}")
            rows, expected = (_bag(database, sql, zone) for sql in (f"SELECT * FROM {name}", query))
            assert rows == expected, f"seed {seed}, round {round_}, {zone}: {query}"
    for name, key in database.sql("SELECT name, key FROM system.dynamic_tables"):
        _check_changelog(database, name, key, f"seed {seed}: {queries[name]}")


def _check_changelog(database, name, key, what):
    rows, folded = _bag(database, f"SELECT * FROM {name}"), Counter()
    for op, *row, _, _ in database.sql(f"SELECT * FROM changes('{name}')"):
        folded[_text(row)] += 1 if op[0] == "+" else -1
        assert folded[_text(row)] >= 0, what
    assert +folded == rows, what
    if key is not None:
        latest, width = {}, len(key.split(", "))
        for row in database.sql(f"SELECT {key}, * FROM changes('{name}', mode => 'upsert')"):
            latest[_text(row[:width])] = _text(row[width + 1 : -2]) if row[width] != "-D" else None
        assert Counter(filter(None, latest.values())) == rows, what


def _bag(database, sql, zone="UTC"):
    return Counter(map(_text, database.sql(sql, time_zone=zone)))


def _text(row):
    """Which of the two zeros stands for a group is not promised."""
    return json.dumps([value + 0.0 if isinstance(value, float) else value for value in row])


def _named(values):
    return ", ".join(v if v.isidentifier() else f"{v} AS v{n}" for n, v in enumerate(values))


def _time(rng):
    """Clustered at every scale, so that each level of a tree has nodes with siblings."""
    instant = _START + timedelta(seconds=rng.choice(_STEPS_S) * rng.randint(-2, 5))
    return f"'{instant:%Y-%m-%dT%H:%M:%SZ}'"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Standalone(Path(folder), "--slice-rows=4") as node,
    ):
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            node.database().sql(f"CREATE DATABASE s{seed}")
            form = list(FORMS)[seed % len(FORMS)]
            play(node.database(f"s{seed}"), seed, tables=10, rounds=8, form=form)
            node.database().sql(f"DROP DATABASE s{seed}")
    print(f"{arguments.seeds:,} seeds passed.")


if __name__ == "__main__":
    main()
