import shutil

import pytest

from kalends.errors import DataError, NotFoundError, SemanticError
from kalends.v1.backup_pb2 import BackupContents
from kalends_cli.backup import layout, stores
from kalends_cli.backup.layout import StoredBackup


@pytest.fixture
def folder(taken, tmp_path):
    return shutil.copytree(taken.folder, tmp_path / "backups")


@pytest.mark.slow
def test_a_backup_that_is_cut_short_anywhere_leaves_the_previous_one_the_newest(folder):
    place = stores.open_store(str(folder), None)
    whole = StoredBackup.find(place, None)
    new = StoredBackup.new(place, whole.contents)
    for region_id, file in whole.files():
        with pytest.raises(DataError, match="arrived damaged"):
            new.put(region_id, file, [b"".join(whole.get(region_id, file))[:-1]])
        assert StoredBackup.find(place, None).name == whole.name
        whole.check_is_complete()
        new.put(region_id, file, whole.get(region_id, file))
    new.seal()
    assert layout.names(place) == [whole.name, new.name]
    assert [StoredBackup.find(place, n).name for n in (None, "1", whole.name)] == [
        new.name,
        whole.name,
        whole.name,
    ]
    with pytest.raises(NotFoundError, match=f"no backup 3 .* {new.name}"):
        StoredBackup.find(place, "3")


def test_an_older_backup_is_found_by_the_id_that_a_half_restored_cluster_names(tmp_path):
    place = stores.open_store(str(tmp_path), None)
    for letter in "abc":
        StoredBackup.new(place, BackupContents(id=32 * letter)).seal()
    max(tmp_path.glob("backups/*.index")).write_bytes(b"damaged")
    assert StoredBackup.find(place, 32 * "a").name == "000001-19700101T000000Z"
    with pytest.raises(NotFoundError, match="no backup d"):
        StoredBackup.find(place, 32 * "d")


@pytest.mark.parametrize("harm", ["flip", "cut", "remove"])
@pytest.mark.parametrize("kind", ["*.parquet", "*.log", "series", "manifest", "*.index"])
def test_a_damaged_or_missing_object_is_named(folder, kind, harm):
    victim = min(folder.rglob(kind))
    data = victim.read_bytes()
    victim.write_bytes(data[:-1] + (bytes([data[-1] ^ 1]) if harm == "flip" else b""))
    if harm == "remove":
        victim.unlink()
    with pytest.raises((DataError, NotFoundError)) as refusal:
        read_all(folder)
    is_no_backup = (kind, harm) == ("*.index", "remove")
    assert ("no whole backup" if is_no_backup else str(victim)) in refusal.value.message


def read_all(folder):
    backup = StoredBackup.find(stores.open_store(folder.as_uri(), None), None)
    backup.check_is_complete()
    return [list(backup.get(region_id, file)) for region_id, file in backup.files()]


@pytest.mark.parametrize(
    "uri", ["", "gs://b/f", "file://host/f", "s3://", "s3://k:s@b", "s3://b?x"]
)
def test_a_uri_that_names_no_place_or_holds_credentials_is_refused(uri):
    with pytest.raises(ValueError, match="s3://BUCKET/FOLDER"):
        stores.open_store(uri, "http://127.0.0.1:1")


def test_s3_without_credentials_is_refused_before_anything_is_asked(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)
    with pytest.raises(SemanticError, match="AWS_ACCESS_KEY_ID"):
        stores.open_store("s3://vault", "http://127.0.0.1:1")
