"""Draws the derived tables of one seed: their schedules, and the outermost SELECT of each body."""

from dataclasses import dataclass
from functools import cached_property
from random import Random

from tests.sql.derived_model.grammar import Grammar, Place, Relation
from tests.sql.derived_model.periods import DAY_S, NOW_S, ZONES, Edges, Width, literal, local

_MONTH, _WEEK, _DAY = Width(1, "mo"), Width(7, "cd"), Width(1, "cd")
_NESTED_BUCKETS = {
    _MONTH: (_MONTH, _MONTH, _DAY),
    _WEEK: (_WEEK, _WEEK, _DAY),
    _DAY: (_DAY,),
    Width(3, "cd"): (Width(3, "cd"), _DAY),
    Width(96, "h"): (Width(96, "h"), Width(48, "h")),
}
"""For each EVERY, the widths of buckets that fill its windows exactly."""
_BOUNDARIES = (*["2024-01-01 00:00:00"] * 3, "2024-01-31 06:00:00", "2024-01-31 23:30:00")
_DEPTHS = (1, 1, 2, 2, 2, 3)
_TABLES_IN_A_SEED = 3


@dataclass(frozen=True)
class Schedule:
    """The windows of a continuous query, numbered from the first that the model looks at."""

    zone: str
    every: Width
    boundary: str
    length: int
    """How many times `every` a window lasts. With more than 1, windows overlap."""
    wait: int
    """How many times `every` after its end a window falls due."""

    @property
    def sql(self):
        offsets = self.every.times(self.length + self.wait), self.every.times(self.wait)
        range_ = f"{offsets[0]}, {offsets[1]}" if self.wait else offsets[0]
        return f"RESAMPLE EVERY {self.every} BOUNDARY '{self.boundary}' RANGE {range_}"

    @cached_property
    def edges(self):
        return Edges(local(self.boundary, self.zone), self.every)

    def start(self, window):
        return self.edges.starts[window]

    def end(self, window):
        return self.edges.starts[window + self.length]

    @cached_property
    def due(self):
        return range(self.edges.index_of(NOW_S) - self.length - self.wait + 1)

    def bucket(self, width, time):
        """Returns SQL for the start of a time's bucket, counted from the boundary."""
        return f"date_bin({width}, {time}, '{self.boundary}')"


@dataclass(frozen=True)
class Body:
    """A derived table's query. Its columns are `v` and some of `time`, `site` and `n`."""

    sql: str
    """The query, with `<into>` where a continuous query names its target."""
    plain: str
    rows: Relation
    """What it selects from."""
    form: str
    used: frozenset[str]
    """The productions of the grammar that it took, and its form."""
    anchored_width: Width | None = None

    @property
    def has_lookups(self):
        return "$rates" in self.plain

    @property
    def counts_empty_windows(self):
        counts = not self.used.isdisjoint({"counted", "counted distinct"})
        return self.form == "whole window" and counts and "no site" in self.used

    @property
    def has_rows_without_source(self):
        """Whether it can give a row for a window in which its source has none."""
        return self.counts_empty_windows or "outer_join" in self.used


@dataclass(frozen=True)
class Definition:
    name: str
    body: Body
    schedule: Schedule | None
    """None for a dynamic table."""
    upstream: "Definition | None"

    @property
    def create(self):
        if self.schedule is None:
            return f"CREATE DYNAMIC TABLE {self.name} FRESHNESS 1s AS {self.body.sql}"
        select = self.body.sql.replace("<into>", f"INTO {self.name}")
        return f"CREATE CQ {self.name} {self.schedule.sql} BEGIN {select} END"


def zone_of(seed):
    return ZONES[seed % len(ZONES)]


def definitions(seed):
    """Returns a seed's derived tables. The last may read one of the others."""
    chance, drawn = Random(f"definitions {seed}"), []
    for number in range(_TABLES_IN_A_SEED):
        upstream, readable = None, [each for each in drawn if _can_be_read(each.body)]
        if number == _TABLES_IN_A_SEED - 1 and readable and chance.random() < 0.6:
            upstream = chance.choice(readable)
        is_dynamic = chance.random() < 0.3
        grammar = Grammar(chance, upstream and upstream.name, is_dynamic=is_dynamic)
        if is_dynamic:
            schedule, body = None, _dynamic_body(grammar)
        else:
            schedule = _schedule(chance, zone_of(seed))
            body = _continuous_body(grammar, schedule, has_site=chance.random() < 0.8)
        drawn.append(Definition(f"t{number}", body, schedule, upstream))
    return drawn


def revised(chance, definition):
    """Draws a new body for a continuous query, with the same key, and perhaps the new field `n`."""
    first, upstream = definition.body, definition.upstream
    grammar = Grammar(chance, upstream and upstream.name, has_lookups=first.has_lookups)
    return _continuous_body(grammar, definition.schedule, "no site" not in first.used, first)


def _can_be_read(body):
    return "no site" not in body.used and body.form in ("buckets", "whole window", "anchored")


def _schedule(chance, zone):
    every = chance.choice([_WEEK, *_NESTED_BUCKETS])
    length, wait = chance.choice([1, 1, 1, 1, 1, 1, 3]), chance.choice([0, 0, 0, 0, 1])
    return Schedule(zone, every, chance.choice(_BOUNDARIES), length, wait)


