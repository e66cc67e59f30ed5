"""History and adjustments over several regions, with commits that the tests make themselves."""

import random
from collections import Counter

import grpc
import pyarrow as pa
import pytest

import kalends
from kalends import errors, ipc
from kalends.v1 import catalog_pb2
from kalends.v1.database_pb2 import SubscribeRequest
from kalends.v1.database_pb2_grpc import DatabaseServiceStub
from kalends_common.catalog.catalog import DEFAULT_CHANGELOG_RETENTION_MS, Database
from kalends_common.writes.rows import Rows
from kalends_frontend.changelogs import merging
from kalends_frontend.changelogs.reader import ChangelogReader
from kalends_frontend.changelogs.stored import StoredLog
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.commits import DerivedCommit, Effect, Replacement, commit
from kalends_frontend.execution import Cancellation
from tests.cluster.harness import wait_for
from tests.cluster.in_process import InProcessNode

SITES = [f"s{number}" for number in range(6)]
FIRST = ("+I", "s0", 9)


class Target:
    """A continuous query's target, spread over four regions, with one row for each site."""

    def __init__(self, node, name):
        node.database().sql(f"CREATE DATABASE {name} WITH (regions = 4)")
        self.name, self.sql, self._cluster = name, node.database(name).sql, Cluster(node.member)
        self.sql("CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT)")
        self.sql("CREATE TABLE daily (time TIMESTAMP, site STRING TAG, kwh BIGINT)")
        self.sql(
            "CREATE CQ bill LATE DATA IGNORE BEGIN "
            "SELECT sum(kwh) AS kwh INTO daily FROM meter GROUP BY(1d), site END"
        )

    def hold(self, kwh_by_site, effect=Effect.REPLACE):
        """Commits these as all the target's rows."""

        def send(catalog):
            table = catalog.table(catalog.database(self.name), "daily")
            columns = {"time": pa.repeat(0, len(kwh_by_site)), "site": pa.array([*kwh_by_site])}
            rows = Rows.from_columns(table, columns | {"kwh": pa.array(kwh_by_site.values())})
            change = DerivedCommit(table, [Replacement(table, rows, effect=effect)])
            assert commit(self._cluster, catalog, change, Cancellation())

        self._cluster.with_catalog(send)

    def changes(self, since=None, where="true"):
        log = f"changes('daily', since => '{since}')" if since else "changes('daily')"
        return self.sql(f"SELECT op, site, kwh, committed_at, cursor FROM {log} WHERE {where}")

    def as_of(self, instant):
        return dict(self.sql(f"SELECT site, kwh FROM daily FOR SYSTEM_TIME AS OF '{instant}'"))

    def now(self):
        return self.sql("SELECT now()")[0][0]


@pytest.fixture
def target(standalone, request):
    return Target(standalone, request.function.__name__[:40])


def first_cursor(target):
    """Commits the row of `FIRST`, and returns the cursor that follows it."""
    target.hold({"s0": 9})
    return target.changes()[-1][-1]


def folded(changes):
    rows = Counter()
    for op, site, kwh, *_ in changes:
        rows[site, kwh] += 1 if op[0] == "+" else -1
        assert rows[site, kwh] in (0, 1)
    return dict(rows.elements())


def test_one_cursor_resumes_in_every_region_and_each_instant_shows_its_table(target, monkeypatch):
    monkeypatch.setattr(merging, "_MAX_PAGE_ROWS", 3)
    chance, states = random.Random(1), {}
    cursor = first_cursor(target)
    for _ in range(3):
        rows = {site: chance.randrange(3) for site in chance.sample(SITES, 4)}
        target.hold(rows)
        states[target.now()] = rows
    changes = target.changes(cursor)
    assert len({row[-1].split("-")[0] for row in changes}) > 2, "Several regions take part."
    for instant, rows in states.items():
        assert target.as_of(instant) == rows
        assert folded([FIRST, *target.changes(cursor, f"committed_at <= '{instant}'")]) == rows
    for count, row in enumerate(changes, 1):
        assert target.changes(row[-1]) == changes[count:]


def test_a_snapshot_of_several_regions_resumes_after_later_commits(target):
    target.hold(dict.fromkeys(SITES, 1))
    snapshot = target.changes()
    target.hold(dict.fromkeys(SITES[2:], 2))
    rest = target.changes(snapshot[1][-1])
    assert rest[:4] == snapshot[2:]
    assert folded([*snapshot[:2], *rest]) == dict.fromkeys(SITES[2:], 2)


def test_a_cursor_outlives_the_retention_unless_it_has_missed_a_change(target):
    behind = first_cursor(target)
    before = target.now()
    target.hold(dict.fromkeys(SITES, 1))
    current, after = target.changes(behind)[-1][-1], target.now()
    target.sql("ALTER TABLE daily SET (changelog_retention = 1ms)")

    def has_missed_a_change():
        try:
            target.changes(behind)
        except errors.NotFoundError as error:
            return "changelog_retention" in error.message

    wait_for(has_missed_a_change, "the changelog to be trimmed")
    target.sql("ALTER TABLE daily SET (changelog_retention = NULL)")
    assert target.changes(current) == []
    target.hold(dict.fromkeys(SITES, 1) | {"s3": 2})
    assert [row[:3] for row in target.changes(current)] == [["-U", "s3", 1], ["+U", "s3", 2]]
    assert target.as_of(after) == dict.fromkeys(SITES, 1)
    with pytest.raises(errors.NotFoundError, match='history of "daily" begins'):
        target.as_of(before)


