"""Scripts of events for the scheduler's occurrences, over the real state machine.

No source is ever polled here, so no refresh starts.
"""

from collections import Counter

import pytest

from kalends.v1.frontend_pb2 import RunProgress
from kalends_common.calendar import Precision
from kalends_common.catalog.continuous import Policy
from kalends_confignode.scheduler.clock import Now
from kalends_confignode.scheduler.core import CancelRun, CommitProgress, Scheduler, StartRun
from kalends_confignode.scheduler.occurrences import MIN_WAIT_NS, RECOMMIT_NS
from kalends_confignode.scheduler.runs import BACKOFF_NS, MAX_RUNS_PER_FRONTEND, RESERVED_RUNS
from kalends_confignode.scheduler.task import Phase
from kalends_confignode.state.progress import AdvanceResult
from tests.confignode.commands import DAY, HOUR, SECOND, definition, instant, revising, table
from tests.confignode.dynamic_tables import add_dynamic_table

JANUARY, FEBRUARY, MARCH, APRIL, MAY = (instant(f"2024-{m:02}-01T00:00:00Z") for m in range(1, 6))


class Script:
    def __init__(self, log):
        self.log, self.core = log, Scheduler()
        self.now = Now(JANUARY, 0)
        self.frontends = ["a", "b"]

    def create(self, name, every="1mo", *offsets, sources=("raw",), **rest):
        """Occurrence 0 is at the start of 2024, and has been run."""
        made = definition(name, every, *offsets, boundary=JANUARY, boundary_explicit=True, **rest)
        return self.log.create_query(made, sources=sources, first_index=1)

    def tick(self, at=None, after=0):
        """`at` steps the wall clock; `after` lets time pass on both clocks."""
        self.now = Now(self.now.wall_ns + after if at is None else at, self.now.steady_ns + after)
        self.core.reconcile(self.log.state, self.now)
        return self.core.tick(self.now, self.frontends)

    def started(self, **when):
        (start,) = self.tick(**when)
        assert isinstance(start, StartRun)
        return start.run

    def succeed(self, run):
        self.core.run_succeeded(run, self.now)
        (commit,) = self.tick()
        return commit.advance

    def commit(self, advance):
        result = self.log.advance(advance)
        self.core.committed(advance, result, self.now)
        return result

    def work_off(self, **when):
        """Lets every run succeed at once. Returns the name and index of each, in order."""
        done, instructions = [], self.tick(**when)
        while instructions:
            for instruction in instructions:
                match instruction:
                    case StartRun(run):
                        done.append((run.task.query.definition.name, run.task.index))
                        self.core.run_succeeded(run, self.now)
                    case CommitProgress(advance):
                        self.commit(advance)
            instructions = self.tick()
        return done

    def keep_alive(self, run, seconds):
        instructions = []
        for _ in range(seconds):
            self.core.run_heard(run, RunProgress(), self.now)
            instructions += self.tick(after=SECOND)
        return instructions

    def wait(self, run, until):
        self.core.run_heard(run, RunProgress(waits_until_ns=until), self.now)
        self.core.run_failed(run, "an upstream window is not due", self.now)

    def change_leader(self):
        self.core = Scheduler()
        self.core.reconcile(self.log.state, self.now)

    def task(self, name):
        return self.core.occurrences.tasks[f"public.{name}"]

    def next_index(self, name):
        return self.log.state.queries[f"public.{name}"].next_index


@pytest.fixture
def script(log):
    return Script(log)


@pytest.mark.parametrize("policy", Policy)
def test_an_occurrence_runs_exactly_at_its_time_and_not_a_tick_before(script, policy):
    script.create("q", policy=policy)
    assert script.tick(at=FEBRUARY - 1) == []
    assert script.core.occurrences.next_due_ns == FEBRUARY
    run = script.started(at=FEBRUARY)
    assert (run.task.planned.start_time, run.task.planned.end_time) == (JANUARY, FEBRUARY)
    assert script.succeed(run).target == 2


