"""What each derived table must hold, worked out from the specification and the plain SELECT."""

import math
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

from tests.sql.derived_model.periods import NOW_S, QUIET_S, Edges, literal


class Row(NamedTuple):
    """A row of any derived table, with None for each column that the table lacks."""

    time: int | None
    site: str | None
    v: int | None
    n: int | None

    @property
    def key(self):
        return self.time, self.site


class Derived:
    """What both kinds of table share. `read` gives a query's rows as dictionaries."""

    def __init__(self, definition, read, sources, tally, upstream):
        self.definition, self.name, self.upstream = definition, definition.name, upstream
        self._read, self._sources, self._tally = read, sources, tally
        self.bodies = {0: definition.body}
        """Each body, by the first window that it computes."""
        self._history = {}
        """The rows that were read at each instant."""
        self._replayed, self._cursor = Counter(), None
        self._last = Counter()
        """The rows at the last check, with their adjustments."""

    @property
    def reads(self):
        """The names of the tables that it may read."""
        bodies = self.bodies.values()
        names = {table for body in bodies for table in body.rows.back_s}
        names |= {"rates" for body in bodies if body.has_lookups}
        return names | ({self.upstream.name} if self.upstream else set())

    def check(self, mode):
        """Checks a table that is up to date. `mode` is that in which its changelog is read."""
        stored = self._rows(f"SELECT * FROM {self.name}")
        self._check_rows(stored)
        self._replay(mode)
        self._assert_equal("replayed from its changelog", self._replayed, stored)
        if stored not in self._history.values():
            self._history[self._read("SELECT now() AS at")[0]["at"]] = stored

    def check_history(self):
        """Checks each state that the table had before its last."""
        for at, rows in list(self._history.items())[:-1]:
            found = self._rows(f"SELECT * FROM {self.name} FOR SYSTEM_TIME AS OF '{at}'")
            self._assert_equal(f"as of {at}", found, rows)

    def _check_rows(self, stored):
        raise NotImplementedError

    def _replay(self, mode):
        since = f"'{self._cursor}'" if self._cursor else "NULL"
        log = f"changes('{self.name}', since => {since}, mode => '{mode}')"
        for change in self._read(f"SELECT * FROM {log}"):
            row, self._cursor = _row(change), change["cursor"]
            if change["op"] in ("-U", "-D"):
                assert self._replayed[row], f"{self.name}: {change} takes away an absent row"
                self._replayed -= Counter([row])
                continue
            if mode == "upsert":
                replaced = [old for old in self._replayed if old.key == row.key]
                assert len(replaced) == (change["op"] == "+U"), f"{self.name}: {change}"
                assert row not in replaced, f"{self.name}: {change} changes nothing"
                self._replayed -= Counter(replaced)
            self._replayed[row] += 1

    def _rows(self, sql):
        return Counter(map(_row, self._read(sql)))

    def _lost_before(self, body):
        """Returns the time before which a body's rows may need an expired row that is not held."""
        expired, back_s = self._sources.expired_before, body.rows.back_s
        lost = (expired[table] + QUIET_S + back_s[table] for table in back_s if table in expired)
        return max(lost, default=-math.inf)

    def _check_against(self, found, expected, may_be_left):
        """Holds rows equal to the plain SELECT's, but for those that expiry may leave as they are.

        Even those must be either right or as they were.
        """
        of_found, of_expected, of_last = map(_by_key, (found, expected, self._last))
        left = {key for key in {*of_found, *of_expected} if may_be_left(key)}
        self._tally["rows"] += len({*of_found, *of_expected})
        self._tally["rows that expiry may leave"] += len(left)
        stale = {key for key in left if of_expected[key] != of_found[key] == of_last[key]}
        self._tally["rows that expiry left"] += len(stale)
        self._assert_equal(
            "beside its plain SELECT",
            _only(found, lambda row: row.key not in stale),
            _only(expected, lambda row: row.key not in stale),
        )
        self._last = found

    def _assert_equal(self, what, found, expected):
        assert found == expected, (
            f"{self.name}, {what}, has {_shown(found - expected)}\n"
            f"and lacks {_shown(expected - found)}"
        )


