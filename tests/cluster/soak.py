"""Continuous queries under a failing leader: `python -m tests.cluster.soak --rounds 50`.

Three real config nodes run `EVERY 1s` queries. Each round kills, pauses or cuts off their leader,
waits for work to resume under another, and undoes the fault. In the end, each target must equal
its query run as a batch.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kalends.errors import UnavailableError
from tests.cluster.harness import TIMEOUT_S, wait_for
from tests.faults.stage import Stage

RESUME_WITHIN_S = 5

# A query's target, and what it selects and groups by. The last has overlapping windows.
QUERIES = {
    "by_site": ("", "count(*) AS n, sum(v) AS total", ", site"),
    "overall": ("", "min(v) AS least, max(v) AS most", ""),
    "overlapping": ("RANGE 3s", "sum(v) AS total", ", site"),
}


class Soak:
    def __init__(self, folder: Path):
        self._folder = folder

    def __enter__(self):
        with ExitStack() as held:
            self._cluster = held.enter_context(Stage(self._folder, datanodes=1, frontends=1))
            self._db = self._cluster.database()
            self._db.sql("CREATE TABLE readings (time TIMESTAMP, site STRING TAG, v BIGINT)")
            self._written_to_s = int(time.time())
            self._write_ahead()
            for target, (resample, columns, keys) in QUERIES.items():
                self._db.sql(
                    f"CREATE CQ fill_{target} RESAMPLE EVERY 1s {resample} BEGIN "
                    f"SELECT {columns} INTO {target} FROM readings GROUP BY(1s){keys} END"
                )
            self._first_s = int(time.time()) + 1
            self._wait_for_window(self._first_s)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    def rounds(self, count):
        """Yields each round's fault, its victim, and the seconds until work resumed."""
        faults = itertools.cycle([self._killed, self._paused, self._cut_off])
        for fault in itertools.islice(faults, count):
            self._write_ahead()
            leader = wait_for(self._leader, "a leader, with every node up")
            with fault(leader):
                struck = time.time()
                # A leader that is cut off may yet run one occurrence, but cannot move past it.
                self._wait_for_window(int(struck) + 1)
                resumed_s = time.time() - struck
            yield fault.__name__.strip("_").replace("_", " "), leader, resumed_s

    def check(self):
        end_s = int(time.time())
        self._wait_for_window(end_s)
        between = f"time >= to_timestamp({self._first_s}) AND time < to_timestamp({end_s})"
        for target, (_, columns, keys) in QUERIES.items():
            names = ", ".join(column.split()[-1] for column in columns.split(", "))
            order = f"ORDER BY time{keys}"
            stored = self._db.sql(
                f"SELECT time{keys}, {names} FROM {target} WHERE {between} {order}"
            )
            batch = self._db.sql(
                f"SELECT time{keys}, {columns} FROM readings WHERE {between} "
                f"GROUP BY(1s){keys} {order}"
            )
            assert len({row[0] for row in batch}) == end_s - self._first_s
            assert stored == batch, f"{target} differs from its query"

    @contextmanager
    def _killed(self, name):
        self._cluster.kill(name)
        yield
        self._cluster.start(name)

    @contextmanager
    def _paused(self, name):
        self._cluster.pause(name)
        yield
        self._cluster.resume(name)

    @contextmanager
    def _cut_off(self, name):
        """From its peers only: it can still reach the frontend, and may think that it leads."""
        relays = self._cluster.relays
        lost_before = relays.bytes_lost
        relays.cut(name, self._cluster.names("confignode"))
        yield
        assert relays.bytes_lost > lost_before, "the config nodes bypass the relays"
        relays.heal()

    def _write_ahead(self):
        """Rows for longer than a round can take, so that none arrives after its window closed."""
        until_s = int(time.time()) + 4 * TIMEOUT_S
        lines = [
            f"readings,site={site} v={(ms * 31 + ord(site)) % 997}i {ms}"
            for ms in range(self._written_to_s * 1_000, until_s * 1_000, 500)
            for site in "ab"
        ]
        if lines:
            self._db.write("\n".join(lines), precision="ms")
        self._written_to_s = until_s

    def _leader(self):
        try:
            nodes = self._db.sql("SELECT name, state, is_leader FROM system.nodes")
        except UnavailableError:
            return None
        if all(state == "up" for _, state, _ in nodes):
            return next((name for name, _, leads in nodes if leads), None)
        return None

    def _wait_for_window(self, start_s):
        for target in QUERIES:
            query = f"SELECT time FROM {target} WHERE time >= to_timestamp({start_s})"
            wait_for(lambda query=query: self._db.sql(query), f"{target} to be written")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    count, times_s = parser.parse_args().rounds, []
    with tempfile.TemporaryDirectory() as folder, Soak(Path(folder)) as soak:
        for number, (fault, leader, resumed_s) in enumerate(soak.rounds(count), 1):
            print(f"{number:3}  {leader} {fault:8} resumed in {resumed_s:.1f} s", flush=True)
            times_s.append(resumed_s)
        soak.check()
    slow = sum(resumed_s > RESUME_WITHIN_S for resumed_s in times_s)
    print(
        f"Every target equals its query. Work resumed in {statistics.median(times_s):.1f} s "
        f"(median) and {max(times_s):.1f} s (worst); {slow} of {count} rounds took over "
        f"{RESUME_WITHIN_S} s."
    )
    return 1 if slow else 0


if __name__ == "__main__":
    sys.exit(main())
