"""Delivers filter updates to one datanode, and counts and traces them."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import grpc
from prometheus_client import Counter

from kalends.errors import UnavailableError
from kalends.v1 import filters_pb2 as pb
from kalends.v1.filters_pb2_grpc import FilterServiceStub
from kalends_common.limits import MIB
from kalends_common.monitoring import traces
from kalends_common.monitoring.metrics import REGISTRY
from kalends_common.plan.key_filters import Ack, Unregister, Update
from kalends_common.rpc.in_process import InProcessStub
from kalends_frontend.execution.filters.outbox import Outbox, Push

_PUSH_TIMEOUT_S = 2.0
_SLOWEST_BYTES_PER_S = 2 * MIB
_IDLE_S = 30.0

_SENT = Counter(
    "kalends_filter_updates_sent",
    "Dynamic filter updates sent, once for each datanode and try.",
    registry=REGISTRY,
)


def _now_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class FilterSender:
    """Drives one datanode's outbox on its own thread, so that a slow datanode delays no other.

    The thread runs only while there is, or lately was, something to send.
    """

    def __init__(
        self,
        stub: Callable[[], FilterServiceStub],
        ttl_ms: int,
        on_ack: Callable[[Update, Ack], None],
    ) -> None:
        self._stub, self._on_ack = stub, on_ack
        self._outbox = Outbox(ttl_ms)
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._call: Any = None
        self._under_way: set[tuple[str, int]] = set()
        self._is_stopped = False

    def send(self, item: Update | Unregister) -> None:
        """Queues an update or an unregistration, without waiting for the network."""
        with self._changed:
            if self._is_stopped:
                return
            before_ms = self._outbox.due_ms
            if isinstance(item, Update):
                self._outbox.update(item, _now_ms())
            else:
                self._outbox.unregister(item, _now_ms())
            due_ms = self._outbox.due_ms
            if due_ms is None:
                return
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="filters", daemon=True)
                self._thread.start()
            elif before_ms is None or due_ms < before_ms:
                self._changed.notify_all()

    def await_answer(self, query_id: str, filter_id: int, timeout_s: float) -> None:
        """Waits until no push under way holds an update of this filter, or for `timeout_s`."""
        with self._changed:
            self._changed.wait_for(lambda: (query_id, filter_id) not in self._under_way, timeout_s)

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
            thread = self._thread
            if self._call is not None:
                self._call.cancel()
        if thread is not None:
            thread.join()

    def _run(self) -> None:
        while (push := self._next_push()) is not None:
            started_s = time.perf_counter()
            response = self._exchange(push)
            _record_push(
                push.updates, time.perf_counter() - started_s, was_answered=response is not None
            )
            if response is not None:
                for update, ack in zip(push.updates, response.acks, strict=False):
                    self._on_ack(update, Ack.from_proto(ack))
            with self._changed:
                if response is None:
                    self._outbox.lost(_now_ms())
                else:
                    self._outbox.delivered(push, response.ttl_ms)
                self._call, self._under_way = None, set()
                self._changed.notify_all()

    def _next_push(self) -> Push | None:
        """Waits until filter updates or a heartbeat are due for the datanode, and returns them.

        Returns None, which ends the thread, once stopped or after `_IDLE_S` with nothing to send.
        """
        with self._changed:
            while not self._is_stopped:
                due_ms, now_ms = self._outbox.due_ms, _now_ms()
                if due_ms is None:
                    if not self._changed.wait(_IDLE_S) and self._outbox.due_ms is None:
                        break
                elif due_ms > now_ms:
                    self._changed.wait((due_ms - now_ms) / 1_000)
                else:
                    push = self._outbox.take(now_ms)
                    self._under_way = {(each.query_id, each.filter_id) for each in push.updates}
                    return push
            self._thread = None
            return None

    def _exchange(self, push: Push) -> pb.PushResponse | None:
        """Makes the call, and returns None if it goes unanswered."""
        items = [end.to_proto() for end in push.unregisters]
        items += [update.to_proto() for update in push.updates]
        size_bytes = sum(update.size_bytes for update in push.updates)
        timeout_s = _PUSH_TIMEOUT_S + size_bytes / _SLOWEST_BYTES_PER_S
        request = pb.PushRequest(items=items, live_query_ids=push.live_query_ids)
        with self._changed:
            if self._is_stopped:
                return None
            stub = self._stub()
            if not isinstance(stub, InProcessStub):
                self._call = stub.Push.future(request, timeout=timeout_s)
        try:
            response: pb.PushResponse = self._call.result() if self._call else stub.Push(request)
            return response
        except (grpc.RpcError, grpc.FutureCancelledError):
            return None


def _record_push(updates: Sequence[Update], elapsed_s: float, *, was_answered: bool) -> None:
    _SENT.inc(len(updates))
    for update in updates:
        details = {
            "kalends.filter_id": update.filter_id,
            "kalends.epoch": update.epoch,
            "kalends.size_bytes": update.size_bytes,
        }
        code = None if was_answered else UnavailableError.code
        query_id = traces.query_id_of(update.query_id)
        traces.record(query_id, "send filter update", elapsed_s, details, error_code=code)