class DynamicTable(Derived):
    @property
    def refresh(self):
        return f"REFRESH DYNAMIC TABLE {self.name}"

    @property
    def settled_until(self):
        """The time from which its rows wait for windows of a continuous query that are not due."""
        until = self.upstream.settled_until if self.upstream else math.inf
        return until - self.definition.body.rows.ahead_s

    def _check_rows(self, stored):
        """A table whose key has a bucket of time outlives its sources. Any other forgets."""
        body = self.definition.body
        if self._lost_before(body) == -math.inf or (
            body.form == "buckets" and body.rows.has_own_time
        ):
            self._check_outliving(stored)
        elif body.used.isdisjoint({"buckets", "listed_buckets", "fill", "form buckets"}):
            self._check_forgetting(stored)
        else:  # The manual does not say whether a bucket of this kind is part of the key.
            try:
                self._check_outliving(stored)
            except AssertionError:
                self._check_forgetting(stored)

    def _check_outliving(self, stored):
        body, sources = self.definition.body, self._sources
        expected = self._rows(sources.resolved(body.plain, sources.version))
        expired = sources.expired_before
        limit_s = max((expired[table] for table in self.reads & expired.keys()), default=-math.inf)
        lost_before = self._lost_before(body)
        self._check_beside_gap(
            stored,
            expected,
            is_in_gap=lambda row: limit_s + QUIET_S <= (row.time or 0) < lost_before,
            may_be_left=lambda key: (key[0] or 0) < lost_before,
        )

    def _check_forgetting(self, stored):
        body, sources = self.definition.body, self._sources
        expected = self._rows(sources.resolved(body.plain, sources.version, forgets_expired=True))
        expired, gap_end_s = sources.expired_before, -math.inf
        if body.rows.partly_held & expired.keys():
            gap_end_s = math.inf
        elif any(f"JOIN $all_{table}" in body.plain for table in expired):
            gap_end_s = self._lost_before(body)
        self._check_beside_gap(
            stored,
            expected,
            is_in_gap=lambda row: (row.time or 0) < gap_end_s,
            may_be_left=lambda _: False,
        )

    def _check_beside_gap(self, stored, expected, is_in_gap, may_be_left):
        """Checks all but the rows that have not expired, and need more expired ones than are held.

        A dynamic table may compute those from the rows that remain, which the model cannot predict.
        """
        self._tally["rows not checked"] += _only(stored, is_in_gap).total()
        found, expected = (_only(r, lambda row: not is_in_gap(row)) for r in (stored, expected))
        self._check_against(found, expected, may_be_left)


