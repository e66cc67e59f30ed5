"""A process's place in its cluster: it registers, sends heartbeats and caches the catalog."""

import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from common import records, rpc
from common.access.authenticator import Authenticator
from common.access.gate import Gate
from common.access.security import UNGUARDED, Security
from common.calendar import tzdata_version
from common.catalog import Catalog, Node, Role
from common.config_client import ConfigClient
from common.disk import Disk
from common.telemetry import log
from kalends.errors import Error, OutcomeUnknownError, UnavailableError
from kalends.v1 import config_pb2

VERSION = version("kalends")
MAX_DURATION_ENCODING = 1
HEARTBEAT_S = 0.5

_IDENTITY = records.Format(b"KALIDENT", 1)


class Member:
    def __init__(
        self,
        name: str,
        role: Role,
        address: str,
        config_addresses: Sequence[str],
        data_dir: Path | None = None,
        max_duration_encoding: int = MAX_DURATION_ENCODING,
        security: Security = UNGUARDED,
    ) -> None:
        self.node = Node(name, role, address, VERSION, tzdata_version(), max_duration_encoding)
        self.security = security
        self.authenticator = Authenticator(lambda: self.catalog, is_exposed=security.is_exposed)
        self.gate = Gate(self.authenticator, security.secret)
        self.channels = rpc.Channels(security)
        self.config = ConfigClient(config_addresses, self.channels)
        self.catalog = Catalog()
        """The newest copy. It may lag by a heartbeat; `refresh` gives one that does not."""
        self._identity_path = data_dir and data_dir / "identity"
        self._listeners: list[Callable[[Catalog], None]] = []
        self._updating = threading.Lock()
        self._left = threading.Event()
        self._heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)

    def on_catalog(self, listener: Callable[[Catalog], None]) -> None:
        """`listener` gets each newer catalog, one at a time, before `self.catalog` shows it."""
        self._listeners.append(listener)

    def join(self) -> None:
        """Registers, waiting for as long as the config nodes have no leader, or until `leave`."""
        store_id, cluster_id = self._load_identity()
        self.node = replace(self.node, store_id=store_id)
        request = config_pb2.RegisterNodeRequest(node=self.node.to_proto(), cluster_id=cluster_id)
        while not self._left.is_set():
            try:
                self.config.change(lambda stub: stub.RegisterNode, request)
                catalog = self.refresh()
            except (UnavailableError, OutcomeUnknownError) as error:
                log.warning("waiting for the config nodes", cause=error.message)
                self._left.wait(HEARTBEAT_S)
                continue
            if not cluster_id:
                self._save_identity(store_id, catalog.cluster_id)
            self._heart.start()
            return

    def leave(self) -> None:
        self._left.set()
        self.config.close()
        if self._heart.is_alive():
            self._heart.join()
        self.channels.close()

    def refresh(self) -> Catalog:
        """A catalog that holds every change acknowledged before this call."""
        known = self.catalog
        request = config_pb2.GetCatalogRequest(known_version=known.version)
        message = self.config.read(lambda stub: stub.GetCatalog, request)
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

    def catalog_since(self, version: int) -> Catalog:
        """A catalog of at least this version, fetched only if the copy is older."""
        return self.catalog if self.catalog.version >= version else self.refresh()

    def _beat(self) -> None:
        request = config_pb2.HeartbeatRequest(name=self.node.name)
        in_touch = True
        while not self._left.is_set():
            try:
                reply = self.config.read(lambda stub: stub.Heartbeat, request, 2 * HEARTBEAT_S)
                self.catalog_since(reply.catalog_version)
                in_touch = True
            except Error as error:
                if in_touch:
                    log.warning("heartbeats are failing", cause=error.message)
                in_touch = False
            self._left.wait(HEARTBEAT_S)

    def _load_identity(self) -> tuple[str, str]:
        if self._identity_path is None:
            return "", ""
        if not self._identity_path.exists():
            self._save_identity(uuid.uuid4().hex, "")
        store_id, cluster_id = (str(part, "ascii") for part in _IDENTITY.read(self._identity_path))
        return store_id, cluster_id

    def _save_identity(self, store_id: str, cluster_id: str) -> None:
        if self._identity_path is not None:
            _IDENTITY.write(Disk(), self._identity_path, store_id.encode(), cluster_id.encode())
