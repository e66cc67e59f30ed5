import zlib

import pytest
from structlog.testing import capture_logs

from kalends.errors import IncompatibleError, InternalError
from kalends_common.files.disk import Disk
from kalends_common.files.records import Format, frame

FORMAT = Format(b"KALTEST", 1)
PAYLOADS = [b"first", b"", b"the third"]


@pytest.fixture
def path(tmp_path):
    FORMAT.write(Disk(), tmp_path / "file", *PAYLOADS)
    return tmp_path / "file"


def recovered(path, *unsynced_before, may_set_aside=True):
    contents = FORMAT.read_log(path, *unsynced_before)
    contents.reopen(Disk(), may_set_aside=may_set_aside).close()
    return [bytes(payload) for payload in contents.payloads]


def test_the_bytes_are_those_that_the_manual_describes(tmp_path):
    def checked(data):
        return data + zlib.crc32(data).to_bytes(4, "little")

    FORMAT.write(Disk(), tmp_path / "file", b"abc")
    parts = [b"KALTEST\0\1\0\0\0", b"\3\0\0\0\0\0\0\0", b"abc"]
    assert (tmp_path / "file").read_bytes() == b"".join(map(checked, parts))


@pytest.mark.parametrize("zeros", [False, True])
def test_a_log_torn_anywhere_in_its_last_record_loses_only_that_and_takes_more(path, zeros):
    whole = path.read_bytes()
    for end in range(len(whole) - len(frame(PAYLOADS[-1])), len(whole)):
        path.write_bytes(whole[:end].ljust(len(whole) if zeros else 0, b"\0"))
        file = FORMAT.read_log(path).reopen(Disk(), may_set_aside=False)
        file.append(frame(b"more"))
        file.close()
        assert recovered(path) == [*PAYLOADS[:-1], b"more"]


@pytest.mark.parametrize("read", [FORMAT.read, recovered])
def test_every_flipped_bit_is_damage_that_names_the_file(path, read):
    whole = path.read_bytes()
    for bit in range(8 * len(whole)):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        with pytest.raises(InternalError, match=str(path)):
            read(path)
        assert path.read_bytes() == flipped


PAGE = 4_096
LARGE = b"x" * 3 * PAGE


def with_zeroed_page(path, page, *payloads):
    FORMAT.write(Disk(), path, *payloads)
    data = bytearray(path.read_bytes())
    start = max(page * PAGE, len(b"".join(FORMAT.encode(payloads[0]))))
    data[start : (page + 1) * PAGE] = bytes((page + 1) * PAGE - start)
    path.write_bytes(data)
    return bytes(data)


@pytest.mark.parametrize("page", [0, 1, 2])
def test_a_last_record_that_lacks_a_page_is_set_aside_and_reported(path, page):
    data = with_zeroed_page(path, page, b"first", LARGE)
    with pytest.raises(InternalError, match=str(path)):
        recovered(path, may_set_aside=False)
    with capture_logs() as logs:
        assert recovered(path) == [b"first"]
    (kept,) = path.parent.glob("*.torn")
    assert path.read_bytes() + kept.read_bytes() == data
    assert [(each["log_level"], each["kept_in"]) for each in logs] == [("error", str(kept))]


@pytest.mark.parametrize("page", [0, 1, 2])
def test_a_zeroed_page_before_a_later_record_is_damage(path, page):
    data = with_zeroed_page(path, page, b"first", LARGE, b"last")
    with pytest.raises(InternalError, match=str(path)):
        recovered(path)
    assert path.read_bytes() == data


def test_records_that_shared_a_sync_with_a_torn_one_go_with_it(path):
    def unsynced_before(payload):
        return int(bytes(payload))

    with_zeroed_page(path, 1, b"0", LARGE, b"1", b"1")
    with pytest.raises(InternalError, match=str(path)):
        recovered(path, unsynced_before)
    with_zeroed_page(path, 1, b"0", LARGE, b"1", b"2")
    assert recovered(path, unsynced_before) == [b"0"]


def test_a_file_written_whole_may_not_have_a_torn_tail(path):
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InternalError, match="cut short"):
        FORMAT.read(path)


def test_another_kind_of_file_is_damage_and_a_newer_version_is_incompatible(path):
    with pytest.raises(InternalError, match="header"):
        Format(b"KALOTHER", 1).read(path)
    Format(b"KALTEST", 2).write(Disk(), path)
    with pytest.raises(IncompatibleError, match="version 2"):
        FORMAT.read(path)
