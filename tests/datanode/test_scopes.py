"""Scopes that adjust, reopen or list instants, against plain Python, and what a scope costs."""

import math
import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import Error, IncompatibleError, OutOfRangeError, SemanticError
from kalends.v1.datanode_pb2 import WriteRowsRequest
from kalends.v1.derived_pb2 import CommitRequest
from kalends_common.calendar import Duration
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog import adjustments
from kalends_common.catalog.changelog import Op
from kalends_common.catalog.kinds import BaseTable, HiddenPart, PartRole
from kalends_common.catalog.schema import Column, Retention
from kalends_common.catalog.types import BIGINT, DOUBLE, STRING, TIMESTAMP, UBIGINT, decimal
from kalends_common.writes.rows import Rows
from kalends_datanode.derived import editing
from kalends_datanode.storage import memtable
from kalends_datanode.storage.index import matching
from kalends_datanode.storage.rows import deletions
from kalends_datanode.storage.table import compaction
from tests.crashable_disk import CrashableDisk, CrashError
from tests.datanode.rig import (
    REGION,
    ROLLUP,
    Rig,
    catalog_of,
    delete_request,
    scope_requests,
    site_is,
    write_request,
)
from tests.datanode.test_derived import commit, journal, ledger, log_of

Scope = CommitRequest.Scope
TAGS = (Column("site", STRING, is_tag=True), Column("kind", STRING, is_tag=True))
FIELDS = (Column("kwh", decimal(12, 3)), Column("n", UBIGINT), Column("note", STRING))
SEEDS = range(int(os.environ.get("SQL_SEEDS", "1")))


class Target:
    """A continuous query's target with these columns, and its three parts."""

    def __init__(self, *columns, retention=None):
        self.table = table = replace(
            ROLLUP,
            columns=(Column("time", TIMESTAMP), *columns),
            kind=replace(ROLLUP.kind, changelog_id=3),
            retention=retention or Retention(),
        )

        def part(described, id_, role):
            kind = HiddenPart(table.id, table.writer, table.writer_token, role)
            return replace(described, id=id_, version=1, kind=kind)

        self.changelog = log_of(table)
        self.log = part(adjustments.log_for(table), 4, PartRole.ADJUSTMENTS)
        restated = replace(adjustments.restated_rows_for(table), retention=table.retention)
        self.restated = part(restated, 5, PartRole.RESTATED_ROWS)
        self.all = (table, self.changelog, self.log, self.restated)

    def commit(self, rig, effect, rows=(), times=ALL_TIME, series=None, instants=None):
        first, *rest = scope_requests(self.table, times, list(rows), series=series)
        first.scope.effect = effect
        if instants is not None:
            first.scope.instants = np.array(instants, "<i8").tobytes()
        assert commit(rig, self.table, [first, *rest])

    def adjustments(self, rig):
        """Each adjustment as a row of the target, in the order of the log."""
        return [row[2:] for row in sorted(rig.scan(self.log), key=lambda row: row[0])]


@dataclass
class Oracle:
    """The rows by key, as the target has them and as they would be if every window were open."""

    stored: dict = field(default_factory=dict)
    if_open: dict = field(default_factory=dict)
    adjustments: list = field(default_factory=list)

    def after(self, effect, is_inside, new):
        stored, if_open, appended = dict(self.stored), dict(self.if_open), []
        for key in filter(is_inside, {*stored, *if_open, *new}):
            closed, reported = stored.get(key), if_open.get(key)
            value = reported if effect == Scope.REOPEN else new.get(key)
            if effect == Scope.ADJUST and value != reported:
                appended.append((*key, *less(value, reported), value and value[-1]))
            if effect == Scope.REOPEN and value != closed:
                appended.append((*key, *less(closed, value), value and value[-1]))
            for rows in [if_open] if effect == Scope.ADJUST else [if_open, stored]:
                rows.pop(key, None)
                if value is not None:
                    rows[key] = value
        return Oracle(stored, if_open, self.adjustments + appended)


def less(new, old):
    nothing = (None, None)
    return [(a or 0) - (b or 0) for a, b in zip((new or nothing)[:2], old or nothing, strict=False)]


def same_rows(found, expected):
    return Counter(found) == Counter(expected)


