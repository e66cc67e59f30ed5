import weakref

import numpy as np
import pyarrow as pa
import pytest

from kalends_datanode.storage.memtable import MIN_NARROWED_ROWS, narrowed
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.rows.sorting import sort_by_shard
from tests.datanode.rig import METER

SERIES, TIME = np.zeros(MIN_NARROWED_ROWS, np.int32), np.arange(MIN_NARROWED_ROWS)


@pytest.mark.parametrize("bits", [7, 15, 31, 62])
def test_fields_are_read_as_they_were_written_on_either_side_of_each_width(bits):
    for edge in (2**bits - 1, 2**bits, -(2**bits), -(2**bits) - 1):
        fields = {
            "edge": pa.array(np.where(TIME == 5, edge, TIME % 3)),
            "gappy": pa.array(TIME, mask=TIME == 9),
            "text": pa.array(TIME).cast(pa.string()),
            **{name: pa.array(TIME % 100 - 50) for name in "abc"},
        }
        batch = narrowed(WriteBatch(SERIES, TIME, fields))
        assert list(batch.fields.items()) == list(fields.items())
        assert (batch.time == TIME).all()
        assert "absent" not in batch.fields


@pytest.mark.parametrize("seed", range(10))
def test_batches_of_any_widths_are_sorted_into_the_same_rows_narrow_or_not(seed):
    chance = np.random.default_rng(seed)
    size, batches, expected = MIN_NARROWED_ROWS, [], {}
    for _ in range(4):
        series = chance.integers(3, size=size, dtype=np.int32)
        time = chance.integers(5, size=size) * METER.shard_duration + chance.integers(
            400, size=size
        )
        bound = 2 ** int(chance.choice([7, 15, 31, 62]))
        is_null = chance.random(size + 3) < chance.choice([0, 0.3])
        kwh = pa.array(chance.integers(-bound, bound, size + 3), mask=is_null)[3:]
        fields = {"kwh": kwh} if chance.random() < 0.8 else {}
        batches.append(narrowed(WriteBatch(series, time, fields)))
        values = kwh.to_pylist() if fields else [None] * size
        for *key, value in zip(series.tolist(), time.tolist(), values, strict=True):
            expected[*key] = expected.get(tuple(key)) if value is None else value
    for are_narrow in (False, True):
        found = {}
        for whole in sort_by_shard(batches, METER, are_narrow=are_narrow):
            for run in (whole.slice(0, 9), whole.take(np.arange(9, len(whole), 2)), whole):
                assert run.fields["kwh"].type == pa.int64()
                keys = zip(run.row_series.tolist(), run.time.tolist(), strict=True)
                rows = dict(zip(keys, run.fields["kwh"].to_pylist(), strict=True))
                assert rows.items() <= expected.items()
                found |= rows
        assert found == expected


def test_the_buffer_that_small_integers_arrived_in_is_let_go():
    arrived = np.zeros((3, MIN_NARROWED_ROWS), np.int64)
    fields = {"small": pa.array(arrived[1]), "real": pa.array(arrived[2].view(np.float64))}
    batch, watched = narrowed(WriteBatch(SERIES, arrived[0], fields)), weakref.ref(arrived)
    del arrived, fields
    assert (watched(), len(batch)) == (None, MIN_NARROWED_ROWS)


def test_narrowed_rows_are_overwritten_scanned_and_flushed_like_any_others(rig):
    rig.write([(time, "a", time % 100) for time in range(MIN_NARROWED_ROWS)], METER)
    rig.write([(3, "a", 2**40)], METER)
    expected = [
        (time, "a", 2**40 if time == 3 else time % 100) for time in range(MIN_NARROWED_ROWS)
    ]
    assert rig.rows() == expected
    rig.flush()
    assert rig.rows() == expected
