"""What cluster version 2 brings: refused, then used, and then keeping the older release out."""

import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import kalends
from kalends.v1 import config_pb2
from kalends_common import rpc
from kalends_common.cluster.config_client import ConfigClient
from tests.cluster.harness import security_of, wait_for

VERSION = 2

_TABLES = {
    "keyed_events": "(time TIMESTAMP, site STRING TAG, id STRING, PRIMARY KEY (site, time, id))",
    "every_event": "(time TIMESTAMP, site STRING, id STRING)",
}
_FILLERS = 32
# An old node meets the refusal of its call first, or the log or snapshot of its own directory.
_WHY_KEPT_OUT = "older than this cluster version|from a later release|snapshot has format 2"


def store_a_tie(cluster):
    """The older release gives a tie to the greatest value, and the newer to the last series."""
    db = cluster.connect()
    db.sql("CREATE TABLE tied (time TIMESTAMP, site STRING TAG, n BIGINT)")
    db.sql("INSERT INTO tied VALUES ('2024-01-01', 'a', 9), ('2024-01-01', 'b', 1)")
    db.sql("CREATE DYNAMIC TABLE latest AS SELECT last(n) AS n FROM tied")
    assert db.sql("SELECT n FROM latest") == [[9]]


def check_tie_is_broken_anew(cluster):
    """Its source has not changed, so only the rise of the version can have it computed again."""
    db = cluster.connect()
    db.sql("REFRESH DYNAMIC TABLE latest")
    assert db.sql("SELECT n FROM latest") == db.sql("SELECT last(n) FROM tied") == [[1]]


def check_refused(cluster, newer):
    """By each frontend of the newer release. The older reads those statements its own way."""
    for frontend, address in cluster.addresses("frontend").items():
        if cluster.releases[frontend] is not newer:
            continue
        with kalends.connect(address) as db:
            for name, columns in _TABLES.items():
                try:
                    db.query(f"CREATE TABLE {name} {columns}")
                except kalends.IncompatibleError as refusal:
                    message = refusal.message
                else:
                    raise AssertionError(f"{frontend} made {name} before the version had risen")
                assert f"cluster version {VERSION}" in message, message


def use(cluster):
    db = cluster.connect()
    versions = "SELECT DISTINCT cluster_version FROM system.nodes"
    wait_for(lambda: db.sql(versions) == [[VERSION]], "the cluster version to rise by itself")
    for name, columns in _TABLES.items():
        with warnings.catch_warnings(action="ignore", category=kalends.KalendsWarning):
            db.sql(f"CREATE TABLE {name} {columns}")
        db.sql(f"INSERT INTO {name} VALUES ('2024-01-01', 'a', 'e1'), ('2024-01-01', 'a', 'e2')")
    check_whole(cluster)


def check_whole(cluster):
    db = cluster.connect()
    for name in _TABLES:
        assert db.sql(f"SELECT id FROM {name} ORDER BY id") == [["e1"], ["e2"]]


def check_kept_out(cluster, name, older):
    """The older release must refuse to run the node, which then returns under the newer."""
    done = older.run("cluster", "upgrade", name, "--dir", cluster.folder)
    said = " ".join(done.stderr.split())
    assert done.returncode == 1, f"{name} went back under a version that it cannot read"
    assert re.search(_WHY_KEPT_OUT, said), said
    assert f"cluster start {name}" in said, said
    assert cluster.interpreter(name) is None, f"{name} was refused, and still runs"
    cluster.command(cluster.releases[name], "start", name)


def move_into_snapshot(cluster, name):
    """Fills the Raft log with refused commands, until that config node has compacted it."""
    snapshot = cluster.folder / name / "raft" / "snapshot"
    filler = config_pb2.DropContinuousQueryRequest(cq_id="public.absent")

    def fill(_):
        with suppress(kalends.NotFoundError):
            config.change(lambda stub: stub.DropContinuousQuery, filler)

    def holds_the_tables():
        list(threads.map(fill, range(10 * _FILLERS)))
        return snapshot.exists() and b"every_event" in snapshot.read_bytes()

    with (
        closing(rpc.Channels(security_of(cluster.folder))) as channels,
        ThreadPoolExecutor(_FILLERS) as threads,
    ):
        config = ConfigClient(list(cluster.addresses("confignode").values()), channels)
        wait_for(holds_the_tables, f"a snapshot on {name}", timeout_s=600)
