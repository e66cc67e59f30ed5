import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import BusyError, LimitError
from kalends.v1 import datanode_pb2 as pb
from kalends_common.writes.rows import Rows
from tests.datanode.rig import METER, REGION, Call, Rig, named


def write(rig, sites, times=1):
    tags = {"site": pa.array(np.arange(sites)).cast(pa.string())}
    series, time = np.arange(sites, dtype=np.int32).repeat(times), np.tile(np.arange(times), sites)
    rows = Rows(tags, series, time, {"kwh": pa.array(time)}).to_proto(is_compressed=True)
    regions = [pb.RegionRows(region_id=REGION, rows=rows)]
    rig.service.Write(pb.WriteRowsRequest(table=named(METER), regions=regions), Call())


def test_max_series_admits_its_own_number_and_keeps_nothing_of_a_write_far_past_it(tmp_path):
    with Rig(tmp_path, max_series=1_000) as rig:
        write(rig, 999)
        for sites in (1_001, 200_000):
            with pytest.raises(LimitError, match="max_series = 1,000"):
                write(rig, sites)
        assert rig.store.open(REGION).region.series_count(METER.id) == 999
        write(rig, 1_000)
        assert len(rig.rows()) == 1_000


def test_unflushed_rows_are_taken_just_below_their_limit_and_never_pile_up_past_it(tmp_path):
    with Rig(tmp_path, memory_bytes=400_000) as rig:
        write(rig, 1, 4_700)
        region = rig.store.open(REGION).region
        assert 95_000 < region.active_bytes < 100_000
        write(rig, 1, 200)
        held_bytes = region.active_bytes
        for _ in range(10):
            with pytest.raises(BusyError, match="memory_bytes = 400,000"):
                write(rig, 10, 5_000)
        assert region.active_bytes == held_bytes
        assert len(rig.rows()) == 4_700
        rig.settle()
        write(rig, 2)
        assert len(rig.rows()) == 4_701


def test_one_write_that_alone_is_far_past_the_limit_on_unflushed_rows_is_refused(tmp_path):
    with Rig(tmp_path, memory_bytes=400_000) as rig:
        with pytest.raises(LimitError, match="memory_bytes = 400,000"):
            write(rig, 100, 5_000)
        write(rig, 2)
        assert len(rig.rows()) == 2
