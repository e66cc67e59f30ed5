"""`cpu-only` as Arrow, an hour at a time, for trials whose data would not fit in memory."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

import kalends
from benchmarks.engines.kalends import create_table
from benchmarks.trials.loading import load, readings
from benchmarks.workloads import cpu
from benchmarks.workloads.cpu import FIELDS, HOUR_S, START_S, STEP_S

HOUR_STEPS = HOUR_S // STEP_S


class Fleet:
    """Generates and loads the hosts' rows, and keeps of them only what the answers need."""

    def __init__(self, hosts: int, hours: int, seed: int) -> None:
        self.rows = hosts * hours * HOUR_STEPS
        self.random = np.random.default_rng(seed)
        self.names = [f"host_{n}" for n in range(hosts)]
        self.tags = [cpu.draw_tags(name, self.random) for name in self.names]
        self.user = np.empty((hours * HOUR_STEPS, hosts), np.uint8)
        """This is the field `usage_user`, indexed by step and host."""
        self.sums, self.sums_of_squares = np.zeros((2, len(FIELDS)), np.int64)

    def load(self, db: kalends.Connection) -> None:
        db.query(create_table("cpu", cpu.TAGS, dict.fromkeys(FIELDS, "BIGINT")))
        load(db, "cpu", self._hours())

    def _hours(self) -> Iterator[pa.Table]:
        series = pa.Table.from_pylist(self.tags)
        walks = cpu.walks(HOUR_STEPS, len(series), self.random)
        for first, usage in zip(range(0, len(self.user), HOUR_STEPS), walks, strict=False):
            self.user[first : first + HOUR_STEPS] = usage[0]
            self.sums += usage.sum(axis=(1, 2), dtype=np.int64)
            self.sums_of_squares += np.square(usage, dtype=np.uint16).sum((1, 2), np.int64)
            times_s = START_S + STEP_S * np.arange(first, first + HOUR_STEPS, dtype=np.int64)
            fields = dict(zip(FIELDS, usage.reshape(len(FIELDS), -1), strict=True))
            yield readings(series, times_s, fields)
