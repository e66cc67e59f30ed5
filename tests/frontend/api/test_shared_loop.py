import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kalends_common.http.event_loop import SharedLoop
from tests.cluster.harness import wait_for

POOL = ThreadPoolExecutor(thread_name_prefix="pool")


def run_on_loop(main_task):
    shared, returned = SharedLoop("loop"), []

    async def main():
        returned.append(await main_task(shared))

    shared.start(main())
    shared.join()
    return returned[0]


def thread_name():
    return threading.current_thread().name


def test_both_threads_end_with_the_loop(monkeypatch):
    monkeypatch.setattr("kalends_common.http.event_loop._POLLS_BEFORE_SLEEP", 20)
    shared, may_end = SharedLoop("ending"), threading.Event()
    shared.start(asyncio.to_thread(may_end.wait))
    may_end.set()
    shared.join()
    wait_for(lambda: all(t.name != "ending" for t in threading.enumerate()), "the threads to end")


def test_the_loop_goes_on_while_work_blocks_and_the_threads_keep_taking_turns():
    async def turn(shared):
        loop, begun, released = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

        def work():
            loop.call_soon_threadsafe(begun.set)
            released.wait()
            return threading.get_ident()

        before, blocked = threading.get_ident(), shared.run(work, POOL)
        await begun.wait()
        assert (await shared.run(thread_name, POOL)).startswith("pool")
        released.set()
        assert await blocked == before != threading.get_ident()
        return before

    async def main_task(shared):
        return [await turn(shared) for _ in range(4)]

    first, second, *rest = run_on_loop(main_task)
    assert rest == [first, second]


def test_what_work_raises_reaches_its_caller_and_frees_the_loop():
    async def main_task(shared):
        with pytest.raises(ZeroDivisionError):
            await shared.run(lambda: 1 / 0, POOL)
        return await shared.run(thread_name, POOL)

    assert run_on_loop(main_task) == "loop"


def test_the_loop_can_end_while_work_still_blocks():
    released = threading.Event()

    async def main_task(shared):
        loop, begun = asyncio.get_running_loop(), asyncio.Event()
        shared.run(lambda: (loop.call_soon_threadsafe(begun.set), released.wait()), POOL)
        return await begun.wait()

    assert run_on_loop(main_task)
    released.set()


@pytest.mark.parametrize(("batch_s", "order"), [(-1, "0a1a2a"), (3_600, "012aaa")])
def test_work_that_comes_together_runs_in_order_and_in_batches(monkeypatch, batch_s, order):
    monkeypatch.setattr("kalends_common.http.event_loop._BATCH_S", batch_s)
    events = []

    async def ask(shared, number):
        await shared.run(lambda: events.append(str(number)), POOL)
        events.append("a")

    async def main_task(shared):
        monkeypatch.setattr("kalends_common.http.event_loop.QUICK_S", 1)
        await asyncio.gather(*(ask(shared, number) for number in range(3)))

    run_on_loop(main_task)
    assert "".join(events) == order


def test_work_behind_one_that_blocks_goes_to_the_pool():
    released = threading.Event()

    async def main_task(shared):
        blocked, behind = shared.run(released.wait, POOL), shared.run(thread_name, POOL)
        name = await behind
        released.set()
        return await blocked, name.partition("_")[0]

    assert run_on_loop(main_task) == (True, "pool")
