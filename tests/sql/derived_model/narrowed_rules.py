"""For each rule in `derived/reach/`, an edit of its source that makes it reach or read too little.

An edit is made only in the memory of a server that the tests start. A change to a rule's text
needs a change here too, and a quick test says when.
"""

import importlib
import inspect
from contextlib import contextmanager
from functools import cached_property
from types import CodeType, FunctionType
from typing import NamedTuple


class Narrowing(NamedTuple):
    module: str
    old: str
    new: str
    bodies: str
    """A regular expression that finds the CREATE statements in which the rule could matter."""

    def edited(self):
        """Returns the module, and its code with the edit made."""
        module = importlib.import_module(f"kalends_frontend.derived.reach.{self.module}")
        source = inspect.getsource(module)
        assert source.count(self.old) == 1, f"{self.module}.py lacks, or repeats: {self.old}"
        return module, compile(source.replace(self.old, self.new), module.__file__, "exec")

    @contextmanager
    def applied(self):
        """Gives the module's functions their edited code, so that whatever imported them has it."""
        module, code = self.edited()
        edited = {each.co_qualname: each for each in _nested_in(code)}
        functions = _functions_of(module)
        usual = {f: f.__code__ for f in functions if f.__code__.co_filename == module.__file__}
        for function, own in usual.items():
            function.__code__ = edited[own.co_qualname]
        yield
        for function, own in usual.items():
            function.__code__ = own


