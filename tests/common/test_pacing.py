import threading

import pytest

from kalends_common import pacing
from kalends_common.pacing import MAX_PAUSE_S, ForegroundStatement, ScanPacer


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
