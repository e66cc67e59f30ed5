"""What a refresh reads and says. Its results are checked in `test_random_tables.py`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from kalends import errors
from kalends.v1.config_pb2 import GetCatalogRequest
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends.v1.dynamic_pb2 import CreateDynamicTableRequest
from kalends_common import rpc
from tests.cluster.harness import security_of, wait_for

HOUR_NS = 3_600 * 10**9


def fill(database, hours):
    """Two sites, with a reading each every quarter of an hour."""
    lines = (
        f"r,site={site} n={n % 7}i,kind={n}i {n * HOUR_NS // 4}"
        for n in range(4 * hours)
        for site in "ab"
    )
    database.write("\n".join(lines))


def create(database, query):
    """The scheduler visits it once, and then leaves it to REFRESH."""
    database.sql(f"CREATE DYNAMIC TABLE d FRESHNESS 1h AS {query}")


def status(database, columns):
    return database.sql(f"SELECT {columns} FROM system.dynamic_tables")[0]


def assert_equals_query(database, query):
    database.sql("REFRESH DYNAMIC TABLE d")
    kept, batch = (sorted(map(repr, database.sql(sql))) for sql in ("SELECT * FROM d", query))
    assert kept == batch


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "counter"),
    [
        ("SELECT n + 1 AS m FROM r", "rows_read"),
        ("SELECT site, count(*) AS c, max(n) AS m FROM r GROUP BY site", "rows_read"),
        ("SELECT time, min(n) AS m FROM r GROUP BY(1y)", "rows_read"),
        ("SELECT kind, sum(n) AS m FROM r GROUP BY kind", "rows_shipped"),
    ],
)
def test_a_late_row_costs_little_of_a_history_of_320(fine_database, query, counter):
    fill(fine_database, 40)
    create(fine_database, query)
    counts = []
    for n in range(2):  # The scheduler may take one of them first.
        fine_database.write(f"r,site=a n=99i,kind=3i {20 * HOUR_NS + n + 1}")
        counts.append(fine_database.reply("REFRESH DYNAMIC TABLE d")["stats"][counter])
    assert_equals_query(fine_database, query)
    assert 0 < max(counts) < 64


@pytest.mark.parametrize("keys", ["customer", "date_bin(1d, time), customer"])
def test_a_changed_contract_costs_the_readings_of_its_two_customers(database, keys):
    database.write(
        "\n".join(f"r,site=s{site} n={n}i {n * HOUR_NS}" for site in range(40) for n in range(50))
    )
    database.sql("CREATE TABLE contract (site STRING TAG, customer STRING)")
    contracts = (f"('s{site}', 'c{site // 2}')" for site in range(40))
    database.sql(f"INSERT INTO contract VALUES {', '.join(contracts)}")
    query = f"SELECT {keys}, sum(n) AS n FROM r JOIN contract USING (site) GROUP BY {keys}"
    create(database, query)
    counts = []
    for customer in ("c5", "c9"):  # The scheduler may take one of them first.
        database.sql(f"INSERT INTO contract VALUES ('s0', '{customer}')")
        counts.append(database.reply("REFRESH DYNAMIC TABLE d")["stats"]["rows_read"])
        assert_equals_query(database, query)
    assert 0 < max(counts) < 500


def test_rows_at_both_ends_of_time_are_kept(fine_database):
    query = "SELECT site, count(*) AS c, first(n) AS f, last(n) AS l FROM r GROUP BY site"
    fill(fine_database, 4)
    fine_database.write(f"r,site=a n=70i {1 - 2**63}\nr,site=b n=80i {2**63 - 1}")
    create(fine_database, query)
    assert_equals_query(fine_database, query)
    fine_database.write(f"r,site=b n=71i {2 - 2**63}\nr,site=a n=81i {2**63 - 2}")
    assert_equals_query(fine_database, query)
    fine_database.sql("DELETE FROM r WHERE time < '1970-01-01'")
    assert_equals_query(fine_database, query)


@pytest.mark.parametrize("beside", ["count(*)", "count(DISTINCT kind % 3)"])
def test_a_tie_goes_to_one_row_however_the_states_were_merged(fine_database, beside):
    picks = "last(n) AS a, last(kind) AS b, arg_min(kind, n) AS c, arg_min(site, n) AS e"
    fill(fine_database, 4)
    create(fine_database, f"SELECT {picks}, {beside} AS other FROM r")
    latest = 15 * HOUR_NS // 4
    fine_database.write(f"r,site=c n=0i,kind=99i {latest}\nr,site=A n=0i,kind=98i 0")
    fine_database.sql("REFRESH DYNAMIC TABLE d")
    assert fine_database.sql("SELECT a, b, c, e FROM d") == [[0, 99, 98, "A"]]


def test_expiry_deletes_from_a_tree_of_states(fine_database):
    query = "SELECT count(*) AS c, max(n) AS m FROM r"
    fill(fine_database, 4)
    fine_database.sql("INSERT INTO r (time, site, n) VALUES ('2200-01-01', 'a', -1)")
    create(fine_database, query)
    fine_database.sql("ALTER TABLE r SET (ttl = 1y)")
    fine_database.sql("REFRESH DYNAMIC TABLE d")
    assert fine_database.sql("SELECT * FROM d") == [[1, -1]]


@pytest.mark.slow
def test_refreshes_at_once_each_show_their_own_write_and_log_each_change_once(fine_database):
    fill(fine_database, 4)
    create(fine_database, "SELECT site, count(*) AS c FROM r GROUP BY site")

    def write_and_read(site):
        for n in range(4):
            fine_database.write(f"r,site={site} n=1i {n}")
            fine_database.sql("REFRESH DYNAMIC TABLE d")
            assert fine_database.sql(f"SELECT c FROM d WHERE site = '{site}'") == [[n + 1]]

    with ThreadPoolExecutor() as pool:
        list(pool.map(write_and_read, "xyz"))
    log = fine_database.sql("SELECT site, c FROM changes('d', mode => 'upsert') WHERE site > 'b'")
    assert sorted(log) == [[site, n + 1] for site in "xyz" for n in range(4)]


def test_a_failing_table_keeps_its_rows_says_why_and_recovers(database):
    database.write("r,site=1 n=1i 1")
    database.sql("CREATE DYNAMIC TABLE d FRESHNESS 100ms AS SELECT site::BIGINT AS n FROM r")
    database.write("r,site=north n=1i 2\nr,site=3 n=1i 3")
    with pytest.raises(errors.DataError, match="north"):
        database.sql("REFRESH DYNAMIC TABLE d")
    wait_for(lambda: status(database, "state") == ["failing"], "the failure to show")
    assert "north" in status(database, "last_error")[0]
    assert database.sql("SELECT n FROM d") == [[1]]
    database.sql("DELETE FROM r WHERE site = 'north'")
    wait_for(lambda: status(database, "state, last_error") == ["fresh", None], "it to recover")
    assert database.sql("SELECT n FROM d ORDER BY n") == [[1], [3]]


def test_explain_and_show_say_how_a_table_is_kept_and_why(database):
    fill(database, 1)
    create(database, "SELECT site, max(n) AS m FROM r GROUP BY site")
    joined = "EXPLAIN CREATE DYNAMIC TABLE j AS SELECT a.n FROM r a JOIN r b USING (time)"
    assert database.sql(joined)[0] == ["Dynamic table j: recomputed, because it joins tables"]
    heading, key, *plan = (line for (line,) in database.sql("EXPLAIN DYNAMIC TABLE d"))
    (shown,) = database.sql("SHOW DYNAMIC TABLES")
    assert heading == f"Dynamic table d: incremental, because {shown[3]}"
    assert key == "  key: site"
    assert "Scan r" in map(str.strip, plan)


def test_a_table_whose_frontend_died_in_create_is_unreadable_until_it_is_filled(
    fine_node, fine_database
):
    database = fine_database
    database.write("r,site=1 n=1i 1")
    create(database, "SELECT site::BIGINT AS n FROM r")
    database.write("r,site=north n=1i 2")  # No fill can succeed while this is there.
    channels = rpc.Channels(security_of(fine_node.folder))
    config = channels.stub(ConfigServiceStub, fine_node.grpc)
    tables = config.GetCatalog(GetCatalogRequest()).tables
    (table,) = (t for t in tables if t.database == database.name and t.HasField("dynamic"))
    table.name = "orphan"
    config.CreateDynamicTable(CreateDynamicTableRequest(table=table))
    channels.close()
    with pytest.raises(errors.NotFoundError, match="not filled"):
        database.sql("SELECT * FROM orphan")

    database.sql("DELETE FROM r WHERE site = 'north'")
    database.sql("REFRESH DYNAMIC TABLE orphan")
    assert database.sql("SELECT * FROM orphan") == [[1]]


def test_any_text_in_a_changed_tag_finds_its_group(fine_database):
    query = "SELECT lower(site) AS s, count(*) AS c FROM r GROUP BY 1"
    fill(fine_database, 1)
    create(fine_database, query)
    for site in ("It's", "A\0B", "%_\\x"):
        fine_database.write(f"r,site={site} n=1i 5")
        assert_equals_query(fine_database, query)
