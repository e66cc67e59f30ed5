"""What the threads of a datanode's replication share: the core, its lock and its clock."""

import threading
from collections import defaultdict

from kalends.v1.replication_pb2_grpc import ReplicationServiceStub
from kalends_common import rpc
from kalends_common.cluster.member import Member
from kalends_datanode.replication.protocol.core import ReplicationCore

MAX_COPIES = 2
"""Regions that one node copies at once."""


class ReplicationContext:
    def __init__(self, member: Member) -> None:
        self.member = member
        self.name = member.node.name
        self.core = ReplicationCore(self.name)
        self.lock = threading.Lock()
        """Guards the core. No other lock is taken, and no file touched, while it is held."""
        self.copying = threading.Semaphore(MAX_COPIES)
        self.stopping = threading.Event()
        self.wakeups: defaultdict[str, threading.Event] = defaultdict(threading.Event)

    def wake_links(self) -> None:
        """Its caller holds the lock."""
        for peer in self.core.peers:
            if self.core.has_due(peer):
                self.wakeups[peer].set()

    def stub(self, peer: str) -> ReplicationServiceStub:
        if (node := self.core.catalog.nodes.get(peer)) is None:
            raise rpc.StaleCatalogError(f"There is no datanode {peer}.")
        return self.member.channels.stub(ReplicationServiceStub, node.address)
