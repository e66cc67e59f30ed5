"""Seeded subqueries that read outer columns anywhere, column alias lists, and WITH."""

from tests.sql.random_queries import condition, source


def _outer(random):
    """A BIGINT of the outer row."""
    return random.choice(["x.n", "x.n", "x.phase", "x.n + 1", "coalesce(x.phase, 1)"])


def _inner_rows(random):
    """A FROM and WHERE that give `q.lines`."""
    outer = _outer(random)
    return random.choice(
        [
            "sites q",
            f"sites q WHERE q.lines {random.choice(['=', '<', '!='])} {outer}",
            f"sites q WHERE q.name = x.site OR {outer} > 2",
            f"sites q WHERE {outer} > 0",
            f"(SELECT {outer} FROM sites) q(lines)",
            f"(SELECT {outer} AS lines) q",
            f"(SELECT DISTINCT {outer}, tariff FROM sites) q(lines)",
            f"(SELECT {outer}, count(*) FROM sites GROUP BY 1) q(lines, total)",
            f"(SELECT {outer} AS lines UNION SELECT lines FROM sites) q",
            f"(SELECT lines FROM sites UNION ALL SELECT {outer}) q",
            f"(SELECT lines FROM sites ORDER BY {outer}, lines LIMIT {random.randrange(3)}) q",
            f"(SELECT sum(lines + {outer}) OVER (PARTITION BY {outer}) AS lines FROM sites) q",
            f"(SELECT lines FROM sites JOIN prices ON plan = name AND lines < {outer}) q",
            f"(SELECT s.lines FROM sites s JOIN (SELECT {outer} AS k) o ON o.k = s.lines) q",
            f"(SELECT (SELECT {outer}) + lines AS lines FROM sites) q",
            f"(WITH w(k) AS (SELECT {outer} FROM sites UNION SELECT 1) SELECT k AS lines FROM w"
            " WHERE k = (SELECT max(k) FROM w)) q",
            "(WITH w AS (SELECT DISTINCT lines FROM sites) SELECT a.lines FROM w a, w b"
            f" WHERE a.lines + b.lines > {outer}) q",
        ]
    )


def _value(random, depth=1):
    outer = _value(random, depth - 1) if depth and random.random() < 0.2 else _outer(random)
    return random.choice(
        [
            f"(SELECT {outer})",
            f"(SELECT {outer} FROM sites LIMIT 1)",
            f"(SELECT {outer} FROM nothing)",
            f"(SELECT DISTINCT {outer} FROM {_inner_rows(random)})",
            f"(SELECT {_outer(random)} FROM {_inner_rows(random)} GROUP BY 1)",
            f"(SELECT count(*) + {outer} FROM {_inner_rows(random)})",
            f"(SELECT max(q.lines) FROM {_inner_rows(random)})",
            f"(SELECT min(q.lines + {_outer(random)}) FROM {_inner_rows(random)})",
            f"(SELECT q.lines FROM {_inner_rows(random)} ORDER BY 1 LIMIT 1)",
            "(SELECT NULL)",
        ]
    )


def _test(random):
    negate, chosen = random.choice(["", "", "NOT"]), random.choice(["q.lines", _outer(random)])
    return random.choice(
        [
            f"x.phase {random.choice(['=', '<', '!='])} {_value(random)}",
            f"x.phase {negate} IN (SELECT {chosen} FROM {_inner_rows(random)})",
            f"x.n > {random.choice(['ANY', 'ALL'])} (SELECT {chosen} FROM {_inner_rows(random)})",
            f"{negate} EXISTS (SELECT {chosen} FROM {_inner_rows(random)})",
        ]
    )


def _correlated(random):
    rows, kind = f"{source(random)} x", random.choice(["LEFT", "RIGHT", "FULL", "INNER"])
    joined = "y.lines = (SELECT y.lines)", f"y.lines = {_value(random, 0)}"
    # DuckDB takes no subquery in the ON of an outer join, so it is given the value as a column.
    ours = f"{rows} {kind} JOIN sites y ON y.name = x.site AND {joined[1]}"
    theirs = f"(SELECT *, {joined[1][10:]} AS k FROM {rows}) x {kind} JOIN sites y"
    theirs += " ON y.name = x.site AND y.lines = x.k"
    return random.choice(
        [
            f"SELECT x.time, x.site, {_value(random)} FROM {rows}",
            f"SELECT x.time, x.site, {_test(random)} FROM {rows}",
            f"SELECT x.time, x.site, x.kwh FROM {rows} WHERE {_test(random)}",
            f"SELECT x.site, sum({_value(random)}), sum(x.kwh) FROM {rows} GROUP BY x.site",
            f"SELECT x.n, x.phase, {_value(random)} FROM {rows} GROUP BY x.n, x.phase, x.site",
            f"SELECT x.n, x.phase, count(*) FROM {rows} GROUP BY x.n, x.phase, x.site"
            f" HAVING {_test(random)}",
            f"SELECT x.time, x.site, y.name FROM {{{ours}|{theirs}}}",
            f"SELECT x.time, x.site, y.name FROM {rows} {kind} JOIN sites y ON y.name = x.site"
            f" AND {{{joined[0]}|y.lines = y.lines}}",
        ]
    )


def _named(random):
    body = random.choice(
        [
            f"SELECT site, phase, sum(kwh) FROM {source(random)} x GROUP BY site, phase",
            f"SELECT site, n, kwh FROM m WHERE {condition(random, 1)}",
            f"SELECT DISTINCT note, phase, v, n FROM m WHERE {condition(random, 1)}",
            "SELECT site, phase, kwh FROM m ORDER BY time, site, phase LIMIT 9",
            "SELECT name, lines, size FROM sites UNION ALL SELECT site, n, v FROM latest",
        ]
    )
    use = random.choice(
        [
            "SELECT a, b, c FROM w WHERE b > 0",
            "SELECT a, b, c FROM w WHERE c = (SELECT max(c) FROM w)",
            "SELECT a, b, c FROM w o WHERE c >= (SELECT max(c) FROM w WHERE a = o.a)",
            "SELECT l.a, r.y, count(*) FROM w l JOIN w r(x, y) ON l.a = r.x GROUP BY 1, 2",
            "SELECT a, b, c FROM w WHERE b = 1 UNION ALL SELECT a, 7, c FROM w WHERE b = 2",
            "SELECT w.a, total, c FROM w LEFT JOIN again USING (a) WHERE b < 2",
            "SELECT p.a, q.a, p.total FROM again p JOIN again q ON p.total < q.total",
        ]
    )
    return f"WITH w(a, b, c) AS ({body}), again AS (SELECT a, count(*) AS total FROM w GROUP BY a) {use}"  # noqa: E501


def query(random):
    inside = _correlated(random) if random.random() < 0.7 else _named(random)
    return f"SELECT * FROM ({inside}) t(p, q, r) ORDER BY p, q, r"
