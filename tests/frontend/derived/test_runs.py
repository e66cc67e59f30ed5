"""A continuous query's rows are those of the same query run by hand on each window."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

ZONES = ["Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "UTC"]
START = datetime(2023, 12, 1, tzinfo=UTC)

# EVERY, RANGE, and the body's interval.
SCHEDULES = [
    ("1mo", "1mo", "1mo"),
    ("2mo", "2mo", "2mo"),
    ("1mo", "3mo", "1mo"),
    ("1mo", "3mo, 1mo", "1mo"),
    ("1mo3d", "1mo3d", "1mo3d"),
    ("10d", "25d", "7d"),
    ("10d", "15d, 9d", "2d"),
    ("14d", "14d", "5d, 2d"),
]
# What is selected, and what follows the GROUP BY.
BODIES = [
    ("sum(v) AS a, last(v) AS b", ""),
    ("median(v) AS a, count(*) AS b", "HAVING count(*) > 1"),
    ("max(v) AS a, count(*) AS b", "FILL(PREVIOUS)"),
    ("sum(sum(v)) OVER (PARTITION BY site) AS a, count(DISTINCT v) AS b", ""),
]


def write_readings(database, random):
    seconds = (
        int((START + timedelta(hours=random.randrange(7_000))).timestamp()) for _ in range(300)
    )
    lines = (
        f"m,site={random.choice('ab')} v={random.randrange(99)}i {second}" for second in seconds
    )
    database.write("\n".join(lines), precision="s")


def boundary(random):
    """Often a month's end, or an hour that a clock change skips or repeats."""
    return f"2022-{random.choice(['01-31', '03-30', '10-27', '12-10'])} 0{random.randrange(4)}:30"


@pytest.mark.parametrize("seed", range(6))
def test_windows_have_the_edges_of_group_by(database, seed):
    random = Random(seed)
    zone, start = random.choice(ZONES), boundary(random)
    every = random.choice(["1mo", "2mo", "1y", "1mo3d", "1mo90m", "36h"])
    write_readings(database, random)
    body = f"SELECT count(*) AS n INTO t FROM m GROUP BY({every}) FILL(NULL)"
    database.sql(f"CREATE CQ q RESAMPLE BOUNDARY '{start}' BEGIN {body} END", tz=zone)
    windows = database.sql("SELECT start_time, end_time FROM cq_schedule('q', 1, 30)")
    windows = [window for window in windows if window[1] < "2026"]
    first, end = windows[0][0], windows[-1][1]
    database.sql(f"REFRESH CQ q FROM '{first}' TO '{end}'")

    by_hand = f"SELECT count(*) FROM m GROUP BY(['{first}', '{end}'), {every}) FILL(NULL)"
    stored = "SELECT * FROM t ORDER BY time"
    assert database.sql(stored, tz=zone) == database.sql(by_hand, tz=zone)
    assert [row[0] for row in database.sql(stored)] == [window[0] for window in windows]


@pytest.mark.slow
@pytest.mark.parametrize(("every", "range_", "interval"), SCHEDULES)
def test_refreshing_many_windows_is_running_them_in_order(database, every, range_, interval):
    random = Random(every + range_)
    write_readings(database, random)
    schedule = f"RESAMPLE EVERY {every} BOUNDARY '2022-01-15 02:30' RANGE {range_}"
    schedule += f" TIME ZONE '{random.choice(ZONES)}'"
    for number, (items, tail) in enumerate(BODIES):
        for name in (f"together{number}", f"apart{number}"):
            body = f"SELECT {items} INTO {name} FROM m GROUP BY({interval}), site {tail}"
            database.sql(f"CREATE CQ {name} {schedule} BEGIN {body} END")
        windows = database.sql(f"""
            SELECT start_time, start_time + 1ns FROM cq_schedule('apart{number}', 0, 200)
            WHERE start_time BETWEEN '2024-02-01' AND '2024-06-01'
        """)
        for start, just_after in windows:
            database.sql(f"REFRESH CQ apart{number} FROM '{start}' TO '{just_after}'")
        database.sql(f"REFRESH CQ together{number} FROM '{windows[0][0]}' TO '{windows[-1][1]}'")

        rows = "SELECT * FROM {} ORDER BY time, site"
        together = database.sql(rows.format(f"together{number}"))
        assert together == database.sql(rows.format(f"apart{number}"))
        assert together