def test_adjustments_are_read_and_followed_like_a_changelog(target, standalone):
    target.hold({"s0": 10, "s1": 20})
    target.sql("ALTER TABLE daily SET (changelog_retention = 1ms)")
    with kalends.connect(standalone.grpc, database=target.name) as db:
        followed = db.subscribe("daily", mode="adjustments")
        target.hold({"s0": 11, "s1": 20}, Effect.ADJUST)
        [first] = next(followed).to_pylist()
        assert [*first] == ["time", "site", "kwh", "adjusted_at", "cursor"]
        target.hold({"s0": 11, "s2": 4}, Effect.ADJUST)
        followed.close()
    target.sql("DROP CQ bill")
    later = f"SELECT site, kwh FROM adjustments('daily', since => '{first['cursor']}')"
    assert (first["kwh"], dict(target.sql(later))) == (1, {"s1": -20, "s2": 4})
    assert target.sql("SELECT kwh FROM adjustments('daily') WHERE site = 's0'") == [[1]]
    with pytest.raises(errors.NotFoundError, match="no such cursor"):
        target.changes(first["cursor"])
    target.sql("ALTER TABLE daily SET (ttl = 1d)")
    assert target.sql(later) == []


def test_a_query_finds_a_table_and_its_logs_at_one_commit(target, monkeypatch):
    extents, later = StoredLog.extents, iter(range(2, 100))

    def commit_and_go_on(stored):
        target.hold(dict.fromkeys(SITES, next(later)))
        return extents(stored)

    target.hold(dict.fromkeys(SITES, 1))
    monkeypatch.setattr(StoredLog, "extents", commit_and_go_on)
    both = "SELECT max(kwh) FROM daily UNION ALL SELECT max(kwh) FROM changes('daily')"
    assert [target.sql(both), target.sql(both)] == [[[1], [1]], [[2], [2]]]


def test_an_idle_subscriber_asks_one_region(target, standalone, monkeypatch):
    target.hold(dict.fromkeys(SITES, 1))
    with kalends.connect(standalone.grpc, database=target.name) as db:
        followed = db.subscribe("daily")
        assert next(followed).column_names[-2:] == ["cursor", "committed_at"]
        calls = []

        def noting(name, method):
            return lambda *arguments: calls.append(name) or method(*arguments)

        monkeypatch.setattr(StoredLog, "extents", noting("all", StoredLog.extents))
        poll = noting("one", ChangelogReader._read_progress)
        monkeypatch.setattr(ChangelogReader, "_read_progress", poll)
        wait_for(lambda: calls[-3:] == ["one"] * 3, "polls that ask no other region")
        followed.close()


def test_a_subscriber_of_the_first_release_still_finds_its_cursor_last(target, standalone):
    target.hold({"s0": 1})
    with grpc.insecure_channel(standalone.grpc) as channel:
        request = SubscribeRequest(database=target.name, table="daily")
        response = next(DatabaseServiceStub(channel).Subscribe(request))
    assert ipc.decode(response.arrow_ipc).column_names == ["op", "time", "site", "kwh", "cursor"]


@pytest.mark.slow
def test_the_rows_of_a_commit_too_large_for_its_record_have_its_time(tmp_path):
    with InProcessNode(tmp_path, memory_bytes=256 << 20) as node:
        target = Target(node, "large")
        cursor = first_cursor(target)
        before = target.now()
        target.hold({f"{number:0200}": 1 for number in range(30_000)})
        between = target.now()
        target.hold({f"{number:0200}": 1 for number in range(1, 30_000)})
        log = f"changes('daily', since => '{cursor}')"
        counts = target.sql(f"SELECT count(*) FROM {log} GROUP BY committed_at ORDER BY 1")
        assert counts == [[1], [30_001]]
        [[middle]] = target.sql(f"SELECT cursor FROM {log} LIMIT 1 OFFSET 9999")
        assert target.sql(f"SELECT count(*) FROM changes('daily', since => '{middle}')") == [
            [20_002]
        ]
        later = f"committed_at > '{before}' AND site = '{0:0200}'"
        assert [row[0] for row in target.changes(cursor, later)] == ["+I", "-D"]
        assert target.as_of(before) == {"s0": 9}
        assert len(target.as_of(between)) == 30_000


def test_seven_days_count_as_set_unless_the_first_release_stored_them():
    released = catalog_pb2.Database(
        name="d", precision="ns", changelog_retention_ms=DEFAULT_CHANGELOG_RETENTION_MS
    )
    assert Database.from_proto(released).changelog_retention_ms is None
    chosen = Database("d", changelog_retention_ms=DEFAULT_CHANGELOG_RETENTION_MS)
    assert Database.from_proto(chosen.to_proto()) == chosen
    assert Database("d").to_proto().changelog_retention_ms == DEFAULT_CHANGELOG_RETENTION_MS


def test_regions_merge_by_commit_time_and_then_place_however_they_are_paged():
    chance = random.Random(2)
    for _ in range(50):
        logs = [sorted(chance.choices(range(6), k=chance.randrange(9))) for _ in range(3)]
        regions = []
        for times in logs:
            log = pa.table({"committed_ns": times, "time": range(len(times))})
            size = chance.randint(1, 4)
            regions.append(iter([log.slice(first, size) for first in range(0, len(log), size)]))
        merged = [
            (row["committed_ns"], row[merging.PLACE], row["time"])
            for page in merging.in_commit_order(regions)
            for row in page.to_pylist()
        ]
        rows = ((ns, place, at) for place, log in enumerate(logs) for at, ns in enumerate(log))
        assert merged == sorted(rows)
