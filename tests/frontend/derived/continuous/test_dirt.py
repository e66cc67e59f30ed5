from random import Random

import numpy as np
import pytest

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Precision
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.derived.journals import Change, CountedRanges, JournalExcerpt
from kalends_frontend.derived.continuous.dirt import LAST_INDEX, MAX_RANGES, Dirt
from tests.confignode.commands import DAY, definition

SOURCE, JOINED = 1, 2
DAILY = definition("q", "1d").schedule(Precision.NS)


def change(offset, *days, expired_before=MIN_TICKS):
    times = CountedRanges.of_rows(np.array(days) * DAY, 10_000)
    return Change(offset, times, expired_before)


def journal(*changes, table_id=SOURCE, offset=99, purged_before=MIN_TICKS):
    return JournalExcerpt(table_id, 7, offset, offset, changes, *[purged_before] * 3, 0)


def indexes(ranges):
    return [n for first, last in ranges for n in range(first, last + 1)]


@pytest.mark.parametrize(
    "durations", [("1mo",), ("1mo", "3mo", "1mo"), ("10d", "25d"), ("10d", "15d", "9d")], ids=str
)
def test_a_write_dirties_exactly_the_windows_that_hold_its_rows(durations):
    random = Random(1)
    schedule = definition("q", *durations, zone="Europe/Berlin").schedule(Precision.NS)
    for _ in range(20):
        writes = [random.sample(range(-200, 200), random.choice([1, 9])) for _ in range(3)]
        changes = (change(offset, *days) for offset, days in enumerate(writes, 1))
        dirt = Dirt({}, 0).after([journal(*changes)], schedule, SOURCE, [JOINED])
        windows = {n: range(*schedule.window(n)) for n in range(-30, 30)}
        times = [day * DAY for days in writes for day in days]
        expected = [n for n, window in windows.items() if any(t in window for t in times)]
        assert indexes(dirt.occurrences) == expected
        assert Dirt.decode(dirt.encode()) == dirt


def test_a_change_to_a_joined_table_dirties_every_later_window():
    dirt = Dirt({}, 9).after(
        [journal(), journal(change(1, 5), table_id=JOINED)], DAILY, SOURCE, [JOINED]
    )
    assert indexes(dirt.due()) == [6, 7, 8]
    assert dirt.occurrences[-1].first == 6
    assert dirt.occurrences[-1].last > 100_000


@pytest.mark.parametrize("every", ["1ns", "1s", "1mo"])
def test_a_change_to_all_of_time_overflows_nothing(every):
    schedule = definition("q", every).schedule(Precision.NS)
    everything = Change(1, CountedRanges.of_ranges(ALL_TIME), MIN_TICKS)
    dirt = Dirt({}, 0).after([journal(everything)], schedule, SOURCE, [JOINED])
    ((first, last),) = Dirt.decode(dirt.encode()).occurrences
    assert schedule.window(first)[0] < 0
    assert last == LAST_INDEX or schedule.ends.at(last) > MAX_TICKS


def test_each_change_is_judged_by_what_had_expired_when_it_was_logged():
    changes = change(1, 3), change(2, 3, 4, 4, 5, expired_before=4 * DAY + 1)
    dirt = Dirt({}, 9).after([journal(*changes)], DAILY, SOURCE, [JOINED])
    assert (indexes(dirt.occurrences), dirt.expired_late_rows) == ([4, 6], 3)


def test_a_row_for_a_window_that_is_yet_to_run_is_not_late_even_if_it_has_expired():
    dirt = Dirt({}, 4).after(
        [journal(change(1, 3, expired_before=8 * DAY))], DAILY, SOURCE, [JOINED]
    )
    assert (indexes(dirt.occurrences), dirt.due(), dirt.expired_late_rows) == ([4], [], 0)


def test_a_row_that_will_be_listed_again_is_not_counted_yet():
    late = journal(change(60, 3), purged_before=8 * DAY)
    dirt = Dirt({}, 9).after([late, journal(table_id=JOINED, offset=50)], DAILY, SOURCE, [JOINED])
    assert (dirt.offsets, dirt.expired_late_rows) == ({7: 50}, 0)
    assert dirt.after([late], DAILY, SOURCE, [JOINED]).expired_late_rows == 1


def test_dirt_is_bounded_and_forgets_no_window():
    days = range(0, 3 * 2 * MAX_RANGES, 3)
    dirt = Dirt({}, 0).after([journal(change(1, *days))], DAILY, SOURCE, [JOINED])
    assert len(dirt.occurrences) == MAX_RANGES
    assert {day + 1 for day in days} <= set(indexes(dirt.occurrences))
    assert not dirt.without([TimeRange(0, days.stop)]).occurrences
