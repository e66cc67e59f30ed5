"""The rolling upgrade: `python -m tests.upgrade.run`.

Builds two revisions, starts a cluster on the older, and replaces its nodes one at a time in a
seeded order: up, back, and up again. Meanwhile clients write, delete and read, continuous queries
run, and subscribers follow. Derived tables that the older made are changed and checked on the way.
If the newer has a higher cluster version, its rise is tried too.
"""

import argparse
import itertools
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kalends_cli.local.layout import ROLES
from tests.upgrade import declared_keys, releases
from tests.upgrade.mixed_cluster import MixedCluster
from tests.upgrade.stored_rollups import StoredRollups
from tests.upgrade.workload import Workload

_SHOWN_VIOLATIONS = 20


class Run:
    def __init__(self, cluster, workload, older, newer, seed):
        self._cluster, self._workload = cluster, workload
        self._older, self._newer = older, newer
        self._random, self._began_s = random.Random(seed), time.monotonic()
        self._can_rise = older.cluster_version < declared_keys.VERSION <= newer.cluster_version
        self._rollups = StoredRollups(cluster.connect())
        self._clients = itertools.cycle([cluster.connect(n) for n in cluster.names("frontend")])

    def play(self, *, is_short):
        """A short one takes back one node of each role, and waits for no snapshot."""
        everyone = self._cluster.names(*ROLES)
        returning = [self._any(role) for role in ROLES] if is_short else everyone
        if self._can_rise:
            declared_keys.store_a_tie(self._cluster)
        self._roll(everyone, self._newer, holder=self._random.choice(returning))
        self._check_refused()
        self._rollups.add_tables(next(self._clients))
        self._roll(returning, self._older)
        self._roll(returning, self._newer)
        if self._can_rise:
            self._pass_the_rise(is_short)

    def _roll(self, names, release, holder=None):
        """The holder keeps the cluster version as it is, so that the way back stays open."""
        hold = {"KALENDS_MAX_CLUSTER_VERSION": str(self._older.cluster_version)}
        for name in self._random.sample(names, len(names)):
            self._cluster.replace(name, release, **(hold if name == holder else {}))
            self._workload.go_on()
            if name in self._cluster.names("frontend"):
                self._rollups.change_and_check(next(self._clients))
            self._tell(f"{name} runs the {'older' if release is self._older else 'newer'} release")
            if self._older in self._cluster.releases.values():
                self._check_refused()
        self._rollups.change_and_check(next(self._clients))

    def _check_refused(self):
        if self._can_rise:
            declared_keys.check_refused(self._cluster, self._newer)

    def _pass_the_rise(self, is_short):
        declared_keys.use(self._cluster)
        declared_keys.check_tie_is_broken_anew(self._cluster)
        self._tell("the cluster version has risen, and declared keys work")
        self._rollups.check_what_the_rise_brings(next(self._clients))
        self._tell("an old target has been closed, adjusted, reopened and given a new body")
        for role in ROLES:
            self._keep_out(self._any(role))
        if not is_short:
            name = self._any("confignode")
            declared_keys.move_into_snapshot(self._cluster, name)
            self._tell(f"{name} has the version in its snapshot")
            self._keep_out(name)
        declared_keys.check_whole(self._cluster)

    def _keep_out(self, name):
        declared_keys.check_kept_out(self._cluster, name, self._older)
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
    parser.add_argument("--older", default=releases.FORMAT_1)
    parser.add_argument("--newer", default="HEAD")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--short", action="store_true", help="roll only one node of each role back")
    parser.add_argument(
        "--share-packages", action="store_true", help="use this environment's libraries for both"
    )
    flags = parser.parse_args()
    if not releases.is_in_history(flags.older):
        parser.error(f"This history lacks {flags.older}. Fetch it, or give another --older.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it stops its nodes.
    folder = Path(tempfile.mkdtemp(prefix="kalends-upgrade-")).resolve()
    print(f"Unless the run passes, its logs and data stay in {folder}.", flush=True)
    how = {"is_short": flags.short, "shares_packages": flags.share_packages}
    violations = upgrade(folder, flags.older, flags.newer, flags.seed, **how)
    print(f"{len(violations):,} violations.", *violations[:_SHOWN_VIOLATIONS], sep="\n  ")
    if violations:
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
