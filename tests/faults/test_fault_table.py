"""What users see under each fault that docs/operations.md lists. The tests share one cluster.

`test_run.py` has cut-off and paused primaries under load, `tests/cluster/test_crashes.py` the death
of every node, and `tests/cluster/test_leader_faults.py` rollups under a failing config leader.
"""

import itertools
import shutil
import signal
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from kalends.errors import LimitError, OutcomeUnknownError, UnavailableError
from tests.cluster.harness import wait_for
from tests.faults.stage import Stage

SITES = 24
COUNT = "SELECT count(*) FROM m"


@pytest.fixture(scope="module")
def running_stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("stage")) as stage:
        yield stage


@pytest.fixture
def stage(running_stage):
    yield running_stage
    running_stage.relays.heal()
    running_stage.resume()
    running_stage.start()
    for (name,) in running_stage.database().sql("SELECT name FROM system.databases"):
        if name != "public":
            running_stage.database().sql(f"DROP DATABASE {name}")


@pytest.fixture
def db(stage):
    return new_database(stage, replicas=3)


def new_database(stage, replicas, regions=None):
    stage.wait_until_sound()
    db = stage.database(f"d_{uuid.uuid4().hex[:8]}")
    options = f"replicas = {replicas}" + (f", regions = {regions}" if regions else "")
    stage.database().sql(f"CREATE DATABASE {db.name} WITH ({options})")
    write(db, 0)
    stage.wait_until_sound()
    return db


def write(db, time_ns, **settings):
    """A row to every region."""
    db.write("\n".join(f"m,site=s{n} v=1i {time_ns}" for n in range(SITES)), **settings)


def succeeds(act, *arguments):
    with suppress(UnavailableError, OutcomeUnknownError, LimitError):
        act(*arguments)
        return True


@contextmanager
def steady_client(stage, db):
    """It knows both frontends, and must see no error and miss no row of its own."""
    stopped = threading.Event()

    def work():
        with stage.connect(db.name) as client:
            for number in itertools.count(1):
                rows = ", ".join(f"(to_timestamp({number}), 's{n}', 1)" for n in range(SITES))
                client.query(f"INSERT INTO m (time, site, v) VALUES {rows}")
                assert client.query(COUNT).column(0).to_pylist() == [(number + 1) * SITES]
                if stopped.wait(0.05):
                    return

    with ThreadPoolExecutor(1) as thread:
        working = thread.submit(work)
        try:
            yield
        finally:
            stopped.set()
        working.result()


def test_regions_serve_without_a_dead_datanode_which_then_catches_up_and_leads_again(stage, db):
    stage.kill("datanode-1")
    write(db, 1)
    assert db.sql(COUNT) == [[2 * SITES]]
    states = {(region["state"], region["in_sync"]) for region in stage.regions(db.name)}
    assert states == {("degraded", "datanode-2,datanode-3")}

    stage.start("datanode-1")
    primaries = (
        f"SELECT count(DISTINCT \"primary\") FROM system.regions WHERE database = '{db.name}'"
    )
    wait_for(lambda: db.sql(primaries) == [[3]], "its regions to be given back")
    assert db.sql(COUNT) == [[2 * SITES]]


def test_a_datanode_that_lost_its_directory_is_filled_again_and_can_stand_in(stage, db):
    db.sql("FLUSH")
    write(db, 1)
    stage.kill("datanode-2")
    shutil.rmtree(stage.folder / "datanode-2")
    stage.start("datanode-2")
    stage.wait_until_sound()
    stage.stop("datanode-1")
    wait_for(lambda: "datanode-2" in {r["primary"] for r in stage.regions(db.name)}, "it to lead")
    assert db.sql(COUNT) == [[2 * SITES]]


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_with_one_replica_what_needs_a_down_datanode_is_unavailable_by_region(stage, fault):
    db = new_database(stage, replicas=1)
    victim = stage.regions(db.name)[0]["primary"]
    getattr(stage, fault)(victim)
    with pytest.raises(UnavailableError, match=rf"{victim}.*region \d+"):
        db.sql(COUNT)
    # Only the first write can have reached the other datanodes before it learned of the trouble.
    succeeds(write, db, 0)
    with pytest.raises(UnavailableError, match=rf"{victim}.*region \d+"):
        write(db, 1)
    stage.resume(victim)
    stage.start(victim)
    wait_for(lambda: succeeds(db.sql, COUNT), "the region to serve again")
    assert db.sql(COUNT) == [[SITES]]


