"""Counts and traces the dynamic filter updates that this frontend sends."""

from collections.abc import Sequence

from prometheus_client import Counter

from kalends.errors import UnavailableError
from kalends_common.monitoring import traces
from kalends_common.monitoring.metrics import REGISTRY
from kalends_common.plan.key_filters import Update

_SENT = Counter(
    "kalends_filter_updates_sent",
    "Dynamic filter updates sent, once for each datanode and try.",
    registry=REGISTRY,
)


def note_push(updates: Sequence[Update], elapsed_s: float, *, was_answered: bool) -> None:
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
