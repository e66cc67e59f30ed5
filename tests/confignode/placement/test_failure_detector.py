import pytest

from kalends_confignode.placement.failure_detector import FailureDetector, Health

NAMES = ["a", "b"]


@pytest.fixture
def detector():
    detector = FailureDetector()
    detector.health(NAMES)
    return detector


def after(detector, seconds, hearing=""):
    for _ in range(round(seconds * 4)):
        detector.pass_time(0.25)
        for name in hearing:
            detector.hear(name)
    return detector.health(NAMES)


def test_a_silent_datanode_is_first_unfit_to_take_over_and_then_dead(detector):
    assert after(detector, 5, "ab").steady == {"a", "b"}
    assert after(detector, 2, "a") == Health(live={"a"}, steady={"a"})
    assert after(detector, 1, "a").dead == {"b"}


def test_a_new_leader_trusts_nobody_it_has_not_heard_and_gives_each_time_to_find_it(detector):
    assert after(detector, 4) == Health()
    assert after(detector, 0.5, "a") == Health(dead={"b"}, live={"a"})


def test_a_leader_that_stalled_holds_nobody_dead_for_it(detector):
    after(detector, 5, "ab")
    detector.pass_time(60)
    assert detector.health(NAMES).live == {"a", "b"}


def test_a_datanode_that_keeps_stalling_waits_ever_longer_for_work_until_it_is_forgiven(detector):
    def seconds_to_steady_after_a_stall():
        after(detector, 4)
        return next(n for n in range(100) if after(detector, 1, "a").steady)

    after(detector, 1, "a")
    assert [seconds_to_steady_after_a_stall() for _ in range(6)] == [3, 6, 12, 24, 48, 48]
    after(detector, 120, "a")
    assert seconds_to_steady_after_a_stall() == 3


def test_a_primary_that_stepped_down_is_live_but_not_steady(detector):
    after(detector, 5, "ab")
    detector.suspect("a")
    assert after(detector, 20, "ab") == Health(live={"a", "b"}, steady={"b"})
    assert after(detector, 5, "ab").steady == {"a", "b"}
