import signal

import pytest

from kalends_cli.terminal import interruption


@pytest.fixture(autouse=True)
def _interruptible():
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in numbers}
    interruption.raise_on_signals()
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def test_a_postponed_step_finishes_before_the_interruption_and_there_is_only_one():
    steps = []

    @interruption.postponed()
    def step():
        signal.raise_signal(signal.SIGTERM)
        steps.append("finished")

    with pytest.raises(interruption.Interrupted):
        step()
    step()
    assert steps == ["finished", "finished"]
