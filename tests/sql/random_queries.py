"""Seeded tables and queries that mean the same in Kalends and in DuckDB, in UTC."""

import re
from collections import defaultdict
from datetime import UTC, datetime, timedelta

START = datetime(2023, 12, 20, tzinfo=UTC)
COLUMNS = "time TIMESTAMP, site STRING {tag}, phase BIGINT {tag}, n BIGINT, v DOUBLE, kwh DECIMAL(12,3), note STRING"  # noqa: E501
SITES = ["'a'", "'b'", "'c''s'", "'Ä'", "NULL"]

DERIVED = {
    "latest": "SELECT site, phase, max(time) AS time, count(*) AS n, max(v) AS v, sum(kwh) AS kwh,"
    " min(note) AS note FROM m GROUP BY site, phase",
    "moved": "SELECT m.time + INTERVAL '36 hours' AS time, site, phase, n, v, kwh, note FROM m",
}
"""Dynamic tables with the columns of m, whose `time` is not the clock that they are stored by."""


def instant(random):
    """Often one that has a row, or a shard's edge, so that boundaries are met."""
    return f"TIMESTAMP '{START + timedelta(hours=12 * random.randrange(150)):%Y-%m-%d %H:%M}'"


def rows(random, count):
    """As SQL, one for each key."""

    def maybe(text):
        return "NULL" if random.random() < 0.15 else text

    keys = dict.fromkeys(
        f"{instant(random)}, {random.choice(SITES)}, {maybe(random.randrange(3))}"
        for _ in range(count)
    )
    return [
        f"({key}, {maybe(random.randrange(-9, 10))}, {maybe(random.randrange(-40, 40) / 4)}, "
        f"{maybe(random.randrange(-5_000, 5_000) / 1_000)}, {maybe(random.choice(SITES))})"
        for key in keys
    ]


def number(random, depth=2):
    if depth == 0 or random.random() < 0.5:
        return random.choice(["n", "n", "v", "kwh", "phase", "3", "1.5"])
    a, b = number(random, depth - 1), number(random, depth - 1)
    return random.choice(
        [
            f"({a} {random.choice('+-*')} {b})",
            f"abs({a})",
            f"coalesce({a}, {b})",
            f"greatest({a}, {b})",
            f"CASE WHEN {condition(random, depth - 1)} THEN {a} ELSE {b} END",
            "extract(day FROM time)",
            "length(note)",
        ]
    )


def condition(random, depth=2):
    if depth and random.random() < 0.6:
        a, b = condition(random, depth - 1), condition(random, depth - 1)
        return random.choice([f"({a} AND {b})", f"({a} OR {b})", f"NOT ({a})"])
    compare, negate = random.choice(["=", "!=", "<", "<=", ">", ">="]), random.choice(["", "NOT"])
    return random.choice(
        [
            f"time {compare} {instant(random)}",
            f"{instant(random)} + INTERVAL '1 day' {compare} time",
            f"time {negate} BETWEEN {instant(random)} AND {instant(random)}",
            f"time {negate} IN ({instant(random)}, {random.choice([instant(random), 'NULL'])})",
            f"site {compare} {random.choice(SITES)}",
            f"site {negate} IN ({random.choice(SITES)}, {random.choice(SITES)})",
            f"site {negate} LIKE 'c%'",
            f"{random.choice(['site', 'phase', 'v', 'note'])} IS {negate} NULL",
            f"site IS {negate} DISTINCT FROM note",
            f"{number(random, depth)} {compare} {number(random, depth)}",
        ]
    )


def aggregate(random):
    function = random.choice(["count", "sum", "sum", "min", "max", "avg"])
    kept = f" FILTER (WHERE {condition(random, 1)})" if random.random() < 0.2 else ""
    return random.choice(
        [
            f"{function}({number(random)}){kept}",
            f"{function}({number(random, 0)}){kept}",
            f"count(*){kept}",
            f"{random.choice(['min', 'max'])}({random.choice(['note', 'time', 'site'])})",
            f"count(DISTINCT {random.choice(['n', 'site'])})",
        ][: random.choice([4, 4, 4, 5])]
    )


def key(random):
    unit = random.choice(["day", "week", "month", "year", "hour"])
    return random.choice(
        [
            "site",
            "site",
            "phase",
            "upper(site)",
            "phase % 2",
            "n",
            *[f"date_trunc('{unit}', time)"] * 3,
        ]
    )


def source(random):
    """Something for FROM, with the columns of m."""
    return random.choice(
        [
            *["m"] * 3,
            *DERIVED,
            f"(SELECT * FROM {random.choice(['m', 'm', *DERIVED])} WHERE {condition(random)})",
            "(SELECT t AS time, b AS site, phase, v AS n, n AS v, kwh, note"
            " FROM m renamed(t, b, phase, v, n))",
        ]
    )


def with_other_literals(random, sql):
    """The same shape, of other instants, sites and numbers. Equal literals stay equal."""
    numbers = ["0", "2", "3", "-1", "1.5", "0.25", "10", "1e0"]
    for pattern, choose in (
        (r"TIMESTAMP '[^']*'", lambda: instant(random)),
        ("|".join(SITES[:-1]), lambda: random.choice(SITES[:-1])),
        (r"(?<=[<>=] )\d[\d.]*", lambda: random.choice(numbers)),
    ):
        others = defaultdict(choose)
        sql = re.sub(pattern, lambda found, others=others: others[found[0]], sql)
    return sql


def query(random):
    rest = source(random) + f" WHERE {condition(random)}" * (random.random() < 0.8)
    shape = random.random()
    if shape < 0.6:
        keys = [key(random) for _ in range(random.randrange(3))]
        items = [*keys, *(aggregate(random) for _ in range(random.randint(1, 3)))]
        rest += f" GROUP BY {', '.join(keys)}" * bool(keys)
        rest += " HAVING count(n) > 1" * (random.random() < 0.2)
    elif shape < 0.8:
        frame = random.choice(["", "ROWS 2 PRECEDING", "ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING"])
        function = random.choice(
            ["sum(kwh)", "lag(n)", "max(v)", "rank()", "avg(n)", "count(note)"]
        )
        items = ["time", f"{function} OVER (PARTITION BY site, phase ORDER BY time {frame})"]
    else:
        items = [random.choice(["site", "time", "note"]), number(random)]
    distinct = "DISTINCT " * (shape > 0.9)
    order = ", ".join(f"{n + 1}{random.choice(['', ' DESC'])}" for n in range(len(items)))
    limit = random.choice(["", "", " LIMIT 7 OFFSET 2"])
    return f"SELECT {distinct}{', '.join(items)} FROM {rest} ORDER BY {order}{limit}"
