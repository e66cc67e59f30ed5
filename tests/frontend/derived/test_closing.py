"""`closed_until` covers only windows whose rows can no longer change."""

import threading

import pytest

from kalends_frontend import commits
from kalends_frontend.derived.triggers.progress import Progress
from tests.cluster.harness import TIMEOUT_S, wait_for

NS_PER_HOUR = 3_600 * 10**9
CLOSED_UNTIL = "SELECT closed_until FROM system.continuous_queries"
METER = "CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT)"


@pytest.fixture
def hours_passed(monkeypatch):
    """A list of hours, by whose sum the clock that closes windows is ahead."""
    passed, steady_now = [], Progress._steady_now
    monkeypatch.setattr(
        Progress, "_steady_now", lambda progress: steady_now(progress) + sum(passed) * NS_PER_HOUR
    )
    return passed


def test_a_window_is_not_shown_as_closed_while_a_repair_from_before_its_deadline_may_commit(
    database, hours_passed, monkeypatch
):
    database.sql(METER)
    database.sql(
        "CREATE CQ bill CLOSE AFTER 1h BEGIN "
        "SELECT sum(kwh) AS kwh INTO monthly FROM meter GROUP BY(1mo), site END"
    )
    database.sql("REFRESH CQ bill FROM '2024-01-01' TO '2024-02-01'")
    has_begun, may_commit, commit = threading.Event(), threading.Event(), commits.commit

    def commit_slowly(*arguments):
        has_begun.set()
        assert may_commit.wait(TIMEOUT_S)
        return commit(*arguments)

    monkeypatch.setattr(commits, "commit", commit_slowly)
    database.sql("INSERT INTO meter VALUES ('2024-01-10', 'a', 1)")
    assert has_begun.wait(TIMEOUT_S)
    hours_passed.append(2)
    shown = database.sql(CLOSED_UNTIL)
    may_commit.set()
    assert shown == [[None]]
    wait_for(lambda: database.sql(CLOSED_UNTIL) == [["2024-02-01T00:00:00Z"]], "January to close")
    assert database.sql("SELECT kwh FROM monthly") == [[1]]


def test_close_after_counts_from_a_backfill_and_again_from_reopen(database, hours_passed):
    def billed_and_adjusted_after_a_reading(day):
        database.sql(f"INSERT INTO meter VALUES ('2024-01-{day}', 'a', 1)")
        database.sql("REFRESH CQ bill")
        return database.sql(
            "SELECT kwh, (SELECT sum(kwh) FROM adjustments('monthly')) FROM monthly"
        )

    database.sql(METER)
    database.sql(
        "CREATE CQ bill CLOSE AFTER 1h BEGIN "
        "SELECT sum(kwh) AS kwh INTO monthly FROM meter GROUP BY(1mo), site END"
    )
    database.sql("REFRESH CQ bill FROM '2024-01-01' TO '2024-02-01'")
    assert billed_and_adjusted_after_a_reading(10) == [[1, None]]
    hours_passed.append(2)
    assert billed_and_adjusted_after_a_reading(11) == [[1, 1]]
    database.sql("REOPEN CQ bill FROM '2024-01-01'")
    assert billed_and_adjusted_after_a_reading(12) == [[3, 0]]
    hours_passed.append(2)
    assert billed_and_adjusted_after_a_reading(13) == [[3, 1]]
