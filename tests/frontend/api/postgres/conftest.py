import psycopg
import pytest

from tests.cluster.harness import Cluster
from tests.frontend.api.postgres.clients import conninfo


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """Has the database `billing`: two sites' readings for each hour of March and April 2024."""
    with Cluster(tmp_path_factory.mktemp("cluster"), datanodes=2) as cluster:
        cluster.database().sql("CREATE DATABASE billing")
        billing = cluster.database("billing")
        billing.sql(
            "CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh DECIMAL(12,3), volts DOUBLE)"
        )
        billing.sql('CREATE TABLE "Odd Name" (id BIGINT TAG, ok BOOLEAN)')
        lines = (
            f"meter,site={site} kwh={kwh},volts=230 {1_709_251_200 + 3_600 * hour}"
            for site, kwh in (("a", 1.5), ("b", 2))
            for hour in range(61 * 24)
        )
        billing.write("\n".join(lines), precision="s")
        billing.sql("FLUSH")
        yield cluster


@pytest.fixture
def billing(cluster):
    """What a PostgreSQL client connects with."""
    return conninfo(cluster.node("frontend-1").pg, "billing")


@pytest.fixture
def db(standalone, database):
    """A psycopg connection to a fresh database with an empty table `t`."""
    with psycopg.connect(conninfo(standalone.pg, database.name), autocommit=True) as connection:
        connection.execute("CREATE TABLE t (time TIMESTAMP, site STRING TAG, n BIGINT)")
        yield connection
