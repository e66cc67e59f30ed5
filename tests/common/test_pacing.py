import itertools
import threading

import pytest

from kalends_common import pacing
from kalends_common.pacing import MAX_PAUSE_S, MAX_TURN_S, ForegroundStatement, ScanPacer, Turns


class Time:
    """A clock that moves only when told to, and a statement's lock that never comes free."""

    now_s = 0.0

    def locked(self):
        return True

    def acquire(self, timeout):
        self.now_s += timeout
        return False

    def begin_statement(self):
        with ForegroundStatement():
            pass
        ForegroundStatement.latest.running = self

    def pause_s(self, scan):
        before_s = self.now_s
        scan.maybe_pause()
        return self.now_s - before_s


@pytest.fixture
def time(monkeypatch):
    time = Time()
    monkeypatch.setattr(pacing, "monotonic", lambda: time.now_s)
    monkeypatch.setattr(ForegroundStatement, "latest", None)
    return time


@pytest.mark.parametrize(("lead_s", "pause_s"), [(0.004, 0.004), (60, MAX_PAUSE_S)])
def test_a_scan_pauses_once_and_for_no_longer_than_its_lead(time, lead_s, pause_s):
    scan = ScanPacer()
    time.now_s += lead_s
    time.begin_statement()
    assert time.pause_s(scan) == pytest.approx(pause_s)
    time.now_s += pause_s
    assert time.pause_s(scan) == 0


def test_a_scan_does_not_wait_for_the_statement_that_began_it(time):
    time.begin_statement()
    time.now_s += 0.001
    assert time.pause_s(ScanPacer()) == 0


def test_a_scan_keeps_a_quarter_of_its_time_however_many_statements_come(time):
    scan, paused_s, steps, step_s = ScanPacer(), 0.0, 10_000, 0.0001
    for _ in range(steps):
        time.now_s += step_s
        time.begin_statement()
        paused_s += time.pause_s(scan)
    assert paused_s == pytest.approx(3 * steps * step_s, rel=0.05)


def test_a_scan_goes_on_as_soon_as_the_statement_ends(time, monkeypatch):
    monkeypatch.setattr(pacing, "MAX_PAUSE_S", 3_600)
    other, looked = threading.Thread(target=ScanPacer().maybe_pause, daemon=True), threading.Event()
    time.now_s += 3_600
    with ForegroundStatement():
        monkeypatch.setattr(pacing, "monotonic", lambda: looked.set() or time.now_s)
        other.start()
        assert looked.wait(60)
        assert other.is_alive()
    other.join(60)
    assert not other.is_alive()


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
