"""Derived tables of each shape that the older release made, which must go on under either.

Each must equal a plain query after every late change, and a cursor that one release gave must
resume under the other. Once the cluster version has risen, an old target can do all that a new can.
"""

import itertools
import warnings
from collections import Counter, defaultdict
from typing import NamedTuple

from kalends import KalendsWarning

SLICE_ROWS = 256
"""The nodes' `--slice-rows`. An aggregate of more rows than this keeps partial states."""

_RANGE = "FROM '2024-01-01' TO '2024-05-01'"
_SITES = 6

_MONTH = "date_trunc('month', time)"
_SUMS = "SELECT time, site, sum(kwh) AS kwh FROM meter GROUP BY(1mo), site"
_PRICED = "sum(kwh * cents) AS cents {} FROM meter JOIN tariffs USING (site) GROUP BY(1mo), site"
_AS_OF = "FROM meter m ASOF JOIN prices p ON m.site = p.site AND m.time >= p.time"
_STEPS = "SELECT time, site, kwh - lag(kwh) OVER (PARTITION BY site ORDER BY time) AS step"


class _Rollup(NamedTuple):
    """A continuous query, and the plain query that its target must equal."""

    body: str
    """Its INTO clause is written as {}."""
    query: str
    options: str = "RESAMPLE EVERY 1mo"


_ROLLUPS = {
    "sums": _Rollup("SELECT sum(kwh) AS kwh {} FROM meter GROUP BY(1mo), site", _SUMS),
    "moved_in": _Rollup(
        "SELECT sum(kwh) AS kwh {} FROM meter GROUP BY(1mo), site",
        f"{_SUMS} UNION ALL SELECT TIMESTAMP '2023-06-01', 's0', 77",
    ),
    "two_months": _Rollup(
        "SELECT sum(kwh) AS kwh {} FROM sums",
        "SELECT time, sum(kwh) AS kwh FROM meter GROUP BY(2mo)",
        "RESAMPLE EVERY 2mo",
    ),
    "overlapping": _Rollup(
        "SELECT sum(kwh) AS kwh {} FROM meter GROUP BY(1mo), site",
        _SUMS,
        "RESAMPLE EVERY 1mo RANGE 2mo",
    ),
    "by_tariff": _Rollup(f"SELECT {_PRICED}", f"SELECT time, site, {_PRICED.format('')}"),
    "by_price": _Rollup(
        f"SELECT m.site, sum(kwh * cents) AS cents {{}} {_AS_OF} GROUP BY m.site",
        f"SELECT date_trunc('month', m.time) AS time, m.site, sum(kwh * cents) AS cents {_AS_OF} "
        "GROUP BY 1, 2",
    ),
    # In the older release a window function saw one window, and a stored one goes on doing so.
    "running": _Rollup(
        "SELECT time, site, sum(kwh) OVER (PARTITION BY site ORDER BY time) AS kwh {} FROM meter",
        f"SELECT time, site, sum(kwh) OVER (PARTITION BY site, {_MONTH} ORDER BY time) AS kwh "
        "FROM meter",
    ),
    "newest": _Rollup(
        "SELECT site, kwh {} FROM (SELECT site, kwh, "
        "row_number() OVER (PARTITION BY site ORDER BY time DESC) AS n FROM meter) WHERE n = 1",
        "SELECT time, site, last(kwh) AS kwh FROM meter GROUP BY(1mo), site",
    ),
    "ranked": _Rollup(
        "SELECT site, rank() OVER (ORDER BY sum(kwh)) AS place {} FROM meter GROUP BY site",
        f"SELECT time, site, rank() OVER (PARTITION BY time ORDER BY kwh) AS place FROM ({_SUMS})",
    ),
}
_DYNAMIC = {
    "filtered": "SELECT time, site, kwh FROM meter WHERE kwh > 20",
    "keyless": "SELECT kwh FROM meter WHERE kwh > 20",
    "bucketed": _SUMS,
    "with_states": "SELECT site, count(*) AS n, max(v) AS most FROM busy GROUP BY site",
    "bucket_states": "SELECT time, site, sum(v) AS v FROM busy GROUP BY(1mo), site",
    "medians": "SELECT site, median(kwh) AS kwh FROM meter GROUP BY site",
    "joined_rows": "SELECT time, site, kwh * cents AS cents FROM meter JOIN tariffs USING (site)",
    "joined_sums": f"SELECT time, site, {_PRICED.format('')}",
    "priced_rows": f"SELECT m.time, m.site, kwh * cents AS cents {_AS_OF}",
    "steps": f"{_STEPS} FROM meter",
    "united": "SELECT site, kwh FROM meter UNION ALL SELECT site, cents FROM prices",
    "largest": "SELECT time, site, kwh FROM meter ORDER BY kwh DESC, time, site LIMIT 3",
    "chained": "SELECT site, max(kwh) AS kwh FROM sums GROUP BY site",
}
_MADE_AGAIN = ("joined_rows", "joined_sums", "with_states")
"""The dynamic tables whose like the newer release stores otherwise once the version has risen."""


