"""Changelogs as users read them: by SQL, and by the client's subscription."""

from collections import Counter

import pytest

import kalends
from kalends import errors
from tests.cluster.harness import Standalone, wait_for

CREATE = (
    "CREATE CQ bill LATE DATA IGNORE BEGIN "
    "SELECT sum(kwh) AS kwh INTO daily FROM meter GROUP BY(1d), site END"
)
END_HISTORY = "ALTER TABLE daily SET (changelog_retention = 0s)"


def start(database):
    database.sql("CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT)")
    database.sql(CREATE)


def read(database, *readings):
    """Stores readings as (day of January 2024, site, kwh), and rolls them up."""
    values = ", ".join(f"('2024-01-{day:02}', '{site}', {kwh})" for day, site, kwh in readings)
    database.sql(f"INSERT INTO meter VALUES {values}")
    roll_up(database)


def roll_up(database):
    database.sql("REFRESH CONTINUOUS QUERY bill FROM '2024-01-01' TO '2024-02-01'")


def changes(database, options=""):
    return database.sql(f"SELECT op, site, kwh, cursor FROM changes('daily'{options})")


def told(rows):
    return [" ".join(map(str, row[:-1])) for row in rows]


def folded(rows):
    table = Counter()
    for op, *row, _ in rows:
        table[tuple(row)] += 1 if op[0] == "+" else -1
    assert min(table.values()) >= 0
    return sorted(table.elements())


@pytest.fixture
def corrected(database):
    start(database)
    read(database, (1, "a", 1), (2, "b", 2))
    read(database, (1, "a", 5), (2, "b", 2))
    database.sql("DELETE FROM meter WHERE site = 'b'")
    roll_up(database)
    return database


def test_each_mode_tells_new_changed_and_removed_rows_in_its_own_way(corrected):
    assert told(changes(corrected)) == ["+I a 1", "+I b 2", "-U a 1", "+U a 5", "-D b 2"]
    upserts = told(changes(corrected, ", mode => 'upsert'"))
    assert upserts == ["+I a 1", "+I b 2", "+U a 5", "-D b 2"]
    with pytest.raises(errors.SemanticError, match="retract"):
        changes(corrected, ", mode => 'append'")


def test_every_cursor_resumes_just_after_its_row(corrected):
    rows = changes(corrected)
    for position, row in enumerate(rows, 1):
        assert changes(corrected, f", since => '{row[-1]}'") == rows[position:]


def test_a_cursor_of_another_history_is_not_found(corrected):
    log, position, committed = changes(corrected)[0][-1].split("-")
    for other in (f"c1-{position}-{committed}", f"{log}-99-{committed}"):
        with pytest.raises(errors.NotFoundError, match="no such cursor"):
            changes(corrected, f", since => '{other}'")
    with pytest.raises(errors.NotFoundError, match="backup"):
        changes(corrected, f", since => '{log}-{position}-{int(committed) + 1}'")
    with pytest.raises(errors.SemanticError, match="not a cursor"):
        changes(corrected, ", since => 'yesterday'")
    corrected.sql("DROP CQ bill")
    corrected.sql(END_HISTORY)
    with pytest.raises(errors.SemanticError, match="no changelog"):
        changes(corrected)


def test_a_table_that_had_rows_begins_with_a_snapshot_that_can_be_resumed(corrected):
    read(corrected, (3, "c", 3), (4, "d", 4))
    corrected.sql("DROP CQ bill")
    corrected.sql(END_HISTORY)
    corrected.sql(CREATE)
    snapshot = changes(corrected)
    assert told(snapshot) == ["+I a 5", "+I c 3", "+I d 4"]
    read(corrected, (1, "a", 6), (2, "b", 7), (4, "d", 8))
    table = [tuple(row) for row in corrected.sql("SELECT site, kwh FROM daily ORDER BY site")]
    for position, row in enumerate(snapshot, 1):
        rest = changes(corrected, f", since => '{row[-1]}'")
        assert rest[: len(snapshot) - position] == snapshot[position:]
        assert folded([*snapshot[:position], *rest]) == table


def test_past_its_retention_a_cursor_is_not_found_and_the_log_begins_with_the_table(standalone):
    standalone.database().sql("CREATE DATABASE brief WITH (changelog_retention = 1ms)")
    database = standalone.database("brief")
    start(database)
    read(database, (1, "a", 1))
    read(database, (1, "a", 2))
    wait_for(lambda: told(changes(database)) == ["+I a 2"], "the changelog to be trimmed")
    cursor = changes(database)[0][-1]
    read(database, (1, "a", 3))
    wait_for(lambda: told(changes(database)) == ["+I a 3"], "the changelog to be trimmed")
    with pytest.raises(errors.NotFoundError, match="changelog_retention"):
        changes(database, f", since => '{cursor}'")
    database.sql("DROP DATABASE brief")


@pytest.mark.slow
def test_a_long_changelog_keeps_its_order_through_a_filter(standalone, database):
    start(database)
    lines = (f"meter,site=s{n} kwh={n}i 1704067200" for n in range(70_000))
    database.write("\n".join(lines), precision="s")
    roll_up(database)
    database.sql("DELETE FROM meter")
    roll_up(database)
    changelog = "SELECT op, kwh, cursor FROM changes('daily')"
    rows = database.sql(f"{changelog} WHERE kwh % 1000 = 0")
    assert [op for op, _, _ in rows] == ["+I"] * 70 + ["-D"] * 70
    with kalends.connect(standalone.grpc, database=database.name) as db:
        unfiltered = [list(row.values()) for row in db.query(changelog).to_pylist()]
    assert rows == [row for row in unfiltered if row[1] % 1000 == 0]


def test_a_column_called_op_does_not_hide_the_changelogs(database):
    database.sql("CREATE TABLE meter (time TIMESTAMP, op STRING TAG, kwh BIGINT)")
    database.sql(CREATE.replace("site", "op"))
    columns = database.reply("SELECT * FROM changes('daily')")["columns"]
    names = [column["name"] for column in columns]
    assert names == ["op", "time", "kwh", "op_", "cursor", "committed_at"]


def test_a_subscriber_follows_through_a_crash_and_misses_nothing(tmp_path):
    def rows(batches):
        for batch in batches:
            yield from (f"{row['op']} {row['kwh']}" for row in batch.to_pylist())

    with Standalone(tmp_path, "--max-subscribers", "1") as node:
        start(node.database())
        read(node.database(), (1, "a", 1))
        with (
            kalends.connect(node.grpc, retry_s=60) as db,
            kalends.connect(node.grpc, retry_s=0) as other,
        ):
            followed = rows(db.subscribe("daily", mode="upsert"))
            assert next(followed) == "+I 1"
            with pytest.raises(errors.LimitError, match="max_subscribers"):
                next(other.subscribe("daily"))
            read(node.database(), (1, "a", 2))
            assert next(followed) == "+U 2"
            node.kill()
            node.start(grpc=node.grpc)
            read(node.database(), (1, "a", 3))
            assert next(followed) == "+U 3"
            node.database().sql("DROP CQ bill")
            node.database().sql(CREATE)
            read(node.database(), (1, "a", 4))
            assert next(followed) == "+U 4"
            node.database().sql("DROP CQ bill")
            node.database().sql(END_HISTORY)
            with pytest.raises(errors.NotFoundError, match="dropped"):
                next(followed)
