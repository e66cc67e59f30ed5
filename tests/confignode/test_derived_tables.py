"""What the catalog's rules for derived tables mean to a user of a whole node."""

import grpc
import pytest

from kalends.errors import IncompatibleError
from kalends.v1.config_pb2 import GetCatalogRequest
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.catalog import Catalog
from tests.cluster.harness import Standalone, wait_for

METER = "CREATE TABLE meter (time TIMESTAMP, site STRING TAG, kwh BIGINT)"
BILL = "CREATE CQ bill BEGIN SELECT sum(kwh) AS kwh INTO {} FROM meter GROUP BY(1d), site END"


@pytest.mark.slow
def test_a_hold_that_trails_by_less_than_a_step_rises_for_a_backfill(standalone, database):
    def held_from():
        with grpc.insecure_channel(standalone.grpc) as channel:
            catalog = Catalog.from_proto(ConfigServiceStub(channel).GetCatalog(GetCatalogRequest()))
        return catalog.tables.in_database(database.name)["meter"].held_from

    database.sql(METER)
    database.sql(BILL.format("daily"))
    database.sql("INSERT INTO meter VALUES (now() - 71h30m, 'a', 1)")
    database.sql("REFRESH CQ bill")
    database.sql("ALTER TABLE meter SET (ttl = 72h)")
    wait_for(lambda: held_from() > MIN_TICKS, "the hold to rise")
    database.sql("ALTER TABLE meter SET (ttl = 71h)")
    database.sql("ALTER TABLE meter SET (ttl = 30d)")
    database.sql("INSERT INTO meter VALUES (now() - 10d, 'a', 2)")
    assert database.sql("SELECT kwh FROM meter") == [[2]]


def test_at_version_1_a_query_cannot_write_into_a_spread_table(tmp_path):
    with Standalone(tmp_path, "--max-cluster-version", "1") as node:
        database = node.database()
        database.sql(METER)
        database.sql(METER.replace("meter", "spread"))
        with pytest.raises(IncompatibleError, match=r'"spread" needs cluster version 2'):
            database.sql(BILL.format("spread"))
        database.sql(BILL.format("daily"))
        assert database.sql("SELECT target FROM system.continuous_queries") == [["daily"]]
