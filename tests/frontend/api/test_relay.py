import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kalends_common.http.event_loop import SharedLoop
from kalends_frontend.api.http import sql as choosing
from kalends_frontend.api.http.sql import StatementThreads


def play(scene):
    relay, returned = SharedLoop("relay"), []

    async def main():
        returned.append(await scene(relay))

    relay.start(main())
    relay.join()
    return returned[0]


def thread_name():
    return threading.current_thread().name


def test_the_loop_goes_on_while_work_blocks_and_the_threads_keep_taking_turns():
    async def turn(relay):
        loop, begun, released = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

        def work():
            loop.call_soon_threadsafe(begun.set)
            released.wait()
            return threading.get_ident()

        before, blocked = threading.get_ident(), relay.run(work)
        await begun.wait()
        assert not relay.is_free
        released.set()
        assert await blocked == before != threading.get_ident()
        return before

    async def scene(relay):
        return [await turn(relay) for _ in range(4)]

    first, second, *rest = play(scene)
    assert rest == [first, second]


def test_what_work_raises_reaches_its_caller_and_frees_the_relay():
    async def scene(relay):
        with pytest.raises(ZeroDivisionError):
            await relay.run(lambda: 1 / 0)
        return relay.is_free, await relay.run(lambda: 7)

    assert play(scene) == (True, 7)


def test_the_loop_can_end_while_work_still_blocks():
    released = threading.Event()

    async def scene(relay):
        loop, begun = asyncio.get_running_loop(), asyncio.Event()
        relay.run(lambda: (loop.call_soon_threadsafe(begun.set), released.wait()))
        return await begun.wait()

    assert play(scene)
    released.set()


@pytest.mark.parametrize(("quick_s", "then"), [(3_600, "relay"), (0, "pool")])
def test_only_a_client_whose_last_statement_was_quick_stays_on_the_loop(monkeypatch, quick_s, then):
    monkeypatch.setattr(choosing, "QUICK_S", quick_s)

    async def scene(relay):
        with ThreadPoolExecutor(thread_name_prefix="pool") as threads:
            workers = StatementThreads(relay, threads)
            names = [await workers.run(client, thread_name) for client in "aab"]
            names += await asyncio.gather(*(workers.run(client, thread_name) for client in "ab"))
        return [name.partition("_")[0] for name in names]

    assert play(scene) == ["pool", then, "pool", then, "pool"]
