"""A query's spans. With no endpoint there are none, and OpenTelemetry is not even imported.

A query's id is its trace's id, and the first half of it is the id of the root span. So any node
that is told a query's id can add to its trace, and all decide alike whether it is sampled.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from kalends_common.catalog.catalog import Node

if TYPE_CHECKING:
    from kalends_common.monitoring.otlp import Exporter

Attributes: TypeAlias = Mapping[str, str | int | float | bool]

_QUERY_ID = re.compile("[0-9a-f]{32}")
_SAMPLED_DIGITS = 12

_exporter: "Exporter | None" = None
_share = 0.0


@contextmanager
def exporting(endpoint: str, share: float, node: Node) -> Iterator[None]:
    """Sends the traces of a `share` of all queries, from 0 to 1, to the collector at `endpoint`."""
    global _exporter, _share
    from kalends_common.monitoring.otlp import Exporter

    exporter = Exporter(endpoint, node)
    _exporter, _share = exporter, share
    try:
        yield
    finally:
        _exporter = None
        exporter.close()


def query_id_of(attempt_id: str) -> str:
    """Returns the query's id from that of one attempt at it, which adds `-` and a suffix."""
    return attempt_id.partition("-")[0]


def follows(query_id: str) -> bool:
    """Returns whether this query's spans are being exported."""
    return (
        _exporter is not None
        and _QUERY_ID.fullmatch(query_id) is not None
        and int(query_id[:_SAMPLED_DIGITS], 16) < _share * 16**_SAMPLED_DIGITS
    )


def record(
    query_id: str,
    name: str,
    elapsed_s: float,
    attributes: Attributes,
    *,
    error_code: str | None = None,
    is_root: bool = False,
) -> None:
    """Adds a span that ends now. It never waits: if the collector lags, spans are dropped."""
    if (exporter := _exporter) and follows(query_id):
        exporter.record(int(query_id, 16), name, elapsed_s, attributes, error_code, is_root)
