"""SIGKILL of every process, amid writes and DDL, loses nothing that was acknowledged."""

import http.client
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kalends.errors import OutcomeUnknownError, UnavailableError
from tests.cluster.harness import Cluster, Standalone, wait_for

_CUT_SHORT = (OSError, http.client.HTTPException, UnavailableError, OutcomeUnknownError)
_ROWS_A_WRITE = 200


def write_rows(db, writer, number):
    first = number * _ROWS_A_WRITE
    rows = range(first, first + _ROWS_A_WRITE)
    db.write(
        "\n".join(f"load,writer={writer},site=s{n % 7} batch={number}i,n={n}i {n}" for n in rows)
    )


def create_table(db, number):
    db.sql(f"CREATE TABLE table_{number} (time TIMESTAMP, v BIGINT)")


def create_query(db, number):
    db.sql(
        f"CREATE CQ query_{number} BEGIN "
        f"SELECT sum(n) INTO sums_{number} FROM load GROUP BY(1mo) END"
    )


WORK = {
    "a": lambda db, number: write_rows(db, "a", number),
    "b": lambda db, number: write_rows(db, "b", number),
    "tables": create_table,
    "queries": create_query,
}


def work_until_killed(system):
    """For each kind of work, the numbers of the requests that were acknowledged."""
    db, acknowledged = system.database(), {kind: [] for kind in WORK}

    def repeat(kind):
        with suppress(*_CUT_SHORT):
            for number in itertools.count():
                WORK[kind](db, number)
                acknowledged[kind].append(number)

    with ThreadPoolExecutor(len(WORK)) as threads:
        workers = [threads.submit(repeat, kind) for kind in WORK]
        try:
            wait_for(
                lambda: min(map(len, acknowledged.values())) >= 8 or any(w.done() for w in workers),
                "work to be under way",
            )
        finally:
            system.kill()
        for worker in workers:
            worker.result()
    assert min(map(len, acknowledged.values())) >= 8
    return acknowledged


@pytest.mark.parametrize(
    "make", [Standalone, lambda folder: Cluster(folder, 3, 3, 1)], ids=["serve", "cluster"]
)
def test_killing_every_process_loses_no_acknowledged_row_table_or_query(make, tmp_path):
    with make(tmp_path) as system:
        db = system.database()
        write_rows(db, "flushed", 0)
        db.sql("FLUSH")
        db.sql("CREATE TABLE live (time TIMESTAMP, v BIGINT)")
        db.sql("CREATE CQ pulse BEGIN SELECT sum(v) AS v INTO pulses FROM live GROUP BY(1s) END")
        now_s = int(time.time())
        db.write("\n".join(f"live v=1i {now_s + n}" for n in range(1_000)), precision="s")

        acknowledged = work_until_killed(system) | {"flushed": [0]}
        killed_s = int(time.time())
        system.start()

        db = system.database()
        batches = db.sql("SELECT writer, batch, count(*), sum(n) FROM load GROUP BY writer, batch")
        for writer in ("flushed", "a", "b"):
            for number in acknowledged[writer]:
                total = sum(range(number * _ROWS_A_WRITE, (number + 1) * _ROWS_A_WRITE))
                assert [writer, number, _ROWS_A_WRITE, total] in batches
        tables = {name for (name,) in db.sql("SELECT name FROM system.tables")}
        assert tables >= {f"table_{number}" for number in acknowledged["tables"]}
        queries = {name for (name,) in db.sql("SELECT name FROM system.continuous_queries")}
        assert queries >= {f"query_{number}" for number in acknowledged["queries"]}
        since = f"SELECT v FROM pulses WHERE time = to_timestamp({killed_s + 1})"
        assert wait_for(lambda: db.sql(since), "a window that closed after the crash") == [[1]]
