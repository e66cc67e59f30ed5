import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kalends_datanode.scan import parallel
from kalends_datanode.scan.parallel import MAX_OPEN_STREAMS, in_turns


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    with ThreadPoolExecutor(2) as pool:
        monkeypatch.setattr(parallel, "_THREADS", pool)
        yield pool


def test_items_come_in_turns_and_a_further_stream_opens_as_one_ends():
    assert MAX_OPEN_STREAMS == 4
    assert "".join(in_turns(map(iter, ["aaa", "b", "", "dd", "ee", "f"]))) == "abdaedafe"


def test_streams_are_computed_at_the_same_time():
    both = threading.Barrier(2, timeout=60)
    assert sorted(in_turns((both.wait() for _ in range(3)) for _ in range(2))) == [0] * 3 + [1] * 3


def test_a_scan_goes_on_while_others_have_every_thread(threads):
    done = threading.Event()
    for _ in range(2):
        threads.submit(done.wait)
    try:
        assert "".join(in_turns(map(iter, ["aa", "b"]))) == "aba"
    finally:
        done.set()


def test_an_error_is_raised_only_once_the_other_streams_are_left_alone():
    started, failing, ended = threading.Event(), threading.Event(), threading.Event()

    def broken():
        started.wait()
        failing.set()
        yield 1 // 0

    def slow():
        started.set()
        failing.wait()
        sum(range(100_000))
        ended.set()
        yield 1

    with pytest.raises(ZeroDivisionError):
        list(in_turns([broken(), slow()]))
    assert ended.is_set()
