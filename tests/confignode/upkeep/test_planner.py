"""Scripts of news and reports, against the planner and a real state."""

import itertools

import pytest

from kalends.v1.frontend_pb2 import Standing
from kalends_common.calendar import MIN_TICKS
from kalends_common.derived.journals import EXACT_CHANGES
from kalends_confignode.scheduler.task import Now
from kalends_confignode.state.progress import Advance
from kalends_confignode.upkeep.charge import POLL_NS, News
from kalends_confignode.upkeep.core import Cancel, Planner, RaiseHold, Start
from tests.confignode.commands import DAY, SECOND, definition
from tests.confignode.dynamic_tables import add_dynamic_table

TODAY = 100
"""The day that is open. Occurrence `n` has day `n - 1`."""


class Script:
    def __init__(self, log):
        self.log, self.core, self.ns = log, Planner(), DAY
        self.frontends = ["one", "two"]

    @property
    def now(self):
        return Now(TODAY * DAY, self.ns)

    def query(self, name, source="raw", **options):
        made = definition(name, "1d", **options)
        self.log.create_query(made, into=name, sources=[source], first_index=TODAY + 1)

    def instructions(self, after_ns=0):
        self.ns += after_ns
        self.core.reconcile(self.log.state.catalog(), self.now)
        self.core.follow(self.log.state.queries)
        return self.core.tick(self.now, self.frontends)

    def tick(self, after_ns=0):
        """The visits that start, by their tables' names."""
        starts = (each for each in self.instructions(after_ns) if isinstance(each, Start))
        return {start.visit.charge.table.name: start.visit for start in starts}

    def write(self, day, name="raw"):
        self.core.hear([News(self.log.table(name).id, 1, day * DAY, 1)])

    def finish(self, visit, **standing):
        self.core.visit_heard(visit, Standing(**standing), self.now)
        self.core.visit_succeeded(visit, self.now)

    def settle(self):
        """The first poll, and the visits that it brings."""
        self.tick()
        self.core.hear([News(id_, 1, MIN_TICKS, 0) for id_ in self.core.source_ids])
        while visits := self.tick():
            for visit in visits.values():
                self.finish(visit)
        assert not self.tick(5 * SECOND)

    def advance(self, name):
        query = self.log.state.queries[f"public.{name}"]
        index = query.next_index
        self.log.advance(Advance(query.definition.id, query.token, index, index + 1, 0))


@pytest.fixture
def script(log):
    return Script(log)


def test_a_new_leader_visits_every_table_once_it_watches_their_sources(script):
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
    visited = []
    for _ in range(EXACT_CHANGES):
        script.write(TODAY)
        for visit in script.tick(SECOND).values():
            script.finish(visit)
            visited.append(visit)
    assert len(visited) == 2


def test_a_change_during_a_visit_brings_another_and_never_two_at_once(script):
    script.query("q")
    script.settle()
    script.write(1)
    visit = script.tick()["q"]
    script.write(1)
    assert not script.tick(SECOND)
    script.finish(visit)
    assert "q" in script.tick(2 * SECOND)


def test_upstream_goes_first_and_a_busy_one_starves_nobody(script):
    script.query("q")
    add_dynamic_table(script.log, "d", source="q")
    script.settle()
    script.write(1)
    script.write(1, "q")
    visits = script.tick()
    assert set(visits) == {"q"}
    script.write(1)
    script.finish(visits["q"])
    assert set(script.tick(SECOND)) == {"q", "d"}


def test_under_steady_writes_a_dynamic_table_is_fresh_with_few_visits(script):
    add_dynamic_table(script.log, "d")
    script.settle()
    began, running = [], None
    for _ in range(300):
        script.write(TODAY)
        if running and script.ns >= began[-1] + SECOND // 2:
            script.finish(running)
            running = None
        if visit := script.tick(POLL_NS).get("d"):
            running = visit
            began.append(script.ns)
    gaps = [later - earlier for earlier, later in itertools.pairwise(began)]
    assert 2 * SECOND < min(gaps) <= max(gaps) < 4 * SECOND


def test_a_dynamic_tables_lag_runs_from_the_first_change_that_it_lacks(script):
    add_dynamic_table(script.log, "d")
    script.settle()
    (charge,) = script.core.charges.values()
    assert charge.lag_ns(script.now) == 0
    script.write(TODAY)
    script.core.visit_failed(script.tick()["d"], "broken", script.now)
    visit = script.tick(3 * SECOND)["d"]
    script.write(TODAY)
    script.tick(SECOND)
    script.tick(2 * SECOND)
    assert charge.lag_ns(script.now) == 6 * SECOND
    script.finish(visit)
    assert charge.lag_ns(script.now) == 2 * SECOND
    script.finish(script.tick(5 * SECOND)["d"])
    assert charge.lag_ns(script.now) == 0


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
        if visit := script.tick(SECOND).get("q"):
            script.core.visit_failed(visit, "broken", script.now)
            tries += 1
    assert 8 <= tries <= 12
    (charge,) = script.core.charges.values()
    assert charge.last_error == "broken"
    script.finish(script.tick(20 * SECOND)["q"])
    assert (charge.last_error, script.tick(SECOND)) == ("", {})


def test_a_silent_frontends_visit_goes_to_another_and_its_late_report_is_ignored(script):
    script.query("q")
    script.settle()
    script.write(1)
    first = script.tick()["q"]
    cancel, start = script.instructions(10 * SECOND)
    assert cancel == Cancel(first)
    assert start.visit.frontend != first.frontend
    script.finish(first, dirty_windows=9)
    assert first.charge.ready_ns is not None
    assert first.charge.standing.dirty_windows == 0


def test_a_drop_cancels_the_visit_and_ends_the_polling(script):
    script.query("q")
    script.settle()
    script.write(1)
    visit = script.tick()["q"]
    script.log.drop_query("q")
    assert script.instructions() == [Cancel(visit)]
    assert not script.core.source_ids


def test_a_hold_rises_to_the_least_that_any_query_needs_and_only_in_steps(script):
    script.query("a")
    script.query("b")
    add_dynamic_table(script.log, "d")
    script.settle()
    raw_id = script.log.table("raw").id
    script.log.apply(set_retention={"table_id": raw_id, "retention": {"ttl_ticks": 16 * DAY}})

    def holds_after(visit, needed):
        script.finish(visit, needed_from={raw_id: needed})
        return [each.held_from for each in script.instructions() if isinstance(each, RaiseHold)]

    visits = script.tick()
    assert holds_after(visits["a"], 9 * DAY) == []
    assert holds_after(visits["b"], 7 * DAY) == [7 * DAY]
    version = script.log.table("raw").version
    script.log.apply(
        raise_hold={"table_id": raw_id, "table_version": version, "held_from": 7 * DAY}
    )
    script.finish(visits["d"])
    visits = script.tick()
    assert holds_after(visits["b"], 8 * DAY - 1) == []
    assert holds_after(visits["a"], 9 * DAY) == []
    script.finish(visits["d"])
    visits = script.tick(60 * SECOND)
    assert set(visits) == {"a", "b", "d"}
    assert holds_after(visits["b"], 8 * DAY) == [8 * DAY]
    assert holds_after(visits["a"], 2 * DAY) == [2 * DAY], "It falls if the watermark does."
