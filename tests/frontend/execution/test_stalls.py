"""Who is cut off and when, on a clock that the test moves."""

import threading

import pytest

from kalends.errors import CancelledError
from kalends_common.limits import MIB, Limits
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.stalls import StallMonitor
from tests.cluster.harness import TIMEOUT_S


class Scene:
    def __init__(self):
        self.now_s = 0.0
        self.stalls = StallMonitor(
            Limits(max_stall_ms=30_000, memory_bytes=400 * MIB), lambda: self.now_s
        )

    def stall(self, answer_bytes=0, **options):
        wait = self.stalls.wait(Cancellation(), lambda: None, answer_bytes, **options)
        wait.begin()
        return wait

    def pass_time(self, seconds):
        self.now_s += seconds
        self.stalls.sweep()


def test_only_the_pause_counts_and_not_the_length_of_the_whole_answer():
    scene, hung_up = Scene(), threading.Event()
    waiting = scene.stalls.wait(Cancellation(), hung_up.set, MIB)
    for _ in range(5):
        with waiting:
            scene.pass_time(29)
    with pytest.raises(CancelledError, match="max_stall_ms = 30,000"), waiting:
        scene.pass_time(30)
    assert hung_up.wait(TIMEOUT_S)
    assert waiting.cancellation.is_cancelled


def test_an_idle_cursor_stays_until_its_memory_is_needed():
    scene = Scene()
    cursor = scene.stall(MIB, is_timed=False)
    scene.pass_time(3_600)
    assert not cursor.reason
    scene.stalls.cut_off_answers()
    assert "memory" in cursor.reason


def test_the_longest_stalled_makes_way_and_nobody_within_a_second():
    scene = Scene()
    first, second = scene.stall(), scene.stall()
    scene.pass_time(0.9)
    assert scene.stalls.cut_off_one({first.cancellation, second.cancellation}, "place") is None
    scene.pass_time(0.2)
    assert (
        scene.stalls.cut_off_one({first.cancellation, second.cancellation}, "place")
        is first.cancellation
    )
    assert not second.reason


def test_stalled_answers_keep_a_quarter_of_the_memory_at_most():
    scene = Scene()
    waits = [scene.stall(), *(scene.stall(40 * MIB) for _ in range(4))]
    scene.pass_time(2)
    assert [bool(wait.reason) for wait in waits] == [False, True, True, False, False]