def random_scope(chance, keys):
    """Returns the arguments of a scope, and a test of whether a key is in it."""
    first = chance.randrange(4) * 700
    times = [(first, first + chance.choice([0, 1_400, 9_000]))]
    picked = [key for key in chance.sample(keys, 9) if times[0][0] <= key[0] <= times[0][1]]
    places = chance.choice([(), (1,), (2,), (1, 2), (0, 1, 2), (0, 1, 2)])
    picked = picked if 0 in places else picked[:2]
    series = {TAGS[at - 1].name: pa.array([k[at] for k in picked], "string") for at in places if at}
    instants = [key[0] for key in picked] if 0 in places else None

    def is_inside(key):
        is_listed = not places or any(all(key[at] == k[at] for at in places) for k in picked)
        return times[0][0] <= key[0] <= times[0][1] and is_listed

    return {"times": times, "series": series or None, "instants": instants}, is_inside


def folded(changes):
    rows = []
    for _, op, _, *row in sorted(changes, key=lambda row: row[0]):
        if op in (Op.DELETE, Op.UPDATE_OLD):
            rows.remove(tuple(row))
        else:
            rows.append(tuple(row))
    return rows


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("has_key_column", [False, True], ids=["by time", "by key column"])
def test_closed_rows_and_their_adjustments_follow_any_history_through_crashes(
    tmp_path, monkeypatch, has_key_column, seed
):
    monkeypatch.setattr(memtable, "SMALL_PART_ROWS", 2)
    monkeypatch.setattr(deletions, "_FEW_INSTANTS", 2)
    monkeypatch.setattr(editing, "MAX_ERASED_ROWS", 6)
    monkeypatch.setattr(editing, "_PIECE_ROWS", 4)
    monkeypatch.setattr(compaction, "DELETED_SHARE", 2)
    key_columns = [Column("line", BIGINT, is_key=True)] if has_key_column else []
    target, chance, oracle = Target(*TAGS, *key_columns, *FIELDS), random.Random(seed), Oracle()
    keys = [
        (time, site, kind, *line)
        for time in range(0, 3_500, 700)
        for site in ("a", "b", None)
        for kind in "xy"
        for line in ([(1,), (2,)] if has_key_column else [()])
    ]
    values = [(Decimal("1.250"), 7, "p")] * 4
    values += [(Decimal("-3.000"), 2, "p"), (None, 0, "q"), (Decimal(0), None, None)]

    def shows(oracle):
        rows = [(*key, *value) for key, value in oracle.stored.items()]
        return same_rows(rig.scan(target.table), rows) and same_rows(
            target.adjustments(rig), oracle.adjustments
        )

    with Rig(tmp_path, *target.all, disk=CrashableDisk(tmp_path)) as rig:
        for step in range(70):
            scope, is_inside = random_scope(chance, keys)
            effect = chance.choice([Scope.REPLACE, Scope.ADJUST, Scope.ADJUST, Scope.REOPEN])
            is_closed = oracle.after(Scope.REOPEN, is_inside, {}).stored != oracle.stored
            if effect == Scope.REPLACE and is_closed:
                effect = Scope.REOPEN
            inside = [] if effect == Scope.REOPEN else filter(is_inside, keys)
            new = {key: chance.choice(values) for key in inside if chance.random() < 0.85}
            rows = [(*key, *value) for key, value in new.items()]
            expected, offset = (
                oracle.after(effect, is_inside, new),
                journal(rig, target.table).offset,
            )

            rig.committer.stage_bytes = chance.choice([100, 1 << 20, 1 << 20])
            if chance.random() < 0.2:
                rig.disk.crash_at = rig.disk.operations + chance.randint(1, 12)
            is_acknowledged = False
            with suppress(CrashError, Error):
                target.commit(rig, effect, rows, **scope)
                is_acknowledged = True
                chance.choice([rig.flush, rig.settle, rig.settle, rig.compact, *[list] * 6])()
            assert is_acknowledged or rig.disk.crashed
            if rig.disk.crash_at:
                rig.stop()
                rig.disk = rig.disk.power_cycle(step)
                rig.start()
            if not shows(expected):
                assert not is_acknowledged, f"at step {step}"
                assert shows(oracle), f"at step {step}"
                continue

            has_changed = journal(rig, target.table).changed_offset > offset
            assert has_changed == (expected.stored != oracle.stored)
            oracle = expected
            differing = {key for key, _ in oracle.stored.items() ^ oracle.if_open.items()}
            assert {row[1 : len(keys[0]) + 1] for row in rig.scan(target.restated)} == differing
        assert same_rows(folded(rig.scan(target.changelog)), rig.scan(target.table))
        assert len(oracle.adjustments) > 30


def adjusted(tmp_path, type_, closed, new):
    target = Target(Column("value", type_))
    with Rig(tmp_path, *target.all) as rig:
        target.commit(rig, Scope.REPLACE, [(1, closed)])
        target.commit(rig, Scope.ADJUST, [(1, new)])
        return [value for _, value in target.adjustments(rig)]


