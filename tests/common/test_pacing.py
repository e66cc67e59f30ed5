import itertools
import threading

import pytest

from kalends_common import pacing
from kalends_common.pacing import MAX_TURN_S, Turns


class Time:
    """A clock that moves only when told to."""

    now_s = 0.0


@pytest.fixture
def time(monkeypatch):
    time = Time()
    monkeypatch.setattr(pacing, "monotonic", lambda: time.now_s)
    return time


def busy_process(monkeypatch):
    """Makes the process seem busy, and returns an event that is set once a job is waiting."""
    is_waiting, cpu_s = threading.Event(), itertools.count()

    def process_time():
        if (used_s := next(cpu_s)) > 2:
            is_waiting.set()
        return used_s

    monkeypatch.setattr(pacing, "process_time", process_time)
    return is_waiting


def next_job(turns):
    """Runs a job on another thread, and returns an event that is set when it starts."""
    has_started = threading.Event()

    def run():
        with turns.turn():
            has_started.set()

    threading.Thread(target=run, daemon=True).start()
    return has_started


def test_a_job_waits_for_the_one_before_it_to_end(time, monkeypatch):
    turns, is_waiting = Turns(), busy_process(monkeypatch)
    with turns.turn():
        has_started = next_job(turns)
        assert is_waiting.wait(60)
        assert not has_started.is_set()
    assert has_started.wait(60)


def test_a_long_job_holds_up_no_other(time, monkeypatch):
    turns, is_waiting = Turns(), busy_process(monkeypatch)
    with turns.turn():
        has_started = next_job(turns)
        assert is_waiting.wait(60)
        time.now_s += MAX_TURN_S
        assert has_started.wait(60)


def test_nor_does_one_that_leaves_the_process_idle(time, monkeypatch):
    monkeypatch.setattr(pacing, "process_time", lambda: 0.0)
    turns = Turns()
    with turns.turn():
        assert next_job(turns).wait(60)
