"""Scripts of polls and reports for the scheduler's refreshes, over the real state machine."""

import itertools
from collections import Counter

import pytest

from kalends.v1.frontend_pb2 import RunProgress, Standing
from kalends_common.calendar import MAX_TICKS, Duration
from kalends_common.catalog.kinds import PartRole
from kalends_common.derived.journals import EXACT_CHANGES
from kalends_confignode.scheduler.clock import Now
from kalends_confignode.scheduler.core import (
    OCCURRENCE_TURN_NS,
    REFRESH_TURN_NS,
    CancelRun,
    Scheduler,
    StartRun,
)
from kalends_confignode.scheduler.refresh_task import (
    RESUME_AFTER_NS,
    RefreshTask,
    TableChange,
    TableCommit,
)
from kalends_confignode.scheduler.refreshes import RaiseHold
from kalends_confignode.scheduler.runs import MAX_RUNS_PER_FRONTEND, RESERVED_RUNS
from kalends_confignode.scheduler.task import Task
from kalends_confignode.state.progress import Advance
from tests.confignode.commands import DAY, HOUR, SECOND, definition, part, revising, table
from tests.confignode.dynamic_tables import add_dynamic_table

TODAY = 100
"""The day that is open. Occurrence `n` has day `n - 1`."""
POLL_NS = SECOND // 5


class Script:
    def __init__(self, log):
        self.log, self.core, self.ns, self.wall_ns = log, Scheduler(), DAY, TODAY * DAY
        self.frontends = ["one", "two"]

    @property
    def now(self):
        return Now(self.wall_ns, self.ns)

    def query(self, name, source="raw", **options):
        made = definition(name, "1d", **options)
        return self.log.create_query(made, into=name, sources=[source], first_index=TODAY + 1)

    def task(self, name):
        return self.core.refreshes.tasks[self.log.table(name).id]

    def instructions(self, after_ns=0):
        self.ns += after_ns
        self.core.reconcile(self.log.state, self.now)
        return self.core.tick(self.now, self.frontends)

    def started(self, after_ns=0):
        return [each.run for each in self.instructions(after_ns) if isinstance(each, StartRun)]

    def tick(self, after_ns=0):
        """Returns the refreshes that start, by their tables' names."""
        return {run.task.table.name: run for run in self.started(after_ns)}

    def write(self, day, name="raw"):
        self.core.polled([TableChange(self.log.table(name).id, 1, int(day * DAY), 1)], self.now)

    def commit(self, name, region_id=1, *, is_unfinished):
        event = TableCommit(self.log.table(name).id, region_id, is_unfinished)
        self.core.polled([event], self.now)

    def finish(self, run, **standing):
        self.core.run_heard(run, RunProgress(standing=Standing(**standing)), self.now)
        self.core.run_succeeded(run, self.now)

    def settle(self, **standing):
        """Makes the first poll, and finishes the refreshes that it brings."""
        self.tick()
        self.core.polled([TableChange(id_, 1) for id_ in self.log.state.tables], self.now)
        while runs := self.tick():
            for run in runs.values():
                self.finish(run, **standing)
        assert not self.tick(5 * SECOND)

    def advance(self, name):
        query = self.log.state.queries[f"public.{name}"]
        index = query.next_index
        self.log.advance(Advance(query.definition.id, query.token, index, index + 1, 0))

    def set_ttl(self, days):
        retention = {"ttl_ticks": days * DAY}
        self.log.apply(set_retention={"table_id": self.log.table("raw").id, "retention": retention})

    def holds_after(self, run, needed):
        self.finish(run, needed_from={self.log.table("raw").id: needed})
        return [each.held_from for each in self.instructions() if isinstance(each, RaiseHold)]


@pytest.fixture
def script(log):
    return Script(log)


def test_a_new_leader_refreshes_every_table_once_it_has_polled_their_sources(script):
    script.query("q")
    script.query("frozen", ignore_late_data=True)
    add_dynamic_table(script.log, "d")
    assert not script.tick()
    script.write(TODAY)
    assert set(script.tick()) == {"q", "frozen", "d"}


