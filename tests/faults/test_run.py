from functools import partial

import pytest

from tests.cluster.harness import wait_for
from tests.faults import history
from tests.faults.altered_node import AFTER_A_DECISION, IN_A_BACKFILL
from tests.faults.clients import Clients
from tests.faults.nemesis import SPLIT, Fault, Nemesis, Round
from tests.faults.run import Run, create_tables
from tests.faults.stage import Stage

SHORT_RUN = [
    Round((Fault("frontend", "killed", halt=AFTER_A_DECISION), Fault("datanode", "killed"))),
    Round((Fault("datanode", "paused"), Fault("confignode", "killed"))),
    SPLIT,
]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_short_fault_run_loses_nothing_and_reads_nothing_stale(tmp_path):
    with Stage(tmp_path) as stage, Run(stage, seed=1) as run:
        for round_ in SHORT_RUN:
            print(run.play(round_))
        assert run.violations() == []


def test_the_fault_run_finds_stale_reads_once_fencing_is_removed(tmp_path):
    with (
        Stage(tmp_path, confignodes=1, defects=["unfenced"]) as stage,
        Clients(stage, 1, create_tables(stage)) as clients,
    ):
        wait_for(lambda: clients.first_ok_since("write", 0), "the first write")
        Nemesis(stage, clients).strike(SPLIT.faults)

        def has_stale_read():
            # Another kind, such as a deleted row that is still there, may be found first.
            found = history.violations([*clients.history])
            return any(each.startswith("lost or stale") for each in found)

        assert wait_for(has_stale_read, "a stale read")


def wait_for_verdicts(run, *verdicts):
    """Waits until the billing clients have seen a violation that begins with each of these."""

    def is_found(verdict):
        return any(each.startswith(verdict) for each in run.billing.violations())

    for verdict in verdicts:
        wait_for(partial(is_found, verdict), verdict, timeout_s=200)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_fault_run_finds_torn_reads_and_closed_rows_that_change(tmp_path):
    defects = ["torn-reads", "closed-rows-change"]
    with Stage(tmp_path, confignodes=1, defects=defects) as stage, Run(stage, seed=1) as run:
        wait_for_verdicts(
            run,
            *(f"part of a commit: {table}" for table in ("first_runs", "rated", "accounts")),
            *(f"closed, yet changed: closed_by_{way}" for way in ("hand", "clock")),
        )


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_fault_run_finds_abandoned_backfills_lost_adjustments_and_repeated_rows(tmp_path):
    defects = ["backfills-abandoned", "adjustments-lost", "cursors-ignored"]
    with Stage(tmp_path, confignodes=1, defects=defects) as stage, Run(stage, seed=1) as run:
        run.billing.patience_s = 5
        wait_for(lambda: run.billing.counts["reads of closed windows"] > 50, "closed windows")
        run.play(Round((Fault("frontend", "killed", halt=IN_A_BACKFILL),), lasts_s=1))
        wait_for_verdicts(run, "abandoned")
        found = "\n".join(run.violations(timeout_s=5))
    assert "plus its adjustments differs" in found
    assert "lost or repeated" in found
