from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import (
    BusyError,
    DataError,
    LimitError,
    NotFoundError,
    SemanticError,
    UnavailableError,
)
from kalends.v1 import datanode_pb2 as pb
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import BIGINT, STRING
from kalends_common.derived import ledger
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.region.request_ids import REMEMBER_MS, EncodedRequestIds, RequestIds
from kalends_datanode.storage.table import compaction
from tests.datanode.rig import (
    METER,
    REGION,
    REGIONS,
    ROLLUP,
    Call,
    Rig,
    commit_requests,
    named,
    replace_requests,
    scope_requests,
    write_request,
)


@pytest.mark.parametrize("between", [(), ("restart",), ("flush",), ("flush", "restart")])
def test_a_repeat_is_ignored_for_ten_minutes_and_no_longer(rig, between):
    rig.write([(1, "a", 1)], request_id="r")
    rig.write([(1, "a", 2)])
    for step in between:
        getattr(rig, step)()
    rig.now_ms += REMEMBER_MS
    rig.write([(1, "a", 1)], request_id="r")
    assert rig.rows() == [(1, "a", 2)]
    rig.now_ms += 1
    rig.write([(1, "a", 1)], request_id="r")
    assert rig.rows() == [(1, "a", 1)]


def test_one_request_id_may_write_to_several_tables(tmp_path):
    other = replace(METER, id=9)
    with Rig(tmp_path, METER, other) as rig:
        rig.write([(1, "a", 1)], request_id="r")
        rig.write([(2, "b", 2)], other, request_id="r")
        assert rig.rows(other) == [(2, "b", 2)]


def test_series_that_come_again_have_the_numbers_of_the_table_that_they_come_to(tmp_path):
    other = replace(METER, id=9)
    with Rig(tmp_path, METER, other) as rig:
        rig.write([(0, "z", 0)], other)
        for time in (1, 2):
            for table in (METER, other):
                rig.write([(time, "a", 1), (time, "b", 2)], table)
        expected = [(1, "a", 1), (1, "b", 2), (2, "a", 1), (2, "b", 2)]
        assert sorted(rig.rows()) == expected
        assert sorted(rig.rows(other)) == [(0, "z", 0), *expected]


def test_request_ids_at_their_limit_refuse_a_new_one_rather_than_forget_an_old():
    requests = RequestIds(EncodedRequestIds(), capacity=2)
    requests.learn(LogRecord(write={"request_digest": b"a"}), 0)
    requests.learn(LogRecord(write={"request_digest": b"b"}), 5)
    assert requests.is_repeat(b"a", 10)
    with pytest.raises(BusyError):
        requests.is_repeat(b"c", 10)
    assert not requests.is_repeat(b"c", REMEMBER_MS + 1)


def test_a_table_with_neither_time_nor_tags_keeps_every_row_in_order(tmp_path):
    notes = Table("public", "notes", (Column("n", BIGINT),), 1_000, id=1, version=1)
    written = []
    with Rig(tmp_path, notes) as rig:
        for number in range(2 * compaction.MANY_FILES):
            written += (rows := [(9 - number,), (None,), (1,), (1,)])
            rig.write(rows, notes)
            assert rig.scan(notes) == written
            if number % 4:
                rig.flush()
        rig.settle()
        rig.restart()
        assert rig.scan(notes) == written
        assert len(rig.files()) == 1


def test_adding_a_tag_moves_no_series_and_an_empty_tag_is_not_null(rig):
    rig.write([(1, "a", 1)])
    rig.flush()
    table = rig.alter(METER, columns=(*METER.columns, Column("room", STRING, is_tag=True)))
    rig.write([(1, "a", 2, None), (1, "a", 3, ""), (1, None, 4, "a")], table)
    assert set(rig.scan(table)) == {(1, "a", 2, None), (1, "a", 3, ""), (1, None, 4, "a")}


def test_a_write_past_max_series_is_refused_whole_and_known_series_still_pass(tmp_path):
    with Rig(tmp_path, max_series=3) as rig:
        rig.write([(1, "a", 1), (1, "b", 1)])
        parts = {REGIONS[0]: [(1, "c", 1)], REGIONS[1]: [(1, "d", 1)]}
        with pytest.raises(LimitError, match="max_series = 3"):
            rig.service.Write(write_request(METER, parts), Call())
        rig.write([(2, "a", 2), (2, "b", 2), (2, "e", 2)])
        rig.restart()
        rig.write([(3, "e", 3)])
        with pytest.raises(LimitError, match="max_series"):
            rig.write([(3, "f", 3)])
        assert {site for _, site, _ in rig.rows()} == {"a", "b", "e"}


