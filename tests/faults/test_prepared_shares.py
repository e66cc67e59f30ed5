"""What becomes of a commit to a spread rollup when its frontend stops halfway through."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kalends.errors import OutcomeUnknownError, UnavailableError
from tests.cluster.harness import Standalone, run_kalends, wait_for
from tests.faults.altered_node import AFTER_A_DECISION, BEFORE_A_DECISION
from tests.faults.stage import Stage

pytestmark = pytest.mark.long

SITES = [f"s{number}" for number in range(24)]
AT_EITHER_HALT = pytest.mark.parametrize("point", [BEFORE_A_DECISION, AFTER_A_DECISION])
REFRESH = "REFRESH CQ bill FROM '2024-01-01' TO '2024-03-01'"
# A ranged REFRESH is the only thing that commits, so the test knows which frontend does.
BILL = (
    "CREATE CQ bill LATE DATA IGNORE BEGIN SELECT sum(kwh * cents) AS cents INTO monthly "
    "FROM meter JOIN tariffs USING (site) GROUP BY(1mo), site END"
)


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("stage"), confignodes=1, datanodes=4) as stage:
        yield stage


@pytest.fixture
def db(stage):
    """A client of frontend-2. January is closed, and each row of both months has 1 cent."""
    stage.wait_until_sound()
    db = stage.database(f"d_{uuid.uuid4().hex[:8]}", through="frontend-2")
    stage.database().sql(f"CREATE DATABASE {db.name} WITH (regions = 4, replicas = 3)")
    db.sql("CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT)")
    db.sql("CREATE TABLE tariffs (site STRING TAG, cents BIGINT)")
    readings = (f"('2024-0{month}-10', '{site}', 1)" for month in (1, 2) for site in SITES)
    db.sql(f"INSERT INTO meter VALUES {', '.join(readings)}")
    set_tariffs(db, 1)
    for statement in (BILL, REFRESH, "CLOSE CQ bill UNTIL '2024-02-01'"):
        db.sql(statement)
    set_tariffs(db, 5)
    stage.wait_until_sound()
    yield db
    stage.resume()
    stage.start()
    stage.database().sql(f"DROP DATABASE {db.name}")


def set_tariffs(db, cents):
    rows = (f"('{site}', {cents})" for site in SITES)
    db.sql(f"INSERT INTO tariffs VALUES {', '.join(rows)}")


def halt_a_refresh(stage, db, point):
    """Freezes frontend-1 in a commit that adjusts January and replaces February, for 5 cents."""
    thread = ThreadPoolExecutor(1)
    stage.halt("frontend-1", point, lambda: thread.submit(stage.database(db.name).sql, REFRESH))
    thread.shutdown(wait=False)


def cents_of(db):
    """Returns what each site owes for either month, having checked that one commit shows whole."""
    owed = db.sql(
        "SELECT DISTINCT count(*), min(cents), max(cents) FROM ("
        "SELECT time, site, sum(cents) AS cents FROM (SELECT time, site, cents FROM monthly "
        "UNION ALL SELECT time, site, cents FROM adjustments('monthly')) GROUP BY time, site"
        ") GROUP BY time"
    )
    ((count, least, most),) = owed
    assert (count, least) == (len(SITES), most), "A reader saw part of a commit."
    return most


def check_finishes_once(db):
    """Nobody asks again, yet the REFRESH takes effect, and each of its changes is logged once."""

    def has_finished():
        with suppress(UnavailableError, OutcomeUnknownError):
            return cents_of(db) == 5

    wait_for(has_finished, "the REFRESH to go on")
    assert db.sql("SELECT DISTINCT cents FROM monthly WHERE time < '2024-02-01'") == [[1]]
    assert db.sql("SELECT cents FROM adjustments('monthly')") == [[4]] * len(SITES)
    assert db.sql("SELECT cents FROM changes('monthly') WHERE op = '+U'") == [[5]] * len(SITES)


@AT_EITHER_HALT
def test_a_frozen_frontend_holds_up_no_reader_and_spoils_nothing_when_it_thaws(stage, db, point):
    halt_a_refresh(stage, db, point)
    assert cents_of(db) in ((5,) if point == AFTER_A_DECISION else (1, 5))
    check_finishes_once(db)
    set_tariffs(db, 7)
    db.sql(REFRESH)
    stage.resume("frontend-1")
    running = "SELECT query FROM system.queries WHERE query LIKE 'REFRESH%'"
    wait_for(lambda: not stage.database(db.name).sql(running), "the old REFRESH to end")
    assert cents_of(db) == 7


@AT_EITHER_HALT
@pytest.mark.parametrize("region", [0, 1])
def test_a_prepared_share_outlasts_the_failover_of_its_region(stage, db, point, region):
    halt_a_refresh(stage, db, point)
    stage.kill("frontend-1", stage.regions(db.name)[region]["primary"])
    check_finishes_once(db)


@AT_EITHER_HALT
def test_a_backup_holds_a_prepared_share_closed_windows_and_kept_lookup_rows(
    stage, db, point, tmp_path
):
    cursor = db.sql("SELECT cursor FROM changes('monthly')")[-1][0]
    halt_a_refresh(stage, db, point)
    done = run_kalends("backup", tmp_path / "backups", "--url", db.http)
    assert done.returncode == 0, done.stderr
    with Standalone(tmp_path) as node:
        done = run_kalends("restore", tmp_path / "backups", "--url", node.http)
        assert done.returncode == 0, done.stderr
        restored = node.database(db.name)
        check_finishes_once(restored)
        since = f"SELECT count(*) FROM changes('monthly', since => '{cursor}')"
        assert restored.sql(since) == [[2 * len(SITES)]]
        restored.sql("REOPEN CQ bill FROM '2024-01-01'")
        assert restored.sql("SELECT DISTINCT cents FROM monthly") == [[5]]


def test_a_prepared_share_moves_with_its_region(stage, db):
    """It comes last, since the datanode stays retired."""
    halt_a_refresh(stage, db, AFTER_A_DECISION)
    stage.kill("frontend-1")
    db.sql('RETIRE NODE "datanode-2"')
    replicas = "SELECT replicas FROM system.regions"
    wait_for(lambda: "datanode-2" not in str(db.sql(replicas)), "the regions to move")
    stage.kill("datanode-2")
    check_finishes_once(db)
