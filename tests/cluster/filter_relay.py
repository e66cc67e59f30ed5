"""A gRPC relay on loopback in front of a datanode, which lets a test tamper with its filters."""

import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from kalends.v1 import filters_pb2 as pb
from kalends.v1.datanode_pb2 import ScanRequest
from kalends.v1.filters_pb2_grpc import FilterServiceStub
from kalends_common.rpc.proving import proving

TIMEOUT_S = 60

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1_000),
    # A small and fixed window, so that a scan whose rows are held back soon has to wait.
    ("grpc.http2.bdp_probe", 0),
]


class FilterRelay(grpc.GenericRpcHandler):
    """Passes every call on unchanged, until the test sets one of the two hooks.

    `on_push(relay, request)` gives the response, or None for a call that fails; it may `deliver`
    the request at any time, any number of times. `on_rows(request, number)` runs before each
    message of a scan's answer is passed back.
    """

    def __init__(self, target, secret=None):
        self._channel = grpc.insecure_channel(target, _OPTIONS)
        self._filters = FilterServiceStub(
            proving(self._channel, secret) if secret else self._channel
        )
        self._threads = ThreadPoolExecutor(64)
        self._server = grpc.server(self._threads, handlers=[self], options=_OPTIONS)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self.behave()
        self._server.start()

    def behave(self):
        self.on_push = FilterRelay.deliver
        self.on_rows = lambda request, number: None

    def deliver(self, request):
        return self._filters.Push(request, timeout=TIMEOUT_S, wait_for_ready=True)

    def registry(self):
        return self._filters.Inspect(pb.InspectRequest(), timeout=TIMEOUT_S, wait_for_ready=True)

    def is_registry_empty(self):
        registry = self.registry()
        return (registry.queries, registry.filters, registry.size_bytes) == (0, 0, 0)

    def close(self):
        self._server.stop(0).wait()
        self._channel.close()
        self._threads.shutdown(wait=False)

    def service(self, details):
        if details.method.endswith("FilterService/Push"):
            return grpc.unary_unary_rpc_method_handler(
                self._push, pb.PushRequest.FromString, pb.PushResponse.SerializeToString
            )
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._forward(details.method, requests, context)
        )

    def _push(self, request, context):
        response = self.on_push(self, request)
        if response is None:
            context.abort(grpc.StatusCode.UNAVAILABLE, "The relay lost this call.")
        return response

    def _forward(self, method, requests, context):
        requests = list(requests)
        scan = ScanRequest.FromString(requests[0]) if method.endswith("/Scan") else None
        call = self._channel.stream_stream(method)(
            iter(requests), metadata=context.invocation_metadata(), wait_for_ready=True
        )
        if not context.add_callback(call.cancel):
            call.cancel()
        try:
            for number, response in enumerate(call):
                if scan is not None:
                    self.on_rows(scan, number)
                yield response
        except grpc.RpcError as error:
            context.set_trailing_metadata(error.trailing_metadata() or ())
            context.abort(error.code(), error.details() or "")


class Gate:
    """Holds up whoever passes through it, until it is opened."""

    def __init__(self):
        self._reached, self._opened = threading.Event(), threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()

    def pass_through(self, *_):
        self._reached.set()
        self._opened.wait(TIMEOUT_S)

    def await_arrival(self):
        assert self._reached.wait(TIMEOUT_S), "Nothing came to the gate."

    def open(self):
        self._opened.set()


def updates_in(request):
    return [item.update for item in request.items if item.HasField("update")]
