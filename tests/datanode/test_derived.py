"""Commits, changelogs, ledgers and journals, against plain Python."""

import random
from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest

from kalends.errors import SemanticError
from kalends.v1 import derived_pb2 as pb
from kalends_common.calendar import Duration
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog import changelog
from kalends_common.catalog.changelog import Op
from kalends_common.catalog.kinds import HiddenPart
from kalends_common.catalog.schema import Column, Retention
from kalends_common.catalog.types import BIGINT, DOUBLE, STRING
from kalends_common.derived.journals import JournalExcerpt
from kalends_common.derived.ledger import MAX_MARKS, ChangelogMark, Ledger
from tests.datanode.rig import (
    METER,
    REGION,
    ROLLUP,
    Call,
    Rig,
    commit_requests,
    named,
    scope_requests,
    site_is,
)

DAY_MS = 86_400_000
KEYED = replace(
    ROLLUP,
    columns=(*ROLLUP.columns, Column("kind", STRING, is_tag=True), Column("ratio", DOUBLE)),
    kind=replace(ROLLUP.kind, changelog_id=3),
)
KEYLESS = replace(KEYED, columns=(Column("kwh", BIGINT), Column("ratio", DOUBLE)))


def log_of(table):
    log = changelog.table_for(table, is_new=True)
    kind = HiddenPart(table.id, table.writer, table.writer_token)
    return replace(log, id=3, version=1, kind=kind)


def commit(rig, table, *scopes, **header):
    return not rig.derived.Commit(commit_requests(table, *scopes, **header), Call()).superseded


def ledger(rig, table):
    request = pb.ReadLedgerRequest(table=named(table), region_id=REGION)
    return Ledger.from_proto(rig.derived.ReadLedger(request, Call()))


def journal(rig, table=METER, since=0):
    part = pb.ReadJournalsRequest.Part(table=named(table), region_id=REGION, since=since)
    request = pb.ReadJournalsRequest(parts=[part], with_series=True, series_by_change=True)
    return JournalExcerpt.from_proto(part, *rig.derived.ReadJournals(request, Call()).journals)


def dirt(found):
    return sorted({tuple(each) for change in found.changes for each in change.times.ranges})


def sites(found):
    return {site for change in found.changes for site in change.series["site"].to_pylist()}


def shown(rows):
    """As text, since NaN is not equal to itself."""
    return Counter(map(repr, rows))


def disturb(rig, chance):
    chance.choice([rig.flush, rig.restart, rig.compact, *[lambda: None] * 6])()


@pytest.mark.slow
@pytest.mark.parametrize("stage_bytes", [100, 1 << 20], ids=["staged", "logged"])
@pytest.mark.parametrize("table", [KEYED, KEYLESS], ids=["keyed", "keyless"])
def test_a_changelog_holds_exactly_what_each_commit_changed(tmp_path, table, stage_bytes):
    chance, log, model, position = random.Random(1), log_of(table), [], 0
    with Rig(tmp_path, table, log) as rig:
        for _ in range(60):
            first = chance.randrange(4)
            times = [(first * 700, first * 700 + 1_400)] if table.has_time else ALL_TIME
            tags = chance.choice([(), ("site",), ("site", "kind")]) if table.tags else ()
            wanted = {"site": chance.choice(["a", None]), "kind": "x"}

            def is_inside(row, times=times, tags=tags, wanted=wanted):
                in_time = times[0][0] <= row.get("time", 0) <= times[0][1]
                return in_time and all(row[tag] == wanted[tag] for tag in tags)

            keys = [
                {"time": time, "site": site, "kind": kind}
                for time in range(0, 4_000, 700)
                for site in ("a", "b", None)
                for kind in "xy"
            ]
            rows = [
                key | {"kwh": chance.choice([1, 1, 1, 2, None]), "ratio": float("nan")}
                for key in keys
                if is_inside(key) and chance.random() < 0.9
            ]
            rows = [{name: row[name] for name in table.by_name} for row in rows]
            series = {tag: pa.array([wanted[tag]], pa.string()) for tag in tags} or None
            before = shown(tuple(row.values()) for row in model)
            model = [*(row for row in model if not is_inside(row)), *rows]
            after = shown(tuple(row.values()) for row in model)
            offset = journal(rig, table).offset

            rig.committer.stage_bytes = stage_bytes
            assert commit(rig, table, scope_requests(table, times, rows, series=series))
            disturb(rig, chance)

            assert shown(rig.scan(table)) == after
            new = sorted(rig.scan(log), key=lambda row: row[0])[position:]
            assert [row[0] for row in new] == list(range(position + 1, position + len(new) + 1))
            position += len(new)
            assert ledger(rig, log).position == position
            gone = (Op.DELETE, Op.UPDATE_OLD)
            assert shown(row[3:] for row in new if row[1] in gone) == before - after
            assert shown(row[3:] for row in new if row[1] not in gone) == after - before
            for old, successor in zip(new, [*new[1:], None], strict=False):
                if old[1] == Op.UPDATE_OLD:
                    assert (successor[1], successor[3:5]) == (Op.UPDATE_NEW, old[3:5])
            changed = sorted({row[3] if table.has_time else 0 for row in new})
            assert dirt(journal(rig, table, offset)) == [(time, time) for time in changed]


