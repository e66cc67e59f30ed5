import pytest

from tests.cluster.harness import wait_for
from tests.faults import history
from tests.faults.nemesis import SPLIT, Fault, Round
from tests.faults.run import Run
from tests.faults.stage import Stage

SHORT_RUN = [
    Round((Fault("datanode", "killed"), Fault("frontend", "killed"))),
    Round((Fault("datanode", "paused"), Fault("confignode", "killed"))),
    SPLIT,
]


@pytest.mark.slow
def test_a_short_fault_run_loses_nothing_and_reads_nothing_stale(tmp_path):
    with Stage(tmp_path) as stage, Run(stage, seed=1) as run:
        for round_ in SHORT_RUN:
            print(run.play(round_))
        assert run.violations() == []


def test_the_fault_run_finds_stale_reads_once_fencing_is_removed(tmp_path):
    with Stage(tmp_path, confignodes=1, is_fenced=False) as stage, Run(stage, seed=1) as run:
        run.nemesis.strike(SPLIT.faults)

        def has_stale_read():
            # Another kind, such as a deleted row that is still there, may be found first.
            found = history.violations([*run.clients.history])
            return any(each.startswith("lost or stale") for each in found)

        assert wait_for(has_stale_read, "a stale read")
