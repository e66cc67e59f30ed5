"""Seeded joins, subqueries and set operations, with NULL keys, mixed key types and empty sides."""

from tests.sql.random_queries import DERIVED, SITES, aggregate, condition, instant

TABLES = {
    "sites": "name STRING {tag}, tariff STRING, size DOUBLE, lines BIGINT",
    "prices": "time TIMESTAMP, plan STRING {tag}, cents DECIMAL(6,2), band UBIGINT",
    "nothing": "label STRING {tag}, amount BIGINT",
}

# For each table, the columns that can meet each of m's.
_TEXTS = {"sites": ["name", "tariff"], "prices": ["plan"], "nothing": ["label"]}
_NUMBERS = {"sites": ["size", "lines"], "prices": ["cents", "band"], "nothing": ["amount"]}


def rows(random):
    """By table, as SQL."""

    def small(*more):
        return random.choice([0, 1, 2, 3, "NULL", *more])

    names = random.sample([*SITES, "'z'"], 4)
    prices = dict.fromkeys(f"{instant(random)}, {random.choice(SITES)}" for _ in range(12))
    return {
        "sites": [f"({n}, {random.choice(SITES)}, {small(1.5)}, {small(-1)})" for n in names],
        "prices": [f"({key}, {small(0.25)}, {small()})" for key in prices],
    }


def _keys(random, table):
    if random.random() < 0.6:
        return f"m.{random.choice(['site', 'site', 'note'])}", random.choice(_TEXTS[table])
    return f"m.{random.choice(['phase', 'phase', 'n', 'v', 'kwh'])}", random.choice(_NUMBERS[table])


def _narrowing(random, table, alias):
    text, number = random.choice(_TEXTS[table]), random.choice(_NUMBERS[table])
    return random.choice(
        [
            f"{alias}.{text} {random.choice(['=', '!='])} {random.choice(SITES[:4])}",
            f"{alias}.{number} {random.choice('<>')} {random.randrange(4)}",
            f"{alias}.{text} IS {random.choice(['', 'NOT'])} NULL",
        ]
    )


def _table(random):
    return random.choice(["sites"] * 4 + ["prices"] * 3 + ["nothing"])


def _other(table):
    """Without a second `time`, so that conditions on m need no alias."""
    return "(SELECT time AS since, plan, cents, band FROM prices)" if table == "prices" else table


def _on(random, table, alias):
    own, other = _keys(random, table)
    operator = random.choice(["=", "=", "=", "=", "IS NOT DISTINCT FROM", "<"])
    more = random.choice(["", "", f" AND {_narrowing(random, table, alias)}", " AND m.n > 0"])
    return f"{own} {operator} {alias}.{other}{more}"


def _readings(random):
    return random.choice(
        [
            *["m"] * 5,
            f"{random.choice(list(DERIVED))} m",
            f"(SELECT * FROM m WHERE {condition(random, 1)}) m",
            "(SELECT * FROM m ORDER BY time DESC, site, phase LIMIT 40) m",
            "(SELECT time, site, phase, sum(n) OVER (PARTITION BY time) n, v, kwh, note FROM m) m",
            "(SELECT max(time) AS time, site, phase, count(*) AS n, max(v) AS v, sum(kwh) AS kwh,"
            " min(note) AS note FROM m GROUP BY site, phase) m",
        ]
    )


def _test(random):
    table = _table(random)
    (own, other), negate = _keys(random, table), random.choice(["", "", "NOT"])
    inner = f"FROM {_other(table)} q"
    narrowed = inner + random.choice(["", f" WHERE {_narrowing(random, table, 'q')}"])
    correlated = f"{inner} WHERE {_on(random, table, 'q')}"
    return random.choice(
        [
            f"{own} {negate} IN (SELECT {other} {narrowed})",
            f"{own} {negate} IN (SELECT {other} {narrowed})",
            f"{negate} EXISTS (SELECT 1 {correlated})",
            f"{negate} EXISTS (SELECT * {narrowed})",
            f"{own} {random.choice(['=', '>'])} (SELECT max({other}) {narrowed})",
            f"m.n < (SELECT count(*) {correlated})",
            f"{own} >= {random.choice(['ANY', 'ALL'])} (SELECT {other} {narrowed})",
            "m.kwh > (SELECT min(x.kwh) + 2 FROM m x WHERE x.site = m.site)",
        ]
    )


def _join(random):
    """A FROM clause, and the columns that it adds to m's."""
    source, columns, tests = _readings(random), [], []
    for alias in "ab"[: random.choice([0, 1, 1, 1, 2])]:
        table = _table(random)
        kind = random.choice(["", "", "", "LEFT", "RIGHT", "FULL", "CROSS", "ASOF", "ASOF LEFT"])
        if kind.startswith("ASOF"):
            table, on = "prices", f"m.site = {alias}.plan AND m.time >= {alias}.since"
        else:
            on = _on(random, table, alias)
        other = f"{_other(table)} {alias}"
        if kind == "CROSS":
            source, tests = f"{source} CROSS JOIN {other}", [*tests, on]
        elif alias == "a" and "ASOF" not in kind and random.random() < 0.3:
            source = f"{other} {kind} JOIN {source} ON {on}"
        else:
            source = f"{source} {kind} JOIN {other} ON {on}"
        columns += [f"{alias}.{name}" for name in (*_TEXTS[table], *_NUMBERS[table])]
        tests += [_narrowing(random, table, alias)] * (random.random() < 0.3)
    tests += [condition(random, 1)] * (random.random() < 0.4)
    if not columns or random.random() < 0.2:
        tests.append(random.choice([_test(random)] * 3 + [f"({_test(random)} OR m.n = 1)"]))
    return source + f" WHERE {' AND '.join(tests)}" * bool(tests), columns


def query(random):
    source, columns = _join(random)
    columns += ["m.site", "m.phase", "date_trunc('month', m.time)"]
    shape = random.random()
    if shape < 0.5:
        keys = random.sample(columns, random.randrange(3))
        items = [*keys, aggregate(random), "count(*)"]
        source += f" GROUP BY {', '.join(keys)}" * bool(keys)
    elif shape < 0.85:
        items = ["m.time", *random.sample(columns, 2), *[_test(random)] * (random.random() < 0.2)]
    else:
        table = _table(random)
        own, other = _keys(random, table)
        operation = random.choice(["UNION", "INTERSECT", "EXCEPT"]) + random.choice(["", " ALL"])
        both = f"SELECT {own} AS k FROM {source} {operation} SELECT {other} FROM {table}"
        items, source = ["k"], f"({both})" + random.choice(["", " WHERE k IS NOT NULL"])
    order = ", ".join(str(n + 1) for n in range(len(items)))
    return f"SELECT {', '.join(items)} FROM {source} ORDER BY {order}"