class StoredRollups:
    """The tables, and what a reader of each one's changelog has gathered."""

    def __init__(self, db):
        """Creates them through a client of the older release."""
        self._numbers = itertools.count(1)
        self._queries = {name: each.query for name, each in _ROLLUPS.items()} | _DYNAMIC
        self._cursors = {}
        self._folded = defaultdict(Counter)
        self._counts = Counter()
        with warnings.catch_warnings(action="ignore", category=KalendsWarning):
            for statement in (*_sources(), *_derived_tables()):
                db.sql(statement)
        self._check(db)
        self._first_cursors = dict(self._cursors)
        self._first_counts = self._counts.copy()

    def add_tables(self, db):
        """Creates some through the newer release, which the older must be able to take over."""
        for name in _MADE_AGAIN:
            db.sql(f"CREATE DYNAMIC TABLE new_{name} AS {_DYNAMIC[name]}")
            self._queries[f"new_{name}"] = _DYNAMIC[name]

    def change_and_check(self, db):
        """Makes late changes of each kind, and holds every table to its query."""
        n = next(self._numbers)
        site = f"s{n % _SITES}"
        db.sql(f"INSERT INTO meter VALUES ('{_day(n)} 12:00', '{site}', {100 + n})")
        db.sql(f"DELETE FROM meter WHERE time = '{_day(n - 2)} 12:00'")
        db.sql(f"INSERT INTO prices VALUES ('{_day(n + 1)}', '{site}', {n})")
        db.sql(f"INSERT INTO busy VALUES ('2024-01-01 {n % 24:02}:00:00.5', '{site}', {n}000000)")
        self._check(db)

    def check_what_the_rise_brings(self, db):
        """Closes, adjusts, reopens, reads as of an instant and redefines an old target."""
        self.change_and_check(db)
        for name, cursor in self._first_cursors.items():
            since = db.sql(f"SELECT count(*) FROM changes('{name}', since => '{cursor}')")
            assert since == [[self._counts[name] - self._first_counts[name]]], name

        db.sql(f"REFRESH CQ lagged {_RANGE}")
        steps = f"SELECT * FROM ({_STEPS} FROM meter) WHERE step IS NOT NULL"
        assert _bag(db, "SELECT time, site, step FROM lagged") == _bag(db, steps)

        rows = "SELECT time, site, kwh FROM sums"
        db.sql("CLOSE CQ sums UNTIL '2024-03-01'")
        invoiced, ((instant,),) = _bag(db, rows), db.sql("SELECT now()")
        db.sql("INSERT INTO meter VALUES ('2024-01-20 06:00', 's1', 5)")
        db.sql("REFRESH CQ sums")
        assert _bag(db, rows) == invoiced
        assert db.sql("SELECT month(time), site, kwh FROM adjustments('sums')") == [[1, "s1", 5]]
        db.sql("REOPEN CQ sums FROM '2024-01-01'")
        assert db.sql("SELECT kwh FROM adjustments('sums')") == [[5], [-5]]
        self._check(db)
        assert _bag(db, f"{rows} FOR SYSTEM_TIME AS OF '{instant}'") == invoiced
        ((first,),) = db.sql("SELECT min(committed_at) FROM changes('sums')")
        assert _bag(db, f"{rows} FOR SYSTEM_TIME AS OF '{first}'") == _bag(
            db, f"SELECT time, site, kwh FROM changes('sums') WHERE committed_at = '{first}'"
        )

        db.sql(
            "ALTER CQ sums FROM '2024-03-01' BEGIN "
            "SELECT sum(kwh) AS kwh, count(*) AS n INTO sums FROM meter GROUP BY(1mo), site END"
        )
        self.change_and_check(db)
        counts = "SELECT time, site, count(*) FROM meter WHERE time >= '2024-03-01' "
        stored = _bag(db, "SELECT time, site, n FROM sums WHERE n IS NOT NULL")
        assert stored == _bag(db, counts + "GROUP BY(1mo), site")

    def _check(self, db):
        for name, query in self._queries.items():
            db.sql(f"REFRESH {'CQ' if name in _ROLLUPS else 'DYNAMIC TABLE'} {name}")
            answer = db.query(query)
            expected = Counter(tuple(row.values()) for row in answer.to_pylist())
            columns = ", ".join(answer.column_names)
            stored = _bag(db, f"SELECT {columns} FROM {name}")
            assert stored == expected, f"{name}: {stored - expected} for {expected - stored}"
            since = f", since => '{self._cursors[name]}'" if name in self._cursors else ""
            for op, cursor, *row in db.sql(
                f"SELECT op, cursor, {columns} FROM changes('{name}'{since})"
            ):
                self._folded[name][tuple(row)] += 1 if op[0] == "+" else -1
                self._cursors[name] = cursor
                self._counts[name] += 1
            assert self._folded[name] == stored, f"the changes do not add up to {name}"


