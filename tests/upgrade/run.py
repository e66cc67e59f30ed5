"""The rolling upgrade: `python -m tests.upgrade.run`.

Builds two revisions, starts a cluster on the older, and replaces its nodes one at a time in a
seeded order: up, back, and up again. Meanwhile clients write, delete and read, continuous queries
run, and subscribers follow. If only the newer schedules by calendar days, the barrier is tried too.
"""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kalends_cli.local.layout import ROLES
from tests.upgrade import calendar_days, releases
from tests.upgrade.mixed_cluster import MixedCluster
from tests.upgrade.workload import Workload

_SHOWN_VIOLATIONS = 20


class Run:
    def __init__(self, cluster, workload, older, newer, seed):
        self._cluster, self._workload = cluster, workload
        self._older, self._newer = older, newer
        self._random, self._began_s = random.Random(seed), time.monotonic()
        self._has_barrier = (
            older.max_duration_encoding < calendar_days.ENCODING <= newer.max_duration_encoding
        )

    def play(self, *, is_short):
        """A short one takes back one config node and not every node, and waits for no snapshot."""
        everyone = self._cluster.names(*ROLES)
        self._roll(everyone, self._newer)
        returning = [self._any("confignode")] if is_short else everyone
        self._roll(returning, self._older)
        self._roll(returning, self._newer)
        if self._has_barrier:
            self._pass_the_barrier(is_short)

    def _roll(self, names, release):
        order = self._random.sample(names, len(names))
        # The barrier ignores datanodes, so it holds to the very end only if another node is last.
        while order[-1] in self._cluster.names("datanode"):
            order.insert(0, order.pop())
        for name in order:
            self._replace(name, release)
            if self._has_barrier and calendar_days.too_old(self._cluster):
                calendar_days.check_refused(self._cluster)
                self._tell("EVERY 1cd is refused")

    def _pass_the_barrier(self, is_short):
        calendar_days.use(self._cluster)
        self._tell("EVERY 1cd has run")
        self._keep_out(self._any("frontend"))
        self._keep_out(self._any("confignode"))
        if not is_short:
            name = self._any("confignode")
            calendar_days.move_into_snapshot(self._cluster, name)
            self._tell(f"{name} has the query in its snapshot")
            self._keep_out(name)
        self._replace(self._any("datanode"), self._older)  # It is only ever given instants.

    def _replace(self, name, release):
        self._cluster.replace(name, release)
        self._workload.go_on()
        self._tell(f"{name} runs the {'older' if release is self._older else 'newer'} release")

    def _keep_out(self, name):
        calendar_days.check_kept_out(self._cluster, name, self._older)
        self._workload.go_on()
        self._tell(f"{name} cannot go back, and says why")

    def _any(self, role):
        return self._random.choice(self._cluster.names(role))

    def _tell(self, what):
        print(f"{time.monotonic() - self._began_s:6.1f} s  {what}", flush=True)


def upgrade(folder, older, newer, seed, *, is_short, shares_packages):
    """The promises that were broken between those two revisions."""
    commits = {"older": releases.commit_of(older), "newer": releases.commit_of(newer)}
    older, newer = (
        releases.build(commit, folder / name, shares_packages=shares_packages)
        for name, commit in commits.items()
    )
    print(f"From {older.commit[:12]} to {newer.commit[:12]}, with seed {seed}.", flush=True)
    with MixedCluster(folder / "cluster", older) as cluster, Workload(cluster, seed) as workload:
        Run(cluster, workload, older, newer, seed).play(is_short=is_short)
        violations = workload.violations()
    counts = Counter(each.kind for each in workload.clients.history)
    print(
        *(f"{counts[kind]:,} {kind}s," for kind in ("write", "delete", "read")),
        f"{len(workload.windows):,} windows, {workload.derived.changes_received:,} changes.",
    )
    return violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--older", help="by default, the commit before duration encoding 2")
    parser.add_argument("--newer", default="HEAD")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="roll only one config node back")
    parser.add_argument(
        "--share-packages", action="store_true", help="use this environment's libraries for both"
    )
    flags = parser.parse_args()
    if not (older := flags.older or releases.before_version_2()):
        parser.error("This history lacks the commit before duration encoding 2. Give --older.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it stops its nodes.
    folder = Path(tempfile.mkdtemp(prefix="kalends-upgrade-")).resolve()
    print(f"Unless the run passes, its logs and data stay in {folder}.", flush=True)
    how = {"is_short": flags.short, "shares_packages": flags.share_packages}
    violations = upgrade(folder, older, flags.newer, flags.seed, **how)
    print(f"{len(violations):,} violations.", *violations[:_SHOWN_VIOLATIONS], sep="\n  ")
    if violations:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