def _nested_in(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_in(constant)


def _functions_of(module):
    classes = [each for each in vars(module).values() if isinstance(each, type)]
    for value in (value for owner in (module, *classes) for value in vars(owner).values()):
        if isinstance(value, property | cached_property | classmethod):
            value = getattr(value, "fget", None) or getattr(value, "func", None) or value.__func__
        if isinstance(value, FunctionType):
            yield value


_QUERY, _DYNAMIC = "^CREATE CQ.*", "^CREATE DYNAMIC.*"
_BY_TIME = r"\(PARTITION BY site ORDER BY time(, site, v)?"
_LAG = rf"lag\(v\) OVER {_BY_TIME}\)"
_RANGE_FRAME = f"{_BY_TIME} RANGE"
_RANGE_JOIN = r"{} JOIN \w b ON a.site = b.site AND b.time [^)]* [29]d"
_CORRELATED = r"sum\(b.v\) FROM \w b WHERE"
_UNCORRELATED = r"\(SELECT sum\(v\) % 7"
_ASOF = r"ASOF \w* JOIN \w b ON a.site = b.site AND a.time"
_OPEN_FILL = r"GROUP BY\(7d\), site FILL"
_JOINED_FILL = _OPEN_FILL + r"\(\w+\)\) b (ON|WHERE) a.site = b.site AND (a.time|[^)]* 9d)"
_FILL_OF_ANOTHER = (
    r"FROM (\w) a ASOF \w* JOIN \(SELECT [^)]*\) AS v FROM (?!\1)\w WHERE [^)]*\), site "
    r"FILL\(5\)\) b ON a.site = b.site AND a.time [<>]=? b.time\)"
    r"( GROUP BY(\(\w+\),)? site| END|$)"
)
"""Only a change to the other table is repaired by its keys, and a gap must be told from no row."""
_TWICE = r"LEFT JOIN w\d b ON [^)]* 9d"
_WHOLE_LIMIT = "LIMIT 25"
_REGROUPED = r"b.region AS site, a.v FROM \w a {} JOIN"

_FORWARD = {
    "a scan passes on all its changed times": (
        "yield self._changed[plan]",
        "yield replace(self._changed[plan], bounds=[(c, t[:1]) for c, t in "
        "self._changed[plan].bounds])",
        r"FROM m WHERE",
    ),
    "a filter passes a change on": ("yield from self._filtered(plan)", "pass", "FROM m WHERE"),
    "an expression passes a change on": (
        "yield replace(scope, keys=scope.keys.extended(dict(values.items())))",
        "pass",
        "15m AS time",
    ),
    "a bucket passes a change on": (
        "offset=0):\n                yield from self.through(input_)",
        "offset=0):\n                pass",
        r"GROUP BY\(60h\)",
    ),
    "an aggregate passes on all its changed buckets": (
        "            (clock(ref), times)\n",
        "            (clock(ref), times[:1])\n",
        _QUERY + r"FROM m GROUP BY\((5d|1cd)\), site\)",
    ),
    "WITH reaches every mention": (
        "for scope in self._named[named])",
        "for scope in self._named.pop(named, []))",
        _DYNAMIC + _TWICE,
    ),
    "LIMIT reaches everything": (
        "(_EVERYTHING for _ in self.through(input_))",
        "self.through(input_)",
        _WHOLE_LIMIT,
    ),
    "FILL reaches its group's buckets": (
        "return self._renamed(scope, {key: key for key in kept})",
        "return scope",
        r"FILL\(PREVIOUS\)",
    ),
    "FILL without ends reaches all groups": (
        "if not has_ends:",
        "if False:",
        _DYNAMIC + _OPEN_FILL,
    ),
    "a set operation passes on both sides": (
        "enumerate((left, right))",
        "enumerate((left,))",
        "UNION ALL",
    ),
    "a window function reaches its partition's other series": (
        "keys = scope.keys.projected({value: value for value in window.partition})",
        "keys = scope.keys",
        r"OVER \(ORDER BY time",
    ),
    "a window function with no order in time reaches its whole partition": (
        "            for value in window.partition\n",
        "            for value in (*window.partition, *(c.root for c, _ in scope.bounds))\n",
        _DYNAMIC + r"v \+ sum\(v\) OVER \(",
    ),
    "each window function reaches its own rows": (
        "for call in calls.values())",
        "for call in list(calls.values())[:1])",
        r"coalesce\(lead",
    ),
    "a frame reaches as far as its duration": (
        "side.widened(each, look.ticks) for",
        "side.widened(each, look.ticks // 2) for",
        _RANGE_FRAME + " [^)]*9d",
    ),
    "lag reaches the next row": ("if look.rows == 0:", "if look.rows in (0, 1):", _LAG),
    "a running total reaches all later rows": (
        "neighbours_of(window, rows, look.rows)",
        "neighbours_of(window, rows, look.rows or 1)",
        _BY_TIME + " ROWS [^)]*UNBOUNDED",
    ),
    "IGNORE NULLS reaches past the last value": (
        "to_end = window.ignore_nulls",
        "to_end = False",
        rf"IGNORE NULLS\) OVER {_BY_TIME}\) AS v FROM m",
    ),
    "a join passes on its left side": (
        "for scope in of_left:",
        "for scope in of_left[:0]:",
        _RANGE_JOIN.format("LEFT"),
    ),
    "an inner join passes on its right side": (
        "yield from self._matched(join, scope, links.reversed(), join.left)",
        "pass",
        _RANGE_JOIN.format("INNER"),
    ),
    "a FULL JOIN reaches the merged columns of both sides": (
        "for each in (scope, across))",
        "for each in (scope, across) if far is join.right)",
        "FULL JOIN",
    ),
    "an outer join reaches the left rows that match": (
        "links)) is None:\n            return across\n",
        "links)) is None:\n            return Scope([(c, []) for c, _ in "
        "across.bounds], across.keys)\n",
        _RANGE_JOIN.format("LEFT"),
    ),
    "ASOF reaches up to the next match": (
        "(clock(inequality.near), [reached])",
        "(clock(inequality.near), times)",
        _ASOF,
    ),
    "ASOF reaches to the end where there is no next match": (
        "hull(times), to_end=True)",
        "hull(times), to_end=False)",
        r"FROM m a ASOF \w* JOIN p b ON a.site = b.site",
    ),
    "only an equality carries keys across a join": (
        "return Scope(bounds, scope.keys.projected(links.equalities))",
        "return Scope(bounds, scope.keys.projected({c.far: c.near for c in links.comparisons}) "
        "if links.equalities else Keys({Ref(name, type_): values for name, type_ in "
        "columns_of(*self._grouping).items() for own, values in scope.keys.columns.items() "
        "if own.type == type_}))",
        r"LEFT JOIN \w b ON a.site <> b.site",
    ),
    "a correlated subquery reaches the outer rows that match": (
        "if uncorrelated else correlated",
        "if uncorrelated else []",
        _CORRELATED,
    ),
    "an uncorrelated subquery reaches everything": (
        "[_EVERYTHING] if uncorrelated",
        "[] if uncorrelated",
        _UNCORRELATED,
    ),
    "a lookup names every group that a key joins": (
        "own, theirs = _matches(list(joining.values()), found[: len(joining)])",
        "own, theirs = (e[1:] for e in _matches(list(joining.values()), found[: len(joining)]))",
        _QUERY + _REGROUPED.format(""),
    ),
    "a key without a lookup row reaches the group of NULLs": (
        "pads=join.kind is JoinKind.LEFT)",
        "pads=False)",
        _REGROUPED.format("LEFT"),
    ),
}

_BACKWARD = {
    "a scan reads all the wanted times": (
        "self._probes.scanned(plan, demand)",
        "self._probes.scanned(plan, replace(demand, bounds=[(c, t[:1]) for c, t in "
        "demand.bounds]))",
        _QUERY + "FROM m WHERE",
    ),
    "WITH serves every mention": (
        "reduce(Demand.union, demands)",
        "demands[-1]",
        _DYNAMIC + _TWICE,
    ),
    "LIMIT needs everything": (
        "return self._below(plan, _everything(demand))",
        "return self._below(plan, demand)",
        _QUERY + _WHOLE_LIMIT,
    ),
    "FILL needs its group's buckets": (
        "bounds=self._on(keys, demand.bounds)",
        "bounds=demand.bounds",
        _JOINED_FILL,
    ),
    "FILL without ends needs all groups": (
        "keys = fill.keys[:1] if isinstance(fill, FillEachWindow) else ()",
        "pass",
        _FILL_OF_ANOTHER,
    ),
    "a set operation needs both sides": (
        "right=self.of(right, on_right))",
        "right=self.of(right, replace(on_right, bounds=[(c, []) for c, _ in on_right.bounds])))",
        _QUERY + "UNION ALL",
    ),
    "an uncorrelated subquery needs everything": (
        "query = self.of(query, _everything(demand))",
        "query = self.of(query, Demand([(self._timeline.clock(s.time), t) "
        "for s in plans.scans(query) if s.time for _, t in demand.bounds]))",
        _UNCORRELATED,
    ),
    "a correlated subquery needs the rows that match": (
        "return _both(demand, self._across(outer, links))",
        "return _both(demand, self._across(outer, "
        "Links(tuple(c._replace(operator='=') for c in links.comparisons), True)))",
        _CORRELATED,
    ),
    "a join needs the rows around the wanted ones": (
        "looks_around = self._probes.looks_around",
        "looks_around = False",
        r"LEFT JOIN \w b ON a.site = b.site AND b.time < a.time",
    ),
    "a FULL JOIN needs the merged keys of both sides": (
        "bounds += ((clock(source), times) for source in sources)",
        "bounds += ((clock(sources[0]), times), (clock(sources[1]), []))",
        "FULL JOIN",
    ),
    "a group needs every key that its lookup rows name": (
        "zip(equalities.values(), found, strict=True)",
        "zip(equalities.values(), (each[:1] for each in found), strict=True)",
        _REGROUPED.format(""),
    ),
    "ASOF needs the row beyond the wanted times": (
        "times = self._with_neighbours(times, neighbours, side, partitions, lookers, "
        "inequality.near)",
        "pass",
        _ASOF,
    ),
    "a window function needs its partition's other series": (
        "partitions = demand.keeping(lambda value: value in window.partition or "
        "is_of_columns(value))",
        "partitions = demand",
        r"OVER \(ORDER BY time[^)]*\) AS v FROM \w\) b (ON|WHERE) a.site = b.site",
    ),
    "a window function with no order in time needs its whole partition": (
        "is None:\n            return partitions\n",
        "is None:\n            return replace(partitions, bounds=demand.bounds)\n",
        _QUERY + r"JOIN \(SELECT time, site, v \+ sum\(v\) OVER",
    ),
    "each window function needs its own rows": (
        "needed = reduce(Demand.union, needs.values())",
        "needed = next(iter(needs.values()))",
        r"coalesce\(lead",
    ),
    "a frame needs the rows within its duration": (
        "side.widened(each, look.ticks) for",
        "side.widened(each, look.ticks // 2) for",
        _RANGE_FRAME + " [^)]*9d",
    ),
    "lag needs the previous row": ("elif look.rows != 0:", "elif look.rows not in (0, 1):", _LAG),
    "a running total needs all earlier rows": (
        "neighbours_of(window, rows, look.rows)",
        "neighbours_of(window, rows, look.rows or 1)",
        _BY_TIME + " ROWS [^)]*UNBOUNDED",
    ),
    "a window needs every anchor with an edge in it": (
        "_instant(windows.starts[0])",
        "_instant(windows.ends[0])",
        "time, anchor, zone",
    ),
    "uneven buckets need their whole window": (
        "(windows.ends - 1).tolist()",
        "(windows.ends - 2 * 10**9).tolist()",
        r"EVERY .cd BOUNDARY .2024-01-01.*GROUP BY\((17|60)h\)",
    ),
}

_CLOCKS = {
    "a shift moves the changed times": (
        "return TimeRange(_moved(times.first, self.least), _moved(times.last, self.most))",
        "return TimeRange(_moved(times.first, self.least // 2), _moved(times.last, "
        "self.most // 2))",
        "3d AS time",
    ),
    "a shift moves the needed times": (
        "return Shift(-self.most, -self.least).image(times)",
        "return times",
        "15m AS time",
    ),
    "a calendar shift moves the changed times": (
        "return self._applied(times, self.duration, slack_days=0 if is_instant else 1)",
        "return times",
        "1mo AS time",
    ),
    "a calendar shift needs the days that a short month merges": (
        "return self._applied(times, -self.duration, slack_days)",
        "return self._applied(times, -self.duration, 0)",
        r"\+ 1mo AS time",
    ),
    "a change reaches its bucket's start": (
        "first = self.start_of(times.first)\n",
        "return times\n",
        r"GROUP BY\((5d|1cw)\)",
    ),
    "a bucket needs its last instant": (
        "self.grid.edge(self.grid.index_of(instant) + 1) - 1\n",
        "self.grid.edge(self.grid.index_of(instant) + 1) - 2 * 10**9\n",
        _QUERY + r"GROUP BY\(1cd\)",
    ),
    "a change reaches its truncated time": (
        "return TimeRange(self._floor(times.first), self._floor(times.last))",
        "return times",
        r"23:30.*date_trunc\('hour'",
    ),
    "a truncated time needs its whole hour": (
        "return Shift(0, longest).image(times)",
        "return times",
        r"23:30.*date_trunc\('hour'",
    ),
    "a change reaches each listed bucket that holds it": (
        "self._run(times, self.buckets.ends - 1, self.buckets.starts)",
        "self._run(times, self.buckets.starts, self.buckets.starts)",
        "12d, 5d",
    ),
    "a listed bucket needs all its times": (
        "self._run(times, self.buckets.starts, self.buckets.ends - 1)",
        "self._run(times, self.buckets.starts, self.buckets.starts)",
        "12d, 5d",
    ),
    "an anchored bucket lasts as long as its width": (
        "longest = width.most_ticks(calendar_of(call).precision)",
        "longest = width.most_ticks(calendar_of(call).precision) // 2",
        "time, anchor, zone",
    ),
}

_DEPENDENCIES = {
    "lag looks as many rows as its offset": (
        "Look(abs(offset)), Look()",
        "Look(1), Look()",
        rf"lag\(v, 2\) OVER {_BY_TIME}\)",
    ),
    "lead looks ahead": (
        "Look(), Look(abs(offset))",
        "Look(), Look()",
        rf"lead\(v\) OVER {_BY_TIME}\)",
    ),
    "ntile looks at its whole partition": (
        "elif function in _OF_WHOLE_PARTITION:",
        "elif False:",
        "ntile",
    ),
    "a rank looks at all earlier rows": (
        "preceding, following = Look(None), Look()",
        "preceding, following = Look(1), Look()",
        r"v \* (row_number|dense_rank)",
    ),
    "a frame looks as many rows as it says": (
        "return Look(distance)",
        "return Look(1)",
        r"ROWS BETWEEN [^)]*3 ",
    ),
    "a frame looks as many calendar days as it says": (
        "Look(ticks=duration.most_ticks(calendar_of(call).precision))",
        "Look(ticks=duration.most_ticks(calendar_of(call).precision) // 2)",
        "RANGE BETWEEN [^)]*4cd",
    ),
    "DESC turns a look around": (
        "if window.order[0].descending:",
        "if False:",
        r"(lag|lead)\(v\) OVER \([^)]*time DESC",
    ),
    "IGNORE NULLS looks past rows without a value": (
        'rows = plans.Filter(rows, Call("not", (is_null,), BOOLEAN))',
        "pass",
        "IGNORE NULLS",
    ),
    "an inequality allows times on one whole side": (
        'if operator == "=" or not times:',
        "if True:",
        _RANGE_JOIN.format("LEFT"),
    ),
    "a strict ASOF looks past its own time": (
        'is_inclusive = inequality.operator in (">=", "<=")',
        "is_inclusive = True",
        _ASOF + " [<>] ",
    ),
}

_WINDOWS = {
    "a change reaches every window that overlaps it": (
        "return next(iter(self.starts(self.holding([times]))), None)",
        "return next(iter(self.starts([TimeRange(b, b) for _, b in self.holding([times])])), None)",
        r"RANGE (21cd|3mo|9cd|288h) BEGIN SELECT (sum|max)",
    ),
    "a window needs its last instant": (
        "saturated(self.schedule.ends.at(index) - 1)",
        "saturated(self.schedule.ends.at(index) - 2 * 10**9)",
        r"EVERY 1cd.* BEGIN SELECT sum",
    ),
}

_SCOPES = {
    "the keys of several changes are all kept": (
        "for s in sets]) for n in shared})",
        "for s in sets[:1]]) for n in shared})",
        r"EVERY 1mo.*FROM m WHERE.*, site END",
    ),
    "a NULL key is wanted too": ("if values.null_count:", "if False:", _QUERY + "FROM m "),
}

RULES = {
    f"{module}: {name}": Narrowing(module, *edit)
    for module, edits in {
        "forward": _FORWARD,
        "backward": _BACKWARD,
        "clocks": _CLOCKS,
        "dependencies": _DEPENDENCIES,
        "windows": _WINDOWS,
        "scopes": _SCOPES,
    }.items()
    for name, edit in edits.items()
}
