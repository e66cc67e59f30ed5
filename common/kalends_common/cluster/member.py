"""A process's place in its cluster: it registers, sends heartbeats and caches the catalog."""

import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from kalends.errors import BusyError, Error, OutcomeUnknownError, UnavailableError
from kalends.v1 import config_pb2
from kalends_common import rpc
from kalends_common.access.authenticator import Authenticator
from kalends_common.access.security import UNGUARDED, Security
from kalends_common.calendar import tzdata_version
from kalends_common.catalog.catalog import Catalog, Node, Role
from kalends_common.catalog.versions import LATEST
from kalends_common.cluster.config_client import DEFAULT_TIMEOUT_S, ConfigClient
from kalends_common.files import records
from kalends_common.files.disk import Disk
from kalends_common.logs import log
from kalends_common.rpc.authorization import Authorizer

VERSION = version("kalends")
MAX_DURATION_ENCODING = 2
"""The newest encoding of a continuous query's durations that this release reads."""
HEARTBEAT_S = 0.5

_IDENTITY = records.Format(b"KALIDENT", 1)


class Member:
    """This process as a node of its cluster, with its channels and its copy of the catalog."""

    def __init__(
        self,
        name: str,
        role: Role,
        address: str,
        config_addresses: Sequence[str],
        data_dir: Path | None = None,
        max_duration_encoding: int = MAX_DURATION_ENCODING,
        security: Security = UNGUARDED,
        max_cluster_version: int = LATEST,
    ) -> None:
        self.node = Node(name, role, address, VERSION, tzdata_version(), max_duration_encoding)
        self.max_cluster_version = max_cluster_version
        self.security = security
        self.authenticator = Authenticator(lambda: self.catalog, needs_users=security.needs_users)
        self.authorizer = Authorizer(self.authenticator, security.secret)
        self.channels = rpc.Channels(security)
        self.config = ConfigClient(config_addresses, self.channels)
        self.catalog = Catalog()
        """The newest copy of the catalog. It may lag by a heartbeat, unlike that of `refresh`."""
        self.dead: frozenset[str] = frozenset()
        """The datanodes that were dead as of the last heartbeat."""
        self.is_connected = True
        """False while this node's heartbeats to the config leader are failing."""
        self.is_starting = False
        self.failed_regions: Callable[[], list[int]] = list
        """Gives the ids of the regions whose replicas on this node have failed."""
        self._identity_path = data_dir and data_dir / "identity"
        self._listeners: list[Callable[[Catalog], None]] = []
        if security.secret:
            self.on_catalog(security.secret.follower(data_dir))
        self._updating = threading.Lock()
        self._left = threading.Event()
        self._is_behind = threading.Event()
        self._threads = [
            threading.Thread(target=self._send_heartbeats, name="heartbeat", daemon=True),
            threading.Thread(target=self._fetch_catalogs, name="catalog", daemon=True),
        ]

    def on_catalog(self, listener: Callable[[Catalog], None]) -> None:
        """Calls `listener` with each newer catalog, one at a time, before `catalog` shows it."""
        self._listeners.append(listener)

    def join(self) -> None:
        """Registers this node, fetches the catalog and starts the heartbeats.

        It retries while the config nodes have no leader or are busy, and gives up only on `leave`.
        """
        store_id, cluster_id = self._load_identity()
        self.node = replace(self.node, store_id=store_id)
        request = config_pb2.RegisterNodeRequest(
            node=self.node.to_proto(), cluster_id=cluster_id, readable_cluster_version=LATEST
        )
        while not self._left.is_set():
            try:
                self.config.change(lambda stub: stub.RegisterNode, request)
                catalog = self.refresh()
            except (UnavailableError, OutcomeUnknownError, BusyError) as error:
                log.warning("waiting for the config nodes", cause=error.message)
                self._left.wait(HEARTBEAT_S)
                continue
            if not cluster_id:
                self._save_identity(store_id, catalog.cluster_id)
            for thread in self._threads:
                thread.start()
            return

    def begin_serving(self) -> None:
        """Clears `is_starting`, sends a heartbeat at once, and fetches any newer catalog.

        The leader raises the cluster version only once every node has started. If this is the last
        node to be upgraded, it thus knows the raised version before it serves a request.
        """
        self.is_starting = False
        with suppress(Error):  # The heartbeats go on trying.
            self.catalog_since(self._heartbeat().catalog_version)

    def leave(self) -> None:
        """Stops the heartbeats and closes the channels. The node stays in the catalog."""
        self._left.set()
        self._is_behind.set()
        self.config.close()
        for thread in self._threads:
            if thread.is_alive():
                thread.join()
        self.channels.close()

    def refresh(self, timeout_s: float = DEFAULT_TIMEOUT_S) -> Catalog:
        """Returns a catalog that holds every change acknowledged before this call."""
        known = self.catalog
        request = config_pb2.GetCatalogRequest(known_version=known.version, reads_changes=True)
        message = self.config.read(lambda stub: stub.GetCatalog, request, timeout_s)
        with self._updating:
            if known.cluster_id not in ("", message.cluster_id):
                raise UnavailableError(
                    "The config nodes now serve another cluster. Give them their data back."
                )
            if message.version > self.catalog.version:
                catalog = known.updated(message)
                for listener in self._listeners:
                    listener(catalog)
                self.catalog = catalog
                nodes = catalog.nodes.values()
                self.config.learn([n.address for n in nodes if n.role is Role.CONFIGNODE])
            return self.catalog

    def check_health(self) -> None:
        """Raises `UnavailableError` if a replica on this node has failed.

        `/health` shows the error without credentials, so it names no file.
        """
        if failed := self.failed_regions():
            raise UnavailableError(
                f"This node's replica of region {', '.join(map(str, sorted(failed)))} has failed. "
                "Its log says why. Check the disk, and restart the node."
            )

    def catalog_since(self, version: int) -> Catalog:
        """Returns a catalog of at least this version, and fetches one only if the copy is older."""
        return self.catalog if self.catalog.version >= version else self.refresh()

    def _send_heartbeats(self) -> None:
        while not self._left.is_set():
            try:
                reply = self._heartbeat()
            except Error as error:
                if self.is_connected:
                    log.warning("heartbeats are failing", cause=error.message)
                self.is_connected = False
            else:
                self.is_connected, self.dead = True, frozenset(reply.dead_datanodes)
                if reply.catalog_version > self.catalog.version:
                    self._is_behind.set()
            self._left.wait(HEARTBEAT_S)

    def _heartbeat(self) -> config_pb2.HeartbeatResponse:
        request = config_pb2.HeartbeatRequest(
            name=self.node.name,
            is_starting=self.is_starting,
            max_cluster_version=self.max_cluster_version,
            failed_region_ids=self.failed_regions(),
        )
        return self.config.read(lambda stub: stub.Heartbeat, request, 2 * HEARTBEAT_S)

    def _fetch_catalogs(self) -> None:
        """Fetches the catalog whenever a heartbeat's answer shows a newer one, until `leave`.

        It has its own thread, so that a slow listener delays no heartbeat and the node is not taken
        for dead.
        """
        while self._is_behind.wait() and not self._left.is_set():
            self._is_behind.clear()
            try:
                self.refresh()
            except Error as error:
                log.warning("the catalog was not fetched", cause=error.message)
            if self._left.is_set():
                return

    def _load_identity(self) -> tuple[str, str]:
        """Returns the ids of this data directory and of its cluster.

        Both are empty without a data directory, and the cluster's is until the node has first
        joined.
        """
        if self._identity_path is None:
            return "", ""
        if not self._identity_path.exists():
            self._save_identity(uuid.uuid4().hex, "")
        store_id, cluster_id = (str(part, "ascii") for part in _IDENTITY.read(self._identity_path))
        return store_id, cluster_id

    def _save_identity(self, store_id: str, cluster_id: str) -> None:
        if self._identity_path is not None:
            _IDENTITY.write(Disk(), self._identity_path, store_id.encode(), cluster_id.encode())
