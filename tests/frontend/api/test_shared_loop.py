import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kalends_common.http.event_loop import SharedLoop
from kalends_frontend.api.http import sql as sql_route
from kalends_frontend.api.http.sql import StatementThreads
from tests.cluster.harness import wait_for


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

        before, blocked = threading.get_ident(), shared.run(work)
        await begun.wait()
        assert not shared.is_free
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
            await shared.run(lambda: 1 / 0)
        return shared.is_free, await shared.run(lambda: 7)

    assert run_on_loop(main_task) == (True, 7)


def test_the_loop_can_end_while_work_still_blocks():
    released = threading.Event()

    async def main_task(shared):
        loop, begun = asyncio.get_running_loop(), asyncio.Event()
        shared.run(lambda: (loop.call_soon_threadsafe(begun.set), released.wait()))
        return await begun.wait()

    assert run_on_loop(main_task)
    released.set()


@pytest.mark.parametrize(("quick_s", "then"), [(3_600, "loop"), (0, "pool")])
def test_only_a_client_whose_last_statement_was_quick_stays_on_the_loop(monkeypatch, quick_s, then):
    monkeypatch.setattr(sql_route, "QUICK_S", quick_s)

    async def main_task(shared):
        with ThreadPoolExecutor(thread_name_prefix="pool") as threads:
            workers = StatementThreads(shared, threads)
            names = [await workers.run(client, thread_name) for client in "aab"]
            names += await asyncio.gather(*(workers.run(client, thread_name) for client in "ab"))
        return [name.partition("_")[0] for name in names]

    assert run_on_loop(main_task) == ["pool", then, "pool", then, "pool"]