def test_only_a_late_row_brings_a_repair(script):
    script.query("q")
    script.query("frozen", ignore_late_data=True)
    script.settle()
    script.write(TODAY)
    assert not script.tick(SECOND)
    script.write(TODAY - 1)
    assert set(script.tick()) == {"q"}


def test_a_write_to_the_open_window_is_looked_at_once_the_schedule_has_passed_it(script):
    script.query("q")
    script.settle()
    script.write(TODAY)
    script.advance("q")
    script.finish(script.tick()["q"], first_dirty=TODAY + 2)
    assert not script.tick(SECOND)
    script.advance("q")
    assert "q" in script.tick()


def test_steady_writes_are_noted_before_the_journal_blurs_them(script):
    script.query("q")
    script.settle()
    refreshed = []
    for _ in range(EXACT_CHANGES):
        script.write(TODAY)
        for run in script.tick(SECOND).values():
            script.finish(run)
            refreshed.append(run)
    assert len(refreshed) == 2


def test_a_change_during_a_refresh_brings_another_and_never_two_at_once(script):
    script.query("q")
    script.settle()
    script.write(1)
    run = script.tick()["q"]
    script.write(1)
    assert not script.tick(SECOND)
    script.finish(run)
    assert "q" in script.tick(2 * SECOND)


def test_upstream_goes_first_and_a_busy_one_starves_nobody(script):
    script.query("q")
    add_dynamic_table(script.log, "d", source="q")
    script.settle()
    script.write(1)
    script.write(1, "q")
    runs = script.tick()
    assert set(runs) == {"q"}
    script.write(1)
    script.finish(runs["q"])
    assert set(script.tick(SECOND)) == {"q", "d"}


def test_under_steady_writes_a_dynamic_table_is_fresh_with_few_refreshes(script):
    add_dynamic_table(script.log, "d")
    script.settle()
    began, running = [], None
    for _ in range(300):
        script.write(TODAY)
        if running and script.ns >= began[-1] + SECOND // 2:
            script.finish(running)
            running = None
        if run := script.tick(POLL_NS).get("d"):
            running = run
            began.append(script.ns)
    gaps = [later - earlier for earlier, later in itertools.pairwise(began)]
    assert 2 * SECOND < min(gaps) <= max(gaps) < 4 * SECOND


def test_a_dynamic_tables_lag_runs_from_the_first_change_that_it_lacks(script):
    add_dynamic_table(script.log, "d")
    script.settle()
    task = script.task("d")
    assert task.lag_ns(script.now) == 0
    script.write(TODAY)
    script.core.run_failed(script.tick()["d"], "broken", script.now)
    run = script.tick(3 * SECOND)["d"]
    script.write(TODAY)
    script.tick(SECOND)
    script.tick(2 * SECOND)
    assert task.lag_ns(script.now) == 6 * SECOND
    script.finish(run)
    assert task.lag_ns(script.now) == 3 * SECOND
    script.finish(script.tick(5 * SECOND)["d"])
    assert task.lag_ns(script.now) == 0


def test_a_dynamic_table_that_is_being_filled_is_left_alone_for_a_while(script):
    add_dynamic_table(script.log, "d", is_filled=False)
    script.settle()
    assert "d" in script.tick(5 * SECOND)


def test_a_failure_is_tried_again_ever_less_often(script):
    script.query("q")
    script.settle()
    script.write(1)
    tries = 0
    for _ in range(120):
        if run := script.tick(SECOND).get("q"):
            script.core.run_failed(run, "broken", script.now)
            tries += 1
    assert 8 <= tries <= 12
    task = script.task("q")
    assert task.last_error == "broken"
    script.finish(script.tick(20 * SECOND)["q"])
    assert (task.last_error, script.tick(SECOND)) == ("", {})


def test_a_silent_frontends_refresh_goes_to_another_and_its_late_report_is_ignored(script):
    script.query("q")
    script.settle()
    script.write(1)
    first = script.tick()["q"]
    cancel, start = script.instructions(10 * SECOND)
    assert cancel == CancelRun(first)
    assert start.run.frontend != first.frontend
    script.finish(first, dirty_windows=9)
    assert first.task.queued_ns is not None
    assert first.task.standing.dirty_windows == 0


