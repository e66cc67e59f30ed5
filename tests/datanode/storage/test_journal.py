"""The change journal, from rows to what a reader is told, against a plain list of the rows."""

import random
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest

from kalends.v1.derived_pb2 import ReadJournalsRequest
from kalends.v1.storage_pb2 import Manifest
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration, Precision
from kalends_common.catalog.schema import Retention
from kalends_common.derived.journals import JournalExcerpt
from kalends_datanode.derived import excerpts
from kalends_datanode.storage.index.series import SeriesSnapshot
from kalends_datanode.storage.rows import series_sets
from kalends_datanode.storage.table import journal as journals
from kalends_datanode.storage.table.boxes import cover_deletion, cover_rows
from kalends_datanode.storage.table.journal import MAX_BOXES, MAX_SERIES_BYTES, TableJournal
from kalends_datanode.storage.table.snapshots import TableSnapshot
from tests.datanode.rig import METER
from tests.datanode.test_derived import journal

SECOND, MINUTE, HOUR, DAY = 1_000, 60_000, 3_600_000, 86_400_000
NOW = 20_000 * DAY
METERS = 200_000
SERIES = SeriesSnapshot(METERS, {"site": pa.array(np.arange(METERS)).cast(pa.string())}, 6)
FLEET = np.arange(5_000)


class Row(NamedTuple):
    offset: int
    series: int
    time: int


class Table:
    """A journal, with the means to write to it and to read it as a frontend does."""

    def __init__(self):
        self.journal, self.offset = TableJournal(Precision.MS), 0

    def write(self, series, time, expired_before=MIN_TICKS):
        series, time = np.broadcast_arrays(np.atleast_1d(series), time)
        self.add(cover_rows(series.astype(np.int32), time.copy(), Precision.MS), expired_before)

    def add(self, boxes, expired_before=MIN_TICKS):
        self.offset += 1
        self.journal = self.journal.after(boxes.logged(self.offset, expired_before))

    def saved(self):
        entry = Manifest.TableEntry()
        self.journal.save(entry)
        return Manifest.TableEntry.FromString(entry.SerializeToString())

    def restart(self, *, through_first_release=False):
        entry = self.saved()
        if through_first_release:
            entry.ClearField("journal_boxes")
        self.journal = TableJournal(Precision.MS).restored(entry)

    def read(self, since=0, max_changes=64, by_change=True):
        part = ReadJournalsRequest.Part(since=since)
        request = ReadJournalsRequest(
            with_series=True, series_by_change=by_change, max_changes=max_changes
        )
        snapshot = TableSnapshot(self.offset, series=SERIES, journal=self.journal)
        found = excerpts.read_journal(snapshot, METER, request, part)
        return JournalExcerpt.from_proto(part, found).changes


def meters(change):
    return set(change.series["site"].cast(pa.int32()).to_pylist()) if change.series else None


def before(changes, stop):
    """Returns the meters, ranges and counts of rows that a reader is told of before a time."""
    return sorted(
        (sorted(meters(change)), first, last, rows)
        for change in changes
        for (first, last), rows in zip(change.times.ranges, change.times.rows, strict=True)
        if first < stop
    )


def count_rows(changes):
    return sum(int(change.times.rows.sum()) for change in changes)


@pytest.mark.parametrize("seed", range(3))
def test_sets_of_series_agree_with_plain_sets(seed):
    chance = random.Random(seed)

    def some():
        start, width = chance.choice([0, 77, 2**31 - 9_999]), chance.choice([1, 9, 300, 9_000])
        return [start + chance.randrange(width) for _ in range(chance.choice([1, 2, 40, 400]))]

    for _ in range(60):
        lists = [some() for _ in range(chance.randint(1, 3))]
        found = series_sets.union(series_sets.encode(np.array(each, np.int32)) for each in lists)
        expected = sorted(set().union(*lists))
        assert series_sets.decode(found).tolist() == expected
        assert series_sets.count(found) == len(expected)
        assert found == series_sets.encode(np.array(expected, np.int32))


