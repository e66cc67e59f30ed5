"""Calls from one role to another in the same process, without a socket, a copy or another thread.

The roles still meet only through a service's messages, and a call fails and is cancelled just as it
would be over gRPC. A streamed answer is computed as it is read, by the thread that reads it.
"""

import contextvars
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NoReturn, cast

import grpc

from kalends_common.rpc.errors import abort


class InProcessStub:
    """A stub that calls the named methods of a servicer directly, and the rest through `remote`."""

    def __init__(self, servicer: object, unary: list[str], streaming: list[str], remote: object):
        self._remote = remote
        for name in unary:
            setattr(self, name, _Unary(getattr(servicer, name), getattr(remote, name)))
        for name in streaming:
            setattr(self, name, partial(_Stream, getattr(servicer, name)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._remote, name)


class _Failure(grpc.RpcError):
    def __init__(self, code: grpc.StatusCode, details: str, trailers: Any = ()) -> None:
        self._code, self._details, self._trailers = code, details, trailers

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self._details

    def trailing_metadata(self) -> Any:
        return self._trailers


class _Context:
    """A stand-in for `grpc.ServicerContext`, with the methods that services use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], object]] | None = []
        self._trailers = ()

    def is_active(self) -> bool:
        return self._callbacks is not None

    def add_callback(self, callback: Callable[[], object]) -> bool:
        with self._lock:
            if self._callbacks is not None:
                self._callbacks.append(callback)
            return self._callbacks is not None

    def set_trailing_metadata(self, trailers: Any) -> None:
        self._trailers = trailers

    def abort(self, code: grpc.StatusCode, details: str) -> NoReturn:
        raise _Failure(code, details, self._trailers)

    def fail(self, error: Exception) -> NoReturn:
        abort(cast(grpc.ServicerContext, self), error)

    def end(self) -> None:
        with self._lock:
            callbacks, self._callbacks = self._callbacks, None
        for callback in callbacks or ():
            callback()


class _Unary:
    """A direct unary call. It ignores its timeout and its metadata.

    The timeout only guards against a lost peer. A method that reads metadata must not be direct.
    """

    def __init__(self, method: Callable[[Any, Any], Any], remote: Any) -> None:
        self._method, self.future = method, remote.future

    def __call__(self, request: Any, timeout: float | None = None, metadata: Any = None) -> Any:
        context = _Context()
        try:
            return self._method(request, context)
        except Exception as error:
            context.fail(error)
        finally:
            context.end()


class _Stream:
    """The responses of a direct streaming call, each computed when it is asked for."""

    def __init__(self, method: Callable[[Any, Any], Generator[Any, None, None]], request: Any):
        self._context = _Context()
        self._responses = method(request, self._context)
        # Its own variables, as its own thread would have: successive steps may be on any thread.
        self._variables = contextvars.Context()
        self._stepping = threading.Lock()
        self._is_cancelled = False

    def __iter__(self) -> "_Stream":
        return self

    def __next__(self) -> Any:
        try:
            with self._stepping:
                if not self._is_cancelled:
                    return self._variables.run(next, self._responses)
        except StopIteration:
            self._context.end()
            raise
        except Exception as error:
            if not self._is_cancelled:
                self._context.fail(error)
        finally:
            self._close_if_cancelled()
        raise _Failure(grpc.StatusCode.CANCELLED, "The call was cancelled.")

    def cancel(self) -> None:
        """Cancels the call from any thread, and does not wait for a response being computed."""
        self._is_cancelled = True
        self._context.end()
        self._close_if_cancelled()

    def _close_if_cancelled(self) -> None:
        if self._is_cancelled and self._stepping.acquire(blocking=False):
            try:
                self._variables.run(self._responses.close)
            finally:
                self._stepping.release()