@pytest.mark.parametrize("precision", Precision)
def test_windows_are_ticks_and_timeouts_are_milliseconds_in_every_precision(script, precision):
    script.log.create_database("d", precision=precision)
    script.log.create_table(table("raw", "d"))
    made = definition("q", database="d", precision=precision, delay=precision.ticks_per_second)
    script.log.create_query(made, first_index=54 * 12 + 1)
    assert script.tick(at=FEBRUARY + SECOND - 1) == []
    planned = script.started(at=FEBRUARY + SECOND).task.planned
    assert planned.end_time == FEBRUARY // precision.nanos_per_tick
    assert planned.timeout_ms == 29 * 86_400_000


def test_blocked_runs_every_window_of_an_outage_in_order(script):
    script.create("q")
    assert script.work_off(at=MAY) == [("q", 1), ("q", 2), ("q", 3), ("q", 4)]


@pytest.mark.parametrize(("now", "runs"), [(MAY - 1, [1]), (MAY, [1, 4]), (MAY + 1, [1])])
def test_discard_skips_what_is_past_and_keeps_an_occurrence_that_is_exactly_now(script, now, runs):
    script.create("q", policy=Policy.DISCARD)
    assert script.work_off(at=now) == [("q", index) for index in runs]
    assert script.next_index("q") == (4 if now < MAY else 5)


@pytest.mark.parametrize("policy", Policy)
def test_a_clock_stepped_back_neither_repeats_a_window_nor_runs_one_early(script, policy):
    script.create("q", policy=policy)
    run = script.started(at=FEBRUARY)
    script.tick(at=JANUARY - DAY)
    script.commit(script.succeed(run))
    assert script.next_index("q") == 2
    assert script.work_off(at=FEBRUARY) == []
    assert script.work_off(at=MARCH) == [("q", 2)]


def test_a_retry_waits_if_the_clock_has_stepped_back_before_its_occurrence(script):
    script.create("q")
    script.core.run_failed(script.started(at=FEBRUARY), "no", script.now)
    assert script.tick(at=JANUARY, after=20 * SECOND) == []
    assert script.work_off(at=FEBRUARY) == [("q", 1)]


def test_delay_moves_the_clock_and_no_window(script):
    script.create("q", policy=Policy.DISCARD, delay=2 * DAY)
    assert script.tick(at=FEBRUARY + 2 * DAY - 1) == []
    run = script.started(at=MARCH + DAY)
    assert run.task.planned.end_time == FEBRUARY
    assert script.succeed(run).target == 2


@pytest.mark.parametrize(("every", "pause"), [("1mo", 20 * SECOND), ("3s", 3 * SECOND)])
def test_a_failed_run_is_retried_after_a_pause_and_moves_nothing(script, every, pause):
    script.create("q", every)
    script.core.run_failed(script.started(at=FEBRUARY), "the disk is full", script.now)
    assert script.tick(at=MAY, after=pause - 1) == []
    task = script.task("q")
    assert (task.phase, task.last_error) == (Phase.RETRYING, "the disk is full")
    retry = script.started(after=1)
    assert retry.task.index == script.next_index("q") == 1
    script.succeed(retry)
    assert script.task("q").last_error == ""


def test_a_frontend_that_does_not_answer_is_replaced_at_once(script):
    script.create("q")
    first = script.started(at=FEBRUARY)
    script.core.run_unanswered(first, "gone", script.now)
    second = script.started()
    assert second.frontend != first.frontend
    script.core.run_unanswered(second, "gone", script.now)
    assert script.tick(after=BACKOFF_NS - 1) == []
    assert script.started(after=1).task.index == 1


def test_a_run_waits_for_a_frontend(script):
    script.create("q")
    script.frontends = []
    assert script.tick(at=FEBRUARY) == []
    assert script.task("q").phase is Phase.QUEUED
    script.frontends = ["c"]
    assert script.started().frontend == "c"


def test_ten_silent_seconds_move_a_run_elsewhere_and_its_late_report_is_ignored(script):
    script.create("q")
    run = script.started(at=FEBRUARY)
    assert script.tick(after=10 * SECOND - 1) == []
    cancel, start = script.tick(after=1)
    assert cancel == CancelRun(run)
    assert start.run.frontend != run.frontend
    script.core.run_succeeded(run, script.now)
    assert script.tick() == []