def test_a_checkpoint_follows_only_the_one_that_it_expects(rig):
    rows = scope_requests(ROLLUP, ALL_TIME, [(1, "a", 1)])
    assert commit(rig, ROLLUP, rows, checkpoint=b"first", expected_sequence=0)
    emptied = scope_requests(ROLLUP, ALL_TIME)
    assert not commit(rig, ROLLUP, emptied, checkpoint=b"rival", expected_sequence=0)
    for step in (rig.restart, rig.flush, rig.restart):
        step()
        assert (ledger(rig, ROLLUP).checkpoint, ledger(rig, ROLLUP).sequence) == (b"first", 1)
        assert rig.rows(ROLLUP) == [(1, "a", 1)]


def test_a_commit_cannot_reach_outside_its_table_or_its_series(rig):
    with pytest.raises(SemanticError, match="only its own table"):
        commit(rig, ROLLUP, scope_requests(METER, ALL_TIME))
    only_b = {"site": pa.array(["b"])}
    with pytest.raises(SemanticError, match="outside the series"):
        commit(rig, ROLLUP, scope_requests(ROLLUP, ALL_TIME, [(1, "a", 1)], series=only_b))


def test_a_changelog_is_trimmed_once_it_is_older_than_its_retention(tmp_path):
    log = log_of(KEYED)
    with Rig(tmp_path, replace(KEYED, changelog_retention_ms=7 * DAY_MS), log) as rig:
        for day in range(10):
            rig.now_ms += DAY_MS
            commit(rig, KEYED, scope_requests(KEYED, [(day, day)], [{"time": day, "kwh": 1}]))
        assert [row[0] for row in rig.rows(log)] == [4, 5, 6, 7, 8, 9, 10]
        rig.now_ms += 30 * DAY_MS
        rig.compact()
        rig.restart()
        assert (rig.rows(log), ledger(rig, log).position) == ([], 10)


def test_a_targets_changelog_is_trimmed_only_once_its_ttl_passes_the_rows_times(tmp_path):
    table, log = replace(KEYED, retention=Retention(Duration(ticks=100 * DAY_MS))), log_of(KEYED)
    with Rig(tmp_path, table, log) as rig:
        began_ms = rig.now_ms
        for age_days in (50, 10, 70):
            time = began_ms - age_days * DAY_MS
            commit(rig, table, scope_requests(table, [(time, time)], [{"time": time, "kwh": 1}]))
        kept = []
        for day in (40, 60, 100):
            rig.now_ms = began_ms + day * DAY_MS
            kept.append([row[0] for row in rig.rows(log)])
        assert kept == [[1, 2, 3], [2, 3], []]
        rig.compact()
        assert not list(tmp_path.glob(f"**/{log.id}/*.parquet"))


def test_thinned_marks_stay_spread_over_time():
    found = Ledger()
    for step in range(1, 5_000):
        found = found.with_mark(ChangelogMark(step, step), trimmed_before=0)
    assert len(found.marks) == MAX_MARKS
    assert all(0 <= at - found.position_at(at) < 100 for at in range(1, 5_000, 7))


def test_a_journal_tells_a_lagging_reader_of_every_change_and_of_few_others(rig):
    chance = random.Random(2)
    for offset in range(1, 601):
        rig.write([(offset, f"s{offset % 7}", 1)])
        if chance.random() < 0.02:
            disturb(rig, chance)
    assert len(journal(rig).changes) < 110
    for lag in (0, 1, 60, 100, 200, 400):
        found = journal(rig, since=600 - lag)
        told = {time for first, last in dirt(found) for time in range(first, last + 1)}
        assert set(range(601 - lag, 601)) <= told
        assert len(told) <= (lag if lag <= 60 else 1.4 * lag)
        assert {f"s{time % 7}" for time in told} == sites(found)


def test_a_late_row_among_current_ones_dirties_nothing_between(rig):
    rig.write([(5, "a", 1), *((time, "b", 1) for time in range(1_000_000, 1_002_000, 2))])
    told = [
        (each.series["site"].to_pylist(), each.times.ranges, each.times.rows.tolist())
        for each in journal(rig).changes
    ]
    assert told == [(["a"], [(5, 5)], [1]), (["b"], [(1_000_000, 1_001_998)], [1_000])]


def test_a_delete_of_all_time_dirties_only_where_there_are_rows(rig):
    rig.write([(10, "a", 1), (20, "b", 1)])
    rig.delete(condition=site_is("b"))
    rig.restart()
    found = journal(rig, since=1)
    assert (dirt(found), sites(found)) == ([(10, 20)], {"b"})


def test_expired_rows_are_held_for_rollups_for_up_to_ninety_days(rig):
    def held(table):
        return sorted(row[0] for row in rig.scan(table, reads_held=True))

    rig.write([(1, "a", 1), (500, "a", 1), (600, "a", 1)])
    table = rig.alter(METER, retention=Retention(Duration(ticks=1_000)), held_from=100)
    rig.compact()
    rig.restart()
    assert (rig.rows(table), held(table)) == ([], [500, 600])
    rig.now_ms = 90 * DAY_MS + 1_550
    assert held(table) == [600]
    assert held(rig.alter(table, held_from=None)) == []
