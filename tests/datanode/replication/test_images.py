"""An image is read while a region runs, and fills an empty region of another cluster."""

import itertools
import shutil

import pytest

from kalends.errors import AlreadyExistsError, DataError
from kalends.v1 import replication_pb2 as pb
from tests.datanode.replication.group import Group
from tests.datanode.rig import METER, REGION, scan_request

ROWS = [(1, "a", 1), (2, "b", 2), (3, "c", 3)]


def read_image(group):
    request = pb.ReadImageRequest(region_id=REGION)
    return group.insist(lambda stubs: list(stubs.replication.ReadImage(request)))


def install(group, parts):
    requests = [pb.InstallImageRequest(region_id=REGION, part=part) for part in parts]
    group.insist(lambda stubs: stubs.replication.InstallImage(iter(requests)))


@pytest.fixture
def image(tmp_path, hurried):
    with Group(tmp_path / "source", names="a", replicas="a") as source:
        assert not read_image(source)[0].image.files
        for row in ROWS[:2]:
            source.write([row])
            source.promote("a")
            source.flush()
        source.write(ROWS[2:], "once")
        return read_image(source)


def test_an_installed_image_keeps_its_rows_offsets_and_requests_on_every_replica(image, group):
    install(group, image)
    request = scan_request(METER, regions=[REGION])
    for name in "abc":
        group.wait_until_in_sync("abc")
        group.promote(name)
        group.write([(3, "c", 99)], "once")
        assert group.rows() == ROWS
        last = group.insist(lambda stubs: list(stubs.data.Scan(request)))[-1]
        assert last.offsets[REGION] == image[0].image.offset == 3
    with pytest.raises(AlreadyExistsError, match="empty cluster"):
        install(group, image)
    group.write([(4, "d", 4)])
    assert len(group.rows()) == 4


def test_a_primary_that_restarts_in_a_restore_answers_only_once_its_followers_have_the_image(
    image, group
):
    group.publish(group.region, restoring="a backup")
    group.spread()
    install(group, image)
    for name in "abc":
        group.stop(name)
    for name in "bc":  # As if the primary had died before it sent them anything.
        shutil.rmtree(group.folder / name)
    for name in "bca":
        group.start(name)
    assert read_image(group)[0].image.offset == 3
    assert {group.log(name).offset for name in group.region.in_sync} == {3}


def test_an_image_that_is_cut_short_altered_or_names_another_place_changes_nothing(image, group):
    name, data = image[1].chunk.name, image[1].chunk.data
    altered = pb.ImagePart(chunk={"name": name, "data": bytes(len(data))})
    outside = [
        pb.ImagePart(image={"files": [{"name": "../../identity", "size_bytes": 1}]}),
        pb.ImagePart(chunk={"name": "../../identity", "data": b"x"}),
    ]
    for parts in (image[:-1], image[1:], [image[0], altered, *image[2:]], outside):
        with pytest.raises(DataError):
            install(group, parts)
    assert group.rows() == []
    assert not list(itertools.chain(*(group.files(name, "*") for name in "abc")))