def _sources():
    """Yields the statements that make the tables which the derived ones read."""
    for table, field in (("meter", "kwh"), ("moved_in", "kwh"), ("prices", "cents"), ("busy", "v")):
        yield f"CREATE TABLE {table} (time TIMESTAMP, site STRING TAG, {field} BIGINT)"
    yield "CREATE TABLE tariffs (site STRING TAG, cents BIGINT)"
    yield "INSERT INTO moved_in VALUES ('2023-06-01', 's0', 77)"
    for site in range(_SITES):
        days = itertools.product(range(1, 5), (10, 25))
        rows = (f"('2024-0{month}-{day}', 's{site}', {site * month + day})" for month, day in days)
        yield f"INSERT INTO meter VALUES {', '.join(rows)}"
        yield f"INSERT INTO tariffs VALUES ('s{site}', {30 + site})"
        yield f"INSERT INTO prices VALUES ('2023-12-01', 's{site}', {20 + site})"
    minutes = (f"('2024-01-01 {n // 60:02}:{n % 60:02}', 's0', {n})" for n in range(4 * SLICE_ROWS))
    yield f"INSERT INTO busy VALUES {', '.join(minutes)}"


def _derived_tables():
    """Yields the statements that make and fill them."""
    for name, (body, _, options) in _ROLLUPS.items():
        yield f"CREATE CQ {name} {options} BEGIN {body.format(f'INTO {name}')} END"
        yield f"REFRESH CQ {name} {_RANGE}"
    # Its meaning changes with the release, so it is checked only after a ranged REFRESH.
    yield f"CREATE CQ lagged RESAMPLE EVERY 1mo BEGIN {_STEPS} INTO lagged FROM meter END"
    yield f"REFRESH CQ lagged {_RANGE}"
    for name, query in _DYNAMIC.items():
        yield f"CREATE DYNAMIC TABLE {name} AS {query}"


def _day(number):
    return f"2024-0{1 + number % 4}-{1 + number % 27:02}"


def _bag(db, query):
    return Counter(map(tuple, db.sql(query)))
