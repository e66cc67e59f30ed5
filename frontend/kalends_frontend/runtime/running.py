"""Lists and stops the statements under way, for SHOW QUERIES and KILL QUERY."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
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


class _RunningQuery(NamedTuple):
    settings: Settings
    text: str
    started_ns: int
    cancellation: Cancellation


class RunningQueries:
    """The statements under way on this frontend, by their request's id."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._statements: dict[str, _RunningQuery] = {}

    def add(
        self, id_: str, settings: Settings, text: str, now_ns: int, cancellation: Cancellation
    ) -> None:
        """Lists a statement as running until its `cancellation` is cancelled.

        That also happens when a statement ends normally, so there is no call to remove one.
        """
        with self._lock:
            self._statements[id_] = _RunningQuery(settings, text, now_ns, cancellation)
        cancellation.on_cancel(partial(self._remove, id_))

    def list(self) -> frontend_pb2.ListQueriesResponse:
        with self._lock:
            statements = self._statements.copy()
        response = frontend_pb2.ListQueriesResponse()
        for id_, query in statements.items():
            response.queries.add(
                id=id_,
                database=query.settings.database,
                user=query.settings.principal.name,
                sql=redacted(query.text[:_SHOWN_CHARACTERS]),
                started_ns=query.started_ns,
            )
        return response

    def metrics(self) -> Iterator[Metric]:
        yield gauge("kalends_running_queries", "Statements under way.", len(self._statements))

    def kill(self, id_: str, only_of_user: str = "") -> bool:
        """Cancels a statement, and returns False if none with this id runs here.

        If `only_of_user` is given, another user's statement counts as not running.
        """
        found = self._statements.get(id_)
        if only_of_user and found and found.settings.principal.name != only_of_user:
            return False
        if found := self._remove(id_):
            found.cancellation.cancel("The query was stopped with KILL QUERY.")
        return found is not None

    def _remove(self, id_: str) -> _RunningQuery | None:
        with self._lock:
            return self._statements.pop(id_, None)


def ask_frontends(
    cluster: Cluster,
    method: Callable[[FrontendServiceStub], Any],
    request: object,
    warn: Callable[[str], None],
) -> Iterator[tuple[str, Any]]:
    """Calls every frontend at once, and yields each one's name and answer.

    `method` picks the gRPC method from a stub. A frontend that does not answer is left out, and
    reported through `warn`.
    """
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
