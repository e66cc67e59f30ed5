"""Draws random relations with the columns `time`, `site` and `v`, each made of smaller ones.

A relation has two texts. `body` goes into a derived table. `plain` is the ordinary SELECT that the
specification says it equals: the same, but that whatever sees one window names that window.

In `plain`, `$m` stands for the table `m`, and `$all_m` for it with the rows that have expired.
`$since_m` is the time before which rows have left `$m`, and `$rates` is the lookup table.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.sql.derived_model.periods import DAY_S, HOUR_S

KEYED_TABLES = ("m", "p")
"""The sources with one row for each site and time. `e` keeps every row, and has no tag."""

_BY_SITE = "a.site = b.site"
_DISTANCES_S = {"90m": 90 * 60, "2d": 2 * DAY_S, "9d": 9 * DAY_S}
_SHIFTS_S = {"15m": 900, "3d": 3 * DAY_S, "1cd": 3 * DAY_S, "1mo": 36 * DAY_S}
"""For each shift, a bound on it. Those of the calendar have the slack that the manual allows."""
_BUCKETS_S = {"6h": 6 * HOUR_S, "1cd": 25 * HOUR_S, "5d": 5 * DAY_S, "1cw": 8 * DAY_S}


class Place(NamedTuple):
    """Where in a body a relation stands."""

    is_cut: bool = False
    """Whether it holds the source of a continuous query."""
    window: str | None = None
    """SQL for the start of the window of a row at the time `{0}`, if each row has just one."""

    def below(self, time):
        """Returns the place of the input, if the relation's time is this SQL of its time `{0}`."""
        return self._replace(window=self.window and self.window.format(time))

    @property
    def without_window(self):
        return self._replace(window=None)


_READ_WHOLE = Place()


@dataclass(frozen=True)
class Relation:
    body: str
    plain: str
    back_s: Mapping[str, float]
    """For each table, how long before a row lie the rows that it needs, but for a held one."""
    ahead_s: float = 0
    """How long after a row lie the rows that belong to it."""
    table: str | None = None
    """The table that it is, if it is just that."""
    is_unique: bool = True
    """Whether no two rows share a site and a time."""
    has_own_time: bool = True
    """Whether its time is a table's, or a bucket of that."""
    sees_window: bool = False
    partly_held: frozenset[str] = field(default_factory=frozenset)
    """The tables in which it looks for earlier rows that need not be a series' last."""

    def within(self, sql, plain=None, **changes):
        """Returns the relation that is this SQL, in which `<a>` stands for the present one."""
        return replace(
            self,
            body=f"({sql.replace('<a>', self.body)})",
            plain=f"({(plain or sql).replace('<a>', self.plain)})",
            table=None,
            **changes,
        )

    def beside(self, other, sql, plain=None, **changes):
        """Is as `within`, where `<b>` stands for another relation."""
        tables = {*self.back_s, *other.back_s}
        both = replace(
            self,
            back_s={t: max(self.back_s.get(t, 0), other.back_s.get(t, 0)) for t in tables},
            ahead_s=max(self.ahead_s, other.ahead_s),
            sees_window=self.sees_window or other.sees_window,
            partly_held=self.partly_held | other.partly_held,
        )
        texts = sql.replace("<b>", other.body), (plain or sql).replace("<b>", other.plain)
        return both.within(*texts, **changes)

    def looking_back(self, seconds):
        """Returns the relation as one that needs its rows from so long before."""
        if seconds and self.sees_window:
            seconds = math.inf
        return replace(self, back_s={table: s + seconds for table, s in self.back_s.items()})

    def looking_ahead(self, seconds):
        return replace(self, ahead_s=self.ahead_s + seconds)

    def looking_rows_back(self):
        """Returns the relation as one that needs some earlier rows, more than may be held."""
        return replace(self.looking_back(math.inf), partly_held=frozenset(self.back_s))


