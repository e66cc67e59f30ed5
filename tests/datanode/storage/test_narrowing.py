import weakref

import numpy as np
import pyarrow as pa
import pytest

from kalends_datanode.storage.memtable import MIN_NARROWED_ROWS, narrowed
from kalends_datanode.storage.rows.runs import WriteBatch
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
