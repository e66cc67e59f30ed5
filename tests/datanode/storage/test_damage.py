import random
import shutil

import pytest

from kalends.errors import IncompatibleError, InternalError, UnavailableError
from kalends_common.catalog.types import BIGINT
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import AggregateFunction, Aggregation, Fragment, PartialAggregate
from tests.datanode.rig import METER, REGION, REGIONS, ROLLUP, Rig, catalog_of, site_is

ROWS = [(1, "a", 10), (2, "b", 20)]


@pytest.fixture
def stored(rig):
    rig.write(ROWS[:1], request_id="kept in the manifest")
    rig.write([(3, "c", 30), (4, "d", 40)])
    rig.flush()
    rig.delete(condition=site_is("c"), regions=[REGION])
    rig.flush()
    rig.delete(condition=site_is("d"), regions=[REGION])
    rig.write(ROWS[1:])
    return rig


def one(rig, pattern):
    (path,) = (rig.folder / "regions" / str(REGION)).rglob(pattern)
    return path


@pytest.mark.parametrize("pattern", ["*.parquet", "*.log", "manifest", "series"])
def test_a_flipped_byte_is_an_error_that_names_the_file(stored, pattern):
    path = one(stored, pattern)
    sound = path.read_bytes()
    middle = random.Random(0).sample(range(len(sound)), 40)
    for position in {*range(30), *middle, *range(len(sound) - 10, len(sound))}:
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 0x10]) + sound[position + 1 :])
        stored.restart()
        with pytest.raises(InternalError, match=str(path)):
            stored.rows()
    path.write_bytes(sound)
    assert stored.rows() == ROWS


def test_a_byte_flipped_deep_in_a_large_file_is_found_before_it_is_decoded(rig):
    noise = random.Random(0)
    rig.write(
        [(time, str(site), noise.getrandbits(62)) for site in range(40) for time in range(999)]
    )
    rig.flush()
    path = one(rig, "*.parquet")
    data = bytearray(path.read_bytes())
    assert len(data) > 4 * 65_536
    data[100_000] ^= 1
    path.write_bytes(data)
    with pytest.raises(InternalError, match=str(path)):
        rig.rows()


@pytest.mark.parametrize("pattern", ["*.parquet", "*.log", "manifest", "series"])
def test_a_missing_file_is_an_error_that_names_it_and_removes_no_other(stored, pattern):
    path = one(stored, pattern)
    path.unlink()
    others = stored.files("*")
    stored.restart()
    with pytest.raises(InternalError, match=str(path)):
        stored.rows()
    assert stored.files("*") == others


@pytest.mark.parametrize("pattern", ["*.parquet", "manifest", "series"])
def test_a_synced_file_that_is_cut_short_is_an_error(stored, pattern):
    path = one(stored, pattern)
    path.write_bytes(path.read_bytes()[:-9])
    stored.restart()
    with pytest.raises(InternalError, match=str(path)):
        stored.rows()


def test_a_flipped_byte_anywhere_in_a_large_file_gives_an_error_or_the_right_answer(rig):
    noise = random.Random(0)
    rows = [(time, str(site), noise.getrandbits(40)) for site in range(999) for time in range(40)]
    rig.write(rows)
    rig.flush()
    total = Aggregation((), None, (PartialAggregate(AggregateFunction.SUM, Ref("kwh", BIGINT)),))
    path = one(rig, "*.parquet")
    sound, errors = path.read_bytes(), []
    for position in range(0, len(sound), 4_001):
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 1]) + sound[position + 1 :])
        rig.cache.forget(path)
        try:
            assert rig.scan(METER, Fragment(aggregation=total)) == [(sum(r[2] for r in rows),)]
        except InternalError as error:
            errors.append(error.message)
    assert 0 < len(errors) < len(sound) // 4_001
    assert all(str(path) in message for message in errors)


def test_a_flipped_byte_in_the_roster_stops_the_start_and_names_it(stored):
    path = stored.folder / "roster"
    sound = path.read_bytes()
    for position in range(len(sound)):
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 0x10]) + sound[position + 1 :])
        with pytest.raises(InternalError, match=str(path)):
            stored.restart()


@pytest.mark.parametrize("lost", ["regions", f"regions/{REGION}"])
def test_a_region_whose_folder_is_lost_fails_rather_than_reads_as_empty(stored, lost):
    shutil.rmtree(stored.folder / lost)
    stored.restart()
    with pytest.raises(InternalError, match=f"{REGION}/manifest"):
        stored.rows()
    with pytest.raises(InternalError, match=f"{REGION}/manifest"):
        stored.write(ROWS)


def test_a_damaged_file_stops_no_flush(stored):
    one(stored, "*.parquet").write_bytes(b"nonsense")
    stored.flush()
    assert len(stored.files()) == 2


def test_a_damaged_region_does_not_stop_the_others(stored):
    one(stored, "manifest").write_bytes(b"nonsense")
    stored.restart()
    stored.write([(3, "c", 30)], region=REGIONS[1])
    assert stored.store.open(REGIONS[1]).region.log.offset == 1


def test_an_index_of_a_newer_version_is_incompatible(rig, monkeypatch):
    rig.write(ROWS)
    with monkeypatch.context() as newer:
        newer.setattr("kalends_datanode.storage.shard.writer.INDEX_VERSION", 2)
        rig.flush()
    with pytest.raises(IncompatibleError, match=r"1\.parquet"):
        rig.rows()


def test_an_older_catalog_is_no_evidence_that_anything_was_dropped(tmp_path):
    with Rig(tmp_path) as rig:
        table = rig.alter(METER)
        rig.write(ROWS, table)
        rig.flush()
        files = rig.files("*")
    with Rig(tmp_path, ROLLUP) as behind, pytest.raises(UnavailableError, match="newer catalog"):
        behind.scan(ROLLUP)
    without_regions = Rig(tmp_path)
    without_regions.catalog = catalog_of(version=1)
    without_regions.catalog.databases.clear()
    with without_regions:
        without_regions.settle()
    assert rig.files("*") == files
