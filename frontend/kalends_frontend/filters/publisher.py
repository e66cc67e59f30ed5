"""A frontend's links to datanodes, which the sessions of all its queries share."""

import threading
from functools import partial
from weakref import WeakValueDictionary

from kalends.v1.filters_pb2_grpc import FilterServiceStub
from kalends_common.catalog.catalog import Catalog
from kalends_common.limits import Limits
from kalends_common.plan.key_filters import Ack, Update
from kalends_frontend.cluster.cluster import Cluster
from kalends_frontend.filters.link import Link
from kalends_frontend.filters.session import Session


class Publisher:
    def __init__(self, cluster: Cluster, limits: Limits) -> None:
        self._cluster, self._limits = cluster, limits
        self._lock = threading.Lock()
        self._links: dict[str, Link] = {}
        """By address."""
        # Acknowledgements may come after a session has closed, and still belong in its reports.
        self._sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._is_stopped = False

    def session(self, query_id: str, catalog: Catalog) -> Session:
        """For one attempt at a statement. It costs nothing until it publishes."""
        session = Session(
            query_id, self._limits, lambda name: self._link(catalog.nodes[name].address)
        )
        with self._lock:
            self._sessions[query_id] = session
        return session

    def stop(self) -> None:
        """Sends nothing more. What the datanodes still hold expires."""
        with self._lock:
            self._is_stopped = True
            links = list(self._links.values())
        for link in links:
            link.stop()

    def _link(self, address: str) -> Link:
        with self._lock:
            if address not in self._links:
                stub = partial(self._cluster.member.channels.stub, FilterServiceStub, address)
                self._links[address] = Link(stub, self._limits.filter_ttl_ms, self._on_ack)
                if self._is_stopped:
                    self._links[address].stop()
            return self._links[address]

    def _on_ack(self, update: Update, ack: Ack) -> None:
        with self._lock:
            session = self._sessions.get(update.query_id)
        if session is not None:
            session.acknowledge(update, ack)