@pytest.mark.parametrize(("every_s", "cancelled_after_s"), [(60, 300), (400, 400)])
def test_a_slow_run_is_late_after_its_timeout_and_cancelled_after_five_minutes_at_least(
    script, every_s, cancelled_after_s
):
    script.create("q", f"{every_s}s")
    run = script.started(at=FEBRUARY)
    assert script.keep_alive(run, every_s) == []
    assert script.task("q").phase is Phase.RUNNING
    if cancelled_after_s > every_s:
        assert script.keep_alive(run, cancelled_after_s - every_s) == []
        assert script.task("q").phase is Phase.LATE
    assert script.keep_alive(run, 1) == [CancelRun(run)]
    assert script.started(after=20 * SECOND).task.index == 1


def test_duplicate_callbacks_neither_commit_twice_nor_fork_the_chain(script):
    script.create("q")
    run = script.started(at=MAY)
    advance = script.succeed(run)
    script.core.run_succeeded(run, script.now)
    script.core.run_failed(run, "late", script.now)
    assert script.tick(after=HOUR) == []
    script.commit(advance)
    following = script.started()
    for result in (AdvanceResult.ADVANCED, AdvanceResult.STALE, None):
        script.core.committed(advance, result, script.now)
    assert script.tick(after=SECOND) == []
    assert script.task("q") is following.task


def test_a_commit_of_unknown_outcome_is_sent_again_unchanged(script):
    script.create("q", policy=Policy.DISCARD)
    advance = script.succeed(script.started(at=FEBRUARY))
    script.core.committed(advance, None, script.now)
    assert script.tick(at=MAY, after=RECOMMIT_NS) == [CommitProgress(advance)]


def test_after_a_lost_reply_the_retry_hears_stale_and_the_reconciler_goes_on(script):
    script.create("q")
    advance = script.succeed(script.started(at=MARCH))
    script.log.advance(advance)
    script.core.committed(advance, None, script.now)
    assert script.commit(advance) is AdvanceResult.STALE
    assert script.core.tick(script.now, script.frontends) == []
    assert script.task("q").phase is Phase.STOPPED
    assert script.work_off(after=RECOMMIT_NS) == [("q", 2)]


def test_after_inconsistent_the_chain_starts_again_from_what_is_stored(script):
    script.create("q")
    advance = script.succeed(script.started(at=FEBRUARY))
    script.core.committed(advance, AdvanceResult.INCONSISTENT, script.now)
    assert script.work_off() == [("q", 1)]


def test_a_new_leader_runs_the_open_window_again_and_yields_if_the_old_commit_lands(script):
    script.create("q")
    advance = script.succeed(script.started(at=MARCH))
    script.change_leader()
    again = script.started()
    assert again.task.index == 1
    script.log.advance(advance)
    cancel, start = script.tick()
    assert (cancel, start.run.task.index) == (CancelRun(again), 2)


def test_drop_then_create_under_one_name_cancels_the_old_run_and_ignores_its_report(script):
    script.create("q")
    old = script.started(at=FEBRUARY)
    script.log.drop_query("q")
    new = script.create("q")
    cancel, start = script.tick()
    assert (cancel, start.run.task.query.token) == (CancelRun(old), new.token)
    script.core.run_succeeded(old, script.now)
    assert script.tick() == []
    assert script.next_index("q") == 1


def test_a_dropped_query_leaves_no_task(script):
    script.create("q")
    advance = script.succeed(script.started(at=MAY))
    script.log.drop_query("q")
    assert script.commit(advance) is AdvanceResult.MISSING
    assert (script.tick(), script.core.occurrences.tasks) == ([], {})


def test_a_year_waits_for_its_december_and_for_decembers_delay(script):
    script.create("month", delay=2 * DAY)
    script.create("a year", "1y", sources=["month_out"])
    new_year = instant("2025-01-01T00:00:00Z")
    assert script.work_off(at=new_year) == [("month", index) for index in range(1, 12)]
    assert script.task("a year").phase is Phase.WAITING
    assert script.work_off(at=new_year + 2 * DAY) == [("month", 12), ("a year", 1)]


def test_a_year_waits_for_its_december_through_a_dynamic_table(script):
    script.create("month", delay=DAY)
    add_dynamic_table(script.log, "between", "month_out")
    script.create("a year", "1y", sources=["between"])
    new_year = instant("2025-01-01T00:00:00Z")
    assert ("a year", 1) not in script.work_off(at=new_year)
    assert script.work_off(at=new_year + DAY) == [("month", 12), ("a year", 1)]


