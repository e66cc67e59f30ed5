"""A commit's shares in two regions, through flushes, images and a power cut at every step."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from kalends.errors import BusyError, Error, NotFoundError
from kalends.v1 import derived_pb2 as pb
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog.kinds import BaseTable
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage import images
from tests.crashable_disk import CrashableDisk, CrashError
from tests.datanode.rig import REGIONS, ROLLUP, TOKEN, Call, Rig, named, rows_message

LEAD, OTHER = REGIONS
COMMIT_ID = 5


def step(rows_by_region, commit_id=COMMIT_ID, **begin):
    """One step that begins a commit, and replaces all the rows of some regions."""
    header = pb.CommitRequest.Header(table=named(ROLLUP), region_id=LEAD, token=TOKEN)
    scope = pb.CommitRequest.Scope(table=named(ROLLUP), times=[ALL_TIME[0].to_proto()])
    pieces = [
        pb.CommitStep.Piece(region_id=region, scope=scope, rows=rows_message(ROLLUP, rows))
        for region, rows in rows_by_region.items()
    ]
    begin = pb.CommitStep.Begin(header=header, commit_id=commit_id, **begin)
    return pb.CommitStep(begin=begin, pieces=pieces)


def finish(rig, first):
    first.end.SetInParent()
    return list(rig.derived.CommitInSteps(iter([first]), Call()))[-1]


def prepare(rig):
    """Prepares a share with a staged file, as another datanode than the lead's does."""
    rig.committer.stage_bytes = 1
    assert finish(rig, step({OTHER: [(1, "b", 1)]})).prepared_region_ids == [OTHER]


def begin_leading(rig):
    """Returns the lead's open call, whose next answer decides the commit."""
    end = pb.CommitStep(end={"prepared_region_ids": [OTHER]})
    call = rig.derived.CommitInSteps(iter([step({LEAD: [(1, "a", 1)]}, leads=True), end]), Call())
    next(call)
    return call


def mend(rig):
    """Does what a reader does, and returns the shares that stay prepared."""
    asked = pb.ReadOutcomeRequest(table_id=ROLLUP.id, lead_region_id=LEAD, commit_ids=[COMMIT_ID])
    outcome = rig.derived.ReadOutcome(asked, Call())
    request = pb.ResolveSharesRequest(table_id=ROLLUP.id, region_ids=REGIONS, outcome=outcome)
    return dict(rig.derived.ResolveShares(request, Call()).prepared)


def test_a_decided_share_outlasts_a_flush_a_restart_and_its_query(tmp_path):
    with Rig(tmp_path) as rig:
        lead = begin_leading(rig)
        prepare(rig)
        assert mend(rig) == {OTHER: COMMIT_ID}, "Its commit may yet be decided."
        assert rig.rows(ROLLUP) == []
        list(lead)
        rig.flush()
        rig.restart()
        with images.open_image(rig.store.open(OTHER), whole=False) as (_, files):
            assert sum(each.file.name.endswith(".parquet") for each in files) == 1
        former = rig.alter(ROLLUP, kind=BaseTable())
        assert mend(rig) == {}
        assert rig.rows(former) == [(1, "a", 1), (1, "b", 1)]


def test_dropping_the_query_fences_an_undecided_commit_whose_files_then_go(tmp_path):
    with Rig(tmp_path) as rig:
        lead = begin_leading(rig)
        prepare(rig)
        former = rig.alter(ROLLUP, kind=BaseTable())
        with pytest.raises(NotFoundError):
            next(lead)
        assert mend(rig) == {}
        rig.flush()
        rig.settle()
        assert (rig.rows(former), rig.files()) == ([], [])


def test_a_region_takes_no_other_share_until_its_undecided_one_is_voided(tmp_path):
    with Rig(tmp_path) as rig:
        prepare(rig)
        later = step({OTHER: [(1, "b", 2)]}, commit_id=6, leads=True)
        with pytest.raises(StaleCatalogError):
            finish(rig, later)
        mend(rig)
        finish(rig, later)
        assert rig.rows(ROLLUP) == [(1, "b", 2)]


@pytest.mark.slow
def test_a_power_cut_at_any_step_leaves_all_of_a_commit_or_none(tmp_path):
    def run(rig):
        done = 0
        with suppress(CrashError, Error):
            rig.start()
            for kwh, stage_bytes in ((1, 1), (2, 10**9)):
                rig.committer.stage_bytes = stage_bytes
                finish(rig, step({LEAD: [(1, "a", kwh)], OTHER: [(1, "b", kwh)]}, leads=True))
                done = kwh
        rig.stop()
        return done

    whole = Rig(tmp_path / "whole", disk=CrashableDisk(tmp_path / "whole"))
    assert run(whole) == 2
    states = [[], *([(1, "a", kwh), (1, "b", kwh)] for kwh in (1, 2))]
    for point in range(1, whole.disk.operations + 1):
        folder = tmp_path / str(point)
        rig = Rig(folder, disk=CrashableDisk(folder, crash_at=point))
        done = run(rig)
        rig.disk = rig.disk.power_cycle(None)
        with rig:
            assert mend(rig) == {}
            assert rig.rows(ROLLUP) in states[done : done + 2], f"after a crash at {point}"


def test_a_step_begins_again_behind_a_long_commit_and_fails_behind_a_stalled_one(rig, monkeypatch):
    steps = [step({LEAD: [(1, site, 1)]}, leads=True) for site in "ab"]
    long_commit = rig.derived.CommitInSteps(iter(steps), Call())
    next(long_commit)
    waiting = step({}, commit_id=COMMIT_ID + 1, leads=True)
    waiting.begin.header.checkpoint = b"next"
    table = rig.store.open(LEAD).region.table(ROLLUP)

    def time_out_as_a_piece_arrives(timeout):
        next(long_commit)
        return False

    monkeypatch.setattr(table, "write_lock", SimpleNamespace(acquire=time_out_as_a_piece_arrives))
    assert finish(rig, waiting).superseded
    monkeypatch.setattr(table, "write_lock", SimpleNamespace(acquire=lambda timeout: False))
    with pytest.raises(BusyError, match="long commit"):
        finish(rig, waiting)
    long_commit.close()