def test_ddl_goes_on_without_the_config_leader(stage, db):
    stage.relays.cut(stage.config_leader(), stage.names("confignode", "datanode", "frontend"))
    db.sql("CREATE TABLE later (v BIGINT)")
    db.sql("INSERT INTO later VALUES (1)")
    assert db.sql("SELECT v FROM later") == [[1]]


@pytest.mark.slow
def test_without_most_config_nodes_regions_serve_ddl_is_unavailable_and_rollups_wait(stage, db):
    db.sql("CREATE CQ q BEGIN SELECT count(*) AS n INTO counts FROM m GROUP BY(1s) END")
    stage.kill("confignode-1", "confignode-2")
    second = int(time.time()) + 1
    write(db, second * 10**9)
    with pytest.raises(UnavailableError, match="majority"):
        db.sql("CREATE TABLE refused (v BIGINT)")
    write(db, 1)
    assert db.sql(COUNT) == [[3 * SITES]]
    stage.start()
    window = f"SELECT n FROM counts WHERE time = to_timestamp({second})"
    assert wait_for(lambda: db.sql(window), "the rollup to catch up") == [[SITES]]


def test_a_client_whose_frontend_dies_uses_another(stage, db):
    with stage.connect(db.name) as client:
        client.query(COUNT)
        stage.kill("frontend-1")
        client.query("INSERT INTO m (time, site, v) VALUES (now(), 'new', 1)")
        assert client.query(COUNT).column(0).to_pylist() == [SITES + 1]


@pytest.mark.parametrize("replicas", [1, 3])
def test_full_disks_refuse_writes_and_serve_reads_until_there_is_room(stage, replicas):
    db = new_database(stage, replicas)
    with stage.disks_full(*stage.names("datanode")):
        for _ in range(2):
            with pytest.raises(LimitError, match="disk"):
                write(db, 1)
            assert db.sql(f"{COUNT} WHERE time = to_timestamp(0)") == [[SITES]]
    wait_for(lambda: succeeds(write, db, 1), "writes to resume")
    assert db.sql(COUNT) == [[2 * SITES]]


def test_a_stepped_clock_skips_no_window_and_changes_none(stage, db):
    first = int(time.time()) + 30
    db.write("\n".join(f"ticks v={n}i {first + n}" for n in range(20)), precision="s")
    db.sql("CREATE CQ q BEGIN SELECT sum(v) AS v INTO sums FROM ticks GROUP BY(1s) END")
    leader, sums = stage.config_leader(), "SELECT v FROM sums ORDER BY time"
    expected = [[n] for n in range(20)]
    try:
        stage.step_clock(leader, first + 10 - int(time.time()))
        wait_for(lambda: len(db.sql(sums)) >= 10, "the windows that the step passed over")
        stage.step_clock(leader, -3_600)
        for name in stage.names("datanode"):
            stage.step_clock(name, 3_600)
        write(db, 1)
        stage.step_clock(leader, first + 20 - int(time.time()))
        wait_for(lambda: db.sql(sums) == expected, "every window")
        assert db.sql("SELECT op FROM changes('sums')") == [["+I"]] * 20
    finally:
        for name in (leader, *stage.names("datanode")):
            stage.step_clock(name, 0)


def test_nodes_stopped_one_at_a_time_exit_cleanly_and_a_client_sees_no_error(stage, db):
    with steady_client(stage, db):
        for name in (stage.config_leader(), "datanode-1", "frontend-1"):
            stage.stop(name)
            assert stage.exit_status(name) == 0
            assert all(name not in region["in_sync"] for region in stage.regions(db.name))
            stage.start(name)
            stage.wait_until_sound()


def test_a_query_under_way_outlasts_the_stopping_of_its_frontend_and_a_datanode(stage):
    # One datanode has all 80 MB. A share that fitted the buffers on the way would let it exit.
    db = new_database(stage, replicas=3, regions=1)
    rows, text = 8_000, "x" * 10_000
    for first in range(0, rows, 1_000):
        times = range(first, first + 1_000)
        db.write("\n".join(f'wide,site=s{n % SITES} v="{text}{n}" {n}' for n in times))
    (victim,) = (region["primary"] for region in stage.regions(db.name))
    with stage.connect(db.name) as client:
        reader = client.stream("SELECT * FROM wide")
        for name in ("frontend-1", victim):
            stage.send(name, signal.SIGTERM)
        wait_for(lambda: all(r["primary"] != victim for r in stage.regions(db.name)), "a handover")
        time.sleep(3)  # A reader slower than the grace that gRPC gives of itself.
        assert stage.pid(victim)
        assert len(reader.read_all()) == rows
    wait_for(lambda: not stage.pid("frontend-1") and not stage.pid(victim), "them to exit")
    assert stage.exit_status("frontend-1") == stage.exit_status(victim) == 0
