"""The fault run: `python -m tests.faults.run --faults 200`.

Three config nodes, three datanodes and two frontends are killed, paused and cut off, under writes,
retries, deletes, reads, continuous queries, dynamic tables and their subscribers. Rollups that are
spread over the regions are backfilled, closed and reopened. Then the whole history is checked.

A seed repeats the faults; the machine decides how they fall among the requests.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from tests.cluster.harness import TIMEOUT_S, wait_for
from tests.faults import history, nemesis
from tests.faults.altered_node import DEFECTS
from tests.faults.billing import CLOSED_TABLES, Billing
from tests.faults.clients import Clients
from tests.faults.derived import Derived, lasting
from tests.faults.stage import Stage

RESUME_WITHIN_S = 10

_SHOWN_VIOLATIONS = 20
_TABLES = {
    "readings": "site STRING TAG",
    "usage": "site STRING TAG, id STRING, PRIMARY KEY (site, time, id)",
    "ledger": "site STRING",
}


def create_tables(stage):
    """Creates the tables that `Clients` writes, and returns their names."""
    for name, columns in _TABLES.items():
        stage.database().sql(
            f"CREATE TABLE {name} (time TIMESTAMP, batch BIGINT, v BIGINT, {columns})"
        )
    return list(_TABLES)


class Run:
    def __init__(self, stage, seed):
        self._stage, self._seed = stage, seed
        self.resumed_s = defaultdict(list)
        """How long writes took to resume, by what befell a primary and whether it was alone."""

    def __enter__(self):
        tables = create_tables(self._stage)
        with ExitStack() as held:
            self.billing = held.enter_context(Billing(self._stage, self._seed))
            self.derived = held.enter_context(Derived(self._stage, tables, CLOSED_TABLES))
            self.clients = held.enter_context(Clients(self._stage, self._seed, tables))
            wait_for(lambda: self.clients.first_ok_since("write", 0), "the first write")
            self.nemesis = nemesis.Nemesis(self._stage, self.clients)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def play(self, round_):
        """Returns a line that tells of it."""
        victims, struck_s = self.nemesis.strike(round_.faults)
        told = ", ".join(
            f"{name} {fault.kind} {fault.halt or ''}".strip()
            for name, fault in zip(victims, round_.faults, strict=True)
        )
        if round_.lasts_s is None:
            resumed_s = self.nemesis.outlast(struck_s)
            for fault in (fault for fault in round_.faults if fault.role == "datanode"):
                company = "alone" if len(victims) == 1 else "with other nodes"
                self.resumed_s[f"{fault.kind}, {company}"].append(resumed_s)
            told += f"; writes resumed in {resumed_s:.1f} s"
        else:
            time.sleep(round_.lasts_s)
            told += f"; mended after {round_.lasts_s:.1f} s"
        self.nemesis.mend()
        return f"{struck_s:.3f}  {told}"

    def violations(self, timeout_s=TIMEOUT_S):
        """Stops the clients, and gives the derived tables so long to catch up."""
        self.billing.finish()
        self.clients.finish()
        self._wait_for_the_schedule()
        return [
            *history.violations(self.clients.history),
            *self.billing.violations(),
            *lasting(self.billing.differences, timeout_s),
            *self.derived.violations(timeout_s),
            *self._stage.bugs(),
        ]

    def _wait_for_the_schedule(self):
        """Waits until the windows up to now have run, for as long as more of them do."""
        db, until = self._stage.database(), time.time()

        def earliest_run():
            return db.sql("SELECT epoch(min(next_run)) FROM system.continuous_queries")[0][0]

        while (last := earliest_run()) < until:
            wait_for(lambda: earliest_run() > last, "the schedule to move on")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only-kills", action="store_true")
    parser.add_argument(
        "--defect", action="append", choices=DEFECTS, default=[], help="show that a check can fail"
    )
    flags = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="kalends-faults-"))
    print(f"Unless the run passes, its logs and data stay in {folder}.")
    with Stage(folder, defects=flags.defect) as stage, Run(stage, flags.seed) as run:
        for round_ in nemesis.rounds(flags.seed, flags.faults, only_kills=flags.only_kills):
            print(run.play(round_), flush=True)
        violations = run.violations()
    _report(run, violations)
    alone_s = [s for what, times_s in run.resumed_s.items() if "alone" in what for s in times_s]
    if violations or max(alone_s, default=0) > RESUME_WITHIN_S:
        return 1
    shutil.rmtree(folder)
    return 0


def _report(run, violations):
    counts = Counter((each.kind, each.outcome) for each in run.clients.history)
    print()
    for kind in ("write", "retry", "delete", "read", "flush"):
        print(f"{kind}:", ", ".join(f"{counts[kind, o]:,} {o.value}" for o in history.Outcome))
    print(f"changes received by subscribers: {run.derived.changes_received:,}")
    print(f"adjustments received by subscribers: {run.derived.count_received('adjustments'):,}")
    for what, count in sorted(run.billing.counts.items()):
        print(f"{what}: {count:,}")
    print(f"\nWrites resumed, against {RESUME_WITHIN_S} s for a primary struck alone:")
    for what, times_s in sorted(run.resumed_s.items()):
        median_s = statistics.median(times_s)
        print(f"  {what}: median {median_s:.1f} s, worst {max(times_s):.1f} s, of {len(times_s)}")
    print(f"\n{len(violations):,} violations.", *violations[:_SHOWN_VIOLATIONS], sep="\n  ")


if __name__ == "__main__":
    sys.exit(main())
