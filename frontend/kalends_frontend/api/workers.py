"""Chooses the thread on which a client's statement runs."""

import asyncio
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from typing import TypeVar

from cachetools import FIFOCache

from kalends_frontend.api.relay import QUICK_S, Relay

_T = TypeVar("_T")

_MAX_CLIENTS = 4_096


class Workers:
    """For use on the relay's loop."""

    def __init__(self, relay: Relay, threads: Executor) -> None:
        self.threads = threads
        self._relay = relay
        self._quick_clients: FIFOCache[Hashable, None] = FIFOCache(_MAX_CLIENTS)
        """Those whose last statement was quick, and so whose next one is likely to be."""
        self._quick_in_threads = 0

    async def run(self, client: Hashable, work: Callable[[], _T]) -> _T:
        is_quick, started_s = client in self._quick_clients, time.monotonic()
        self._quick_clients.pop(client, None)
        # Quick statements that come together are better side by side, since each may wait.
        if is_quick and self._relay.is_free and not self._quick_in_threads:
            result = await self._relay.run(work)
        else:
            self._quick_in_threads += is_quick
            try:
                result = await asyncio.get_running_loop().run_in_executor(self.threads, work)
            finally:
                self._quick_in_threads -= is_quick
        if time.monotonic() - started_s < QUICK_S:
            self._quick_clients[client] = None
        return result