@pytest.mark.parametrize(
    ("type_", "closed", "new", "difference"),
    [
        (BIGINT, 2**53, 2**53 + 1, 1),
        (UBIGINT, 2**64 - 1, 0, 1 - 2**64),
        (decimal(18, 0), 10**18 - 1, 1 - 10**18, 2 - 2 * 10**18),
        (decimal(38, 0), 10**38 - 2, 10**38 - 1, 1),
        (DOUBLE, None, 0.5, 0.5),
        (TIMESTAMP, 5, 7, 7),
    ],
)
def test_an_adjustment_is_exact_in_every_type(tmp_path, type_, closed, new, difference):
    assert adjusted(tmp_path, type_, closed, new) == [difference]


@pytest.mark.parametrize(("type_", "most"), [(BIGINT, 2**63 - 1), (decimal(38, 0), 10**38 - 1)])
def test_an_adjustment_that_overflows_names_its_column(tmp_path, type_, most):
    with pytest.raises(OutOfRangeError, match=r"adjustment to .?value.? in .?rollup"):
        adjusted(tmp_path, type_, -most, most)


def test_an_infinity_or_a_nan_that_stays_is_adjusted_by_zero(tmp_path):
    target = Target(Column("a", DOUBLE), Column("b", DOUBLE), Column("n", BIGINT))
    with Rig(tmp_path, *target.all) as rig:
        target.commit(rig, Scope.REPLACE, [(1, math.inf, math.nan, 1)])
        target.commit(rig, Scope.ADJUST, [(1, math.inf, math.nan, 2)])
        assert target.adjustments(rig) == [(1, 0, 0, 1)]


def test_a_restated_row_expires_with_the_row_that_it_restates(tmp_path):
    target = Target(Column("n", BIGINT), retention=Retention(Duration(ticks=1_000)))
    with Rig(tmp_path, *target.all) as rig:
        time = rig.now_ms
        target.commit(rig, Scope.REPLACE, [(time, 1)])
        target.commit(rig, Scope.ADJUST, [(time, 3)])
        rig.now_ms += 2_000
        target.commit(rig, Scope.ADJUST, [(time, 9)])
        target.commit(rig, Scope.REOPEN)
        assert rig.scan(target.table) == rig.scan(target.restated) == []
        assert ledger(rig, target.log).position == 1


def test_a_malformed_scope_is_refused(tmp_path):
    target = Target(*TAGS, Column("n", BIGINT))
    both = {"site": pa.array(["a"]), "kind": pa.array(["x"])}
    with Rig(tmp_path, *target.all) as rig:
        with pytest.raises(SemanticError, match="every tag"):
            target.commit(rig, Scope.REPLACE, series={"site": both["site"]}, instants=[1])
        with pytest.raises(SemanticError, match="within its times"):
            target.commit(rig, Scope.REPLACE, times=[(5, 9)], series=both, instants=[1])
        with pytest.raises(SemanticError, match="outside the instants"):
            target.commit(rig, Scope.REPLACE, [(2, "a", "x", 1)], series=both, instants=[1])
        with pytest.raises(SemanticError, match="without new rows"):
            target.commit(rig, Scope.REOPEN, [(1, "a", "x", 1)])
        with pytest.raises(SemanticError, match="only its own table"):
            commit(rig, target.table, scope_requests(target.log, ALL_TIME))


def test_no_tombstone_that_the_first_release_would_misread_is_made_at_its_version(rig):
    rig.follow(replace(rig.catalog, version=2, cluster_version=1))
    rig.replace([(0, 9)], [(1, "a", 1), (2, "a", 1)])
    rig.flush()
    rig.replace([(0, 9)], [(1, "a", 1)])
    contents = rig.contents(ROLLUP)
    assert (rig.rows(ROLLUP), len(contents.tombstones), contents.deletions) == (
        [(1, "a", 1)],
        1,
        (),
    )
    (listed,) = scope_requests(ROLLUP, ALL_TIME, series={"site": pa.array(["a"])})
    listed.scope.instants = np.array([1], "<i8").tobytes()
    with pytest.raises(IncompatibleError):
        commit(rig, ROLLUP, [listed])


def former_target():
    """Returns a closed target's tables, and then the same ones as DROP CQ leaves them."""
    target = Target(TAGS[0], Column("n", BIGINT))
    table = replace(target.table, version=2, kind=BaseTable(target.changelog.id))
    parts = [
        replace(part, version=2, kind=replace(part.kind, writer="", token=0))
        for part in target.all[1:]
    ]
    return target, (table, *parts)


def send(rig, table, request, rows=()):
    """Commits a client's write or delete."""
    first, *rest = scope_requests(table, [], list(rows))
    is_write = isinstance(request, WriteRowsRequest)
    (first.scope.write if is_write else first.scope.delete).CopyFrom(request)
    assert commit(rig, table, [first, *rest], token=0)