def _continuous_body(grammar, schedule, has_site, first=None):
    """Draws a body for a schedule. One that replaces a `first` is anchored only if that is."""
    chance, every = grammar.chance, schedule.every
    forms = ["buckets", "buckets", "buckets", "whole window"]
    if schedule.length == 1:
        forms += ["rows"] * has_site + ["uneven buckets", "filled" if has_site else "buckets"]
        forms += ["anchored"] * (has_site and first is None)
    elif first:
        forms = [first.form]
    form = "anchored" if first and first.form == "anchored" else chance.choice(forms)
    window = schedule.bucket(every, "{0}")
    place = Place(True, window if schedule.length == 1 and form != "anchored" else None)
    rows = grammar.relation(place, chance.choice(_DEPTHS))
    site, width, anchored_width = ", site" * has_site, chance.choice(_NESTED_BUCKETS[every]), None
    values = f"{grammar.aggregate(rows)} AS v"
    if values.startswith("count"):
        grammar.used.add("counted distinct")
    if chance.random() < 0.3 and form not in ("rows", "filled"):
        values += ", count(*) AS n"
        grammar.used.add("counted")
    if form == "anchored":
        anchored_width = first.anchored_width if first else chance.choice([_MONTH, _WEEK])
        select = f"SELECT date_bin({anchored_width}, time, anchor, zone) AS time, site, {values}"
        sql = f"{select} <into> FROM <a> a JOIN rates USING (site) GROUP BY 1, 2"
        plain = f"{select} FROM <a> a JOIN $rates r USING (site) GROUP BY 1, 2"
        rows = rows.looking_back(anchored_width.most_s)
    elif form == "rows":
        sql = "SELECT time, site, v <into> FROM <a>"
        if not rows.is_unique:
            sql = f"SELECT time, site, {values} <into> FROM <a> GROUP BY time, site"
        plain = sql
    elif form == "whole window":
        sql = f"SELECT {values}{site} <into> FROM <a>{' GROUP BY site' * has_site}"
        plain = _in_listed_windows(schedule, f"{values}{site}", site)
    elif form == "filled":
        fill = f"FILL({chance.choice(['0', 'PREVIOUS'])})"
        sql = f"SELECT time, site, {values} <into> FROM <a> GROUP BY({width}), site {fill}"
        plain = _filled(schedule, width, values, fill)
    else:
        start = schedule.bucket(width, "time")
        if form == "uneven buckets":  # They count from each window's start.
            width = chance.choice(["17h", "60h"])
            start = f"date_bin({width}, time, {window.format('time')})"
        sql = f"SELECT time, {values}{site} <into> FROM <a> GROUP BY({width}){site}"
        plain = f"SELECT {start} AS time, {values}{site} FROM <a> GROUP BY 1{site}"
    return _body(grammar, sql, plain, rows, form, has_site, anchored_width)


def _windows(schedule, length):
    """Returns SQL for a table of windows that last so many times EVERY, in seconds."""
    starts = schedule.edges.starts
    near = range(schedule.edges.index_of(NOW_S - 200 * DAY_S), len(starts) - length)
    pairs = ", ".join(f"({starts[n]}, {starts[n + length]})" for n in near)
    return f"(VALUES {pairs}) windows (first_s, end_s)"


def _in_listed_windows(schedule, items, site):
    if schedule.length == 1:
        start = schedule.bucket(schedule.every, "time")
        return f"SELECT {items}, {start} AS time FROM <a> GROUP BY {start}{site}"
    joined = (
        f"{_windows(schedule, schedule.length)} ON epoch(time) >= first_s AND epoch(time) < end_s"
    )
    return f"SELECT {items}, first_s AS time FROM <a> a JOIN {joined} GROUP BY first_s{site}"


def _filled(schedule, width, values, fill):
    """Returns the SELECT that fills each window apart, for the sites that have rows in it."""
    window = schedule.bucket(schedule.every, "time")
    # The range starts on the boundary's day of the month, so that its buckets are the same.
    first = next(at for at in schedule.edges.starts if _is_like_boundary(schedule, at))
    buckets = f"[{literal(first)}, {literal(schedule.edges.starts[-1])}), {width}"
    rows = f"(SELECT *, {window} AS own FROM <a>)"
    filled = f"SELECT time, site, own, {values} FROM {rows} GROUP BY({buckets}), site, own {fill}"
    return f"SELECT time, site, v FROM ({filled}) WHERE own = {window}"


def _is_like_boundary(schedule, at_s):
    boundary = local(schedule.boundary, schedule.zone)
    shown = boundary.fromtimestamp(at_s, boundary.tzinfo)
    return schedule.every.unit != "mo" or shown.day == boundary.day


def _dynamic_body(grammar):
    chance = grammar.chance
    rows = grammar.relation(Place(), chance.choice((0, *_DEPTHS)))
    form, has_site = chance.choice(["buckets", "buckets", "rows", "totals"]), chance.random() < 0.8
    site, values = ", site" * has_site, f"{grammar.aggregate(rows)} AS v, count(*) AS n"
    if form == "buckets":
        width = chance.choice([_MONTH, _WEEK, _DAY])
        sql = f"SELECT time, {values}{site} FROM <a> GROUP BY({width}){site}"
        rows = rows.looking_ahead(width.most_s)
    elif form == "rows":
        sql = f"SELECT time, v{site} FROM <a>"
    else:
        sql = f"SELECT {values}{site} FROM <a>{' GROUP BY site' * has_site}"
    return _body(grammar, sql, sql, rows, form, has_site)


def _body(grammar, sql, plain, rows, form, has_site, anchored_width=None):
    used = frozenset({*grammar.used, f"form {form}", *([] if has_site else ["no site"])})
    plain = plain.replace("<into>", "").replace("<a>", rows.plain)
    return Body(sql.replace("<a>", rows.body), plain, rows, form, used, anchored_width)
