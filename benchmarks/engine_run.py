"""One engine's part in a comparison: its server, and its figures so far."""

import gc
import math
import time
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks import BenchmarkError, answers, runs
from benchmarks.client import Request, connected
from benchmarks.engines import Engine
from benchmarks.figures import Load, Timing
from benchmarks.questions import Question
from benchmarks.runs import Run
from benchmarks.server import Server
from benchmarks.workloads.feed import Feed

_LOAD_PARTS = 10
# Sooner than any of the servers closes a connection that is not used.
_MAX_UNUSED_S = 30


class EngineRun:
    """Loads one engine with a workload, times its queries, and checks every answer."""

    def __init__(self, engine: Engine, feed: Feed, home: Path) -> None:
        self.engine, self._feed, self._home = engine, feed, home
        self.timings: dict[str, Timing | None] = {}
        self.faults: dict[str, str] = {}
        self._running, self._connection = ExitStack(), ExitStack()
        self._server: Server | None = None
        self._used_s: float | None = None

    def load(self) -> Load:
        """Writes the whole workload, checks that no row was lost, and returns what that cost."""
        engine, workload = self.engine, self._feed.workload
        requests, server = engine.writes(self._feed), self.server()
        engine.create(server, workload)
        server.wait_until_idle()
        cpu_before_s, started_s = server.cpu_s(), time.perf_counter()
        times_s = engine.load(server, self._home, requests)
        rows_per_s = workload.rows / (time.perf_counter() - started_s)
        engine.flush(server, self._home, workload.table)
        server.wait_until_idle()
        cpu_s, peak_memory_bytes = server.cpu_s() - cpu_before_s, server.peak_memory_bytes()
        proofs = self.asked(workload.proofs)
        self.checked(proofs, [self.run(engine.ask(proof)) for proof in proofs])
        self.stop()
        size_bytes = stored_bytes(self._home / "data", engine.scratch)
        per_value = size_bytes / workload.values
        parts = _part_speeds(requests, times_s, workload.rows)
        return Load(rows_per_s, cpu_s, peak_memory_bytes, size_bytes, per_value, parts)

    def server(self) -> Server:
        """Returns the engine's server, and starts it first if it is stopped."""
        if self._server is None:
            self._server = self._running.enter_context(self.engine.serve(self._home))
            self._server.wait_until_idle()
        return self._server

    def stop(self) -> None:
        self._server = self._used_s = None
        with self._running:
            self._connection.close()

    def run(self, requests: Sequence[Request]) -> Run:
        if self._used_s is None or time.monotonic() - self._used_s > _MAX_UNUSED_S:
            self._connection.close()
            self._send = self._connection.enter_context(connected(self.server().address))
        done = runs.once(self._send, requests)
        self._used_s = time.monotonic()
        return done

    def asked(self, questions: Sequence[Question]) -> list[Question]:
        """Returns the questions as this engine is asked them: each, or its nearest equivalent."""
        return list(filter(None, map(self.engine.nearest, questions)))

    def checked(self, questions: Iterable[Question], done: Sequence[Run]) -> list[float]:
        """Checks each run's answer, and returns the runs' times. A repeated answer is read once."""
        # Parsing makes millions of lists and no cycles, and the collector would treble its time.
        gc.disable()
        try:
            pairs = zip(questions, (tuple(run.bodies) for run in done), strict=False)
            for question, bodies in dict.fromkeys(pairs):
                what = f"{self.engine.name} to {question}"
                try:
                    found = self.engine.read(question, bodies)
                except (ValueError, LookupError, TypeError) as error:
                    raise BenchmarkError(f"UNREADABLE ANSWER from {what}: {error!r}") from error
                right = self._feed.workload.answer(question)
                answers.check(found, right, what, self.engine.order(question))
        finally:
            gc.enable()
        return [run.elapsed_s for run in done]


def stored_bytes(folder: Path, scratch: Collection[str] = ()) -> int:
    """Returns the size of every file in a folder, less the holes of any that was only reserved."""
    kept = set(folder.iterdir()) - {path for pattern in scratch for path in folder.glob(pattern)}
    files = (path.stat() for top in kept for path in (top, *top.rglob("*")) if path.is_file())
    return sum(min(file.st_size, file.st_blocks * 512) for file in files)


def _part_speeds(requests: Sequence[Request], times_s: Sequence[float], rows: int) -> list[float]:
    """Returns the rows a second in each part of a load, taking a request's rows from its size."""
    sizes = [len(each.body) for each in requests]
    step = math.ceil(len(requests) / _LOAD_PARTS)
    parts = (slice(start, start + step) for start in range(0, len(sizes), step))
    return [rows * sum(sizes[part]) / sum(sizes) / sum(times_s[part]) for part in parts]