def random_rows(chance, now):
    """Returns the series and times of one write, of one of the shapes that are covered apart."""
    count = chance.choice([1, 1, 3, 40, 120])
    step = chance.choice([0, 7, SECOND, 15 * MINUTE, DAY])
    fleet = chance.choice([1, 4, 50, METERS])
    rows = [(chance.randrange(fleet), now - step * (at // 2)) for at in range(count)]
    for _ in range(chance.choice([0, 0, 1, 5])):
        stray = chance.choice([now - chance.randrange(900 * DAY)] * 30 + [MIN_TICKS, MAX_TICKS])
        rows.append((chance.randrange(METERS), stray))
    chance.shuffle(rows)
    return sorted(rows, key=lambda row: row[1]) if chance.random() < 0.5 else rows


@pytest.mark.parametrize("seed", range(3))
def test_a_reader_is_told_of_every_change_and_each_row_is_counted_once(seed, monkeypatch):
    limits = {"MAX_BOXES": 300, "_KEPT_BOXES": 250, "MAX_SERIES_BYTES": 9_000}
    for name, limit in {**limits, "_KEPT_SERIES_BYTES": 7_000}.items():
        monkeypatch.setattr(journals, name, limit)
    chance, table, written, watermarks = random.Random(seed), Table(), [], {}
    for step in range(1, 151):
        now = NOW + step * 10 * SECOND
        rows = random_rows(chance, now)
        table.offset += chance.choice([0, 0, 50])  # The records of other tables.
        watermarks[table.offset + 1] = now - 1_000 * DAY
        table.write(*map(np.array, zip(*rows, strict=True)), now - 1_000 * DAY)
        written += [Row(table.offset, *row) for row in rows]
        if chance.random() < 0.03:
            table.restart(through_first_release=chance.random() < 0.3)
        assert table.journal.box_count <= 300
        assert table.journal.boxes().series_bytes <= 9_000
        if step % 30:
            continue
        assert count_rows(table.read()) == len(written)
        since, most = chance.randrange(table.offset), chance.choice([0, 1, 4, 64])
        changes = table.read(since, most, by_change=chance.random() < 0.8)
        assert len(changes) <= (most or excerpts.DEFAULT_MAX_CHANGES) + excerpts.MAX_WATERMARKS
        told = [(change, meters(change), change.times.ranges) for change in changes]
        for row in (row for row in written if row.offset > since):
            assert any(
                change.offset >= row.offset
                and (listed is None or row.series in listed)
                and change.expired_before <= watermarks[row.offset]
                and any(first <= row.time <= last for first, last in ranges)
                for change, listed, ranges in told
            ), row


def test_late_meters_in_a_batch_that_is_on_time_are_told_apart():
    table, late = Table(), [NOW - 30 * DAY, NOW - 2 * DAY, NOW - 5 * MINUTE]
    table.write(np.append(FLEET, [7, 8, 9]), np.append(NOW + FLEET, late))
    expected = [([meter], time, time, 1) for meter, time in zip([7, 8, 9], late, strict=True)]
    assert before(table.read(max_changes=4), NOW) == expected


def test_one_meters_backlog_up_to_the_present_widens_no_other_meter():
    table, backlog = Table(), np.arange(NOW - 3 * DAY, NOW, 10 * SECOND)
    table.write(np.append(FLEET, [7] * len(backlog)), np.append(NOW + FLEET, backlog))
    assert before(table.read(), NOW) == [([7], NOW - 3 * DAY, NOW + 7, len(backlog) + 1)]


@pytest.mark.parametrize(
    ("series", "time"),
    [
        (FLEET, NOW + FLEET),
        (np.arange(10_000) % 100, NOW + np.arange(10_000) // 100 * 10 * SECOND),
        (7, NOW + np.arange(35_040) * 15 * MINUTE),
        (7, NOW + np.arange(365) * DAY),
    ],
)
def test_an_ordinary_batch_takes_one_box(series, time):
    table = Table()
    table.write(series, time)
    assert table.journal.box_count == 1


def test_a_quarter_of_a_large_fleet_stays_listed_among_other_large_writes():
    table, chance = Table(), np.random.default_rng(1)
    late = np.sort(chance.choice(METERS, 50_000, replace=False))
    for step in range(60):
        table.write(chance.integers(METERS, size=5_000), NOW + step * MINUTE)
        if step == 9:
            table.write(late, NOW - 30 * DAY)
    table.restart()
    assert table.journal.boxes().series_bytes <= MAX_SERIES_BYTES
    assert before(table.read(), NOW) == [(late.tolist(), *[NOW - 30 * DAY] * 2, 50_000)]


def test_after_a_long_outage_only_the_late_meter_has_changed_in_finished_windows():
    table, fleet = Table(), cover_rows(FLEET.astype(np.int32), FLEET * 0, Precision.MS)
    for time in range(NOW - HOUR, NOW + 2 * HOUR, 2 * SECOND):
        fleet.firsts[:] = fleet.lasts[:] = time
        table.add(fleet)
        if time == NOW - 10 * SECOND:
            table.write(6, NOW - 9 * DAY)
        if time == NOW:
            read_up_to = table.offset
            table.write(7, NOW - 9 * DAY)
            table.write(8, NOW - 5 * MINUTE)
    table.restart()
    assert table.journal.box_count <= MAX_BOXES
    assert table.saved().ByteSize() < 64 * 1_024
    assert before(table.read(read_up_to), NOW) == [
        ([7], NOW - 9 * DAY, NOW - 9 * DAY, 1),
        ([8], NOW - 5 * MINUTE, NOW - 5 * MINUTE, 1),
    ]


@pytest.mark.parametrize("per_write", [1, 600])
def test_stray_rows_over_decades_stay_instants(per_write):
    table, chance = Table(), random.Random(3)
    times = [NOW - chance.randrange(DAY, 49 * 365 * DAY) for _ in range(600)]
    for start in range(0, 600, per_write):
        table.write(np.arange(start, start + per_write), np.array(times[start : start + per_write]))
    for step in range(2_500):
        table.write(step % 100, NOW + step * SECOND)
    table.restart()
    told = before(table.read(max_changes=4), NOW)
    assert Counter(each[1:] for each in told) == Counter((time, time, 1) for time in times)


def test_changes_of_the_same_series_or_times_are_merged_before_any_that_would_lose():
    table = Table()
    for step in range(20):
        table.write(1, NOW - (30 + step) * DAY)
        table.write(100 + step, NOW - 3 * DAY)
        table.write(200 + step, NOW + step * SECOND)
    found = {frozenset(meters(each)): len(each.times) for each in table.read(max_changes=3)}
    assert found == {
        frozenset([1]): 20,
        frozenset(range(100, 120)): 1,
        frozenset(range(200, 220)): 20,
    }


def test_rows_near_expiry_keep_the_watermark_that_they_were_written_under():
    table = Table()
    for step in range(10):
        table.write(1, NOW + step, expired_before=NOW - 30 * DAY + step)
        if step in (2, 6):
            table.write(1, NOW - 29 * DAY, expired_before=NOW - 30 * DAY + step)
    changes = table.read(max_changes=1)
    assert [each.expired_before - (NOW - 30 * DAY) for each in changes] == [2, 6, 0]


def test_a_backlog_near_expiry_is_counted_time_by_time(rig):
    rig.now_ms = NOW
    table = rig.alter(METER, retention=Retention(Duration(ticks=30 * DAY)))
    rig.write([(NOW, "a", 1)], table)
    times = range(NOW - 29 * DAY, NOW - 28 * DAY, 15 * MINUTE)
    rig.write([(time, site, 1) for time in times for site in "ab"], table)
    late = journal(rig, table).changes[-1].times
    assert (late.ranges, set(late.rows)) == ([(time, time) for time in times], {2})


def test_a_delete_keeps_each_range_with_its_own_series():
    table = Table()
    table.add(cover_deletion(np.array([1, 2], np.int32), [(0, 9), (DAY, DAY + 9)]))
    table.add(cover_deletion(np.array([3], np.int32), [(HOUR, HOUR)]))
    expected = [([1, 2], 0, 9, 0), ([1, 2], DAY, DAY + 9, 0), ([3], HOUR, HOUR, 0)]
    assert before(table.read(), NOW) == expected


def test_a_change_of_too_many_series_stands_for_all_and_hides_no_other():
    table = Table()
    table.write(np.arange(excerpts.MAX_CHANGE_SERIES + 1), NOW)
    table.write(7, NOW - DAY)
    assert [meters(each) for each in table.read()] == [None, {7}]


def test_the_first_releases_form_of_an_answer_gives_each_change_the_series_of_all():
    table = Table()
    table.write(1, NOW)
    table.write(2, NOW - DAY)
    changes = table.read(max_changes=0, by_change=False)
    assert [(each.offset, meters(each)) for each in changes] == [(1, {1, 2}), (2, {1, 2})]
