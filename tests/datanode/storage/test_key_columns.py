"""What key columns cost, and what a datanode refuses. The model test checks what they mean."""

from dataclasses import replace

import pytest

from kalends.errors import DataError
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import STRING
from kalends_common.limits import MIB
from tests.datanode.rig import METER, Rig

EVENTS = replace(METER, columns=(*METER.columns, Column("id", STRING, is_key=True)))
NOTES = replace(METER, columns=(*METER.columns, Column("id", STRING)))


def test_ids_make_no_series(tmp_path):
    with Rig(tmp_path, EVENTS, max_series=1) as rig:
        rig.write([(1, "a", 1, str(n)) for n in range(100)], EVENTS)
        assert len(rig.rows(EVENTS)) == 100


@pytest.mark.parametrize("row", [{"time": 1, "site": "a"}, {"time": 1, "site": "a", "id": None}])
def test_a_row_that_lacks_a_key_column_is_refused_before_it_is_logged(tmp_path, row):
    with Rig(tmp_path, EVENTS) as rig:
        with pytest.raises(DataError, match='no "id"'):
            rig.write([row], EVENTS)
        rig.restart()
        assert rig.rows(EVENTS) == []


@pytest.mark.parametrize(("table", "is_flushed"), [(EVENTS, True), (NOTES, False)])
def test_a_flush_starts_early_enough_for_the_copies_that_sorting_ids_takes(
    tmp_path, table, is_flushed
):
    with Rig(tmp_path, table, memory_bytes=8 * MIB) as rig:
        rig.write([(n, "a", 1, f"{n:01000}") for n in range(500)], table)
        rig.settle()
        assert bool(rig.files()) == is_flushed
