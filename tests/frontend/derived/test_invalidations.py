"""Which windows a change makes dirty, at the edges that the model test does not reach."""

from random import Random

import pyarrow as pa
import pytest

from kalends.errors import UnavailableError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Precision
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.types import STRING
from kalends_common.plan.expressions import Ref
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.engine import invalidations
from kalends_frontend.derived.reach.scopes import Keys
from kalends_frontend.derived.reach.windows import EVERY_OCCURRENCE, Windows
from kalends_frontend.derived.triggers import progress
from kalends_frontend.derived.triggers.schedule import Runs
from tests.confignode.commands import definition

DAY_S = 86_400
SITE = Ref("site", STRING)
TABLE = "CREATE TABLE m (time TIMESTAMP, site STRING TAG, v BIGINT)"


@pytest.fixture
def without_upkeep(monkeypatch):
    """Keeps the leader from repairing, so that changes pile up until a REFRESH."""

    def fail(_):
        raise UnavailableError("The test holds this repair back.")

    monkeypatch.setattr(Runs, "keep_up", fail)


def values(database):
    return [v for (v,) in database.sql("SELECT v FROM t ORDER BY time, site")]


@pytest.mark.parametrize("every", ["1ns", "1s", "1mo"])
def test_all_of_time_is_every_window_and_back(every):
    windows = Windows(definition("q", every).schedule(Precision.NS))
    assert windows.holding(ALL_TIME) == list(EVERY_OCCURRENCE)
    assert windows.spans(EVERY_OCCURRENCE) == list(ALL_TIME)


@pytest.mark.parametrize("every", ["1s", "1mo"])
@pytest.mark.parametrize("instant", [MIN_TICKS + 1, MAX_TICKS - 1])
def test_the_window_at_an_end_of_time_holds_that_end(every, instant):
    windows = Windows(definition("q", every).schedule(Precision.NS))
    (span,) = windows.spans(windows.holding([TimeRange(instant, instant)]))
    assert MIN_TICKS <= span.first <= instant <= span.last <= MAX_TICKS


@pytest.mark.parametrize(
    "rows",
    [
        "m",
        "(SELECT time, site, sum(v) OVER (PARTITION BY site ORDER BY time DESC) AS v FROM m)",
        "(SELECT time - 1h AS time, site, v FROM m)",
    ],
)
def test_rows_near_both_ends_of_time_overflow_nothing(database, rows):
    database.sql(TABLE)
    database.sql(f"CREATE CQ q BEGIN SELECT sum(v) AS v INTO t FROM {rows} GROUP BY(1mo), site END")
    database.sql(
        "INSERT INTO m VALUES "
        "('1677-10-02', 'a', 1), ('2024-01-10', 'b', 2), ('2262-04-11', 'c', 3)"
    )
    database.sql("REFRESH CQ q")
    assert values(database) == [1, 2]
    database.sql("DELETE FROM m")
    database.sql("REFRESH CQ q")
    assert values(database) == []


@pytest.mark.usefixtures("without_upkeep")
def test_each_change_is_judged_by_what_had_expired_when_it_was_logged(database):
    database.sql(TABLE)
    ((now,),) = database.sql("SELECT now()")
    database.sql(
        f"CREATE CQ q RESAMPLE EVERY 10d BOUNDARY '{now}' "
        "BEGIN SELECT sum(v) AS v INTO t FROM m GROUP BY site END"
    )
    database.sql("INSERT INTO m VALUES (now() - 19d, 'a', 1), (now() - 12d, 'a', 2)")
    database.sql("ALTER TABLE m SET (ttl = 15d)")
    database.sql("INSERT INTO m VALUES (now() - 12d, 'b', 10), (now() - 5d, 'b', 20)")
    database.sql("REFRESH CQ q")
    assert database.sql("SELECT v FROM t WHERE site = 'a'") == [[3]]
    assert values(database)[-1] == 20
    assert database.sql("SELECT expired_late_rows FROM system.continuous_queries") == [[1]]


@pytest.mark.usefixtures("without_upkeep")
def test_more_dirty_windows_than_can_be_listed_are_all_repaired(database, monkeypatch):
    monkeypatch.setattr(progress, "_MAX_DIRTY_RANGES", 3)
    monkeypatch.setattr(progress, "_MAX_BOXES", 2)
    database.sql(TABLE)
    database.sql("CREATE CQ q BEGIN SELECT sum(v) AS v INTO t FROM m GROUP BY(1d), site END")
    database.sql("REFRESH CQ q FROM '1970-01-01' TO '1971-01-01'")
    lines = (f"m,site=s{n % 5} v={n}i {3 * n * DAY_S}" for n in range(20))
    database.write("\n".join(lines), precision="s")
    database.sql("REFRESH CQ q")
    assert values(database) == list(range(20))


def cells(boxes):
    """Lists each time and site in some boxes, as often as it is in one."""
    return [
        (time, site)
        for box in boxes
        for first, last in box.times
        for time in range(first, last + 1)
        for site in (box.keys.columns[SITE].to_pylist() if box.keys.columns else "abc")
    ]


@pytest.mark.parametrize("max_boxes", [1, 3, 100])
def test_pending_boxes_are_bounded_and_forget_no_key(max_boxes):
    chance = Random(max_boxes)
    for _ in range(30):
        boxes = []
        for first in chance.choices(range(40), k=8):
            sites = chance.sample("abc", chance.choice([0, 1, 1, 2]))
            keys = Keys({SITE: pa.array(sites)} if sites else {})
            boxes.append(Box([TimeRange(first, first + chance.randrange(6))], keys))
        merged = invalidations.disjoint(boxes, max_boxes)
        covered = cells(merged)
        assert len(merged) <= max_boxes
        assert len(covered) == len(set(covered))
        assert set(covered) >= set(cells(boxes))
        if max_boxes == 100:
            assert set(covered) == set(cells(boxes))
