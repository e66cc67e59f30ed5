"""The scheduler follows the wall clock, but not at once when that jumps far ahead."""

import pytest

from kalends_confignode.scheduler.clock import MAX_TRUSTED_JUMP_NS, JumpFilter, Now
from tests.confignode.commands import DAY, HOUR, SECOND

START = 20_000 * DAY


@pytest.fixture
def followed():
    """Gives how much of a step of the wall clock is followed, after some steady time."""
    jumps = JumpFilter(Now(START, 0))
    return lambda step, after: (
        jumps.trusted(Now(START + after + step, after)).wall_ns - (START + after)
    )


def test_a_small_jump_ahead_is_followed_at_once(followed):
    assert followed(MAX_TRUSTED_JUMP_NS, SECOND) == MAX_TRUSTED_JUMP_NS


def test_a_step_back_is_followed_at_once_and_so_is_its_correction(followed):
    assert followed(-DAY, SECOND) == -DAY
    assert followed(0, 2 * SECOND) == 0


@pytest.mark.parametrize(("jump", "probation"), [(HOUR, HOUR), (365 * DAY, DAY)])
def test_a_great_jump_is_followed_only_after_its_own_length_or_a_day(followed, jump, probation):
    assert followed(jump, 0) == 0
    assert followed(jump, probation - 1) == 0
    assert followed(jump, probation) == jump


def test_a_jump_that_is_put_right_is_never_followed_and_shortens_no_later_probation(followed):
    assert followed(365 * DAY, 0) == 0
    assert followed(0, HOUR) == 0
    assert followed(365 * DAY, 2 * DAY) == 0
