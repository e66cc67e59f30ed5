"""FilterService: the messages of filters.proto, turned into events for the registry."""

from collections.abc import Sequence

import grpc
from prometheus_client import Counter

from kalends.errors import SemanticError, UnavailableError
from kalends.v1 import filters_pb2 as pb
from kalends.v1.filters_pb2_grpc import FilterServiceServicer, add_FilterServiceServicer_to_server
from kalends_common import rpc
from kalends_common.clock import monotonic_ms
from kalends_common.limits import Limits
from kalends_common.monitoring import traces
from kalends_common.monitoring.metrics import REGISTRY
from kalends_common.monitoring.timing import StepTimer
from kalends_common.plan.fragments import DynamicFilter
from kalends_common.plan.key_filters import Ack, AckOutcome, Unregister, Update
from kalends_datanode.filters.driver import RegistryDriver
from kalends_datanode.filters.registry import FilterRegistry
from kalends_datanode.filters.scan_filters import ScanFilters

# Ids are remembered after their queries end, outside any budget of bytes.
_MAX_QUERY_ID_CHARACTERS = 128


_RECEIVED = Counter(
    "kalends_filter_updates_received",
    "Dynamic filter updates received, by what became of them.",
    ["outcome"],
    registry=REGISTRY,
)
_BY_OUTCOME = {outcome: _RECEIVED.labels(outcome.name.lower()) for outcome in AckOutcome}


class FilterService(FilterServiceServicer):
    """Takes the dynamic filters that frontends push, and offers them to this node's scans."""

    def __init__(self, server: rpc.Server, limits: Limits) -> None:
        self._ttl_ms = limits.filter_ttl_ms
        self._driver = RegistryDriver(FilterRegistry(limits))
        self._is_serving = False
        server.add("FilterService", add_FilterServiceServicer_to_server, self)

    def start(self) -> None:
        self._driver.start()
        self._is_serving = True

    def stop(self) -> None:
        self._is_serving = False
        self._driver.stop()

    def register(self, query_id: str, placeholders: Sequence[DynamicFilter]) -> ScanFilters:
        """Returns a scan's view of its filters, for a `with` around the scan.

        `placeholders` are the dynamic filters that the scan's fragment declares, whose keys arrive
        later. With none it costs nothing.
        """
        return ScanFilters(self._driver, query_id, placeholders)

    def Push(self, request: pb.PushRequest, context: grpc.ServicerContext) -> pb.PushResponse:
        if not self._is_serving:
            raise UnavailableError("The datanode is starting or stopping. Try again.")
        items = [_item(each) for each in request.items if each.WhichOneof("action")]
        answered: list[tuple[Update, Ack]] = []
        with self._driver.changing() as registry:
            registry.heartbeat(request.live_query_ids, monotonic_ms())
            for item in items:
                if isinstance(item, Update):
                    answered.append((item, registry.update(item, monotonic_ms())))
                else:
                    registry.unregister(item)
        for update, ack in answered:
            _note_update(update, ack)
        return pb.PushResponse(ttl_ms=self._ttl_ms, acks=[ack.to_proto() for _, ack in answered])

    def Inspect(
        self, request: pb.InspectRequest, context: grpc.ServicerContext
    ) -> pb.InspectResponse:
        registry = self._driver.registry
        with self._driver.changed:
            return pb.InspectResponse(
                queries=registry.query_count,
                filters=registry.filter_count,
                size_bytes=registry.size_bytes,
                expired=registry.expired,
                **{outcome.name.lower(): registry.outcomes[outcome] for outcome in AckOutcome},
            )


def _item(message: pb.PushRequest.Item) -> Update | Unregister:
    item = (
        Update.from_proto(message.update)
        if message.HasField("update")
        else Unregister.from_proto(message.unregister)
    )
    if len(item.query_id) > _MAX_QUERY_ID_CHARACTERS:
        raise SemanticError(
            f"A query id has {len(item.query_id):,} characters. "
            f"Use at most {_MAX_QUERY_ID_CHARACTERS}."
        )
    return item


def _note_update(update: Update, ack: Ack) -> None:
    """Counts, logs and traces what became of one filter update."""
    _BY_OUTCOME[ack.outcome].inc()
    details: traces.Attributes = {
        "filter_id": update.filter_id,
        "epoch": update.epoch,
        "outcome": ack.outcome.name.lower(),
    }
    StepTimer(traces.query_id_of(update.query_id)).report("filter update", details)
