"""Sends spans to one collector, over OTLP on gRPC. The only importer of OpenTelemetry."""

import logging
import secrets
import threading
import time
from collections.abc import Mapping

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from kalends_common.catalog.catalog import Node
from kalends_common.logs import log

MAX_QUEUED_SPANS = 8_192
_SEND_EVERY_MS = 500
_TIMEOUT_S = 2
_WARN_EVERY_S = 60
_SPAN_ID_BITS = 64


class Exporter:
    """Queues spans, and sends them to a collector in batches from a thread of its own."""

    def __init__(self, endpoint: str, node: Node) -> None:
        library_log = logging.getLogger("opentelemetry")
        library_log.handlers, library_log.propagate = [_RateLimitedHandler()], False
        self._ids = _ChosenIds()
        resource = {
            "service.namespace": "kalends",
            "service.name": f"kalends-{node.role.value}",
            "service.instance.id": node.name,
            "service.version": node.version,
        }
        self._provider = TracerProvider(
            ALWAYS_ON, Resource.create(resource), shutdown_on_exit=False, id_generator=self._ids
        )
        sender = OTLPSpanExporter(
            endpoint,
            insecure=endpoint.startswith("http://"),
            timeout=_TIMEOUT_S,
            channel_options=(("grpc.enable_http_proxy", 0),),  # type: ignore[arg-type]
        )
        self._provider.add_span_processor(
            BatchSpanProcessor(sender, MAX_QUEUED_SPANS, _SEND_EVERY_MS)
        )
        self._tracer = self._provider.get_tracer("kalends", node.version)

    def record(
        self,
        trace_id: int,
        name: str,
        elapsed_s: float,
        attributes: Mapping[str, str | int | float | bool],
        error_code: str | None,
        is_root: bool,
    ) -> None:
        """Adds a span that ends now. Every span but the root is a child of the root."""
        root_id, context, end_ns = trace_id >> _SPAN_ID_BITS, Context(), time.time_ns()
        self._ids.trace_id = trace_id
        self._ids.span_id = root_id if is_root else secrets.randbits(_SPAN_ID_BITS)
        if not is_root:
            root = trace.SpanContext(trace_id, root_id, is_remote=True)
            context = trace.set_span_in_context(trace.NonRecordingSpan(root), context)
        kind = trace.SpanKind.SERVER if is_root else trace.SpanKind.INTERNAL
        start_ns = end_ns - round(elapsed_s * 1e9)
        span = self._tracer.start_span(name, context, kind, attributes, start_time=start_ns)
        if error_code:
            span.set_status(trace.StatusCode.ERROR, error_code)
        span.end(end_ns)

    def close(self) -> None:
        """Sends what is queued, unless the collector is too slow to wait for."""
        closing = threading.Thread(target=self._provider.shutdown, name="traces", daemon=True)
        closing.start()
        closing.join(_TIMEOUT_S)


class _ChosenIds(IdGenerator, threading.local):
    """Gives OpenTelemetry the ids that this thread has chosen, in place of random ones."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class _RateLimitedHandler(logging.Handler):
    """Passes on one warning a minute, although the library logs each batch that fails."""

    _next_s = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        if (now_s := time.monotonic()) >= self._next_s:
            self._next_s = now_s + _WARN_EVERY_S
            log.warning("traces are not being delivered", cause=record.getMessage())