def test_a_drop_cancels_the_refresh(script):
    script.query("q")
    script.settle()
    script.write(1)
    run = script.tick()["q"]
    script.log.drop_query("q")
    assert script.instructions() == [CancelRun(run)]
    assert not script.core.refreshes.tasks


def test_a_hold_rises_to_the_least_that_any_query_needs_and_only_in_steps(script):
    script.query("a")
    script.query("b")
    add_dynamic_table(script.log, "d")
    script.settle()
    raw_id = script.log.table("raw").id
    script.set_ttl(16)
    holds_after = script.holds_after
    runs = script.tick()
    assert holds_after(runs["a"], 9 * DAY) == []
    assert holds_after(runs["b"], 7 * DAY) == [7 * DAY]
    version = script.log.table("raw").version
    script.log.apply(
        raise_hold={"table_id": raw_id, "table_version": version, "held_from": 7 * DAY}
    )
    script.finish(runs["d"])
    runs = script.tick()
    assert holds_after(runs["b"], 8 * DAY - 1) == []
    assert holds_after(runs["a"], 9 * DAY) == []
    script.finish(runs["d"])
    runs = script.tick(2 * HOUR)
    assert set(runs) == {"a", "b", "d"}
    assert holds_after(runs["b"], 8 * DAY) == [8 * DAY]
    assert holds_after(runs["a"], 2 * DAY) == [2 * DAY], "It falls if the watermark does."


def test_a_dynamic_table_that_copies_expired_rows_keeps_its_sources_hold(script):
    script.query("q")
    add_dynamic_table(script.log, "d")
    script.set_ttl(16)
    raw_id = script.log.table("raw").id
    script.settle(needed_from={raw_id: 9 * DAY})
    script.write(1)
    before = script.tick()
    script.log.add_parts("d", part(table("last"), PartRole.LAST_EXPIRED_ROWS, raw_id))
    assert not script.tick()
    script.finish(before["d"], needed_from={raw_id: 9 * DAY})
    script.finish(before["q"], needed_from={raw_id: 9 * DAY})
    instructions = script.instructions(5 * SECOND)
    runs = {each.run.task.table.name: each.run for each in instructions}
    assert script.holds_after(runs["q"], 9 * DAY) == [], "What d said before is void."
    assert script.holds_after(runs["d"], 3 * DAY) == [3 * DAY]


def test_a_revision_or_a_new_part_brings_a_refresh(script):
    query = script.query("q")
    script.settle()
    script.log.add_parts("q", part(table("periods"), PartRole.PERIODS))
    script.finish(script.tick()["q"])
    script.log.apply(revise_query=revising("public.q", query.token, query.source_ids))
    assert len(script.tick()["q"].task.query.revisions) == 1


