"""Two frontends, each with its own copy of the catalog, write to the same tables."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import kalends
from tests.cluster.harness import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("growth"), frontends=2) as cluster:
        yield cluster


@pytest.fixture
def frontends(cluster):
    return [cluster.database(through=f"frontend-{number}") for number in (1, 2)]


def test_writers_that_race_to_add_tables_and_columns_all_succeed(frontends):
    def write(number):
        lines = f"raced,t{number % 3}=x shared=1,v{number}=1 {number}\nother v=1 {number}"
        frontends[number % 2].write(lines)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(write, range(8)))
    sums = ", ".join(f"sum(v{number})" for number in range(8))
    assert frontends[0].sql(f"SELECT sum(shared), {sums} FROM raced") == [[8.0] + [1.0] * 8]
    assert frontends[1].sql("SELECT count(*) FROM other") == [[8]]


def test_policies_that_race_for_a_table_each_keep_their_own_points(frontends):
    frontends[0].sql("CREATE TABLE claimed (time TIMESTAMP, policy STRING)")

    def write(number):
        lines = "".join(f'{table} policy="p{number}" 1\n' for table in ("claimed", "created"))
        frontends[number % 2].write(lines, rp=f"p{number}")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    owned = "SELECT name, retention_policy FROM system.tables WHERE retention_policy LIKE 'p%'"
    tables = frontends[0].sql(owned)
    assert len(tables) == 8
    for name, policy in tables:
        assert frontends[0].sql(f'SELECT policy FROM "{name}"') == [[policy]]


def test_a_line_meets_the_type_that_another_frontend_has_just_chosen(frontends):
    first, second = frontends
    first.write("typed v=1i 1")
    with pytest.raises(kalends.DataError, match=r"1 line stored.*Line 2.*BIGINT"):
        second.write("typed v=2 2\ntyped v=2.5 3")
    assert first.sql("SELECT v FROM typed ORDER BY time") == [[1], [2]]


def test_no_value_is_refused_for_a_table_that_another_frontend_has_dropped(cluster, frontends):
    first, second = frontends
    second.write("dropped v=true 1")
    first.sql("DROP TABLE dropped")
    second.write('dropped v="text" 1')
    first.sql("DROP TABLE dropped")
    with kalends.connect(cluster.node("frontend-2").grpc) as db:
        db.write("dropped", {"v": [1.5]})
    assert first.sql("SELECT * FROM dropped") == [[1.5]]
