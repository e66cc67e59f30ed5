import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kalends_common import parallel
from kalends_common.parallel import MAX_AHEAD, results_of


@pytest.fixture(autouse=True)
def threads(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(parallel, "_THREADS", pool)
        yield pool


@pytest.mark.parametrize("count", range(MAX_AHEAD + 4))
def test_results_come_in_order_and_few_tasks_are_taken_ahead(count):
    numbers, found = iter(range(count)), []
    for result in results_of(partial(str, number) for number in numbers):
        found.append(result)
        assert count - numbers.__length_hint__() <= len(found) + MAX_AHEAD
    assert found == [str(number) for number in range(count)]


def test_tasks_run_at_the_same_time():
    both = threading.Barrier(2, timeout=60)
    assert sorted(results_of([both.wait, both.wait])) == [0, 1]


def test_a_single_task_runs_on_the_callers_thread():
    assert list(results_of([threading.get_ident])) == [threading.get_ident()]


def test_a_caller_goes_on_while_others_have_every_thread(threads):
    done = threading.Event()
    threads.submit(done.wait)
    try:
        assert list(results_of([threading.get_ident] * 9)) == [threading.get_ident()] * 9
    finally:
        done.set()


def test_a_tasks_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(results_of([lambda: 1 // 0, *[int] * 9]))
