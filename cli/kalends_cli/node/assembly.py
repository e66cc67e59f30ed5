"""Puts a node's roles together around one gRPC server, and starts and stops them in order.

Signals, logging and the allocator belong to the whole process and are left to `process.py`, so a
test can run a node inside its own. Only the roles that the node plays are imported.
"""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path

from kalends_cli.addresses import Address
from kalends_cli.node import cluster_file, first_user
from kalends_cli.node.options import CommonOptions, NodeOptions
from kalends_common import rpc
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_common.cluster.access_service import AccessService
from kalends_common.cluster.member import MAX_DURATION_ENCODING, Member
from kalends_common.files.disk import Disk, lock_folder
from kalends_common.http.monitoring import monitoring_server
from kalends_common.limits import MIB, Limits
from kalends_common.logs import log
from kalends_common.monitoring import metrics, traces

GRACE_S = 2.0
"""How long the calls under way may go on once a node has been told to stop."""

# Room for a request's envelope, and for most requests past a limit to be told so by its name.
_SPARE_REQUEST_BYTES = 64 * MIB


class AssembledNode:
    """A node whose ports are bound. Call `start`, then `member.join`, and then `begin_serving`.

    Each part is put on `stopping` as it is made, so closing that stops them in the opposite order.
    """

    def __init__(self, options: NodeOptions, stopping: ExitStack) -> None:
        self._options, self._stopping = options, stopping
        role, folder, common = Role(options.role), options.data_dir, options.common
        if folder:
            Disk().make_folder(folder)
            stopping.enter_context(lock_folder(folder))
            cluster_file.remove(folder)
            stopping.callback(cluster_file.remove, folder)
        security = common.security.resolve(folder if role is Role.STANDALONE else None)
        self._server = server = rpc.Server(
            str(options.grpc),
            _max_request_bytes(role, common.limits),
            security.tls,
            # A commit holds its table's lock until its stream ends, and its sender may be cut off.
            ping_ms=rpc.PING_MS if role is Role.DATANODE else 0,
        )
        stopping.callback(server.stop, GRACE_S)
        address = str(options.advertise or Address.parse(server.address).on_this_machine())
        if security.tls:
            security.tls.check_names(Address.parse(address).host)
        peers = options.peers or {options.name: address}
        encoding, cluster_version = _allowed_versions(common)
        self.member = member = Member(
            options.name,
            role,
            address,
            options.config or list(peers.values()),
            folder,
            encoding,
            security,
            cluster_version,
        )
        server.set_authorizer(member.authorizer)
        AccessService(server, member)
        if common.otlp_endpoint:
            tracing = traces.exporting(common.otlp_endpoint, common.trace_share, member.node)
            stopping.enter_context(tracing)

        self.metric_sources: list[metrics.MetricSource] = [lambda: metrics.identity(member.node)]
        self._before_joining: list[Callable[[], None]] = [server.start]
        self._after_joining: list[Callable[[], None]] = []
        self._listeners: dict[str, str] = {}
        if folder and role.plays(Role.CONFIGNODE):
            self._add_confignode(folder, peers)
        stopping.callback(member.leave)
        if folder and role.plays(Role.DATANODE):
            self._add_datanode(folder)
        if role.plays(Role.FRONTEND):
            self._add_frontend()
        else:
            self._add_monitoring_listener()

    def start(self) -> None:
        """Starts the parts that must run before the node can join its cluster."""
        self.member.is_starting = True
        for start in self._before_joining:
            start()

    def begin_serving(self) -> cluster_file.NodeEntry:
        """Starts the rest of a node that has joined, and returns the addresses that it serves."""
        first_user.establish(self.member, self._options.common.security.administrator)
        for start in self._after_joining:
            start()
        self.member.begin_serving()
        self._server.set_serving(True)
        self._stopping.callback(self._server.set_serving, False)
        node = self.member.node
        entry = cluster_file.NodeEntry(
            node.name, node.role.value, node.address, sys.orig_argv, os.getpid(), **self._listeners
        )
        if self._options.data_dir:
            cluster_file.write(self._options.data_dir, [entry])
        log.info("ready", name=node.name, grpc=node.address, **self._listeners)
        return entry

    def _add_confignode(self, folder: Path, peers: Mapping[str, str]) -> None:
        from kalends_confignode.node import ConfigNode

        limits, minimum_every = self._options.common.limits, self._options.minimum_every
        confignode = ConfigNode(self._server, self.member, folder, peers, limits, minimum_every)
        self.metric_sources.append(confignode.metrics)
        self._before_joining.append(confignode.start)
        self._stopping.callback(confignode.stop)

    def _add_datanode(self, folder: Path) -> None:
        from kalends_datanode.node import Datanode

        datanode = Datanode(self._server, self.member, folder, self._options.common.limits)
        self.metric_sources.append(datanode.metrics)
        self._after_joining.append(datanode.start)
        self._stopping.callback(datanode.stop)
        self._stopping.callback(datanode.drain)

    def _add_frontend(self) -> None:
        from kalends_frontend.node import Frontend

        options = self._options
        frontend = Frontend(
            self._server, self.member, str(options.http), str(options.pg), options.common.limits
        )
        for name, bound in (("http", frontend.http_address), ("pg", frontend.pg_address)):
            self._listeners[name] = str(Address.parse(bound).on_this_machine())
        self.metric_sources.append(frontend.metrics)
        self._after_joining.append(frontend.start)
        self._stopping.callback(frontend.stop)

    def _add_monitoring_listener(self) -> None:
        """Serves `/health` and `/metrics` on a node that has no frontend to do so."""
        listener = monitoring_server(str(self._options.http), self.member)
        self._listeners["http"] = str(Address.parse(listener.address).on_this_machine())
        self._before_joining.append(listener.start)
        self._stopping.callback(listener.stop)


def _allowed_versions(options: CommonOptions) -> tuple[int, int]:
    """Returns the highest duration encoding and cluster version that the node allows.

    If the options cap the encoding below the newest, only the first cluster version is allowed.
    """
    encoding = options.max_duration_encoding
    if encoding is not None and encoding < MAX_DURATION_ENCODING:
        return encoding, ClusterVersion.FIRST
    return MAX_DURATION_ENCODING, min(options.max_cluster_version or LATEST, LATEST)


def _max_request_bytes(role: Role, limits: Limits) -> int:
    """Returns the size of the largest gRPC request that the node accepts.

    For a frontend, that follows the limits on a client's write and SQL. Other roles accept at least
    a quarter of `memory_bytes`, since what a frontend makes of a request may be larger.
    """
    from_clients = max(limits.max_write_bytes, limits.max_sql_bytes)
    from_nodes = 0 if role is Role.FRONTEND else limits.memory_bytes // 4
    return max(from_clients, from_nodes) + _SPARE_REQUEST_BYTES
