import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kalends_datanode.storage.shard.parquet import delta_pages, thrift
from kalends_datanode.storage.shard.parquet.repacking import repacked

INT64 = np.iinfo(np.int64)


def written_by_arrow(table, group_rows):
    sink = pa.BufferOutputStream()
    numbers = [name for name in table.column_names if name != "site"]
    pq.write_table(
        table,
        sink,
        row_group_size=group_rows,
        compression="zstd",
        use_dictionary=["site"],
        column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        max_rows_per_page=1 << 20,
        store_decimal_as_integer=True,
    )
    return sink.getvalue().to_pybytes()


def walk(random, count, start=0, step=0):
    """Small steps, and a few jumps that lie on either side of each width's range."""
    deltas = np.rint(random.normal(size=count)).astype(np.int64)
    edges = [sign * (1 << bits) + by for sign in (1, -1) for bits in (3, 7, 15) for by in (0, -1)]
    deltas[random.integers(count, size=4)] = random.choice([*edges, 2**31 - 1, -(2**31)], 4)
    return (deltas + step).cumsum() + start


@pytest.mark.parametrize("seed", range(8))
def test_arrow_and_duckdb_read_a_repacked_file_as_they_do_arrows_own(seed, tmp_path):
    random = np.random.default_rng(seed)
    group_rows = int(random.choice([8_192, 8_193, 10_000]))
    count = 2 * group_rows + int(random.choice([0, 1, 2, 129, 5_000]))
    columns = {
        "site": pa.array(np.arange(count) // 3_000).cast(pa.string()),
        "gauge": pa.array(walk(random, count)),
        "counter": pa.array(walk(random, count, step=10**9)),
        "wrapping": pa.array(walk(random, count, start=INT64.max)),
        "unsigned": pa.array(walk(random, count).view(np.uint64)),
        "gappy": pa.array(walk(random, count), mask=np.arange(count) == group_rows + 7),
        "wild": pa.array(random.integers(INT64.min, INT64.max, count)),
        "narrow": pa.array(walk(random, count) % 100).cast(pa.int32()),
    }
    table = pa.table(columns)
    plain = written_by_arrow(table, group_rows)
    path = tmp_path / "repacked.parquet"
    path.write_bytes(b"".join(repacked(memoryview(plain), columns)))
    assert path.stat().st_size < len(plain)
    assert pq.read_table(path).equals(table)
    assert duckdb.connect().read_parquet(str(path)).to_arrow_table().equals(table)

    metadata, position = pq.read_metadata(path), len(b"PAR1")
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            assert (chunk.dictionary_page_offset or chunk.data_page_offset) == position
            assert chunk.statistics.has_min_max
            position += chunk.total_compressed_size


def test_a_file_that_would_be_no_smaller_is_left_as_it_is():
    columns = {"site": pa.array(["a"] * 9_000), "steady": pa.array(np.arange(9_000) ** 3)}
    plain = written_by_arrow(pa.table(columns), 5_000)
    assert b"".join(repacked(memoryview(plain), columns)) == plain


@pytest.mark.parametrize("values", [[7], [0, 0, 0, 2**31], [0, 0, 0, -(2**31) - 1], [0, INT64.min]])
def test_there_is_no_page_for_one_value_or_for_deltas_that_are_too_wide(values):
    assert delta_pages.encode(np.array(values)) is None


def test_a_footer_is_written_back_byte_for_byte():
    times = pa.array(range(-50, 50), pa.timestamp("ns", "UTC"))
    table = pa.table({"site": ["ü" * 100] * 100, "time": times, "u": np.arange(100, dtype="u8")})
    plain = written_by_arrow(table, 5)
    footer = plain[-8 - int.from_bytes(plain[-8:-4], "little") : -8]
    assert thrift.encode(thrift.decode(footer)) == footer
    far_apart = {
        1: thrift.ThriftField(thrift.ThriftType.TRUE, None),
        40: thrift.ThriftField(thrift.ThriftType.I64, -1),
    }
    assert thrift.decode(thrift.encode(far_apart)) == far_apart
