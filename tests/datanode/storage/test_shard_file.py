from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kalends_common.calendar import Precision
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import BIGINT, DOUBLE, STRING, TIMESTAMP, decimal
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.shard.writer import encode_shard_file
from tests.datanode.rig import METER, Rig, catalog_of

SECOND = 10**9


def table_of(type_):
    columns = (Column("time", TIMESTAMP), Column("site", STRING, True), Column("value", type_))
    return Table("public", "t", columns, 10**6 * SECOND, id=1, version=1)


def test_any_parquet_reader_sees_tags_timestamps_and_decimals_with_one_row_for_each_key(tmp_path):
    table = table_of(decimal(12, 3))
    rig = Rig(tmp_path)
    rig.catalog = catalog_of(table, precision=Precision.NS)
    with rig:
        rows = [(2, "a", "1.5"), (1, "b", "-2"), (1, "a", "3"), (2, "a", "4.125")]
        rig.write([(time * SECOND, site, Decimal(text)) for time, site, text in rows], table)
        rig.flush()
    (path,) = rig.files()
    assert pq.read_table(path).to_pylist() == [
        {"site": site, "time": datetime.fromtimestamp(time, UTC), "value": Decimal(text)}
        for site, time, text in [("a", 1, "3"), ("a", 2, "4.125"), ("b", 1, "-2")]
    ]
    value = pq.read_metadata(path).row_group(0).column(2)
    assert (value.physical_type, value.compression) == ("INT64", "ZSTD")
    assert "DELTA_BINARY_PACKED" in value.encodings


@pytest.mark.parametrize(
    ("type_", "shape", "max_bytes"),
    [(BIGINT, lambda x: x.astype(np.int64), 0.37), (DOUBLE, np.round, 1), (DOUBLE, np.sin, 7.5)],
)
def test_a_random_walk_is_stored_in_few_bytes_a_value(type_, shape, max_bytes):
    sites, times = 20, 8_000
    walk = np.random.default_rng(0).normal(size=(times, sites)).cumsum(axis=0).ravel()
    series = np.tile(np.arange(sites, dtype=np.int32), times)
    time = np.arange(times).repeat(sites) * 10 * SECOND
    table, tags = table_of(type_), {"site": pa.array([f"site {n}" for n in range(sites)])}
    (run,) = sorting.sort_by_shard(
        [WriteBatch(series, time, {"value": pa.array(shape(walk))})], table
    )
    data, _ = encode_shard_file(run, tags, table, Precision.NS, is_ordered=True)
    assert len(data) / len(walk) < max_bytes


def test_sparse_shards_share_a_file_and_a_dense_one_has_its_own(rig):
    sparse = [(shard * 1_000, "a", shard) for shard in range(-1_500, 1_500) if shard]
    dense = [(time, site, time) for site in "abc" for time in range(1_000)]
    rig.write(sparse + dense)
    rig.flush()
    shards = [list(file.entry.shards) for file in rig.contents(METER).files.all]
    assert [0] in shards
    assert len(shards) <= 5
    assert rig.rows() == sorted(sparse + dense)
