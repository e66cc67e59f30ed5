"""A channel that adds a header to each call. gRPC's interceptors would change how calls fail."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import grpc

Stamp = tuple[str, str]
"""A header's name and value."""


def stamping(channel: grpc.Channel, stamp: Stamp) -> grpc.Channel:
    return cast(grpc.Channel, _Channel(channel, stamp))


class _Channel:
    def __init__(self, channel: grpc.Channel, stamp: Stamp) -> None:
        self.close = channel.close
        for shape in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            setattr(self, shape, partial(_Method, getattr(channel, shape), stamp))


class _Method:
    def __init__(
        self, make: Callable[..., Any], stamp: Stamp, name: str, *codecs: Any, **options: Any
    ) -> None:
        self._method, self._stamp = make(name, *codecs, **options), stamp

    def __call__(
        self, request: Any, timeout: float | None = None, metadata: Any = None, **options: Any
    ) -> Any:
        return self._method(request, timeout, (*(metadata or ()), self._stamp), **options)

    def future(
        self, request: Any, timeout: float | None = None, metadata: Any = None, **options: Any
    ) -> Any:
        return self._method.future(request, timeout, (*(metadata or ()), self._stamp), **options)
