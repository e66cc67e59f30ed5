"""The feature behind the barrier, `EVERY 1cd`: refused, then used, and then keeping nodes out."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime

import kalends
from common import rpc
from common.config_client import ConfigClient
from kalends.v1 import config_pb2
from tests.cluster.harness import security_of, wait_for

ENCODING = 2

_CREATE = (
    "CREATE CQ daily RESAMPLE EVERY 1cd BOUNDARY '{boundary}' TIME ZONE 'Europe/Berlin' "
    "BEGIN SELECT count(*) AS n INTO days FROM readings END"
)
_LEADS_S = (3, 10, 60)
_FILLERS = 32


def too_old(cluster):
    readers = cluster.names("confignode", "frontend")
    return [name for name in readers if cluster.releases[name].max_duration_encoding < ENCODING]


def check_refused(cluster):
    """By each frontend, of whichever release, for a node that really is too old."""
    for frontend, address in cluster.addresses("frontend").items():
        with kalends.connect(address) as db:
            try:
                db.query(_CREATE.format(boundary="2024-01-01"))
            except kalends.IncompatibleError as refusal:
                message = refusal.message
            else:
                raise AssertionError(f"{frontend} took EVERY 1cd, despite {too_old(cluster)}")
        assert any(f"REMOVE NODE {name}" in message for name in too_old(cluster)), message


def use(cluster):
    """Its first day ends a moment from now, so that the scheduler itself runs it."""
    db = cluster.connect()
    for lead_s in _LEADS_S:
        boundary = datetime.fromtimestamp(int(time.time()) + lead_s, UTC)
        with warnings.catch_warnings(action="ignore", category=kalends.KalendsWarning):
            db.query(_CREATE.format(boundary=boundary.isoformat()))
        if datetime.now(UTC) < boundary:
            break
        db.query("DROP CQ daily")
    counted = f"SELECT count(*) FROM readings WHERE time < '{boundary.isoformat()}'"
    wait_for(lambda: db.sql("SELECT n FROM days") == db.sql(counted), "the first calendar day")


def check_kept_out(cluster, name, older):
    """The older release must refuse to run the node, which then returns under the newer."""
    done = older.cluster("upgrade", name, "--dir", cluster.folder)
    said = " ".join(done.stderr.split())
    why = f"The node {name} reads duration encoding {older.max_duration_encoding}, and"
    assert done.returncode == 1, f"{name} was rolled back under a query that it cannot read"
    assert all(part in said for part in (why, "public.daily", f"cluster start {name}")), said
    assert "Traceback" not in said, said
    assert cluster.interpreter(name) is None, f"{name} was refused, and still runs"
    cluster.command(cluster.releases[name], "start", name)


def move_into_snapshot(cluster, name):
    """Fills the Raft log with refused commands, until that config node has compacted it."""
    snapshot = cluster.folder / name / "raft" / "snapshot"
    filler = config_pb2.DropContinuousQueryRequest(cq_id="public.absent")

    def fill(_):
        with suppress(kalends.NotFoundError):
            config.change(lambda stub: stub.DropContinuousQuery, filler)

    def holds_the_query():
        list(threads.map(fill, range(10 * _FILLERS)))
        return snapshot.exists() and b"public.daily" in snapshot.read_bytes()

    with (
        closing(rpc.Channels(security_of(cluster.folder))) as channels,
        ThreadPoolExecutor(_FILLERS) as threads,
    ):
        config = ConfigClient(list(cluster.addresses("confignode").values()), channels)
        wait_for(holds_the_query, f"a snapshot on {name}", patience_s=600)
