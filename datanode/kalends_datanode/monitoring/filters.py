"""Counts, logs and traces what becomes of each dynamic filter update."""

from prometheus_client import Counter

from kalends_common.monitoring import traces
from kalends_common.monitoring.metrics import REGISTRY
from kalends_common.monitoring.timing import Step
from kalends_common.plan.key_filters import Ack, Outcome, Update

_RECEIVED = Counter(
    "kalends_filter_updates_received",
    "Dynamic filter updates received, by what became of them.",
    ["outcome"],
    registry=REGISTRY,
)
_BY_OUTCOME = {outcome: _RECEIVED.labels(outcome.name.lower()) for outcome in Outcome}


def note_update(update: Update, ack: Ack) -> None:
    _BY_OUTCOME[ack.outcome].inc()
    details: traces.Attributes = {
        "filter_id": update.filter_id,
        "epoch": update.epoch,
        "outcome": ack.outcome.name.lower(),
    }
    Step(traces.query_id_of(update.query_id)).report("filter update", details)
