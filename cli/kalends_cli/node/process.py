"""The life of a node's process, the same for every role: start, serve until a signal, stop."""

import ctypes
import gc
import os
import platform
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack

from kalends_cli.node.options import NodeOptions
from kalends_cli.terminal import interruption
from kalends_common.limits import MIB, Limits

_BASE_FRAMES = 1_000
_FRAMES_PER_LEVEL = 40
"""The Python frames that one level of nesting in a SQL statement may take."""
_STACK_BYTES = 64 * MIB
# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def run(options: NodeOptions) -> None:
    """Runs a node in this process until SIGTERM or SIGINT."""
    configure_allocator()
    os.umask(0o077)  # Libraries make files too, and whatever a node writes may hold rows.
    wakeup = _Wakeup()
    deepen_stacks(options.common.limits)
    # These load NumPy and Arrow, which start threads, and which `--help` should not wait for.
    import numpy.ma  # noqa: F401  Arrow would import it during the first query, and double that.

    from kalends_cli.node import assembly
    from kalends_common.logs import configure_logs, log
    from kalends_common.monitoring import metrics

    configure_logs(options.common.log_level)
    with ExitStack() as stopping:
        node = assembly.AssembledNode(options, stopping)
        for source in node.metric_sources:
            metrics.watch(source)
        gc.freeze()  # The roles are imported, and no collection should stall a request on them.
        node.start()
        if _finishes_before_a_signal(node.member.join, wakeup):
            node.begin_serving()
            wakeup.wait_for_signal()
        log.info("stopping", name=options.name)
    # Python waits for every request's thread before it exits, and one may be deep in native code.
    forced_exit = threading.Timer(assembly.GRACE_S, os._exit, [0])
    forced_exit.daemon = True
    forced_exit.start()


def deepen_stacks(limits: Limits) -> None:
    """Gives the threads that start from now on room for the deepest statement that is allowed."""
    sys.setrecursionlimit(_BASE_FRAMES + _FRAMES_PER_LEVEL * limits.max_depth)
    threading.stack_size(_STACK_BYTES)


def configure_allocator() -> None:
    """Tunes glibc's `malloc`, and has Arrow use it. With another C library it does nothing.

    Call it before any thread starts, and before NumPy and Arrow are imported.
    """
    if platform.libc_ver()[0] != "glibc":
        return
    # What one library frees, the other can then use. Both would also ask for huge pages, each of
    # which must be cleared whole before a query may use any of it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    mallopt = ctypes.CDLL(None).mallopt
    # By default there are eight arenas for each core. Requests move between threads, so each
    # arena would come to keep the memory of a large request.
    mallopt(_M_ARENA_MAX, 2)
    # Each arena keeps this much for the next request. Fresh pages cost as much as parsing them.
    mallopt(_M_TRIM_THRESHOLD, 64 * MIB)
    mallopt(_M_MMAP_THRESHOLD, 32 * MIB)


def _finishes_before_a_signal(join: Callable[[], None], wakeup: "_Wakeup") -> bool:
    """Runs `join` and returns True, or returns False as soon as a signal comes.

    `join` runs on another thread, since joining the cluster may wait for ever.
    """
    joined: Future[None] = Future()

    def join_and_wake() -> None:
        try:
            join()
            joined.set_result(None)
        except Exception as error:
            joined.set_exception(error)
        wakeup.wake()

    threading.Thread(target=join_and_wake, name="join", daemon=True).start()
    if wakeup.wait_for_signal():
        return False
    joined.result()
    return True


class _Wakeup:
    """Wakes the main thread through a pipe, whichever thread the system hands a signal to."""

    _NO_SIGNAL = b"\0"

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer)
        interruption.on_signals(lambda *_: None)

    def wake(self) -> None:
        os.write(self._writer, self._NO_SIGNAL)

    def wait_for_signal(self) -> bool:
        """Blocks until a signal comes and returns True, or until `wake` and returns False."""
        return os.read(self._reader, 1) != self._NO_SIGNAL
