"""After DROP CQ a target is changed as any table is, and its changelog hears of every change."""

from collections import Counter
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import kalends
from kalends import errors

KEYED = "time TIMESTAMP, site STRING TAG, kwh BIGINT, note STRING DEFAULT 'new'"
WITH_KEY_COLUMN = f"{KEYED}, line BIGINT DEFAULT 1, PRIMARY KEY (site, time, line)"
KEYLESS = "time TIMESTAMP, site STRING, kwh BIGINT, note STRING DEFAULT 'new'"
SITES = ", ".join(f"('2024-01-01', 's{number}', {number})" for number in range(8))
CHANGES = [
    f"INSERT INTO {{}} (time, site, kwh) VALUES {SITES}",
    "INSERT INTO {} (time, site, kwh, note) VALUES ('2024-01-01', 's1', NULL, 'kept')",
    "INSERT INTO {} (time, site, kwh) VALUES ('2024-01-01', 's1', 9), ('2024-01-02', 's1', 1)",
    "SELECT time, site, kwh INTO {} FROM meter",
    "DELETE FROM {} WHERE time = '2024-01-02'",
    "DELETE FROM {} WHERE time > '2030-01-01'",
]


def retire(database, columns, options=""):
    """Makes `former`, which a query has written, and `plain`, which none has."""
    database.sql("CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT, other BIGINT)")
    database.sql("INSERT INTO meter VALUES ('2024-01-01', 's2', NULL, 1)")
    for name in ("former", "plain"):
        database.sql(f"CREATE TABLE {name} ({columns}) {options}")
    database.sql(
        "CREATE CQ bill LATE DATA IGNORE BEGIN "
        "SELECT sum(kwh) AS kwh INTO former FROM meter GROUP BY(1d), site END"
    )
    database.sql("DROP CQ bill")


def rows(database, table, columns="time, site, kwh, note"):
    return Counter(map(tuple, database.sql(f"SELECT {columns} FROM {table}")))


def check(database, columns="time, site, kwh, note"):
    """Asserts that both tables have the same rows, and that the changelog gives them too."""
    folded = Counter()
    for op, *row in database.sql(f"SELECT op, {columns} FROM changes('former')"):
        folded[tuple(row)] += 1 if op[0] == "+" else -1
        assert folded[tuple(row)] >= 0
    assert +folded == rows(database, "former", columns) == rows(database, "plain", columns)


@pytest.mark.parametrize("columns", [KEYED, WITH_KEY_COLUMN, KEYLESS], ids=["tags", "key", "none"])
def test_each_statement_does_what_it_does_to_any_table_and_is_logged(database, columns):
    retire(database, columns)
    database.sql("SELECT * FROM changes('former')")
    statements = [*CHANGES]
    if columns != KEYLESS:
        statements.append("DELETE FROM {} WHERE site IN ('s3', 's4') OR site > 's3'")
    if columns == WITH_KEY_COLUMN:
        statements.append("INSERT INTO {} VALUES ('2024-01-01', 's1', 5, 'second', 2)")
        statements.append("DELETE FROM {} WHERE line = 1")
    for statement in statements:
        for table in ("former", "plain"):
            database.sql(statement.format(table))
        check(database)
    assert rows(database, "former")


def test_lines_and_arrow_are_logged_with_the_columns_that_they_add(standalone, database):
    retire(database, KEYED)
    arrow = pa.table({"time": [datetime(2024, 1, 1, tzinfo=UTC)], "site": ["b"], "kwh": [4]})
    with kalends.connect(standalone.grpc, database=database.name) as client:
        for table in ("former", "plain"):
            database.write(f"{table},site=a kwh=1i 5\n{table},site=a kwh=2i 5")
            database.write(f"{table},site=a,zone=z extra=1.5 5\n{table},site=a extra=2.5 5")
            client.write(table, arrow)
    check(database, "time, site, zone, kwh, extra, note")
    assert len(rows(database, "former")) == 3


def test_as_of_gives_the_table_as_it_was_before_a_write(database):
    retire(database, KEYED)
    database.write("former,site=a kwh=1i 5")
    ((before,),) = database.sql("SELECT now()")
    database.write("former,site=a kwh=2i 5")
    assert database.sql(f"SELECT kwh FROM former FOR SYSTEM_TIME AS OF '{before}'") == [[1]]


def test_a_row_past_the_ttl_is_refused(database):
    retire(database, KEYED, "WITH (ttl = 1d)")
    with pytest.raises(errors.DataError, match="ttl"):
        database.sql(CHANGES[0].format("former"))


def test_a_repeated_request_takes_effect_once(database):
    retire(database, KEYED)
    database.write("former,site=a kwh=1i 5", request_id="first")
    database.write("former,site=a kwh=2i 5")
    database.write("former,site=a kwh=1i 5", request_id="first")
    assert database.sql("SELECT kwh FROM former") == [[2]]
    with pytest.raises(errors.DataError, match="first"):
        database.write("former,site=a kwh=3i 5", request_id="first")


def test_writes_go_on_once_the_history_has_ended(database):
    retire(database, KEYED)
    database.write("former,site=a kwh=1i 5")
    database.sql("ALTER TABLE former SET (changelog_retention = 0s)")
    database.write("former,site=b kwh=2i 5")
    assert database.sql("SELECT sum(kwh) FROM former") == [[3]]