class Grammar:
    """Draws the relations of one body, and notes in `used` which productions it took."""

    def __init__(self, chance, upstream=None, *, is_dynamic=False, has_lookups=True):
        """The first table is `upstream`, if the name of a derived table is given."""
        self.chance, self.used, self._upstream = chance, set(), upstream
        self._is_dynamic, self._has_lookups, self._names = is_dynamic, has_lookups, 0

    def relation(self, place, depth):
        if depth <= 0:
            return self._table()
        weights = {
            self._filter: 1,
            self._shift: 3,
            self._buckets: 3,
            self._by_time: 7,
            self._asof: 4,
            self._range_join: 3,
            self._outer_join: 2,
            self._subquery: 3,
            self._set_operation: 2,
            self._with: 1,
        }
        if self._is_dynamic:  # A schedule sets the range of a continuous query's buckets.
            weights[self._listed_buckets] = 2
        if self._has_lookups:
            weights[self._lookup] = 3
        if place.window or not place.is_cut:
            weights |= {self._not_by_time: 2, self._limit: 1, self._with_twice: 2}
        if not place.is_cut:
            weights[self._fill] = 2
        (production,) = self.chance.choices(list(weights), list(weights.values()))
        self.used.add(production.__name__.removeprefix("_"))
        return production(place, depth - 1)

    def _pick(self, *choices):
        return self.chance.choice(choices)

    def _other(self, depth, place=_READ_WHOLE):
        """Draws the second input of an operator, which is most often a table."""
        return self.relation(place, self._pick(0, 0, 1) if depth else self._pick(0, 0, 0, 1))

    def _table(self):
        if name := self._upstream:
            self._upstream = None
            return Relation(name, name, {}, is_unique=False)
        name = self._pick("m", "m", "m", "p", "p", "e")
        return Relation(name, f"${name}", {name: 0}, table=name, is_unique=name in KEYED_TABLES)

    def _filter(self, place, depth):
        test = self._pick("v % 3 <> 0", "site <> 'b'", "v > 30 OR site = 'a'")
        return self.relation(place, depth).within(f"SELECT time, site, v FROM <a> WHERE {test}")

    def _shift(self, place, depth):
        sign, shift = self._pick("+", "-"), self._pick(*_SHIFTS_S)
        is_fixed = shift in ("15m", "3d")
        rows = self.relation(place.below(f"({{0}} {sign} {shift})"), depth)
        slack_s = 0 if is_fixed else 5 * DAY_S
        rows = rows.looking_back(_SHIFTS_S[shift] if sign == "+" else slack_s)
        return rows.looking_ahead(_SHIFTS_S[shift] if sign == "-" else slack_s).within(
            f"SELECT time {sign} {shift} AS time, site, v FROM <a>",
            is_unique=rows.is_unique and is_fixed,
            has_own_time=False,
        )

    def _buckets(self, place, depth):
        width = self._pick(*_BUCKETS_S)
        form = self._pick("GROUP BY", "date_bin", "date_trunc")
        start = f"date_bin({width}, {{0}})"
        if form == "date_trunc":
            start, width = f"date_trunc('{self._pick('hour', 'hour', 'week')}', {{0}})", "1cw"
        rows = self.relation(place.below(start), depth).looking_ahead(_BUCKETS_S[width])
        value = self.aggregate(rows)
        if form == "GROUP BY":
            sql = f"SELECT time, site, {value} AS v FROM <a> GROUP BY({width}), site"
        else:
            sql = (
                f"SELECT {start.format('time')} AS time, site, {value} AS v FROM <a> GROUP BY 1, 2"
            )
        has_own_time = rows.has_own_time and form != "date_trunc"
        return rows.within(sql, is_unique=True, has_own_time=has_own_time)

    def _listed_buckets(self, place, depth):
        rows = self.relation(place.without_window, depth).looking_ahead(12 * DAY_S)
        buckets = f"['2024-02-01', '2024-05-01'), {self._pick('12d, 5d', '4d, 7d')}"
        sql = f"SELECT time, site, sum(v) AS v FROM <a> GROUP BY({buckets}), site"
        return rows.within(sql, is_unique=True)

    def aggregate(self, rows):
        """Draws an aggregate of `v`."""
        calls = ["sum(v)", "sum(v)", "sum(v)", "max(v)", "count(DISTINCT v)"]
        return self._pick(*calls, *(["last(v)"] if rows.is_unique else []))

    def _fill(self, place, depth):
        """Few rows are kept, so that sites have gaps, and begin and end at different times."""
        rows = self.relation(place, depth).looking_back(math.inf)
        buckets = self._pick("7d", *["['2024-02-01', '2024-05-01'), 7d"] * self._is_dynamic)
        sql = f"SELECT time, site, sum(v) AS v FROM <a> WHERE v % 3 = 0 GROUP BY({buckets}), site "
        sql += f"FILL({self._pick('5', 'PREVIOUS')})"
        return rows.within(sql, is_unique=True)

    def _by_time(self, place, depth):
        """Draws window functions that are ordered by time, and so see other windows."""
        rows = self.relation(place, depth)
        kind = self._pick("lag", "lag", "lead", "lead", "rows", "range", "running", "rank", "whole")
        partition = self._pick("site", "site", "site", "", "site, date_bin(1mo, time)")
        is_descending = self.chance.random() < 0.2 and (kind != "rank" or "bin" in partition)
        order = "time DESC" if is_descending else "time"
        if kind != "range" and not (rows.is_unique and partition):
            order += ", site, v"
        over = f"{f'PARTITION BY {partition} ' if partition else ''}ORDER BY {order}"
        precedes = kind == "lag" or (kind != "lead" and self.chance.random() < 0.6)
        looks_back = precedes != is_descending
        frame = "{} PRECEDING AND CURRENT ROW" if precedes else "CURRENT ROW AND {} FOLLOWING"
        if kind in ("lag", "lead"):
            argument = self._pick("v", "v", "v", "v, 2", "if(v % 5 = 0, v, NULL) IGNORE NULLS")
            value = f"v - {kind}({argument}) OVER ({over})"
            is_held = rows.table in KEYED_TABLES and (argument, partition) == ("v", "site")
            if looks_back and is_held:
                sql, name = f"SELECT time, site, {value} AS v FROM <a>", rows.table
                of_all = sql.replace("<a>", f"$all_{name}")
                return rows.within(sql, f"SELECT * FROM ({of_all}) WHERE time >= $since_{name}")
            rows = rows.looking_rows_back() if looks_back else rows
        elif kind == "rows":
            value = f"sum(v) OVER ({over} ROWS BETWEEN {frame.format(self._pick(1, 3))})"
            rows = rows.looking_rows_back() if looks_back else rows
        elif kind == "range":
            distance = self._pick("2d", "9d", "4cd")
            value = f"sum(v) OVER ({over} RANGE BETWEEN {frame.format(distance)})"
            rows = rows.looking_back(_DISTANCES_S.get(distance, 5 * DAY_S) if looks_back else 0)
        elif kind == "running":
            value = f"sum(v) OVER ({over} ROWS BETWEEN {frame.format('UNBOUNDED')})"
            rows = rows.looking_back(math.inf if looks_back else 0)
        else:
            call = "ntile(3)" if kind == "whole" else self._pick("row_number()", "dense_rank()")
            value, rows = f"v * {call} OVER ({over})", rows.looking_back(math.inf)
        if self.chance.random() < 0.15:
            value += " + coalesce(lead(v) OVER (ORDER BY time, site, v), 0)"
            # Rows that tie could be told apart differently by the two functions.
            rows = rows if rows.is_unique else self._made_unique(rows)
        return rows.within(f"SELECT time, site, {value} AS v FROM <a>")

    def _made_unique(self, rows):
        sql = "SELECT time, site, sum(v) AS v FROM <a> GROUP BY time, site"
        return rows.within(sql, is_unique=True)

    def _seeing_one_window(self, place, depth):
        rows = self.relation(place, depth)
        return replace(rows, sees_window=True) if place.is_cut else rows.looking_back(math.inf)

    def _not_by_time(self, place, depth):
        rows, keys = self._seeing_one_window(place, depth), self._pick([], ["site"], ["site"])
        call, order = self._pick(("sum(v)", ""), ("rank()", "ORDER BY v DESC"))

        def select(keys):
            over = f"PARTITION BY {', '.join(keys)} {order}" if keys else order
            return f"SELECT time, site, v + {call} OVER ({over}) AS v FROM <a>"

        window = [place.window.format("time")] if place.is_cut else []
        return rows.within(select(keys), select([*keys, *window]))

    def _limit(self, place, depth):
        rows, order = self._seeing_one_window(place, depth), "ORDER BY v DESC, time, site"
        select, count = "SELECT time, site, v FROM <a>", 2 if place.is_cut else 25
        plain = None
        if place.is_cut:
            window = place.window.format("time")
            plain = f"{select} QUALIFY row_number() OVER (PARTITION BY {window} {order}) <= {count}"
        return rows.within(f"{select} {order} LIMIT {count}", plain)

    def _asof(self, place, depth):
        left, right = self.relation(place, depth), self._other(depth)
        looks_back = self._pick("asof back", "asof back", "asof ahead") == "asof back"
        operator = self._pick(">=", ">") if looks_back else self._pick("<=", "<")
        tests = [_BY_SITE, f"a.time {operator} b.time"]
        if self.chance.random() < 0.2:
            del tests[0]
            right = right.within("SELECT time, max(v) AS v FROM <a> GROUP BY time")
        elif not right.is_unique:
            right = self._made_unique(right)
        if looks_back and right.table:
            right = replace(right, plain=f"$all_{right.table}")
        elif looks_back:
            right = right.looking_rows_back()
        join = f"ASOF {self._pick('', 'LEFT')} JOIN <b> b ON {' AND '.join(tests)}"
        sql = f"SELECT a.time, a.site, a.v + 2 * coalesce(b.v, 1) AS v FROM <a> a {join}"
        return left.beside(right, sql)

    def _near(self, right):
        """Draws a condition that `b` lies near `a`, and returns it with `b` as it then is."""
        distance = self._pick(*_DISTANCES_S)
        side = self._pick("looks back", "looks back", "looks ahead", "looks ahead", "all before")
        if side == "looks back":
            test = f"b.time <= a.time AND b.time > a.time - {distance}"
            right = right.looking_back(_DISTANCES_S[distance])
        elif side == "looks ahead":
            test = f"b.time BETWEEN a.time AND a.time + {distance}"
            right = right.looking_ahead(_DISTANCES_S[distance])
        else:
            test, right = "b.time < a.time AND b.v % 4 = 0", right.looking_back(math.inf)
        site = self._pick(_BY_SITE, _BY_SITE, _BY_SITE, "a.site <> b.site")
        return f"{site} AND {test}", right

    def _range_join(self, place, depth):
        left, (test, right) = self.relation(place, depth), self._near(self._other(depth))
        kind = self._pick("INNER", "LEFT", "LEFT", "SEMI", "ANTI")
        keeps_rows = kind in ("SEMI", "ANTI")
        value = "a.v" if keeps_rows else "a.v + coalesce(b.v, 1)"
        sql = f"SELECT a.time, a.site, {value} AS v FROM <a> a {kind} JOIN <b> b ON {test}"
        return left.beside(right, sql, is_unique=left.is_unique and keeps_rows)

    def _outer_join(self, place, depth):
        left, right = self.relation(place.without_window, depth), self._other(depth)
        kind, value = self._pick("FULL", "FULL", "RIGHT"), "coalesce(a.v, 1) + 2 * coalesce(b.v, 3)"
        sql = f"SELECT time, site, {value} AS v FROM <a> a {kind} JOIN <b> b USING (time, site)"
        return left.beside(right, sql, is_unique=False, has_own_time=False)

    def _subquery(self, place, depth):
        outer, inner = self.relation(place, depth), self._other(depth)
        kind, value, test = self._pick("EXISTS", "scalar", "scalar", "uncorrelated"), "a.v", "true"
        if kind == "uncorrelated":
            inner = inner.looking_back(math.inf)
            value = "a.v + (SELECT sum(v) % 7 FROM <b>)"
            test = self._pick("true", "a.site IN (SELECT site FROM <b> WHERE v % 2 = 0)")
        else:
            near, inner = self._near(inner)
            if kind == "EXISTS":
                test = f"{self._pick('', 'NOT')} EXISTS (SELECT 1 FROM <b> b WHERE {near})"
            else:
                value = f"a.v + coalesce((SELECT sum(b.v) FROM <b> b WHERE {near}), 0)"
        return outer.beside(inner, f"SELECT a.time, a.site, {value} AS v FROM <a> a WHERE {test}")

    def _set_operation(self, place, depth):
        operation = self._pick("UNION ALL", "UNION ALL", "UNION", "EXCEPT", "INTERSECT ALL")
        is_union = operation.startswith("UNION")
        left = self.relation(place, depth)
        right = self._other(depth, place if is_union else _READ_WHOLE)
        select = f"SELECT time, site, {'v' if operation == 'UNION ALL' else 'v % 2 AS v'} FROM"
        return left.beside(
            right,
            f"{select} <a> {operation} {select} <b>",
            is_unique=False,
            has_own_time=left.has_own_time and right.has_own_time,
        )

    def _new_name(self):
        self._names += 1
        return f"w{self._names}"

    def _with(self, place, depth):
        name = self._new_name()
        sql = f"WITH {name} AS (SELECT time, site, v FROM <a>) SELECT * FROM {name}"
        return self.relation(place, depth).within(sql)

    def _with_twice(self, place, depth):
        """Every mention of a query that holds the source sees one window."""
        name, (test, rows) = self._new_name(), self._near(self.relation(place, depth))
        if rows.table and not place.is_cut:  # Each mention would just be a scan of its own.
            rows = self._made_unique(rows)
        sql = (
            f"WITH {name} AS (SELECT time, site, v + 1 AS v FROM <a>) "
            f"SELECT a.time, a.site, a.v + coalesce(b.v, 1) AS v "
            f"FROM {name} a LEFT JOIN {name} b ON {test}"
        )
        plain = None
        if place.is_cut:
            plain = f"{sql} AND {place.window.format('a.time')} = {place.window.format('b.time')}"
        return rows.within(sql, plain, is_unique=False, sees_window=place.is_cut)

    def _lookup(self, place, depth):
        rows = self.relation(place, depth)
        kind = self._pick("priced", "regrouped", "regrouped", "lookup subquery")
        join = f"FROM <a> a {self._pick('', 'LEFT')} JOIN <rates> b ON {_BY_SITE}"
        if kind == "priced":
            sql = f"SELECT a.time, a.site, a.v * coalesce(b.cents, 1) AS v {join}"
        elif kind == "regrouped":
            sql = f"SELECT a.time, b.region AS site, a.v {join}"
        else:
            sql = self._pick(
                "SELECT * FROM <a> WHERE site IN (SELECT site FROM <rates> WHERE cents > 3)",
                "SELECT time, site, v + (SELECT max(cents) FROM <rates> b "
                f"WHERE {_BY_SITE}) AS v FROM <a> a",
            )
        texts = sql.replace("<rates>", "rates"), sql.replace("<rates>", "$rates")
        return rows.within(*texts, is_unique=rows.is_unique and kind != "regrouped")
