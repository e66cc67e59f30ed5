"""The fault run's clients and derived tables, held to a stricter promise: no error at all."""

import time
from contextlib import ExitStack, suppress

from tests.cluster.harness import wait_for
from tests.faults import history
from tests.faults.clients import Clients
from tests.faults.derived import Derived

_EVERY_S = 2
# Each run writes one row, and no repair can hide that it did not.
_ROLL_CALL = (
    f"CREATE CQ roll_call RESAMPLE EVERY {_EVERY_S}s LATE DATA IGNORE "
    "BEGIN SELECT count(*) AS n INTO windows FROM readings END"
)


class Workload:
    def __init__(self, cluster, seed):
        self._cluster, self._seed = cluster, seed

    def __enter__(self):
        self._db = db = self._cluster.connect()
        db.sql("CREATE TABLE readings (time TIMESTAMP, site STRING TAG, batch BIGINT, v BIGINT)")
        db.sql(_ROLL_CALL)
        self._began_s = int(time.time())
        with ExitStack() as held:
            self.derived = held.enter_context(Derived(self._cluster))
            self.clients = held.enter_context(Clients(self._cluster, self._seed))
            self.go_on()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def go_on(self):
        """Until the cluster, as it is now, has served a write and a read, and fed a subscriber."""
        since_s, received = time.monotonic(), self.derived.changes_received
        for kind in ("write", "read"):
            wait_for(lambda kind=kind: self.clients.first_ok_since(kind, since_s), f"a {kind}")
        wait_for(lambda: self.derived.changes_received > received, "a change")

    def violations(self):
        self.clients.finish()
        return [
            *history.violations(self.clients.history),
            *self._missed_windows(),
            *self._repeated_windows(),
            *self.derived.violations(),
            *self._cluster.errors,
            *self._cluster.bugs(),
        ]

    def _repeated_windows(self):
        """A window that ran again would have counted the rows that came late, or were deleted."""
        changed = self._db.sql("SELECT DISTINCT time FROM changes('windows') WHERE op <> '+I'")
        return [f"the window from {start} was run again" for (start,) in changed]

    def _missed_windows(self):
        first_s = self._began_s - self._began_s % _EVERY_S
        self.windows = range(first_s, int(time.time()), _EVERY_S)

        def missed():
            run = {int(start_s) for (start_s,) in self._db.sql("SELECT epoch(time) FROM windows")}
            return sorted(set(self.windows) - run)

        with suppress(AssertionError):
            wait_for(lambda: not missed(), "every window")
        return [f"the window from {start_s} was never run" for start_s in missed()]
