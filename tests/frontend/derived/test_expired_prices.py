"""A price that has expired stays in force for rollups, until it is deleted."""

import pytest

from tests.cluster.harness import wait_for

JOINED = "use ASOF LEFT JOIN price USING (site, time)"
COST = "sum(kwh * coalesce(cents, 0)) AS cents"


def use(database, site, days_ago, kwh):
    database.sql(f"INSERT INTO use VALUES (now() - {days_ago}d, '{site}', {kwh})")


def costs(database, table):
    return dict(database.sql(f"SELECT site, sum(cents) FROM {table} GROUP BY site"))


@pytest.fixture
def priced(database):
    """Two sites with a reading 100 days ago, whose prices have expired and left their table."""
    database.sql("CREATE TABLE use (time TIMESTAMP, site STRING TAG, kwh BIGINT)")
    database.sql("CREATE TABLE price (time TIMESTAMP, site STRING TAG, cents BIGINT)")
    for days_ago, site, cents in ((500, "a", 1), (400, "a", 10), (400, "b", 20)):
        database.sql(f"INSERT INTO price VALUES (now() - {days_ago}d, '{site}', {cents})")
    database.sql(f"CREATE CQ q BEGIN SELECT {COST} INTO bills FROM {JOINED} GROUP BY(1d), site END")
    select = f"SELECT {COST} FROM {JOINED} GROUP BY(1d), site"
    database.sql(f"CREATE DYNAMIC TABLE kept FRESHNESS 1s AS {select}")
    use(database, "a", 100, 1)
    use(database, "b", 100, 1)
    database.sql("ALTER TABLE price SET (ttl = 30d)")

    def is_freed():
        settled(database)
        database.sql("COMPACT")
        return not database.sql("SELECT path FROM system.files WHERE \"table\" = 'price'")

    wait_for(is_freed, "the prices to go")
    return database


def settled(database):
    database.sql("REFRESH CQ q")
    database.sql("REFRESH DYNAMIC TABLE kept")
    return costs(database, "bills"), costs(database, "kept")


def test_a_late_reading_older_than_the_ttl_of_prices_gets_the_price_in_force(priced):
    use(priced, "a", 99, 2)
    assert settled(priced) == ({"a": 30, "b": 20},) * 2


def test_a_reading_from_before_the_last_expired_price_is_counted_and_not_priced(priced):
    use(priced, "a", 450, 2)
    assert settled(priced) == ({"a": 10, "b": 20},) * 2
    assert priced.sql("SELECT unapplied_late_rows FROM system.continuous_queries") == [[1]]


def test_a_price_that_was_given_since_hides_no_other_sites_price(priced):
    priced.sql("ALTER TABLE price SET (ttl = 60d)")
    priced.sql("INSERT INTO price VALUES (now() - 50d, 'b', 50)")
    priced.sql("ALTER TABLE price SET (ttl = 30d)")
    settled(priced)
    use(priced, "a", 99, 2)
    assert settled(priced) == ({"a": 30, "b": 20},) * 2


@pytest.mark.slow
def test_deleting_a_sites_prices_deletes_the_expired_one_too(priced):
    priced.sql("DELETE FROM price WHERE site = 'a'")
    expected = {"a": 0, "b": 20}
    wait_for(lambda: costs(priced, "bills") == costs(priced, "kept") == expected, "the repairs")


def test_deleting_only_the_last_expired_price_leaves_its_windows_as_they_are(priced):
    """The price before it would be in force, and that is gone."""
    priced.sql("DELETE FROM price WHERE site = 'a' AND time > now() - 450d")
    use(priced, "a", 99, 2)
    use(priced, "b", 98, 2)
    assert settled(priced)[0] == {"a": 10, "b": 60}
