"""The statements under way, on this frontend and on all of them."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from prometheus_client import Metric

from kalends.v1 import frontend_pb2
from kalends.v1.frontend_pb2_grpc import FrontendServiceStub
from kalends_common import rpc
from kalends_common.catalog.catalog import Role
from kalends_common.logs import redacted
from kalends_common.monitoring.metrics import gauge
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution import Cancellation
from kalends_frontend.settings import Settings

_SHOWN_CHARACTERS = 2_000
_PEER_TIMEOUT_S = 3.0


class _Statement(NamedTuple):
    settings: Settings
    text: str
    started_ns: int
    end: Cancellation


class RunningQueries:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._statements: dict[str, _Statement] = {}

    def add(self, id_: str, settings: Settings, text: str, now_ns: int, end: Cancellation) -> None:
        """It is listed until it is cancelled, as every statement is when it is done."""
        with self._lock:
            self._statements[id_] = _Statement(settings, text, now_ns, end)
        end.on_cancel(lambda: self._remove(id_))

    def list(self) -> frontend_pb2.ListQueriesResponse:
        with self._lock:
            statements = self._statements.copy()
        response = frontend_pb2.ListQueriesResponse()
        for id_, (settings, text, started_ns, _) in statements.items():
            response.queries.add(
                id=id_,
                database=settings.database,
                user=settings.principal.name,
                sql=redacted(text[:_SHOWN_CHARACTERS]),
                started_ns=started_ns,
            )
        return response

    def metrics(self) -> Iterator[Metric]:
        yield gauge("kalends_running_queries", "Statements under way.", len(self._statements))

    def kill(self, id_: str, only_of_user: str = "") -> bool:
        """False if no such statement runs here."""
        found = self._statements.get(id_)
        if only_of_user and found and found.settings.principal.name != only_of_user:
            return False
        if found := self._remove(id_):
            found.end.cancel("The query was stopped with KILL QUERY.")
        return found is not None

    def _remove(self, id_: str) -> _Statement | None:
        with self._lock:
            return self._statements.pop(id_, None)


def ask_frontends(
    cluster: Cluster,
    method: Callable[[FrontendServiceStub], Any],
    request: object,
    warn: Callable[[str], None],
) -> Iterator[tuple[str, Any]]:
    """Each frontend's name and answer. One that is down runs nothing, so it is only a warning."""
    stub = cluster.member.channels.stub
    calls = {
        node.name: method(stub(FrontendServiceStub, node.address)).future(request, _PEER_TIMEOUT_S)
        for node in cluster.member.refresh().nodes.values()
        if node.role.plays(Role.FRONTEND)
    }
    for name, call in calls.items():
        try:
            with rpc.calling(f"The frontend {name}"):
                answer = call.result()
        except rpc.NoAnswerError as error:
            warn(error.message)
        else:
            yield name, answer