@pytest.mark.parametrize(
    ("lookahead", "day", "is_late"),
    [(DAY // 2, TODAY + 0.25, True), (DAY // 2, TODAY + 0.5, False), (MAX_TICKS, 9_999, True)],
)
def test_a_change_within_the_lookahead_is_late(script, lookahead, day, is_late):
    script.query("q")
    script.settle(lookahead={script.log.table("raw").id: lookahead})
    script.write(day)
    assert bool(script.tick()) is is_late


def test_a_change_during_a_refresh_is_judged_by_the_lookahead_that_it_reports(script):
    script.query("q")
    script.settle()
    script.write(1)
    run = script.tick()["q"]
    script.write(TODAY)
    script.finish(run, lookahead={script.log.table("raw").id: HOUR})
    assert "q" in script.tick(SECOND)


def test_a_table_is_refreshed_at_the_time_that_it_asks_for(script):
    script.query("q")
    add_dynamic_table(script.log, "d")
    script.settle(wake_ns=TODAY * DAY + HOUR)
    script.wall_ns += HOUR - 1
    assert not script.tick()
    script.wall_ns += 1
    runs = script.tick()
    assert set(runs) == {"q", "d"}
    for run in runs.values():
        script.finish(run)
    assert not script.tick(DAY)


def test_under_close_after_a_refresh_follows_each_window(script):
    script.query("closing", close_after=Duration(days=3))
    script.query("open")
    script.settle()
    script.advance("closing")
    script.advance("open")
    assert set(script.tick()) == {"closing"}


def test_unfinished_work_is_resumed_after_a_silence_until_every_region_has_finished(script):
    script.query("q")
    script.settle()
    script.commit("q", 1, is_unfinished=True)
    assert not script.tick(RESUME_AFTER_NS - 1)
    script.commit("q", 2, is_unfinished=True)
    for region_id in (1, 2):
        assert not script.tick(RESUME_AFTER_NS - 1)
        script.finish(script.tick(1)["q"])
        script.finish(script.tick(RESUME_AFTER_NS)["q"])
        script.commit("q", region_id, is_unfinished=False)
    assert not script.tick(DAY)


def test_unfinished_work_does_not_wait_for_a_long_freshness(script):
    add_dynamic_table(script.log, "d", freshness_ms=3_600_000)
    script.settle()
    script.write(1)
    script.commit("d", is_unfinished=True)
    assert not script.tick()
    assert "d" in script.tick(RESUME_AFTER_NS)


def test_an_idle_table_with_a_ttl_on_its_source_is_left_alone_unless_its_frontend_is_old(script):
    add_dynamic_table(script.log, "d")
    script.set_ttl(30)
    script.settle()
    assert not script.tick(HOUR)
    script.core.run_succeeded(script.tick(HOUR)["d"], script.now)  # It reports no standing.
    assert "d" in script.tick(5 * SECOND)


def test_a_tick_looks_only_at_the_tables_whose_sources_have_changed(script, monkeypatch):
    for number in range(20):
        script.log.create_table(table(f"s{number}"))
        add_dynamic_table(script.log, f"d{number}", f"s{number}")
    script.settle()
    reviewed = []
    monkeypatch.setattr(RefreshTask, "due_ns", lambda task, _: reviewed.append(task.table.name))
    script.write(1, "s7")
    script.log.create_table(table("unrelated"))
    script.tick(SECOND)
    script.tick(SECOND)
    assert reviewed == ["d7"]


def test_an_occurrence_waits_for_a_short_repair_and_not_for_a_long_one(script):
    script.query("short")
    script.query("long")
    script.settle()
    script.write(1)
    repairs = script.tick()
    script.wall_ns += DAY
    assert not script.started(REFRESH_TURN_NS - 1)
    script.finish(repairs["short"])
    assert [run.task.query.definition.name for run in script.started()] == ["short"]
    assert [run.task.query.definition.name for run in script.started(1)] == ["long"]


def test_a_repair_waits_for_a_short_occurrence_and_not_for_a_long_one(script):
    script.query("long")
    script.query("short")
    script.settle()
    script.wall_ns += DAY
    long, short = script.started()
    script.write(1)
    assert not script.tick()
    script.finish(short)
    script.finish(script.tick()["short"])
    script.core.run_heard(long, RunProgress(), Now(script.wall_ns, script.ns + SECOND))
    assert not script.tick(OCCURRENCE_TURN_NS - 1)
    assert set(script.tick(1)) == {"long"}


@pytest.mark.parametrize("first", [Task, RefreshTask])
def test_neither_occurrences_nor_refreshes_can_take_all_of_a_frontends_runs(script, first):
    script.frontends = ["one"]
    script.log.create_table(table("busy"))
    for number in range(MAX_RUNS_PER_FRONTEND):
        script.query(f"q{number}")
        add_dynamic_table(script.log, f"d{number}", "busy")
    script.settle()
    runs = []
    for kind in (first, *{Task, RefreshTask} - {first}):
        if kind is Task:
            script.wall_ns += DAY
        else:
            script.write(1, "busy")
        runs += script.started()
    kinds = Counter(type(run.task) for run in runs)
    assert (len(runs), kinds[first]) == (MAX_RUNS_PER_FRONTEND, len(runs) - RESERVED_RUNS)