def test_a_delayed_rollup_waits_for_a_due_occurrence_that_writes_into_its_window(script):
    script.create("day", "1d", "2d", "1d")
    script.create("a month", delay=DAY, sources=["day_out"])
    done = script.work_off(at=FEBRUARY + 10 * DAY)
    assert done.index(("day", 32)) < done.index(("a month", 1)) < done.index(("day", 35))


def test_a_rollup_stops_waiting_when_its_upstream_query_is_dropped(script):
    script.create("month", delay=DAY)
    script.create("reader", sources=["raw", "month_out"])
    assert script.work_off(at=FEBRUARY) == []
    script.log.drop_query("month")
    assert script.work_off() == [("reader", 1)]


def test_a_stuck_query_and_a_long_backlog_starve_no_other(script):
    script.create("stuck")
    stuck = script.started(at=FEBRUARY)
    script.create("backlog", "1h")
    script.create("other")
    done = script.work_off()
    assert done.index(("other", 1)) < 2
    assert (len(done), stuck.task.phase) == (31 * 24 + 1, Phase.RUNNING)


@pytest.mark.slow
def test_ten_thousand_due_queries_start_only_a_few_at_a_time_and_all_run(script):
    for number in range(10_000):
        script.create(f"q{number}")
    first = [start.run for start in script.tick(at=FEBRUARY)]
    most = MAX_RUNS_PER_FRONTEND - RESERVED_RUNS
    assert Counter(run.frontend for run in first) == dict.fromkeys("ab", most)
    for run in first:
        script.core.run_succeeded(run, script.now)
    script.work_off()
    assert {query.next_index for query in script.log.state.queries.values()} == {2}


def test_a_schedule_that_runs_out_of_time_says_so_and_disturbs_no_other(script):
    script.create("centuries", "100y")
    script.create("reader", "50y", sources=["centuries_out"])
    done = script.work_off(at=instant("2190-01-01T00:00:00Z"))
    assert ("reader", 3) in done
    task = script.task("centuries")
    assert (task.phase, task.index) == (Phase.UNSCHEDULABLE, 2)
    assert "outside the range" in task.last_error


def test_a_run_that_is_told_to_wait_is_no_failure_and_is_tried_again_at_that_time(script):
    script.create("q", "1h")
    script.core.run_failed(script.started(at=JANUARY + HOUR), "no", script.now)
    script.wait(script.started(after=20 * SECOND), FEBRUARY)
    task = script.task("q")
    assert (task.phase, task.last_error, task.failures) == (Phase.WAITING, "", 1)
    assert task.runnable_ns == FEBRUARY
    assert script.tick(after=FEBRUARY - script.now.wall_ns - 1) == []
    run = script.started(after=1)
    assert script.keep_alive(run, 2) == []
    assert task.phase is Phase.RUNNING


def test_a_wait_for_a_time_that_has_passed_does_not_spin(script):
    script.create("q")
    script.wait(script.started(at=FEBRUARY), JANUARY)
    assert script.tick() == []
    assert script.started(after=MIN_WAIT_NS).task.index == 1


def test_discard_skips_no_occurrence_that_fell_due_during_a_wait(script):
    script.create("q", "1h", policy=Policy.DISCARD)
    script.wait(script.started(at=JANUARY + HOUR), JANUARY + DAY)
    assert script.work_off(at=JANUARY + DAY + SECOND) == [("q", n) for n in range(1, 25)]
    assert script.work_off(at=JANUARY + 2 * DAY + SECOND) == [("q", 25)]
    assert script.next_index("q") == 49


def test_a_wait_ends_when_the_upstream_query_is_dropped(script):
    script.create("month")
    script.create("day", "1d", sources=["month_out"])
    script.wait(script.started(at=JANUARY + DAY), FEBRUARY)
    script.log.drop_query("month")
    assert script.work_off() == [("day", 1)]
    assert script.work_off(at=JANUARY + 2 * DAY) == [("day", 2)]


def test_a_run_of_an_old_body_gives_way_to_one_with_the_revision(script):
    query = script.create("q")
    old = script.started(at=FEBRUARY)
    script.log.apply(revise_query=revising("public.q", query.token, query.source_ids))
    cancel, start = script.tick()
    assert (cancel, len(start.run.task.query.revisions)) == (CancelRun(old), 1)
