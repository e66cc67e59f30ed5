"""A table that is computed in pieces, by time and by keys, equals its plain query."""

import pytest

from kalends_frontend.derived.engine import tree
from kalends_frontend.derived.engine.pieces import Pieces
from tests.cluster.harness import new_database
from tests.cluster.in_process import InProcessNode

pytestmark = pytest.mark.slow

METERS = [*(f"'m{number:02}'" for number in range(19)), "NULL"]
DAYS = ("2024-01-01", "2024-01-02", "2024-01-03")
BACKFILL = "REFRESH CQ q FROM '2024-01-01' TO '2024-02-01'"
JOINED = (
    "SELECT time, m.meter, sum(wh * price) AS v {into} FROM m JOIN prices p ON m.meter = p.meter "
    "GROUP BY(1d), m.meter"
)


@pytest.fixture(scope="module")
def small_node(tmp_path_factory):
    """A node whose pieces have at most 16 rows."""
    with InProcessNode(tmp_path_factory.mktemp("small"), slice_rows=1) as node:
        yield node


@pytest.fixture
def meters(small_node):
    with new_database(small_node) as database:
        database.sql("CREATE TABLE m (time TIMESTAMP, meter STRING TAG, wh BIGINT)")
        database.sql("CREATE TABLE prices (meter STRING TAG, price BIGINT, customer STRING)")
        read_all(database, 1)
        price_all(database, 1)
        yield database


@pytest.fixture
def computed(monkeypatch):
    """The pieces that are computed during a test."""
    pieces, rows = [], Pieces.rows

    def noted(self, piece, plan):
        pieces.append(piece)
        return rows(self, piece, plan)

    monkeypatch.setattr(Pieces, "rows", noted)
    return pieces


def read_all(database, factor):
    rows = (
        f"('{day} 12:00', {meter}, {factor * (number + 1) * (place + 1) ** 2})"
        for place, day in enumerate(DAYS)
        for number, meter in enumerate(METERS)
    )
    database.sql(f"INSERT INTO m VALUES {', '.join(rows)}")


def price_all(database, least):
    rows = (f"({meter}, {least + n % 3}, 'c{n + least}')" for n, meter in enumerate(METERS))
    database.sql(f"INSERT INTO prices VALUES {', '.join(rows)}")


def ordered(database, query):
    return database.sql(f"SELECT * FROM ({query}) AS rows ORDER BY 1, 2")


def assert_equals(database, body, columns="time, meter, v"):
    expected = ordered(database, body.format(into=""))
    assert expected
    assert ordered(database, f"SELECT {columns} FROM t") == expected


def backfill(database, body):
    database.sql(f"CREATE CQ q BEGIN {body.format(into='INTO t')} END")
    database.sql(BACKFILL)


@pytest.mark.parametrize(
    "body",
    [
        "SELECT time, meter, sum(wh) AS v {into} FROM m GROUP BY(1d), meter HAVING sum(wh) < 90",
        "SELECT time, meter, sum(wh) AS v {into} FROM m GROUP BY(1mo), meter",
        "SELECT time, meter, sum(step) AS v {into} FROM (SELECT time, meter, "
        "wh - lag(wh, 1, 0) OVER (PARTITION BY meter ORDER BY time) AS step FROM m) AS steps "
        "GROUP BY(1d), meter",
        JOINED,
    ],
    ids=["daily", "monthly", "lag", "joined"],
)
def test_a_rollup_in_pieces_equals_its_query(meters, computed, body):
    backfill(meters, body)
    assert_equals(meters, body)
    assert all(0 < piece.keys.count < len(METERS) for piece in computed)

    read_all(meters, 2)
    meters.sql("REFRESH CQ q")
    assert_equals(meters, body)

    meters.sql("DELETE FROM m WHERE meter = 'm03'")
    meters.sql(BACKFILL)
    assert_equals(meters, body)


def test_windows_keep_a_lookup_table_that_is_larger_than_a_piece(meters):
    backfill(meters, JOINED)
    invoiced = ordered(meters, "SELECT time, meter, v FROM t")
    price_all(meters, 5)
    read_all(meters, 2)
    meters.sql("REFRESH CQ q")
    doubled = [[time, meter, 2 * v] for time, meter, v in invoiced]
    assert ordered(meters, "SELECT time, meter, v FROM t") == doubled

    meters.sql(BACKFILL)
    taken = ordered(meters, JOINED.format(into=""))
    price_all(meters, 9)
    meters.sql("DELETE FROM m")
    read_all(meters, 2)
    meters.sql("REFRESH CQ q")
    assert ordered(meters, "SELECT time, meter, v FROM t") == taken


def test_a_key_that_only_adjustments_have_is_reversed_in_pieces(meters):
    body = "SELECT time, meter, sum(wh) AS v {into} FROM m GROUP BY(1mo), meter"
    billed = (
        "SELECT meter, sum(v) FROM (SELECT meter, v FROM t UNION ALL "
        "SELECT meter, v FROM adjustments('t')) AS entries GROUP BY meter HAVING sum(v) <> 0"
    )
    backfill(meters, body)
    meters.sql("CLOSE CQ q UNTIL '2024-02-01'")
    read_all(meters, 2)
    meters.sql("INSERT INTO m VALUES ('2024-01-05', 'late', 7)")
    meters.sql("REFRESH CQ q")
    meters.sql("DELETE FROM m")
    read_all(meters, 3)
    meters.sql(BACKFILL)
    assert ordered(meters, billed) == ordered(meters, "SELECT meter, sum(wh) FROM m GROUP BY meter")


@pytest.mark.parametrize(
    ("body", "columns"),
    [
        ("SELECT time, meter, sum(wh) AS v FROM m GROUP BY(1mo), meter", "time, meter, v"),
        ("SELECT meter, sum(wh) AS v FROM m GROUP BY meter", "meter, v"),
        (
            "SELECT customer, sum(wh) AS v FROM m JOIN prices USING (meter) GROUP BY customer",
            "customer, v",
        ),
    ],
    ids=["monthly", "totals", "joined"],
)
def test_a_dynamic_table_in_pieces_equals_its_query(meters, computed, body, columns, monkeypatch):
    monkeypatch.setattr(tree, "_PIECES_OF_STATES", 1)
    meters.sql(f"CREATE DYNAMIC TABLE t AS {body}")
    assert_equals(meters, body, columns)
    assert all(piece.keys.count for piece in computed)

    meters.sql("DELETE FROM m")
    read_all(meters, 2)
    meters.sql("DELETE FROM m WHERE meter = 'm03'")
    price_all(meters, 5)
    meters.sql("REFRESH DYNAMIC TABLE t")
    assert_equals(meters, body, columns)
