"""The life of a node's process, the same for every role: start, serve until a signal, stop."""

import ctypes
import gc
import os
import platform
import signal
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from kalends_cli.addresses import Address
from kalends_cli.node import cluster_file
from kalends_cli.node.security import SecurityOptions
from kalends_cli.terminal import interruption
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_common.files.disk import Disk, lock_folder
from kalends_common.limits import MIB, Limits

if TYPE_CHECKING:
    from kalends_common.cluster.member import Member

_FRAMES_PER_LEVEL = 40
_STACK_BYTES = 64 * MIB
_GRACE_S = 2.0
# Room for a request's envelope, and for most requests past a limit to be told so by its name.
_SPARE_REQUEST_BYTES = 64 * MIB


@dataclass(frozen=True)
class NodeOptions:
    role: str
    name: str
    grpc: Address
    http: Address
    data_dir: Path | None
    limits: Limits
    log_level: str
    max_duration_encoding: int | None
    """None for the newest that this release reads."""
    max_cluster_version: int | None
    """Likewise."""
    guard: SecurityOptions
    advertise: Address | None = None
    pg: Address | None = None
    otlp_endpoint: str | None = None
    trace_share: float = 1.0
    config: Sequence[str] = ()
    """Empty for a node that is itself a config node."""
    peers: Mapping[str, str] = field(default_factory=dict)
    """Empty for a group of one."""
    minimum_every: str = "1s"


def run(options: NodeOptions) -> None:
    """Serves until SIGTERM or SIGINT. Only the roles that the node plays are imported."""
    configure()
    os.umask(0o077)  # Libraries make files too, and whatever a node writes may hold rows.
    alarm = _Wakeup()
    sys.setrecursionlimit(1_000 + _FRAMES_PER_LEVEL * options.limits.max_depth)
    threading.stack_size(_STACK_BYTES)
    with ExitStack() as stopping:
        if folder := options.data_dir:
            Disk().make_folder(folder)
            stopping.enter_context(lock_folder(folder))
            cluster_file.remove(folder)
            stopping.callback(cluster_file.remove, folder)
        _serve(options, alarm, stopping)
    # Python waits for every request's thread before it exits, and one may be deep in native code.
    last_resort = threading.Timer(_GRACE_S, os._exit, [0])
    last_resort.daemon = True
    last_resort.start()


def _serve(options: NodeOptions, alarm: "_Wakeup", stopping: ExitStack) -> None:
    """Each part is put on `stopping` as it is made, so they stop in the opposite order."""
    from kalends_cli.node import first_user
    from kalends_common import rpc
    from kalends_common.catalog.catalog import Role
    from kalends_common.cluster.access_service import AccessService
    from kalends_common.cluster.member import Member
    from kalends_common.logs import configure_logs, log
    from kalends_common.monitoring import metrics, traces
    from kalends_common.monitoring.listener import Listener

    configure_logs(options.log_level)
    role, folder, limits = Role(options.role), options.data_dir, options.limits
    security = options.guard.security(folder if role is Role.STANDALONE else None)
    server = rpc.Server(
        str(options.grpc),
        _max_request_bytes(options.role, limits),
        security.tls,
        # A commit holds its table's turn until its stream ends, and its frontend may be cut off.
        ping_ms=rpc.PING_MS if role is Role.DATANODE else 0,
    )
    stopping.callback(server.stop, _GRACE_S)
    address = str(options.advertise or Address.parse(server.address).on_this_machine())
    if security.tls:
        security.tls.check_names(Address.parse(address).host)
    peers = options.peers or {options.name: address}
    encoding, cluster_version = _allowed_versions(options)
    member = Member(
        options.name,
        role,
        address,
        options.config or list(peers.values()),
        folder,
        encoding,
        security,
        cluster_version,
    )
    server.guard(member.gate)
    AccessService(server, member)
    if options.otlp_endpoint:
        tracing = traces.exporting(options.otlp_endpoint, options.trace_share, member.node)
        stopping.enter_context(tracing)
    metrics.watch(lambda: metrics.identity(member.node))
    before_joining, after_joining = [server.start], []
    listeners: dict[str, str] = {}
    if folder and role.plays(Role.CONFIGNODE):
        from kalends_confignode.node import ConfigNode

        confignode = ConfigNode(server, member, folder, peers, limits, options.minimum_every)
        metrics.watch(confignode.metrics)
        before_joining.append(confignode.start)
        stopping.callback(confignode.stop)
    stopping.callback(member.leave)
    if folder and role.plays(Role.DATANODE):
        from kalends_datanode.node import Datanode

        datanode = Datanode(server, member, folder, limits)
        metrics.watch(datanode.metrics)
        after_joining.append(datanode.start)
        stopping.callback(datanode.stop)
        stopping.callback(datanode.drain)
    if role.plays(Role.FRONTEND):
        from kalends_frontend.node import Frontend

        frontend = Frontend(server, member, str(options.http), str(options.pg), limits)
        for name, bound in (("http", frontend.http_address), ("pg", frontend.pg_address)):
            listeners[name] = str(Address.parse(bound).on_this_machine())
        metrics.watch(frontend.metrics)
        after_joining.append(frontend.start)
        stopping.callback(frontend.stop)
    else:
        listener = Listener(*options.http, member)
        listeners["http"] = str(Address(options.http.host, listener.port).on_this_machine())
        before_joining.append(listener.start)
        stopping.callback(listener.stop)

    settle()
    member.is_starting = True
    for start in before_joining:
        start()
    if _join(member, alarm):
        first_user.establish(member, options.guard.administrator)
        for start in after_joining:
            start()
        member.begin_serving()
        server.set_serving(True)
        entry = cluster_file.NodeEntry(
            options.name, role.value, address, sys.orig_argv, os.getpid(), **listeners
        )
        if folder:
            cluster_file.write(folder, [entry])
        log.info("ready", name=entry.name, grpc=address, **listeners)
        alarm.wait_for_signal()
        server.set_serving(False)
    log.info("stopping", name=options.name)