def test_a_former_target_takes_a_request_once_and_only_in_a_commit(tmp_path):
    _, (table, *parts) = former_target()
    with Rig(tmp_path) as rig:
        rig.follow(catalog_of(table, *parts, version=2))
        with pytest.raises(SemanticError, match="keeps a history"):
            rig.write([(1, "a", 1)], table)
        with pytest.raises(SemanticError, match="keeps a history"):
            rig.delete(table=table)
        send(rig, table, delete_request(table, (ALL_TIME, None), request_id="nothing", regions=()))
        send(rig, table, write_request(table, {}, "first"), [(1, "a", 1)])
        send(rig, table, write_request(table, {}, "second"), [(1, "a", 2)])
        for step in (list, rig.restart, rig.flush, rig.restart):
            step()
            send(rig, table, write_request(table, {}, "first"), [(1, "a", 1)])
            send(rig, table, delete_request(table, (ALL_TIME, None), request_id="nothing"))
            assert rig.rows(table) == [(1, "a", 2)]


def test_a_clients_change_to_an_adjusted_row_reverses_its_adjustments(tmp_path):
    target, (table, changelog, log, restated) = former_target()
    with Rig(tmp_path, *target.all) as rig:
        target.commit(rig, Scope.REPLACE, [(1, site, 1) for site in "abc"])
        target.commit(rig, Scope.ADJUST, [(1, site, 5) for site in "abc"])
        rig.follow(catalog_of(table, changelog, log, restated, version=2))
        send(rig, table, write_request(table, {}), [(1, "a", 9)])
        twice = [(ALL_TIME, site_is("b"))] * 2
        send(rig, table, delete_request(table, *twice, regions=()))
        assert rig.rows(table) == sorted(folded(rig.scan(changelog))) == [(1, "a", 9), (1, "c", 1)]
        assert [row[2:] for row in rig.rows(log)[3:]] == [(1, "a", -4), (1, "b", -4)]
        assert rig.rows(restated) == [(True, 1, "c", 5)]


def fill(rig, table, series_count, times):
    """Gives each of many series a row at each time."""
    sites = pa.array([f"m{number}" for number in range(series_count)])
    series = np.arange(series_count, dtype=np.int32).repeat(len(times))
    fields = {"n": pa.array(np.ones(len(series), np.int64))}
    tags = {"site": sites, "kind": pa.repeat("x", series_count)}
    rows = Rows(tags, series, np.tile(times, series_count), fields)
    sent = rows.to_proto(is_compressed=True)
    commit(rig, table, [*scope_requests(table, ALL_TIME), CommitRequest(rows=sent)])


@pytest.mark.parametrize("is_flushed", [False, True], ids=["in memory", "in a file"])
def test_removing_single_rows_copies_no_others_and_leaves_one_tombstone(tmp_path, is_flushed):
    target, removals = Target(*TAGS, Column("n", BIGINT)), compaction.MANY_TOMBSTONES + 4
    with Rig(tmp_path, *target.all) as rig:
        fill(rig, target.table, 3_000, [1, 2])
        if is_flushed:
            rig.flush()
        store = rig.store.open(REGION).region.table(target.table)

        def holders():
            parts = store.memtable.parts()
            return [*store.contents.files.all, *(part.runs(target.table) for part in parts)]

        before = holders()
        for number in range(removals):
            site = f"m{number}"
            only = {"site": pa.array([site])}
            target.commit(rig, Scope.REPLACE, [(1, site, "x", 1)], series=only)
        if is_flushed:
            rig.flush()
            rig.settle()
        assert holders() == before
        hiding = store.contents if is_flushed else store.memtable.parts()[0]
        assert len(hiding.deletions) == 1
        assert len(rig.scan(target.table)) == 6_000 - removals


def test_series_are_found_by_some_of_their_tags_while_the_index_lags(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "_FEW_SEARCHES", 1)
    target = Target(*TAGS, Column("zone", BIGINT, is_tag=True), Column("n", BIGINT))
    with Rig(tmp_path, *target.all) as rig:
        fill(rig, target.table, 100, [1])
        pairs = {"site": pa.array(["m1", "m2", "late"]), "kind": pa.array(["x", "y", "x"])}
        target.commit(rig, Scope.REPLACE, [(1, "late", "x", 4, 1)], series=pairs)
        target.commit(rig, Scope.REPLACE, series={"site": pa.array(["late"])})
        left = {row[1] for row in rig.scan(target.table)}
        assert left == {f"m{number}" for number in range(100)} - {"m1"}