class ContinuousQuery(Derived):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.schedule = self.definition.schedule
        self.closed_windows = 0
        """How many windows are closed. They are the first ones."""
        self._versions = {}
        """For each window that has been backfilled, the version of the lookup table it keeps."""
        self._closed_rows, self._has_adjustments = Counter(), False
        self._anchored_edges = {}

    @property
    def refresh(self):
        return f"REFRESH CQ {self.name}"

    @property
    def settled(self):
        """The windows that are due, and wait for no upstream window that is not."""
        until = self.upstream.settled_until if self.upstream else math.inf
        until -= max(body.rows.ahead_s for body in self.bodies.values())
        return range(sum(self.schedule.end(window) <= until for window in self.schedule.due))

    @property
    def settled_until(self):
        width = self.definition.body.anchored_width
        until = self.schedule.start(len(self.settled))
        return until - (width.most_s if width else 0)

    def may_be_left(self, window):
        """Returns whether a window may need more expired rows than are held."""
        return self.schedule.start(window) < self._lost_before(self._body_of(window))

    def note_backfill(self, windows):
        self._versions |= dict.fromkeys(windows, self._sources.version)

    def note_revision(self, first, body):
        self.bodies = {n: old for n, old in self.bodies.items() if n < first} | {first: body}

    def note_closed(self, count):
        """Notes that the first `count` windows are closed, and checks those that were not."""
        is_closed = self._in(range(count))
        was_closed = self._in(range(min(count, self.closed_windows)))
        stored = _only(self._rows(f"SELECT * FROM {self.name}"), is_closed)
        self._assert_equal(
            "in closed windows", _only(stored, was_closed), _only(self._closed_rows, was_closed)
        )
        self._has_adjustments = True
        owed = _only(self._adjusted(Counter()), lambda row: not was_closed(row))
        self._assert_equal("in adjustments of windows that were open", owed, Counter())
        self.closed_windows, self._closed_rows = count, stored

    def check_live(self):
        """Checks `live()` through the window that holds the present, and later ones with rows."""
        schedule, first_open = self.schedule, len(self.schedule.due)
        windows = range(first_open, len(schedule.edges.starts) - schedule.length)
        if any(body.has_rows_without_source for body in self.bodies.values()):
            windows = range(first_open, schedule.edges.index_of(NOW_S) + 1)
        if any(map(self.may_be_left, windows)):
            return
        found = self._rows(f"SELECT * FROM live('{self.name}')")
        stored = self._rows(f"SELECT * FROM {self.name}")
        expected = _only(stored, lambda row: self._own_window(row.time) < first_open)
        expected += self._selected(windows, self._own_window, is_live=True)
        found = _only(found, lambda row: self._own_window(row.time) < windows.stop)
        self._assert_equal("in live()", found, expected)

    def _check_rows(self, stored):
        is_closed = self._in(range(self.closed_windows))
        self._assert_equal("in closed windows", _only(stored, is_closed), self._closed_rows)
        found, expected = stored, self._selected(self.settled, self._window)
        if self._has_adjustments:
            owed = _only(self._adjusted(Counter()), lambda row: not is_closed(row))
            self._assert_equal("in adjustments of open windows", owed, Counter())
            found = _only(stored, lambda row: not is_closed(row)) + self._adjusted(
                self._closed_rows
            )
            expected = self._as_sums(expected)
            self._last = self._as_sums(self._last)
        is_waiting = self._in(range(len(self.settled), len(self.schedule.due)))
        found = _only(found, lambda row: not is_waiting(row))
        if self._has_adjustments:
            # A window that is left as it is may have been reopened since the last check.
            is_left = lambda row: self.may_be_left(self._window(row.time))  # noqa: E731
            found, expected, self._last = (
                _only(rows, lambda row: not is_left(row)) + _summed(_only(rows, is_left).elements())
                for rows in (found, expected, self._last)
            )
        self._check_against(found, expected, lambda key: self.may_be_left(self._window(key[0])))

    def _as_sums(self, rows):
        """Returns rows with the closed ones as sums show them, where NULL and no row are 0."""
        is_closed = self._in(range(self.closed_windows))
        closed = _only(rows, is_closed)
        return (rows - closed) + _summed(closed.elements())

    def _adjusted(self, rows):
        """Returns the sums of some rows and all the adjustments."""
        adjustments = self._rows(f"SELECT * FROM adjustments('{self.name}')")
        return _summed([*rows.elements(), *adjustments.elements()])

    def _selected(self, windows, window_of, *, is_live=False):
        """Returns the plain SELECT's rows for some windows, each by its body and lookup rows."""
        sources, alike, found = self._sources, defaultdict(set), Counter()
        for window in windows:
            body = self._body_of(window)
            version = self._versions.get(window, sources.version) if body.has_lookups else 0
            alike[sources.resolved(body.plain, version)].add(window)
        for plain, own in alike.items():
            if is_live and self.upstream:  # Open windows read the open windows of their upstream.
                plain = plain.replace(
                    f"FROM {self.upstream.name}", f"FROM live('{self.upstream.name}')"
                )
            rows = self._rows(plain).elements()
            found.update(r for r in rows if window_of(r.time) in own and (r.v, r.n) != (None, None))
        occupied = {window_of(row.time) for row in found}
        for window in windows:
            body = self._body_of(window)
            if body.counts_empty_windows and window not in occupied:
                v, n = (
                    0 if each in body.used else None for each in ("counted distinct", "counted")
                )
                found[Row(self.schedule.start(window), None, v, n)] += 1
        return found

    def _body_of(self, window):
        return self.bodies[max(first for first in self.bodies if first <= max(window, 0))]

    def _in(self, windows):
        return lambda row: self._window(row.time) in windows

    def _window(self, at_s):
        """Returns the window that writes a row. Of those that overlap, it is the last that ran."""
        window, last = self._own_window(at_s), self.schedule.due[-1]
        if (
            self.definition.body.form == "buckets"
            and window > last
            and at_s < self.schedule.end(last)
        ):
            return last
        return window

    def _own_window(self, at_s):
        """Returns the last window to begin by a row's time, or by the end of its own bucket."""
        if width := self.definition.body.anchored_width:
            second = at_s % 60
            if second not in self._anchored_edges:
                self._anchored_edges[second] = Edges(self._sources.anchors[second], width)
            edges = self._anchored_edges[second]
            at_s = edges.starts[edges.index_of(at_s) + 1] - 1
        return self.schedule.edges.index_of(at_s)


def _row(values):
    time = values.get("time")
    if isinstance(time, str):
        time = int(datetime.fromisoformat(time).timestamp())
    return Row(time, *map(values.get, ("site", "v", "n")))


def _only(rows, test):
    return Counter({row: count for row, count in rows.items() if test(row)})


def _by_key(rows):
    found = defaultdict(Counter)
    for row, count in rows.items():
        found[row.key][row] = count
    return found


def _summed(rows):
    """Returns the sums of the rows of each key, without those that come to nothing."""
    sums = {}
    for row in rows:
        v, n = sums.get(row.key, (0, 0))
        sums[row.key] = v + (row.v or 0), n + (row.n or 0)
    return Counter(Row(*key, *values) for key, values in sums.items() if any(values))


def _shown(rows):
    texts = sorted(f"({r.time and literal(r.time)}, {r.site}, {r.v}, {r.n})" for r in rows)
    return f"{len(texts)} rows: {', '.join(texts[:6])}"
