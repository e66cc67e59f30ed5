"""A write that depends on the stored rows changes what it names, and nothing else."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import BIGINT
from kalends_datanode import rewriting
from tests.datanode.rig import METER, REGION, Call, Rig, write_request


@pytest.fixture
def wide(rig):
    return rig.alter(METER, columns=(*METER.columns, Column("volts", BIGINT)))


def replace_with_nulls(rig, table, rows, request_id=""):
    request = write_request(table, {REGION: rows}, request_id)
    request.nulls_replace = True
    rig.service.Write(request, Call())


@pytest.mark.parametrize("max_ranges", [2, 100])
def test_random_writes_equal_a_dict_through_flushes_and_restarts(
    rig, wide, monkeypatch, max_ranges
):
    monkeypatch.setattr(rewriting, "_MAX_DELETED_RANGES", max_ranges)
    rng, model = random.Random(max_ranges), {}
    keys = [(time, site) for time in (0, 1, 7, 999, 2_500) for site in "abc"]
    for step in range(40):
        given = {
            key: [rng.choice([step, step, None]) for _ in range(2)] for key in rng.sample(keys, 4)
        }
        rows = [(*key, *values) for key, values in given.items()]
        if rng.random() < 0.5:
            replace_with_nulls(rig, wide, rows)
            model |= given
        else:
            rig.write(rows, wide)
            for key, values in given.items():
                pairs = zip(model.get(key, values), values, strict=True)
                model[key] = [old if new is None else new for old, new in pairs]
        rng.choice([Rig.settle, Rig.settle, Rig.flush, Rig.restart, Rig.compact])(rig)
        assert rig.rows(wide) == sorted((*key, *values) for key, values in model.items()), step


def test_a_repeat_leaves_what_was_written_since(rig):
    rig.write([(0, "a", 1)])
    replace_with_nulls(rig, METER, [(0, "a", None)], "once")
    assert rig.rows() == [(0, "a", None)]
    rig.write([(0, "a", 2)])
    replace_with_nulls(rig, METER, [(0, "a", None)], "once")
    assert rig.rows() == [(0, "a", 2)]


def test_a_write_that_arrives_while_the_stored_rows_are_read_is_kept(rig, monkeypatch):
    rig.write([(0, "a", 1), (1, "a", 1), (1, "b", 1)])
    has_read, may_log, rewrite = threading.Event(), threading.Event(), rewriting.Rewriting.rewrite

    def pausing(*arguments):
        found = rewrite(*arguments)
        has_read.set()
        may_log.wait()
        return found

    monkeypatch.setattr(rewriting.Rewriting, "rewrite", pausing)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(replace_with_nulls, rig, METER, [(0, "a", None), (1, "b", None)])
        assert has_read.wait(10)
        second = threads.submit(rig.write, [(1, "a", 2)])
        wait([second], timeout=0.2)  # Long enough for it to pass, if nothing holds it back.
        may_log.set()
        first.result()
        second.result()
    assert rig.rows() == [(0, "a", None), (1, "a", 2), (1, "b", None)]
