"""The kernel that decodes pages of integers, against Arrow's reader as its plain twin."""

import io
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kalends_common.calendar import Precision
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import BIGINT, TIMESTAMP, UBIGINT, decimal
from kalends_common.kernels import pages
from kalends_datanode.storage.rows import segments
from kalends_datanode.storage.rows.narrowing import shrunk
from kalends_datanode.storage.rows.runs import SortedRun, to_stored
from kalends_datanode.storage.shard.reader import ShardFile
from kalends_datanode.storage.shard.writer import encode_shard_file


def numbers(random, count, bits, null_share):
    """Spells of a slow walk, of one value, and of any values that have this many bits."""
    wild = random.integers(-(1 << bits - 1), (1 << bits - 1) - 1, count, endpoint=True)
    walk = np.rint(random.normal(size=count)).cumsum().astype(np.int64)
    kinds = random.choice(random.permutation(3)[: random.integers(1, 4)], count // 300 + 1)
    values = np.choose(kinds.repeat(300)[:count], [wild, walk, wild[:1].repeat(count)])
    return values, random.random(count) < null_share


@pytest.mark.parametrize("count", [1, 2, 129, 700, 9_000])
@pytest.mark.parametrize("null_share", [0, 0.01, 0.5, 1])
def test_a_files_integers_are_those_that_arrow_reads(count, null_share, tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 4_100)
    random = np.random.default_rng(count)
    kinds = {f"i{bits}": (BIGINT, bits) for bits in range(1, 65)}
    kinds |= {"u": (UBIGINT, 64), "d9": (decimal(9, 2), 30), "d18": (decimal(18, 2), 60)}
    fields = {}
    for name, (type_, bits) in kinds.items():
        values, nulls = numbers(random, count, bits, null_share)
        fields[name] = pa.array(values.view(np.uint64) if type_ == UBIGINT else values, mask=nulls)
    columns = [Column("time", TIMESTAMP), *(Column(name, each[0]) for name, each in kinds.items())]
    table = Table("public", "t", tuple(columns), 10**9, id=1, version=1)
    run = SortedRun(np.zeros(1, np.int32), np.array([0, count]), np.arange(count) * 7, fields)
    data, entry = encode_shard_file(run, {}, table, Precision.NS, is_ordered=True)
    file = ShardFile(tmp_path, entry)
    file.path.write_bytes(data)

    groups = range(-(-count // entry.group_rows))
    time, *found = file.read_groups(file.read_footer(), groups, ["time", *fields])
    assert time.to_pylist() == run.time.tolist()
    by_arrow = pq.read_table(file.path)
    for name, values in zip(fields, found, strict=True):
        assert values.equals(fields[name])
        assert values.equals(to_stored(by_arrow[name].combine_chunks()))
    narrow = file.read_groups(file.read_footer(), groups, [*fields], may_narrow=True)
    for wide, values in zip(found, narrow, strict=True):
        is_narrowed = wide.type == pa.int64() and not wide.null_count
        assert values.equals(pa.array(shrunk(wide.to_numpy())) if is_narrowed else wide)


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_a_column_widens_at_the_first_page_that_needs_it(bits, tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "MAX_GROUP_ROWS", 2)
    limit = 1 << bits - 1
    lasts = {"fits": limit - 1, "above": limit, "below": -limit - 1}
    fields = {name: pa.array([-1, 1, 0, -limit, last]) for name, last in lasts.items()}
    columns = Column("time", TIMESTAMP), *(Column(name, BIGINT) for name in fields)
    table = Table("public", "t", columns, 10**9, id=1, version=1)
    run = SortedRun(np.zeros(1, np.int32), np.array([0, 5]), np.arange(5), fields)
    data, entry = encode_shard_file(run, {}, table, Precision.NS, is_ordered=True)
    file = ShardFile(tmp_path, entry)
    file.path.write_bytes(data)

    found = file.read_groups(file.read_footer(), range(3), [*fields], may_narrow=True)
    assert [each.type.bit_width for each in found] == [bits, 2 * bits, 2 * bits]
    assert [each.to_pylist() for each in found] == [each.to_pylist() for each in fields.values()]


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_malformed_page_is_refused_and_nothing_beyond_it_is_touched(version):
    random, rows = np.random.default_rng(0), 600
    values, nulls = numbers(random, rows, 40, 0.1)
    sink = io.BytesIO()
    pq.write_table(
        pa.table({"v": pa.array(values, mask=nulls)}),
        sink,
        compression=None,
        use_dictionary=False,
        column_encoding="DELTA_BINARY_PACKED",
        data_page_version=version,
        max_rows_per_page=250,
    )
    size = pq.read_metadata(sink).row_group(0).column(0).total_compressed_size
    chunk = sink.getvalue()[len(b"PAR1") :][:size]

    def decoded(data):
        scratch, is_valid = np.full(250 + 8, 7), np.full(rows + 8, 7, np.uint8)
        outputs = scratch[:250], is_valid[:rows]
        try:
            found, _ = pages.decode_integers(
                [(memoryview(data), rows)], lambda body, _: bytes(body), *outputs, False, 1
            )
        finally:
            assert {*scratch[250:], *is_valid[rows:]} == {7}
        return found.tolist()

    assert decoded(chunk) == np.where(nulls, 0, values).tolist()
    for cut in range(size):
        with pytest.raises(ValueError, match="page"):
            decoded(chunk[:cut])
    for _ in range(3_000):
        damaged = bytearray(chunk)
        damaged[random.integers(200)] = random.integers(256)
        with suppress(ValueError):
            decoded(damaged)
