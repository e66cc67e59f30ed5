"""The simulation passes, and fails as soon as any one safeguard is taken away."""

from dataclasses import replace

import pytest

from kalends_confignode.scheduler import core
from kalends_confignode.scheduler.occurrences import Occurrences
from kalends_confignode.scheduler.refresh_task import RefreshTask
from kalends_confignode.scheduler.task import Task
from kalends_confignode.state import progress
from tests.confignode.simulation import simulate
from tests.simulating import BrokenPromiseError

SEEDS = range(200)


def run_all():
    return sum(map(simulate, SEEDS))


@pytest.mark.slow
def test_no_window_is_skipped_or_out_of_order_and_no_chain_stalls_or_doubles():
    assert run_all() > 24 * len(SEEDS)


def without_check(monkeypatch, field, stored_field):
    """Makes one comparison of `advance` always pass."""
    advance = progress.advance

    def lenient(queries, command):
        stored = getattr(queries[command.cq_id], stored_field)
        return advance(queries, replace(command, **{field: stored}))

    monkeypatch.setattr(progress, "advance", lenient)


def test_it_fails_without_the_token_check(monkeypatch):
    without_check(monkeypatch, "token", "token")
    with pytest.raises(BrokenPromiseError, match="skipped"):
        run_all()


def test_it_fails_without_the_index_check(monkeypatch):
    without_check(monkeypatch, "expected", "next_index")
    with pytest.raises(BrokenPromiseError, match="moved back"):
        run_all()


def test_it_fails_without_the_reconciler(monkeypatch):
    reconcile = Occurrences.reconcile

    def start_new_chains_only(occurrences, stored, changed, tables):
        occurrences._stopped_ids.clear()
        held = {cq_id: task.query.token for cq_id, task in occurrences.tasks.items()}
        new_ids = [id_ for id_ in changed if held.get(id_) != stored[id_].token]
        reconcile(occurrences, stored, new_ids, tables)

    monkeypatch.setattr(Occurrences, "reconcile", start_new_chains_only)
    with pytest.raises(BrokenPromiseError, match="stalled"):
        run_all()


def test_it_fails_if_a_rollup_does_not_wait_for_its_source(monkeypatch):
    monkeypatch.setattr(Task, "must_wait_for", lambda *_: False)
    with pytest.raises(BrokenPromiseError, match="missed its last window"):
        run_all()


def test_it_fails_if_a_change_during_a_repair_is_forgotten(monkeypatch):
    note_change = RefreshTask.note_change

    def only_while_idle(task, change, now):
        return task.queued_ns is None and note_change(task, change, now)

    monkeypatch.setattr(RefreshTask, "note_change", only_while_idle)
    with pytest.raises(BrokenPromiseError, match="never repaired"):
        run_all()


def test_it_fails_if_the_runs_of_one_table_do_not_take_turns(monkeypatch):
    monkeypatch.setattr(core, "_is_turn_over", lambda *_: True)
    with pytest.raises(BrokenPromiseError, match="take turns"):
        run_all()
