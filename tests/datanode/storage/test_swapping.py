"""A loss of power while a replica's log is cut, or while its folder is swapped for a copy."""

import itertools
from contextlib import suppress

import pytest

from kalends.errors import InternalError
from kalends_datanode.storage import images
from kalends_datanode.storage.wal.quorum import LocalQuorum
from tests.crashable_disk import CrashableDisk, CrashError
from tests.datanode.rig import REGION, Rig

ROWS = [(time, f"site {time}", time) for time in range(4)]


class Uncommitted(LocalQuorum):
    def committed(self, log, awaited):
        return 1


def cut(rig, _):
    region = rig.store.open(REGION).region
    region.log.quorum = Uncommitted()
    for row in ROWS[1:]:
        rig.write([row])
        region.freeze()
    yield
    rig.store.reopen(REGION, 2)


def install(rig, image):
    yield
    with rig.store.incoming(REGION) as folder:
        images.receive(rig.disk, folder, iter(image))
        rig.store.install(REGION, folder)


@pytest.fixture
def image(rig):
    rig.write(ROWS[:1])
    rig.flush()
    rig.write(ROWS[1:2])
    return list(images.read(rig.store.open(REGION), whole=True))


@pytest.mark.slow
@pytest.mark.parametrize(("swap", "counts"), [(cut, {2, 3, 4}), (install, {1, 2, "damaged"})])
def test_a_crash_leaves_a_prefix_of_the_log_or_damage_and_never_an_empty_region(
    tmp_path, image, swap, counts
):
    for point in itertools.count(1):
        folder = tmp_path / str(point)
        with Rig(folder, disk=CrashableDisk(folder)) as rig:
            rig.write(ROWS[:1])
            steps = swap(rig, image)
            next(steps)
            rig.disk.crash_at = rig.disk.operations + point
            with suppress(CrashError):
                next(steps, None)
        has_crashed = rig.disk.crashed
        with Rig(folder, disk=rig.disk.power_cycle(seed=point)) as rig:
            try:
                count = len(rows := rig.rows())
                assert rows == ROWS[:count]
            except InternalError:
                count = "damaged"
            assert count in counts
            assert [path.name for path in (folder / "regions").iterdir()] in ([], [str(REGION)])
        if not has_crashed:
            break
    assert count == 2
    assert point > 5