@pytest.mark.parametrize(
    ("series", "fields"),
    [(0, {"kwh": ["text"]}), (0, {"unknown": [1]}), (0, {"site": ["a"]}), (1, {}), (-1, {})],
)
def test_rows_that_do_not_fit_the_table_never_reach_the_log(rig, series, fields):
    arrays = {name: pa.array(values) for name, values in fields.items()}
    rows = Rows({"site": pa.array(["a"])}, np.array([series], np.int32), np.array([1]), arrays)
    part = pb.RegionRows(region_id=REGION, rows=rows.to_proto(is_compressed=True))
    with pytest.raises(DataError, match="meter"):
        rig.service.Write(pb.WriteRowsRequest(table=named(METER), regions=[part]), Call())
    assert rig.store.open(REGION).region.log.offset == 0


def test_only_the_writer_changes_its_table(rig):
    with pytest.raises(SemanticError, match="hourly"):
        rig.write([(1, "a", 1)], ROLLUP)
    with pytest.raises(NotFoundError):
        rig.replace([(0, 9)], [(1, "a", 1)], token=5)
    with pytest.raises(NotFoundError):
        rig.replace([(0, 9)], [(1, "a", 1)], table=METER, token=0)
    assert rig.rows(METER) == rig.rows(ROLLUP) == []


def test_a_replace_fenced_while_its_rows_arrive_leaves_no_row_and_no_file(tmp_path):
    with Rig(tmp_path, memory_bytes=64 * 1_024) as rig:

        def requests():
            first = scope_requests(ROLLUP, [(0, 999)], [(t, "a", t) for t in range(500)])
            *messages, end = commit_requests(
                ROLLUP, first, scope_requests(ROLLUP, [(1_000, 1_999)])
            )
            yield from messages
            assert rig.files(), "so many rows should be staged"
            rig.alter(ROLLUP, kind=QueryTarget("successor", token=78))
            yield end

        with pytest.raises(NotFoundError):
            rig.derived.Commit(requests(), Call())
        assert rig.rows(rig.catalog.tables[ROLLUP.id]) == []
        assert not rig.files()


@pytest.mark.parametrize(
    ("windows", "error"),
    [
        ([(0, 9), (20, 29)], DataError),
        ([(10, 19), (0, 9)], SemanticError),
        ([(9, 0)], SemanticError),
    ],
)
def test_a_replace_with_bad_windows_or_a_row_outside_them_changes_nothing(rig, windows, error):
    rig.replace([(0, 9)], [(1, "a", 1)])
    with pytest.raises(error):
        rig.replace(windows, [(10, "a", 2)])
    assert rig.rows(ROLLUP) == [(1, "a", 1)]


@pytest.mark.parametrize("between", [(), ("restart",), ("flush", "restart")])
def test_a_run_that_read_older_offsets_cannot_undo_a_newer_one(rig, between):
    assert rig.replace([(0, 9)], [(1, "a", 2)], offsets={7: 20, 8: 5})
    for step in between:
        getattr(rig, step)()
    assert not rig.replace([(9, 19)], [(9, "a", 1)], offsets={7: 19, 8: 5})
    assert not rig.replace([(0, 9)], offsets={7: 21, 8: 4})
    assert rig.rows(ROLLUP) == [(1, "a", 2)]
    assert rig.replace([(10, 19)], [(10, "a", 1)], offsets={7: 1, 8: 1})
    assert rig.replace([(0, 9)], [(1, "a", 3)], offsets={7: 20, 8: 5})
    assert rig.rows(ROLLUP) == [(1, "a", 3), (10, "a", 1)]


def test_a_replace_whose_stream_ends_early_changes_nothing(rig):
    rig.replace([(0, 9)], [(1, "a", 1)])
    *requests, _ = replace_requests(ROLLUP, [(0, 9)], [(2, "a", 2)], [(3, "a", 3)])
    with pytest.raises(UnavailableError, match="before its end"):
        rig.derived.Commit(iter(requests), Call())
    assert rig.rows(ROLLUP) == [(1, "a", 1)]


def test_a_new_writer_is_not_held_to_the_offsets_of_the_one_before(rig):
    rig.replace([(0, 9)], [(1, "a", 1)], offsets={7: 20})
    table = rig.alter(ROLLUP, kind=QueryTarget("hourly", token=78))
    assert rig.replace([(0, 9)], table=table, token=78, offsets={7: 3})


def test_old_windows_are_coalesced_and_still_refuse_older_offsets(rig, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_WINDOWS", 8)
    for number in range(1, 40):
        rig.replace([(number, number)], offsets={7: number})
    assert len(rig.store.open(REGION).region.table(ROLLUP).ledger.windows) <= 8
    assert not any(rig.replace([(n, n)], offsets={7: n - 1}) for n in range(1, 40))
    assert rig.replace([(1, 1)], offsets={7: 39})
