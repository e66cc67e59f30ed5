"""A whole database inside the test's own process, on real sockets and files."""

import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import structlog

from kalends_cli.addresses import Address
from kalends_cli.node.assembly import AssembledNode
from kalends_cli.node.options import CommonOptions, NodeOptions
from kalends_cli.node.process import deepen_stacks
from kalends_common.limits import Limits
from tests.cluster.harness import Database

_ANY_PORT = Address("127.0.0.1", 0)


class InProcessNode:
    """All three roles, put together by the code that `kalends serve` uses.

    Once entered, it has `.http`, `.grpc` and `.pg` as host:port. A breakpoint or a monkeypatch
    reaches it, and pytest shows its warnings with a failed test. A test of anything that belongs to
    a process, such as signals, flags, the umask, metrics or memory, needs a `Standalone` instead.
    So does a client that holds the GIL while it waits for an answer, which would never come.
    """

    def __init__(self, folder: Path, max_cluster_version=None, **limits):
        self.folder = folder / "data"
        self._options = NodeOptions(
            role="standalone",
            name="standalone",
            grpc=_ANY_PORT,
            http=_ANY_PORT,
            pg=_ANY_PORT,
            data_dir=self.folder,
            common=CommonOptions(max_cluster_version=max_cluster_version, limits=Limits(**limits)),
        )

    def __enter__(self):
        with ExitStack() as stopping:
            stopping.enter_context(_deep_stacks(self._options.common.limits))
            stopping.enter_context(_logging_to_pytest())
            node = AssembledNode(self._options, stopping)
            node.start()
            node.member.join()
            entry = node.begin_serving()
            self._stopping = stopping.pop_all()
        self.http, self.grpc, self.pg = entry.http, entry.grpc, entry.pg
        self.member = node.member
        return self

    def __exit__(self, *_):
        self._stopping.close()

    def database(self, name="public"):
        return Database(self.http, name)


@contextmanager
def _deep_stacks(limits):
    """Gives the process a node's recursion limit and stack size, and then its own back."""
    recursion_limit, stack_bytes = sys.getrecursionlimit(), threading.stack_size()
    deepen_stacks(limits)
    try:
        yield
    finally:
        sys.setrecursionlimit(recursion_limit)
        threading.stack_size(stack_bytes)


@contextmanager
def _logging_to_pytest():
    """Sends logs to the standard library, since tests of the command read what is printed."""
    usual = structlog.get_config()
    structlog.configure(
        processors=[structlog.processors.format_exc_info, structlog.processors.LogfmtRenderer()],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    try:
        yield
    finally:
        structlog.configure(**usual)
