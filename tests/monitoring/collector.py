"""An OpenTelemetry collector on loopback, which keeps the spans that it is sent."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc


@dataclass(frozen=True)
class Span:
    node: str
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    error: str
    start_ns: int
    end_ns: int


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __enter__(self):
        self.spans = []
        self._server = grpc.server(ThreadPoolExecutor(2))
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()

    def Export(self, request, context):
        for batch in request.resource_spans:
            node = _values(batch.resource.attributes)["service.instance.id"]
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                ids = (each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id))
                times = span.start_time_unix_nano, span.end_time_unix_nano
                attributes = _values(span.attributes)
                self.spans.append(
                    Span(node, span.name, *ids, attributes, span.status.message, *times)
                )
        return trace_service_pb2.ExportTraceServiceResponse()

    def root_of(self, sql):
        return next((s for s in self.spans if s.attributes.get("kalends.sql") == sql), None)

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id]


def _values(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