def _allowed_versions(options: NodeOptions) -> tuple[int, int]:
    """The duration encoding and the cluster version. Holding the first back holds both."""
    from kalends_common.cluster.member import MAX_DURATION_ENCODING

    encoding = options.max_duration_encoding
    if encoding is not None and encoding < MAX_DURATION_ENCODING:
        return encoding, ClusterVersion.FIRST
    return MAX_DURATION_ENCODING, min(options.max_cluster_version or LATEST, LATEST)


def _max_request_bytes(role: str, limits: Limits) -> int:
    """A frontend takes requests from clients. Other roles take what a frontend made of them."""
    from_clients = max(limits.max_write_bytes, limits.max_sql_bytes)
    from_nodes = 0 if role == "frontend" else limits.memory_bytes // 4
    return max(from_clients, from_nodes) + _SPARE_REQUEST_BYTES


def _join(member: "Member", alarm: "_Wakeup") -> bool:
    """False if a signal came first. Joining has its own thread, since it may wait for ever."""
    joined: Future[None] = Future()

    def join() -> None:
        try:
            member.join()
            joined.set_result(None)
        except Exception as error:
            joined.set_exception(error)
        alarm.ring()

    threading.Thread(target=join, name="join", daemon=True).start()
    if alarm.wait_for_signal():
        return False
    joined.result()
    return True


class _Wakeup:
    """Wakes the main thread through a pipe, whichever thread the system hands a signal to."""

    _RING = b"\0"

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer)
        interruption.on_signals(lambda *_: None)

    def ring(self) -> None:
        os.write(self._writer, self._RING)

    def wait_for_signal(self) -> bool:
        """False if the alarm was rung instead."""
        return os.read(self._reader, 1) != self._RING


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def configure() -> None:
    """Call before any thread starts. Only glibc has these settings."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # By default there are eight arenas for each core. Requests move between threads, so each
    # arena would come to keep the memory of a large request.
    mallopt(_M_ARENA_MAX, 2)
    # Each arena keeps this much for the next request. Fresh pages cost as much as parsing them.
    mallopt(_M_TRIM_THRESHOLD, 64 * MIB)
    mallopt(_M_MMAP_THRESHOLD, 32 * MIB)


def settle() -> None:
    """Call once the roles are imported, so that no collection stalls a request to walk them."""
    gc.freeze()
