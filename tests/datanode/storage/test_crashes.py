"""Power is cut at every disk operation of a script, and the script's promises are then checked."""

from contextlib import suppress

import pytest

from kalends.errors import Error
from kalends_datanode.storage.table import compaction
from tests.crashable_disk import CrashableDisk, CrashError
from tests.datanode.rig import METER, REGION, ROLLUP, Rig, site_is


def staged(rig, windows, *parts):
    rig.committer.stage_bytes = 1
    rig.replace(windows, *parts)
    rig.committer.stage_bytes = 10**9


def delete(rig, ranges, site):
    rig.delete(ranges, site_is(site), regions=[REGION])


D1, D2 = (4, "d", 1), (5, "d", 2)
A1, A2, B1 = (1, "a", 1), (1, "a", 2), (2_500, "b", 1)
C1, X1, X2, X3, Y1 = (3, "c", 1), (5, "x", 1), (15, "x", 2), (16, "x", 3), (7, "y", 1)

# Each step, and the rows of both tables after it.
REPLACING = [
    (lambda rig: rig.write([A1, B1], request_id="first"), [A1, B1], []),
    (lambda rig: rig.replace([(0, 99)], [X1, X2]), [A1, B1], [X1, X2]),
    (Rig.flush, [A1, B1], [X1, X2]),
    (lambda rig: rig.write([A2, C1]), [A2, C1, B1], [X1, X2]),
    (lambda rig: rig.replace([(10, 19)], [X3]), [A2, C1, B1], [X1, X3]),
    (Rig.flush, [A2, C1, B1], [X1, X3]),
    (lambda rig: staged(rig, [(0, 9)], [Y1]), [A2, C1, B1], [Y1, X3]),
    (Rig.settle, [A2, C1, B1], [Y1, X3]),
    (lambda rig: rig.replace([(10, 19)]), [A2, C1, B1], [Y1]),
    (Rig.flush, [A2, C1, B1], [Y1]),
    (Rig.settle, [A2, C1, B1], [Y1]),
]
DELETING = [
    (lambda rig: rig.write([A1, C1, D1], request_id="first"), [A1, C1, D1], []),
    (lambda rig: delete(rig, [(0, 9)], "d"), [A1, C1], []),
    (Rig.flush, [A1, C1], []),
    (lambda rig: rig.write([A2, D2]), [A2, C1, D2], []),
    (lambda rig: delete(rig, [(0, 9)], "c"), [A2, D2], []),
    (Rig.compact, [A2, D2], []),
    (lambda rig: rig.delete([(5, 9)], regions=[REGION]), [A2], []),
    (Rig.compact, [A2], []),
]
SCRIPTS = pytest.mark.parametrize("script", [REPLACING, DELETING], ids=["replacing", "deleting"])


def run_script(rig, script):
    """How many steps were acknowledged."""
    done = 0
    with suppress(CrashError, Error):
        rig.start()
        for step, _, _ in script:
            step(rig)
            done += 1
    rig.stop()
    return done


def state(rig):
    return rig.rows(METER), rig.rows(ROLLUP)


@pytest.mark.slow
@SCRIPTS
@pytest.mark.parametrize("luck", [None, 1])
def test_a_crash_at_any_point_loses_nothing_acknowledged_and_revives_nothing(
    tmp_path, monkeypatch, script, luck
):
    monkeypatch.setattr(compaction, "MANY_FILES", 2)
    whole = Rig(tmp_path / "whole", disk=CrashableDisk(tmp_path / "whole"))
    assert run_script(whole, script) == len(script)
    states = [([], []), *((meter, rollup) for _, meter, rollup in script)]
    assert len(whole.files()) == sum(map(bool, states[-1])), "each table's files should be merged"

    for point in range(1, whole.disk.operations + 1, 3 if luck else 1):
        folder = tmp_path / str(point)
        rig = Rig(folder, disk=CrashableDisk(folder, crash_at=point))
        done = run_script(rig, script)
        rig.disk = rig.disk.power_cycle(luck and luck * 1_000 + point)
        with rig:
            found = state(rig)
            assert found in states[done : done + 2], f"after a crash at operation {point}"
            named = {file.path for each in (METER, ROLLUP) for file in rig.contents(each).files.all}
            assert set(rig.files()) == named
            assert not rig.files("*.tmp")
            if done:
                rig.write([(1, "a", 99)], request_id="first")
            rig.write([(9_000, "z", 9)])
            rig.flush()
            rig.restart()
            assert state(rig) == ([*found[0], (9_000, "z", 9)], found[1])


@pytest.mark.slow
@SCRIPTS
def test_what_recovery_showed_survives_a_later_loss_of_power(tmp_path, script):
    """A killed process leaves unsynced bytes that its successor can read."""
    whole = Rig(tmp_path / "whole", disk=CrashableDisk(tmp_path / "whole"))
    run_script(whole, script)
    for point in range(1, whole.disk.operations + 1):
        folder = tmp_path / str(point)
        rig = Rig(folder, disk=CrashableDisk(folder, crash_at=point))
        run_script(rig, script)
        rig.disk.crashed, rig.disk.crash_at = False, None
        with rig:
            rig.write([(9_000, "z", 9)])
            shown = state(rig)
        rig.disk = rig.disk.power_cycle(point if point % 2 else None)
        with rig:
            assert state(rig) == shown, f"after a kill at operation {point}"
